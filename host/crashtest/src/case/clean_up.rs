//! Leaving nothing behind, however the case ended.

use std::time::Duration;

use outrigger_model::Handle;
use outrigger_model::driver::{Destruction, Recovery, StopRequest};
use outrigger_runner::{Call, CallKind, CallResult, Driver};
use tokio::time::{sleep, timeout};

use super::host::TestHost;
use crate::journal::{DriverCall, Reply, is_unavailable};
use crate::lifecycle::Build;
use crate::stage::{Halt, Host, State};

/// For each way of removing what is in an engine.
pub(crate) const CLEAN_UP_LIMIT: Duration = Duration::from_secs(15);
/// The host kills processes itself, so for those the driver gets only a moment to tidy its files.
const COURTESY: Duration = Duration::from_secs(1);

impl TestHost {
    /// Returns what the probe still lists.
    pub async fn clean_up(mut self, halt: &Halt) -> Vec<String> {
        let stage = self.stage.clone();
        let (is_cleared, is_remote) = stage.change(|state| {
            state.host = Host::Leaving;
            let is_remote = state.journal.passages().any(|it| it.site.import.is_remote());
            (state.judge.is_cleared(), is_remote || stage.profile.is_remote)
        });
        let context = self.context().filter(|_| !is_cleared);
        if let Some(context) = &context {
            let limit = if is_remote { CLEAN_UP_LIMIT } else { COURTESY };
            if matches!(halt, Halt::Interrupted) {
                // A request that was cut off could land after the last look.
                let has_started =
                    |it: &State| !it.journal.calls_of(CallKind::Start).any(DriverCall::is_open);
                let _cut_off_after_all = timeout(limit, stage.until(has_started)).await;
            }
            let _the_host_does_the_rest = timeout(limit, self.destroy(context)).await;
        }
        if let Some(runner) = self.runner.take() {
            runner.demolish().await;
        }
        let data_dir = self.data_dir.clone();
        // What this cannot remove is reported when the directory above it goes.
        let _ = tokio::task::spawn_blocking(move || outrigger_runner::remove_tree(&data_dir)).await;
        if context.is_some() { self.things().await } else { Vec::new() }
    }

    async fn things(&self) -> Vec<String> {
        match &self.stage.subject.probe {
            Some(probe) => probe.things(&self.stage.task_id).await.unwrap_or_default(),
            None => Vec::new(),
        }
    }

    /// Tries each build and each handle that there has been, until the probe lists nothing.
    async fn destroy(&self, context: &Call) {
        let stored = context.task.as_ref().and_then(|task| task.status().handle);
        let started = self.stage.read(|state| {
            state.journal.calls.iter().find_map(|call| match call.reply()? {
                Reply::Started(handle) => Some(handle.clone()),
                _ => None,
            })
        });
        let mut handles = vec![started.or(stored.clone()), stored, None];
        handles.dedup();
        for build in [self.stage.lifecycle().first_build, Build::New] {
            let driver = &*self.stage.subject.build(build).driver;
            for handle in &handles {
                loop {
                    let answer = destroy_with(driver, context, handle.clone()).await;
                    if self.things().await.is_empty() {
                        return;
                    }
                    if !is_unavailable(&answer) {
                        break;
                    }
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }
}

async fn destroy_with(
    driver: &dyn Driver,
    context: &Call,
    handle: Option<Handle>,
) -> CallResult<Destruction> {
    let call = |kind| Call { kind, cpu_limit: COURTESY, ..context.clone() };
    let handle =
        match timeout(COURTESY, driver.recover(call(CallKind::Recover), handle.clone())).await {
            Ok(Ok(Recovery::Reattached(found))) => {
                let stop = driver.stop(call(CallKind::Stop), found.clone(), StopRequest::Force);
                let _destroy_follows = timeout(COURTESY, stop).await;
                Some(found)
            }
            _ => handle,
        };
    driver.destroy(call(CallKind::Destroy), handle).await
}
