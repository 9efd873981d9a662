//! The driver passes `outrigger driver test`.

use outrigger_test_support::drivers;

use crate::engine::{Engine, Kind};
use crate::rig;

const SPEC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../drivers/docker/driver-test.hcl");

on_both_engines!(it_passes_and_leaves_no_container);

fn it_passes_and_leaves_no_container(kind: Kind) {
    let engine = Engine::start(kind);
    let mut node = rig::node_with(&engine);
    node.set_env("ENGINE_SOCKET", engine.socket());
    let (driver, grant) =
        (drivers::file("docker"), format!("docker={}", engine.socket().display()));
    let args = ["driver", "test", &driver, "--spec", SPEC, "--allow-socket", &grant, "--quick"];
    node.cli(&args).ok();
    assert_eq!(engine.containers(), [""; 0]);
}
