//! The parts of the script that stop a workload.

use std::time::Duration;

use outrigger_model::attempt::{Status, Stop};
use outrigger_model::{Signal, Timestamp};
use outrigger_runner::CallKind;
use tokio::time::sleep;

use super::host::Waited;
use super::{SETTLE, Script};
use crate::journal::Cue;
use crate::lifecycle::Course;
use crate::plan::Trial;
use crate::rule::{Evidence, Rule};
use crate::site::Step;
use crate::stage::{Halt, Sight, State};

impl Script<'_> {
    /// If a driver's force is made of signals, it has to work on a workload that ignores them.
    /// Only SIGKILL ends a stopped process.
    pub(super) async fn freeze(&self) -> Result<(), Halt> {
        let stage = self.stage;
        let is_due = stage.case.trial == Trial::Repeats
            && stage.profile.forces_by_signal
            && matches!(stage.lifecycle().course, Course::Force | Course::Destroy)
            && stage.profile.main.is_some_and(|main| main.bears_exit);
        if !is_due {
            return Ok(());
        }
        let context = self.context()?;
        let look = stage.look(&context, Sight::Processes).await?;
        let main = stage.read(|state| state.judge.main_process(&look));
        let (Some(main), Some(task), Ok(stop)) = (main, &context.task, "STOP".parse()) else {
            return Ok(());
        };
        stage.cue(Cue::Freeze);
        task.processes().signal(&look.processes[main].0, stop).await.map_err(Halt::trouble)?;
        // A fatal signal that came while this one was pending would still get through.
        sleep(SETTLE).await;
        Ok(())
    }

    pub(super) async fn force(&mut self) -> Result<(), Halt> {
        self.host.stop(Cue::StopByForce, Stop::forced("the crash test", Timestamp::now())).await
    }

    /// A workload may ignore its signal, which is no fault of the driver.
    pub(super) async fn stop_gracefully(&mut self, stop: Stop) -> Result<(), Halt> {
        let stage = self.stage;
        self.host.stop(Cue::StopGracefully, stop).await?;
        let limit = self.host.patience().brief(&stage.profile);
        if stage.case.trial == Trial::Recording {
            let has_exited = |state: &State, _: &Status| state.is_exit_known;
            if self.host.wait(limit, has_exited).await? == Waited::Enough {
                return Ok(());
            }
            self.check_delivery(limit).await?;
        } else if stage.profile.needs_force.contains(&stage.lifecycle().course) {
            let is_delivered = |state: &State, _: &Status| {
                state.journal.calls_of(CallKind::Stop).next_back().is_some_and(|stop| {
                    stop.reply().is_some() || (stop.is_open() && stage.profile.stop_blocks)
                }) && !stage.is_armed_for(state, &[Step::Stop])
            };
            self.host.wait(limit, is_delivered).await?;
        } else {
            return Ok(());
        }
        self.force().await
    }

    /// The workload has outlived a graceful stop. Was the signal ever sent?
    async fn check_delivery(&mut self, limit: Duration) -> Result<(), Halt> {
        let (stage, context) = (self.stage, self.context()?);
        let look = stage.look(&context, Sight::Processes).await?;
        let (is_idle, has_succeeded, main) = stage.read(|state| {
            let main = state.judge.main_process(&look);
            (state.judge.has_idle_stop(&state.journal), !state.is_stop_under_way(), main)
        });
        if is_idle {
            let message =
                "a graceful `stop` succeeded without doing anything, and the workload ran on";
            return Err(Halt::Broken(Rule::StopStops.broken(message)));
        }
        let keeps_failing = stage.read(|state| {
            let mut stops = state.journal.calls_of(CallKind::Stop);
            !has_succeeded && stops.any(|stop| stop.answer().is_some())
        });
        if keeps_failing || main.is_some_and(|main| look.pid_of(main).is_none()) {
            // The signal is not what holds things up.
            return self.host.demand(|_, _| false).await;
        }
        let (Some(main), Some(task), Course::Sigterm) =
            (main, &context.task, stage.lifecycle().course)
        else {
            return Ok(());
        };
        stage.cue(Cue::SendSignal);
        let name = &look.processes[main].0;
        task.processes().signal(name, Signal::TERM).await.map_err(Halt::trouble)?;
        match self.host.wait(limit / 2, |state, _| state.is_exit_known).await {
            Ok(Waited::InVain) => Ok(()),
            Ok(Waited::Enough) | Err(Halt::Over) => {
                let message = format!(
                    "a graceful `stop` did not deliver SIGTERM to process {name}, which ended as \
                     soon as the test sent that signal itself"
                );
                Err(Halt::Broken(Rule::StopStops.broken(message).resting_on(Evidence::TimeOut)))
            }
            Err(halt) => Err(halt),
        }
    }
}
