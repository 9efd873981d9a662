//! Bad input gets the file, the line, the offending text and a hint.

use std::fs;

use outrigger_test_support::{Job, Node, Output, Task, drivers, node};

use crate::{NO_STATUS, assert_nothing_is_left};

/// A service, with Nomad's default of endless reschedules.
const GOOD: &str = r#"job "greeter" {
  group "all" {
    count = 1
    task "greet" {
      driver = "raw_exec"
      config {
        command = "/bin/echo"
        args    = ["héllo ✓"]
      }
      template {
        destination = "local/note"
        data        = "text"
      }
    }
  }
}
"#;

fn run(node: &Node, file: &str) -> Output {
    node.cli(&["run", file, "--config", &node.config_file().to_string_lossy()])
}

#[track_caller]
fn assert_located(output: Output, line: u32, text: &str, hint: &str) {
    let output = output.says(&format!("bad.hcl:{line}:")).says(text).says("help:").says(hint);
    assert!(output.stdout.is_empty() && !output.stderr.contains("panic"), "{output}");
}

#[test]
fn a_mistake_is_shown_at_its_line_by_run_and_by_validate() {
    let node = node!();
    let mistakes = [
        ("count = 1", "count = = 1", 3, ""),
        ("count = 1", "cuont = 1", 3, "`count`"),
        ("command = \"/bin/echo\"", "comand = \"/bin/echo\"", 7, "`command`"),
        ("args    = [\"héllo ✓\"]", "args = \"one\"", 8, ""),
        ("driver = \"raw_exec\"", "driver = \"raw_exce\"", 5, "raw_exec"),
        ("destination = \"local/note\"", "destination = \"../../note\"", 11, ""),
    ];
    for (right, wrong, line, hint) in mistakes {
        node.write("bad.hcl", GOOD.replace(right, wrong));
        assert_located(run(&node, "bad.hcl").exits(NO_STATUS), line, wrong, hint);
        assert_located(node.cli(&["job", "validate", "bad.hcl"]).exits(1), line, wrong, hint);
    }
    assert_nothing_is_left(&node);
}

#[test]
fn a_missing_program_is_shown_at_its_line_and_not_tried_again() {
    let node = node!();
    for kind in ["service", "batch", "system"] {
        let typed = GOOD.replacen("{\n", &format!("{{\ntype = \"{kind}\"\n"), 1);
        node.write("bad.hcl", typed.replace("/bin/echo", "/no/such/program"));
        let output = run(&node, "bad.hcl").exits(NO_STATUS);
        assert_eq!(output.stderr.matches("did not start").count(), 1, "{output}");
        assert_located(output, 8, "/no/such/program", "exists");
    }
    assert_nothing_is_left(&node);
}

#[test]
fn however_a_file_was_saved_it_means_the_same() {
    let node = node!();
    let clean = GOOD.replacen("{\n", "{\n  type = \"batch\"\n", 1);
    let saved = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("  ", "\t"),
        clean.trim_end().to_owned(),
    ];
    for text in saved {
        assert_eq!(run(&node, &node.write("job.hcl", text)).ok().stdout, "héllo ✓\n");
    }
}

#[test]
fn what_is_beyond_a_limit_is_refused() {
    let node = node!();
    run(&node, "/dev/zero").exits(NO_STATUS).says("larger than the limit of 4 MiB");
    let deep = format!("{}1{}", "[".repeat(100_000), "]".repeat(100_000));
    node.write("deep.hcl", GOOD.replace("[\"héllo ✓\"]", &deep));
    run(&node, "deep.hcl").exits(NO_STATUS).says("deep.hcl:8:").says("nest");
    node.write("many.hcl", GOOD.replace("count = 1", "count = 1000000"));
    run(&node, "many.hcl").exits(NO_STATUS).says("many.hcl:3:").says("0 to 10000");
}

#[test]
fn a_file_that_is_no_driver_is_told_apart() {
    let node = node!();
    let whole = fs::read(drivers::path("unruly")).unwrap();
    let files: [(&[u8], &str); 5] = [
        (b"", "empty"),
        (b"#!/bin/sh\n", "not a WebAssembly component"),
        (b"\0asm\x01\0\0\0", "core WebAssembly module"),
        (&fs::read(drivers::path("other_world")).unwrap(), "world"),
        (&whole[..whole.len() / 2], "truncated"),
    ];
    let job = Job::batch("job", Task::shell("true").driver("unruly"));
    for (bytes, cause) in files {
        fs::write(node.path("given.wasm"), bytes).unwrap();
        node.run(&job, &["--driver", "given.wasm"])
            .finish()
            .exits(NO_STATUS)
            .says("given.wasm")
            .says(cause);
    }
}

#[test]
fn every_failure_of_its_own_is_125() {
    let mut node = node!();
    let job = Job::batch("job", Task::shell("true"));
    run(&node, "absent.hcl").exits(NO_STATUS).says("cannot read absent.hcl");
    node.run(&job, &["--driver", "absent.wasm"]).finish().exits(NO_STATUS).says("absent.wasm");
    node.run(&job, &["--var", "undeclared=1"]).finish().exits(NO_STATUS).says("undeclared");
    node.run(&job, &["--set", "unheard_of=1"]).finish().exits(NO_STATUS).says("unheard_of");
    node.run(&job, &["--allow-http", "no origin"]).finish().exits(NO_STATUS).says("no origin");
    assert_nothing_is_left(&node);
    node.set_env("TMPDIR", node.path("absent"));
    node.run(&job, &[]).finish().exits(NO_STATUS).says("TMPDIR");
}
