//! Giving an allocation its ports and its first attempts, or a reason why not.

use outrigger_model::allocation::{Allocation, Cause, End, Hold, Slot, Stage, TaskRecord};
use outrigger_model::evaluation::Trigger;
use outrigger_model::job::{Group, JobKind};
use outrigger_model::plan::{Desired, Submission, limits};
use outrigger_model::ports::{self, Holder, Shortage};
use outrigger_model::resolve::{Filesystem, ResolveError, Site, task_spec};
use outrigger_model::task::Port;
use outrigger_model::{Attempt, EventKind, TaskSpec};
use outrigger_store::StoreError;

use super::{Done, Pass};

impl Pass<'_, '_> {
    pub(super) fn new_allocation(
        &self,
        job: &Submission,
        group: &Group,
        slot: Slot,
        evaluation: &str,
    ) -> Allocation {
        let waiting =
            Allocation::waiting(self.world.new_id(), slot, job.job.kind, job.definition(group));
        Allocation { evaluation: Some(evaluation.to_owned()), ..waiting }
    }

    /// Stores a waiting allocation: placed if it can be, and otherwise with what it waits for.
    pub(super) fn place(&mut self, job: &Submission, group: &Group, mut it: Allocation) -> Done {
        self.touch(&it.slot.job);
        (it.kind, it.hold) = (job.job.kind, None);
        if it.not_before().is_some_and(|time| time > self.now) {
            return self.tx.put_allocation(&it);
        }
        it.stage = Stage::Waiting { not_before: None };
        let scope = it.slot.group_scope();
        let room = match self.refusals.get(&scope) {
            Some(hold) => Err(hold.clone()),
            None => self.find_room(job, group, &it.slot)?,
        };
        match room.and_then(|ports| self.resolve(job, group, &it, &ports)) {
            Ok(Ok(specs)) => self.start(group, it, specs),
            Ok(Err(reason)) => self.abandon(it, reason),
            Err(hold) => {
                self.refusals.insert(scope, hold.clone());
                it.hold = Some(hold);
                self.tx.put_allocation(&it)?;
                self.prune_allocations(&it.slot)
            }
        }
    }

    pub(super) fn delay_ended(&mut self, id: &str) -> Done {
        self.tx.allocation(id)?.map_or(Ok(()), |allocation| self.retry(allocation))
    }

    pub(super) fn node_changed(&mut self) -> Done {
        self.retry_all(&Cause::Node)?;
        self.retry_all(&Cause::DriverLoading)?;
        for name in self.tx.job_names()? {
            let is_system =
                |it: Submission| it.job.kind == JobKind::System && it.desired == Desired::Run;
            if self.tx.job_without_groups(&name)?.is_some_and(is_system) {
                self.evict_mismatched(&name)?;
            }
        }
        Ok(())
    }

    pub(super) fn retry_all(&mut self, cause: &Cause) -> Done {
        for held in self.tx.held_allocations(cause)? {
            if self.refusals.get(&held.slot.group_scope()) != held.hold.as_ref() {
                self.retry(held)?;
            }
        }
        Ok(())
    }

    /// Offers what was let go to those that wait for it, oldest first, for as long as it lasts.
    pub(super) fn retry_in_turn(&mut self, cause: &Cause) -> Done {
        self.refusals.clear();
        let mut tried = None;
        while let Some(first) = self.tx.first_held(cause)? {
            if tried.replace(first.id.clone()).as_ref() == Some(&first.id) {
                break;
            }
            self.retry(first)?;
        }
        Ok(())
    }

    fn retry(&mut self, allocation: Allocation) -> Done {
        if !allocation.is_waiting() {
            self.check_rollout(&allocation.slot);
            return Ok(());
        }
        let job = self.job_with_group(&allocation.slot.job, &allocation.slot.group)?;
        match job.wants(&allocation.slot) {
            Ok(group) => self.place(&job, group, allocation),
            Err(reason) => self.wind_down(allocation, End::Stopped(reason.to_owned())),
        }
    }

    /// A system job runs only for as long as its constraints hold.
    fn evict_mismatched(&mut self, name: &str) -> Done {
        for mut allocation in self.tx.live_allocations(name)? {
            let job = self.job_with_group(name, &allocation.slot.group)?;
            let group = job.wants(&allocation.slot).ok();
            let mismatch = group.and_then(|group| self.node.mismatch(&job.job, group));
            if let (Some(mismatch), Stage::Placed) = (mismatch, &allocation.stage) {
                allocation.evaluation = Some(self.join_evaluation(name, Trigger::NodeUpdate)?);
                self.wind_down(allocation, End::Stopped(mismatch.reason))?;
            }
        }
        Ok(())
    }

    fn find_room(
        &self,
        job: &Submission,
        group: &Group,
        slot: &Slot,
    ) -> Result<Result<Vec<u16>, Hold>, StoreError> {
        if let Some(obstacle) = self.node.obstacle(&job.job, group) {
            return Ok(Err(obstacle));
        }
        for limit in limits(&job.job, group, slot) {
            if self.tx.count_placed(&limit.scope)? >= limit.allocations {
                let (constraint, most) = (limit.constraint, limit.allocations);
                let reason = format!("constraint `{constraint}` allows only {most} on one node");
                return Ok(Err(Hold { cause: Cause::Limit(limit.scope), reason }));
            }
        }
        let range = &self.world.settings().dynamic_ports;
        let chosen = ports::choose(&group.ports, range, self.world.luck(), |port| {
            Ok::<_, StoreError>(match self.tx.port_is_held(port)? {
                true => Some(Holder::Allocation),
                false => self.world.port_is_bound(port).then_some(Holder::Stranger),
            })
        })?;
        Ok(chosen.map_err(|shortage| {
            let (cause, reason) = match shortage {
                Shortage::Taken(port, Holder::Allocation) => {
                    (Cause::Port(port), format!("port {port} is held by another allocation"))
                }
                Shortage::Taken(port, Holder::Stranger) => {
                    (Cause::Stranger, format!("port {port} is in use by another program"))
                }
                Shortage::RangeFull => {
                    let (first, last) = (range.start(), range.end());
                    (Cause::RangeFull, format!("too few ports are free from {first} to {last}"))
                }
            };
            Hold { cause, reason }
        }))
    }

    /// The inner error is one that only a change to the job can cure.
    fn resolve(
        &self,
        job: &Submission,
        group: &Group,
        allocation: &Allocation,
        ports: &[u16],
    ) -> Result<Result<Vec<TaskSpec>, String>, Hold> {
        let (settings, slot) = (self.world.settings(), &allocation.slot);
        let ports = group.ports.iter().zip(ports).map(|(request, &host)| Port {
            label: request.label.clone(),
            host_ip: settings.host_ip.clone(),
            host,
            to: request.to,
        });
        let launch = slot.launch.map(|time| format!("{}/periodic-{}", slot.job, time.as_second()));
        let site = Site {
            alloc: &allocation.id,
            index: slot.index,
            alloc_dir: &self.world.alloc_dir(&allocation.id),
            launch: launch.as_deref(),
            ports: &ports.collect::<Vec<_>>(),
            node: &self.node.node,
            inherited: &settings.inherited,
            filesystem: Filesystem::Host,
        };
        let mut specs = Vec::with_capacity(group.tasks.len());
        for task in &group.tasks {
            let driver = self.node.drivers.get(&task.driver);
            let filesystem = driver.map_or(site.filesystem, |driver| driver.filesystem);
            match task_spec(&job.job, group, task, &Site { filesystem, ..site }) {
                Ok(spec) => specs.push(spec),
                Err(error) => {
                    let reason = format!("task {:?} cannot start: {error}", task.name);
                    let node_may_gain_it = matches!(&error, ResolveError::Undefined(name)
                        if name.starts_with("attr.") || name.starts_with("meta."));
                    return match node_may_gain_it {
                        true => Err(Hold { cause: Cause::Node, reason }),
                        false => Ok(Err(reason)),
                    };
                }
            }
        }
        Ok(Ok(specs))
    }

    fn start(&mut self, group: &Group, mut allocation: Allocation, specs: Vec<TaskSpec>) -> Done {
        let ports = specs.first().into_iter().flat_map(|spec| &spec.ports);
        allocation.ports = ports.map(|port| (port.label.clone(), port.host)).collect();
        allocation.stage = Stage::Placed;
        if allocation.rollout.is_none() {
            allocation.evaluation = None;
        }
        self.tx.put_allocation(&allocation)?;
        self.tx.claim_ports(&allocation)?;
        for (task, spec) in group.tasks.iter().zip(specs) {
            let attempt = Attempt::new(self.world.new_id(), spec, self.now);
            self.tx.start_task(attempt, &TaskRecord::new(group, task, self.now))?;
            self.prune_attempts(&allocation.slot, &task.name)?;
        }
        self.prune_allocations(&allocation.slot)
    }

    /// Fails an allocation with no reschedule: another would fail in the same way.
    fn abandon(&mut self, mut allocation: Allocation, reason: String) -> Done {
        let message = format!("{}: {reason}", allocation.slot);
        self.announce(&allocation.slot.job, EventKind::StartFailed, message)?;
        allocation.stage = Stage::Ended(End::Failed(reason));
        self.close(allocation)
    }
}
