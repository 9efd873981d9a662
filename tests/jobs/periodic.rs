//! Periodic jobs on the real clock.

use std::time::Duration;

use jiff::Timestamp;
use outrigger_test_support::{Job, Process, Task, node, wait};

use crate::*;

fn launch_time(job_id: &str) -> i64 {
    job_id.strip_prefix("tick/periodic-").and_then(|time| time.parse().ok()).expect("a launch's id")
}

fn stay_down_for_three_launches() {
    let until = Timestamp::now() + Duration::from_secs(3);
    wait::until("three seconds to pass", || Timestamp::now() > until);
}

#[test]
fn prohibit_overlap_holds_across_a_bounce_with_at_most_one_catch_up() {
    let mut node = node!();
    node.start_agent();
    let task = noted(&node, "$NOMAD_JOB_ID", "exec sleep 600");
    let exclusive = format!("{EVERY_SECOND}\nprohibit_overlap = true");
    node.submit(&periodic(Job::batch("tick", task), &exclusive));
    let first = Process::of(&node.wait_for_state("tick", "running"));
    node.bounce();
    let skips = count_events(&node, "tick", "launch-skipped");
    wait::until("more skips", || count_events(&node, "tick", "launch-skipped") > skips + 1);
    assert_eq!(node.tasks("tick").len(), 1);

    node.kill_agent();
    first.kill();
    stay_down_for_three_launches();
    let back = Timestamp::now().as_second();
    node.start_agent();
    assert!(launch_time(&wait_for_starts(&node, 2)[1]) >= back);
    let kinds = node.event_kinds("tick");
    let since_recovery = kinds.iter().skip_while(|kind| *kind != "gone");
    let mut decisions = since_recovery.filter(|kind| kind.contains("launch"));
    assert_eq!(decisions.next().unwrap(), "job-launched", "{kinds:?}");
    assert!(decisions.all(|kind| kind == "launch-skipped"), "{kinds:?}");
}

#[test]
fn no_time_is_launched_twice_and_finished_launches_are_pruned() {
    let mut node = node!();
    node.configure("history_limit = 2");
    node.start_agent();
    node.submit(&periodic(Job::batch("tick", noted(&node, "$NOMAD_JOB_ID", "true")), EVERY_SECOND));
    for count in 1..=5 {
        wait_for_starts(&node, count);
        node.bounce();
    }
    node.cli(&["job", "stop", "tick"]).ok();
    node.cli(&["job", "wait", "tick"]);
    let mut times: Vec<_> = starts(&node).iter().map(|id| launch_time(id)).collect();
    times.sort_unstable();
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
    assert_eq!(node.tasks("tick").len(), 2);
}

#[test]
fn validate_and_status_show_the_next_launches() {
    let mut node = node!();
    let schedule = "crons = [\"30 9 1,2 7 * 2099\"]\ntime_zone = \"Asia/Tokyo\"";
    let job = periodic(Job::batch("tick", Task::shell("true")), schedule);
    node.cli(&["job", "validate", &node.job_file(&job)]).ok().prints("2099-07-02");
    node.start_agent();
    node.submit(&job);
    node.cli(&["job", "status", "tick"]).ok().prints("2099-07-02");
    let launches = node.json(&["job", "status", "tick"])["next_launches"].take();
    let launches: Vec<Timestamp> = serde_json::from_value(launches).unwrap();
    let expected = ["2099-07-01T00:30:00Z", "2099-07-02T00:30:00Z"];
    assert_eq!(launches, expected.map(|time| time.parse().unwrap()));
}
