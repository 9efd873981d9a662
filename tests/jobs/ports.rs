//! Ports follow observed state only (SwarmKit #2017, Nomad #24904).

use std::net::{TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};

use outrigger_test_support::{Job, Node, Task, node};

use crate::*;

/// Below the ports that the kernel hands out, and apart from those of the other tests.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(14_100);
    let is_free = |port: &u16| {
        TcpListener::bind(("127.0.0.1", *port)).is_ok()
            && UdpSocket::bind(("127.0.0.1", *port)).is_ok()
    };
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(is_free).expect("there is no end to them")
}

fn on_port(name: &str, port: u16, task: Task) -> Job {
    Job::service(name, task)
        .in_group(&format!("network {{\n port \"p\" {{\n static = {port}\n}}\n}}"))
}

fn newcomer(node: &Node, port: u16) -> Job {
    on_port("new", port, noted(node, "new", "exec sleep 600"))
}

#[test]
fn a_newcomer_waits_for_the_exit_of_a_holder_that_stops_slowly() {
    let (mut node, port) = (node!(), free_port());
    node.start_agent();
    let (file, released) = (node.file("starts"), until_exists(&node, "release"));
    let script = format!(
        "trap 'trap : INT; {released}; echo exit >> {file}; exit' INT; echo old >> {file}; sleep 600 & wait"
    );
    node.submit(&on_port("old", port, Task::shell(&script).with("kill_timeout = \"10m\"")));
    wait_for_starts(&node, 1);
    node.cli(&["job", "stop", "old"]).ok();
    node.submit(&newcomer(&node, port));
    node.bounce();
    wait_for_evaluation(&node, "new", "blocked", &format!("port {port} is held by old.group[0]"));
    node.write("release", "");
    assert_eq!(wait_for_starts(&node, 3), ["old", "exit", "new"]);
}

#[test]
fn an_attempt_that_failed_while_desired_to_run_holds_nothing_after_a_bounce() {
    let (mut node, port) = (node!(), free_port());
    node.start_agent();
    node.submit(&on_port("failed", port, noted(&node, "failed", "exit 1")));
    node.cli(&["job", "wait", "failed"]).exits(1);
    let failed = node.tasks("failed");
    assert_eq!(failed[0]["desired"], "run");
    node.bounce();
    node.submit(&newcomer(&node, port));
    wait_for_starts(&node, 2);
    node.bounce();
    let holder = node.wait_for_task("new", |task| task["recovery"] == "reattached");
    assert_eq!(holder["ports"]["p"], port);
    assert_eq!(node.tasks("failed"), failed);
    assert_eq!(starts(&node), ["failed", "new"]);
}

#[test]
fn a_task_stopped_while_pending_ends_and_frees_its_port() {
    let (mut node, port) = (node!(), free_port());
    node.start_agent();
    let slow = "attempts = 1\n interval = \"24h\"\n delay = \"1h\"";
    node.submit(&on_port("old", port, Task::shell("exit 1")).restart(slow));
    node.wait_for_tasks("old", |tasks| tasks.len() == 2);
    node.submit(&newcomer(&node, port));
    wait_for_evaluation(&node, "new", "blocked", "held by old");
    node.cli(&["job", "stop", "old"]).ok();
    wait_for_starts(&node, 1);
    assert_eq!(node.tasks("old")[1]["state"], "ended");
}

#[test]
fn a_leaked_task_keeps_its_port_until_the_orphan_timeout() {
    let (mut node, port) = (node!(), free_port());
    node.start_agent();
    node.load_driver("unruly", &[]);
    let task =
        Task::shell("exec sleep 600").unruly("recover", "failed").set("destroy", "leaked it");
    node.submit(&on_port("old", port, task));
    node.wait_for_state("old", "running");
    node.bounce();
    node.submit(&newcomer(&node, port));
    wait_for_evaluation(&node, "new", "blocked", "which is leaked");
    node.cli(&["job", "wait", "old"]).exits(125);

    node.configure("orphan_timeout = \"1s\"");
    node.bounce();
    assert_eq!(wait_for_starts(&node, 1), ["new"]);
}

#[test]
fn ports_that_other_programs_hold_are_skipped_and_waited_for() {
    let (mut node, port) = (node!(), free_port());
    node.configure(&format!(
        "min_dynamic_port = {port}\nmax_dynamic_port = {port}\nhost_ip = \"127.0.0.2\""
    ));
    node.start_agent();
    let tcp = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let task = noted(&node, "$NOMAD_PORT_http $NOMAD_ADDR_http", "true");
    node.submit(&Job::batch("dynamic", task).in_group("network {\n port \"http\" {}\n}"));
    wait_for_evaluation(&node, "dynamic", "blocked", "too few ports");
    drop(tcp);
    node.cli(&["job", "wait", "dynamic"]).ok();
    assert_eq!(starts(&node), [format!("{port} 127.0.0.2:{port}")]);

    let udp = UdpSocket::bind(("127.0.0.2", port)).unwrap();
    node.submit(&newcomer(&node, port));
    wait_for_evaluation(&node, "new", "blocked", "in use by another program");
    drop(udp);
    wait_for_starts(&node, 2);
}
