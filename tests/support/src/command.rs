//! Running a command, to its end or in the background.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::wait;

/// What a command left.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// Negative for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// Holds the exact bytes of `stdout`.
    pub stdout_file: PathBuf,
}

impl Output {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert!(self.status == status, "expected status {status}\n{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{self}");
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    /// One value from each line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let values: Result<_, _> = self.stdout.lines().map(serde_json::from_str).collect();
        values.unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(
            f,
            "{command}: status {status}\n-- stdout\n{stdout:.9000}\n-- stderr\n{stderr:.9000}"
        )
    }
}

/// A command in the background, with its output in files. It is killed when dropped.
#[derive(Debug)]
pub struct Running {
    child: Child,
    command: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    /// `adjust` comes last, so it can give the command other streams.
    pub(crate) fn start(
        mut command: Command,
        stem: &Path,
        adjust: impl FnOnce(&mut Command),
    ) -> Self {
        let (stdout, stderr) = (stem.with_extension("stdout"), stem.with_extension("stderr"));
        let open = |path| File::options().create(true).append(true).open(path).expect("it opens");
        adjust(command.stdout(open(&stdout)).stderr(open(&stderr)));
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let command = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child, command, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// For its pipes, if it was given any.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until it is reaped, the pid is its own.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
        }
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for(text, Self::stdout);
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(text, Self::stderr);
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let what = format!("the end of {}", self.command);
        let status = wait::until_ok(&what, || self.status().ok_or_else(|| self.stderr()));
        Output {
            command: self.command.clone(),
            status: status.code().or(status.signal().map(|it| -it)).expect("it has ended"),
            stdout: self.stdout(),
            stderr: self.stderr(),
            stdout_file: self.stdout.clone(),
        }
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str, stream: fn(&Self) -> String) {
        let what = format!("{text:?} from {}", self.command);
        let found = wait::until_ok(&what, || {
            let (ended, found) = (!self.is_running(), stream(self).contains(text));
            if ended || found { Ok(found) } else { Err(self.stderr()) }
        });
        assert!(found, "no {what}, which has ended:\n{}\n{}", self.stdout(), self.stderr());
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _may_have_ended = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
