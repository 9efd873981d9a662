//! The history reaper. It runs in the pass that makes the history, so none is ever overdue.

use outrigger_model::allocation::Slot;
use outrigger_model::history::surplus;
use outrigger_model::plan::Desired;

use super::{Done, Pass};
use crate::report;

/// How many stopped jobs are kept, counted from the one whose last task ended latest.
pub(super) const STOPPED_JOBS_KEPT: u32 = 100;

impl Pass<'_, '_> {
    pub(super) fn prune_attempts(&mut self, slot: &Slot, task: &str) -> Done {
        let history = self.tx.task_history(slot, task)?;
        let limit = self.world.settings().history_limit;
        surplus(history, limit).iter().try_for_each(|attempt| self.tx.prune_attempt(attempt))
    }

    /// An allocation goes with its last attempt, unless it is the newest of its slot.
    pub(super) fn prune_allocations(&mut self, slot: &Slot) -> Done {
        self.tx.spent_allocations(slot)?.iter().try_for_each(|it| self.tx.prune_allocation(&it.id))
    }

    pub(super) fn prune_launches(&mut self, job: &str) -> Done {
        for launch in surplus(self.tx.launches(job)?, self.world.settings().history_limit) {
            for allocation in self.tx.allocations_of_launch(job, Some(launch))? {
                self.tx.prune_allocation(&allocation.id)?;
            }
        }
        Ok(())
    }

    pub(super) fn retire_if_over(&mut self, name: &str) -> Done {
        if self.tx.has_live_allocation(name)? {
            return Ok(());
        }
        match self.tx.job_without_groups(name)?.map(|job| job.desired) {
            None | Some(Desired::Run) => Ok(()),
            Some(Desired::Purge) => self.purge(name),
            Some(Desired::Stop) => {
                self.tx.retire_job(name)?;
                let surplus = self.tx.retired_jobs_beyond(STOPPED_JOBS_KEPT)?;
                surplus.iter().try_for_each(|name| self.purge(name))
            }
        }
    }

    fn purge(&mut self, name: &str) -> Done {
        let Some(job) = self.tx.job(name)? else { return Ok(()) };
        self.world.job_purged(name, report::outcome(self.tx, &job)?);
        for allocation in self.tx.allocations_of_job(name)? {
            self.tx.prune_allocation(&allocation.id)?;
        }
        self.tx.delete_job(name)
    }
}
