//! The calls that the test adds. Each is one that a host could make after a crash at that point,
//! with the handle that it would then hold. The judge sees their answers.

use std::sync::Arc;
use std::time::Duration;

use outrigger_model::driver::{Destruction, Progress, Recovery, StopRequest};
use outrigger_model::{Handle, Signal};
use outrigger_runner::{Call, CallError, CallKind, CallResult, Driver, Export};
use tokio::time::sleep;

use super::Examiner;
use crate::journal::{Asker, DriverCall, Reply, is_unavailable};
use crate::lifecycle::{Build, Workload};
use crate::plan::Trial;
use crate::stage::Sight;

const POLL: Duration = Duration::from_millis(50);
/// A `stop` may sleep for as long as it is told is left.
const SHORT_GRACE: Duration = Duration::from_millis(100);

impl Examiner {
    fn repeats_calls(&self) -> bool {
        self.stage.case.trial == Trial::Repeats && self.build == Build::New
    }

    /// Asks again after `unavailable`, until the script loses patience.
    async fn insist<T, F: Future<Output = CallResult<T>>>(&self, ask: impl Fn() -> F) {
        while is_unavailable(&ask().await) && !self.stage.read(|it| it.judge.may_await_request()) {
            sleep(POLL).await;
        }
    }

    pub(super) async fn repeat_while_running(&self, context: &Call, handle: &Handle) {
        if !self.repeats_calls() {
            return;
        }
        // Had the host died just now, it would hold the last checkpoint, or nothing.
        let stored = context.task.as_ref().and_then(|task| task.status().handle);
        let _may_be_unavailable = self.ask_recover(Asker::Test, context, stored).await;
        self.insist(|| self.ask_recover(Asker::Test, context, Some(handle.clone()))).await;
        if self.stage.lifecycle().workload() == Workload::Exits {
            return;
        }
        if self.exports(Export::Cleanup) {
            let (owner, is_live) = (format!("{:0>24}", "0"), Arc::new(|_: &str| false));
            let another_agents = Call { owner, is_live, ..context.clone() };
            for context in [context, &another_agents] {
                let sweep = |call| self.driver().sweep(call);
                _ = self.ask((Asker::Test, CallKind::Sweep), context, sweep).await;
            }
        }
        if self.exports(Export::Stats) {
            _ = self.sample(context.clone(), handle.clone()).await;
        }
        if let (true, Ok(harmless)) = (self.exports(Export::Signals), "CONT".parse::<Signal>()) {
            _ = self.signal(context.clone(), handle.clone(), harmless).await;
        }
        if self.exports(Export::ExecCommand) {
            _ = self.enter(context.clone(), handle.clone(), vec!["true".to_owned()], false).await;
        }
    }

    /// Takes every other route to the exit, and checks that stopping again does not change it.
    pub(super) async fn repeat_before_destroy(&self, context: &Call, handle: Option<&Handle>) {
        let (is_first, has_ended) = self.stage.read(|state| {
            let has_exit = |call: &DriverCall| {
                call.has_exited()
                    || matches!(call.reply(), Some(Reply::Recovery(Recovery::Gone(Some(_)))))
            };
            let is_first = state.journal.calls_of(CallKind::Destroy).next().is_none();
            (is_first, state.journal.calls.iter().any(has_exit))
        });
        if !self.repeats_calls() || !is_first {
            return;
        }
        let recover = || self.ask_recover(Asker::Test, context, handle.cloned());
        self.insist(recover).await;
        let Some(handle) = handle.filter(|_| has_ended) else { return };
        let graceful = StopRequest::Graceful { signal: None, remaining: SHORT_GRACE };
        for stop in [graceful, StopRequest::Force, StopRequest::Force] {
            self.insist(|| self.ask_stop(Asker::Test, context, handle.clone(), stop)).await;
        }
        let wait = || self.ask_wait(Asker::Test, context, handle.clone());
        while !matches!(wait().await, Ok(Progress::Exited(_))) {
            sleep(POLL).await;
        }
        self.insist(recover).await;
    }

    /// After a success it must succeed again. After giving up, it must be able to finish.
    pub(super) async fn repeat_destroy(
        &self,
        context: &Call,
        handle: Option<Handle>,
        answer: &CallResult<Destruction>,
    ) {
        if is_unavailable(answer) || matches!(answer, Err(CallError::Crash(_))) {
            return;
        }
        self.insist(|| self.ask_destroy(Asker::Test, context, handle.clone())).await;
    }

    /// Returns once the `exits` workload has ended, if it ever began.
    pub(super) async fn outlast_workload(&self, context: &Call, handle: Option<&Handle>) {
        loop {
            let look = self.look(context, Sight::Processes).await;
            let (has_started, main) =
                self.stage.read(|it| (it.judge.has_started(&look), it.judge.main_process(&look)));
            match main {
                _ if !has_started => return,
                Some(main) if look.pid_of(main).is_none() => return,
                Some(_) => sleep(POLL / 10).await,
                // Only the driver can tell. If it says so too soon, it cannot know the exit.
                None => match self.ask_recover(Asker::Test, context, handle.cloned()).await {
                    Ok(Recovery::Reattached(_)) => sleep(POLL).await,
                    _ => return,
                },
            }
        }
    }
}
