//! Stops whose deadline outlasts the agent, a call or a driver's good will.

use jiff::{SignedDuration, Timestamp};
use outrigger_test_support::{Job, Process, Value, id, json, wait};

use crate::workload::*;

/// Notes each SIGINT in the log, and carries on.
const DEAF: &str = "trap 'echo ignored' INT";

fn time(value: &Value) -> Timestamp {
    value.as_str().and_then(|text| text.parse().ok()).expect("a time")
}

#[test]
fn the_exit_is_the_workloads_own_with_the_reason_beside_it() {
    let node = agent("");
    let (task, _) = launch(&node, "app", workload(&node, "app"));
    node.cli(&["job", "stop", "app"]).ok();
    node.cli(&["job", "wait", "app"]).exits(123);
    let task = status(&node, &task);
    assert_eq!(
        (&task["desired"], &task["stop_reason"]),
        (&json!("stop"), &json!("job stopped by user"))
    );
    let kinds = node.event_kinds("app");
    assert!(kinds.ends_with(&["stopping", "exited"].map(String::from)), "{kinds:?}");
}

#[test]
fn a_bounce_does_not_move_the_deadline() {
    let mut node = agent("");
    let task = workload_with(&node, "app", DEAF).with("kill_timeout = \"20s\"");
    let (task, process) = launch(&node, "app", task);
    let asked = Timestamp::now();
    node.cli(&["job", "stop", "app"]).ok();
    let deadline = Timestamp::now() + SignedDuration::from_secs(20);
    node.wait_for_log(&task, "ignored");
    node.kill_agent();
    wait::until("the deadline", || Timestamp::now() > deadline);
    assert!(process.is_alive());

    let restarted = Timestamp::now();
    node.start_agent();
    let task = node.wait_for_state("app", "ended");
    assert_eq!(
        (&task["exit"]["signal"], &task["exit"]["out_of_memory"]),
        (&json!("SIGKILL"), &json!(false))
    );
    let ended = time(&task["ended_at"]);
    assert!(asked < ended && ended < restarted + SignedDuration::from_secs(20), "{task:#}");
    assert_eq!(
        (node.logs(&task).as_str(), events(&node, "app", "stopping")),
        ("ready\nignored\n", 1)
    );
}

#[test]
fn a_task_gets_all_of_a_kill_timeout_longer_than_call_timeout() {
    let node = agent("call_timeout = \"2s\"");
    // A `stop` that blocks is not cut off at `call_timeout` either.
    let task = workload_with(&node, "app", DEAF).unruly("stop", "sleep").set("force", "behave");
    launch(&node, "app", task.with("kill_timeout = \"5s\""));
    let asked = Timestamp::now();
    node.cli(&["job", "stop", "app"]).ok();
    let task = node.wait_for_state("app", "ended");
    assert!(time(&task["ended_at"]).duration_since(asked) >= SignedDuration::from_millis(4999));
    assert_eq!(
        (&task["exit"]["signal"], events(&node, "app", "driver-crashed")),
        (&json!("SIGKILL"), 0)
    );
}

#[test]
fn a_force_with_no_exit_is_followed_by_destroy() {
    let node = agent("call_timeout = \"2s\"");
    let task = workload(&node, "app").unruly("stop", "ignore").with("kill_timeout = \"100ms\"");
    let (_, process) = launch(&node, "app", task);
    node.cli(&["job", "stop", "app"]).ok();
    assert_eq!(wait_for_outcome(&node, "app", "destroyed")["exit"]["signal"], "SIGKILL");
    assert!(!process.is_alive());
}

#[test]
fn a_stop_that_crashes_is_repeated() {
    let node = agent("");
    let task = workload(&node, "app").unruly("stop", "trap times=2").with("kill_timeout = \"1h\"");
    launch(&node, "app", task);
    node.cli(&["job", "stop", "app"]).ok();
    node.cli(&["job", "wait", "app"]).exits(123);
}

#[test]
fn a_stop_cuts_off_a_start_and_that_is_no_crash() {
    let node = agent("");
    node.submit(&Job::service("app", workload(&node, "app").unruly("spawned", "sleep")));
    Process::named_in(&node.path("app"));
    node.cli(&["job", "stop", "app"]).ok();
    node.cli(&["job", "wait", "app"]).exits(123);
    assert_eq!(events(&node, "app", "driver-crashed"), 0);
}

#[test]
fn a_stop_made_during_an_outage_is_carried_out_when_it_ends() {
    let node = agent("call_timeout = \"2s\"");
    let task = workload(&node, "app").unruly("start", "ignore").set("wait", "running");
    let task =
        task.set("recover", "unavailable while=down; reattached").with("kill_timeout = \"1h\"");
    node.submit(&Job::service("app", task));
    let task = node.wait_for_state("app", "running");
    let down = task_dir(&node, &task).join("down");
    std::fs::write(&down, "").unwrap();
    node.cli(&["driver", "crash", "unruly"]).ok();
    node.cli(&["job", "stop", "app"]).ok();
    node.cli(&["task", "signal", id(&task), "usr1"]).exits(1).says("leaked");

    std::fs::remove_file(down).unwrap();
    wait::until("the stop", || calls(&node, &task, "stop") == 1);
    assert_eq!(calls(&node, &task, "destroy"), 0);
}
