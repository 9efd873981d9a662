//! The parts of the script that stop a workload.

use std::time::Duration;

use outrigger_model::attempt::{Status, Stop};
use outrigger_model::{Signal, Timestamp};
use outrigger_runner::CallKind;
use tokio::time::{sleep, timeout};

use super::Script;
use super::host::Waited;
use crate::journal::Cue;
use crate::lifecycle::Course;
use crate::plan::Trial;
use crate::rule::{Evidence, Rule};
use crate::site::Step;
use crate::stage::{Halt, Sight, State};

impl Script<'_> {
    /// Only SIGKILL ends a stopped process, so it stands for a workload that ignores its signals.
    pub(super) async fn freeze(&self) -> Result<(), Halt> {
        let (stage, profile) = (self.stage, &self.stage.profile);
        let is_due = match stage.lifecycle().course {
            Course::Overdue => true,
            Course::Force | Course::Destroy => {
                stage.case.trial == Trial::Repeats
                    && profile.forces_by_signal
                    && profile.sees_exit()
            }
            _ => false,
        };
        if !is_due {
            return Ok(());
        }
        let context = self.context()?;
        let look = stage.look(&context, Sight::Processes).await?;
        let main = stage.read(|state| state.judge.main_process(&look));
        let (Some(main), Some(task)) = (main, &context.task) else { return Ok(()) };
        stage.cue(Cue::Freeze);
        let name = &look.processes[main].0;
        task.processes().signal(name, Signal::STOP).await.map_err(Halt::trouble)?;
        // A fatal signal that came while this one was pending would still get through.
        let frozen = async {
            while look.pid_of(main).is_some_and(is_unfrozen) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _it_may_be_traced = timeout(self.host.patience().brief(profile), frozen).await;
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
        let course = stage.lifecycle().course;
        if stage.case.trial == Trial::Recording && course != Course::Overdue {
            let has_exited = |state: &State, _: &Status| state.is_exit_known;
            if self.host.wait(limit, has_exited).await? == Waited::Enough {
                return Ok(());
            }
            self.check_delivery(limit).await?;
        } else if course == Course::Overdue || stage.profile.needs_force.contains(&course) {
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
        let (Some(main), Some(task), Course::Signal) =
            (main, &context.task, stage.lifecycle().course)
        else {
            return Ok(());
        };
        stage.cue(Cue::SendSignal);
        let (name, signal) = (&look.processes[main].0, stage.profile.job_signal());
        task.processes().signal(name, signal).await.map_err(Halt::trouble)?;
        match self.host.wait(limit / 2, |state, _| state.is_exit_known).await {
            Ok(Waited::InVain) => Ok(()),
            Ok(Waited::Enough) | Err(Halt::Over) => {
                let message = format!(
                    "a graceful `stop` did not deliver {signal} to process {name}, which ended as \
                     soon as the test sent that signal itself"
                );
                Err(Halt::Broken(Rule::StopStops.broken(message).resting_on(Evidence::TimeOut)))
            }
            Err(halt) => Err(halt),
        }
    }
}

fn is_unfrozen(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("\nState:\tT"))
}
