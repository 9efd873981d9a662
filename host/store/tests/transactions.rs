#![allow(clippy::unwrap_used)]

use std::sync::mpsc;

use outrigger_model::attempt::Cleanup;
use outrigger_model::{Attempt, Event, EventKind, State, TaskSpec, Timestamp};
use outrigger_store::{Durability, EventFilter, Store, StoreError};

fn open(dir: &tempfile::TempDir) -> Store {
    Store::open(&dir.path().join("store.db"), Durability::PowerLoss).unwrap()
}

fn attempt(id: &str) -> Attempt {
    let spec = TaskSpec::new("web", "raw_exec", serde_json::json!({}), "/allocs/a".into());
    Attempt::new(id.into(), spec, Timestamp::UNIX_EPOCH)
}

#[tokio::test]
async fn a_failed_write_leaves_nothing_and_spares_its_neighbours() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(&dir);
    let (seen, observed) = mpsc::channel();
    store.observe(move |changes| {
        changes.attempts.iter().for_each(|attempt| seen.send(attempt.id.clone()).unwrap());
    });
    // Holds the store's thread, so that the next three share a commit.
    let (release, held) = mpsc::channel::<()>();
    let hold = store.read(move |_| held.recv().map_err(|_| StoreError::Closed));
    let first = store.write(|tx| tx.insert_attempt(attempt("first")));
    let failed = store.write(|tx| {
        tx.insert_attempt(attempt("undone"))?;
        tx.insert_attempt(attempt("first"))
    });
    let last = store.write(|tx| tx.insert_attempt(attempt("last")));
    release.send(()).unwrap();
    hold.await.unwrap();
    assert!(first.await.is_ok() && last.await.is_ok());
    assert!(matches!(failed.await, Err(StoreError::Refused(_))));
    assert_eq!(observed.try_iter().collect::<Vec<_>>(), ["first", "last"]);

    store.close().await;
    assert_eq!(store.read(|db| db.attempts()).await, Err(StoreError::Closed));
    let stored = open(&dir).read(|db| db.attempts()).await.unwrap();
    assert_eq!(stored.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["first", "last"]);
}

#[tokio::test]
async fn an_ended_attempt_never_runs_again_and_only_a_finished_one_is_deleted() {
    let dir = tempfile::tempdir().unwrap();
    let checks = open(&dir).write(|tx| {
        tx.insert_attempt(attempt("a"))?;
        tx.update_attempt("a", |status| status.end(Timestamp::UNIX_EPOCH))?;
        assert!(tx.update_attempt("a", |status| status.state = State::Running).is_err());
        assert!(!tx.delete_attempt("a")?);
        tx.update_attempt("a", |status| status.cleanup = Cleanup::Done)?;
        tx.delete_attempt("a")
    });
    assert_eq!(checks.await, Ok(true));
}

#[tokio::test]
async fn a_noisy_task_keeps_its_newest_events_and_crowds_out_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let event = |text: String| Event::new(Timestamp::UNIX_EPOCH, EventKind::Driver, text);
    let events = open(&dir).write(move |tx| {
        tx.add_event(event("quiet".into()).of_task("web", "a"))?;
        for line in 0..250 {
            tx.add_event(event(line.to_string()).of_task("web", "b"))?;
        }
        tx.events(&EventFilter::default())
    });
    let messages: Vec<_> = events.await.unwrap().into_iter().map(|event| event.message).collect();
    assert_eq!(messages.len(), 201);
    assert_eq!([&messages[0], &messages[1], &messages[200]], ["quiet", "50", "249"]);
}
