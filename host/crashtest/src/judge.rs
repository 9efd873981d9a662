//! Holds a journal to the rules, one entry at a time. It does no I/O, so a recording can be judged
//! again once more is known about the driver.

mod ending;
mod exit;
mod recover;
mod stuck;
mod truth;

use std::sync::Arc;

use outrigger_model::driver::Progress;
use outrigger_model::{DriverError, Exit};
use outrigger_runner::{CallError, CallKind, CallResult, CrashKind};

use self::truth::{Launch, Truth};
use crate::journal::{Asker, Cue, DriverCall, Entry, Journal, Passage, Reply, Said};
use crate::lifecycle::{Build, Course, Lifecycle, Workload};
use crate::profile::Profile;
use crate::rule::{Evidence, Rule, Violation};
use crate::site::{FaultKind, shape};
use crate::witness::Look;

type Verdict = Result<(), Violation>;

pub(crate) struct Judge {
    profile: Arc<Profile>,
    lifecycle: Lifecycle,
    exit_code: i32,
    launch: Launch,
    /// The name and command line of each process.
    spawned: Vec<(String, String)>,
    /// The calls that a fault landed in.
    faulted: Vec<usize>,
    /// The last of the test's cues that ends the workload.
    ending: Option<Cue>,
    stops: usize,
    destroys: usize,
    is_cleared: bool,
    has_reattached: bool,
    /// The build whose handle the host holds.
    handle_from: Build,
    /// The exit that the driver has given, and in which call.
    exit_given: Option<(CallKind, Exit)>,
    /// An answer that could not be checked when it was given, and would explain a later failure.
    suspect: Option<Violation>,
    /// What the rules allow, but an author would want to know.
    pub advice: Vec<String>,
}

impl Judge {
    pub fn new(profile: Arc<Profile>, lifecycle: Lifecycle, exit_code: i32) -> Self {
        Self {
            profile,
            lifecycle,
            exit_code,
            launch: Launch::default(),
            spawned: Vec::new(),
            faulted: Vec::new(),
            ending: None,
            stops: 0,
            destroys: 0,
            is_cleared: false,
            has_reattached: false,
            handle_from: lifecycle.first_build,
            exit_given: None,
            suspect: None,
            advice: Vec::new(),
        }
    }

    /// Whether a `destroy` has succeeded, and was seen to leave nothing.
    pub fn is_cleared(&self) -> bool {
        self.is_cleared
    }

    pub fn see(&mut self, journal: &Journal, entry: &Entry) -> Verdict {
        let (call, verdict) = match entry {
            Entry::Cue(cue @ (Cue::StopGracefully | Cue::StopByForce | Cue::Condemn)) => {
                self.ending = Some(*cue);
                return Ok(());
            }
            Entry::Cue(_) => return Ok(()),
            Entry::Looked(look) => return self.see_look(look).and_then(|()| self.see_steady(look)),
            Entry::Called(index) => {
                let call = &journal.calls[*index];
                let verdict = self.see_look(&call.before);
                self.stops += usize::from(call.kind() == CallKind::Stop);
                self.destroys += usize::from(call.kind() == CallKind::Destroy);
                (call, verdict)
            }
            Entry::Passed(passage) => {
                let call = &journal.calls[passage.call];
                (call, self.see_passage(call, passage))
            }
            Entry::Answered(index) => (&journal.calls[*index], self.see_answer(journal, *index)),
        };
        verdict.or_else(|violation| match (call.build, violation.rule) {
            (Build::Old, Rule::StartStarts) => {
                let message = format!("on the old build, {}", violation.message);
                Err(Violation { message, ..violation })
            }
            (Build::Old, _) => Ok(()),
            (Build::New, Rule::RecoverTellsTheTruth) if self.handle_from == Build::Old => {
                Err(Violation { rule: Rule::TakesOver, ..violation })
            }
            (Build::New, _) => Err(violation),
        })
    }

    fn see_passage(&mut self, call: &DriverCall, passage: &Passage) -> Verdict {
        self.faulted.extend(passage.fault.map(|_| passage.call));
        match call.kind() {
            CallKind::Start => {
                let recorded = self.profile.starts.get(&self.lifecycle.workload());
                self.launch.see(passage, recorded.and_then(|start| start.launch.as_ref()));
            }
            CallKind::Recover => self.see_passage_in_recover(passage)?,
            _ => {}
        }
        match passage.site.import.spawned() {
            Some((name, command))
                if passage.took_effect() && self.spawned.iter().all(|(it, _)| it != name) =>
            {
                self.spawned.push((name.to_owned(), command.to_owned()));
                self.count_copies(name, command)
            }
            _ => Ok(()),
        }
    }

    /// A process like the workload is a copy of it, unless the other workload has one beside it too.
    fn count_copies(&self, its_name: &str, newest: &str) -> Verdict {
        let (ours, other) = match self.lifecycle.workload() {
            Workload::Exits => (Workload::Exits, Workload::RunsForever),
            Workload::RunsForever => (Workload::RunsForever, Workload::Exits),
        };
        let starts = &self.profile.starts;
        let (Some(ours), Some(other)) = (starts.get(&ours), starts.get(&other)) else {
            return Ok(());
        };
        let main = self.profile.main.map(|main| main.index);
        // A copy may differ only in that it is told its own name.
        let unnamed = newest.replace(its_name, "");
        let is_copy =
            |(name, it): &&(String, String)| it == newest || it.replace(name, "") == unnamed;
        let copies = || self.spawned.iter().filter(is_copy);
        for (index, command) in ours.commands.iter().enumerate() {
            let is_workload = main.map_or(!other.commands.contains(command), |main| main == index);
            let beside = other.commands.iter().enumerate();
            let beside = beside.filter(|(at, it)| Some(*at) != main && *it == command).count();
            let names: Vec<_> = copies().map(|(name, _)| name.as_str()).collect();
            if is_workload
                && copies().any(|(_, it)| shape(it) == *command)
                && names.len() > 1 + beside
            {
                let names = names.join(" and ");
                let message = format!("`{newest}` was spawned more than once, as {names}");
                return Err(Rule::OneCopy.broken(message));
            }
        }
        Ok(())
    }

    /// What has to hold at every look.
    fn see_look(&self, look: &Look) -> Verdict {
        let most = self.profile.most_things;
        if let Some(things) = &look.things
            && self.profile.is_remote
            // Otherwise copies are counted as they are spawned, and this may be a temporary file.
            && !self.profile.sees_exit()
            && !self.faulted.is_empty()
            && things.len() > most
        {
            return Err(Rule::OneCopy.broken(format!(
                "the probe lists {} things, and never more than {most} without a fault: {}",
                things.len(),
                things.join(", ")
            )));
        }
        match self.main_exit(look) {
            Some(exit) if self.should_be_running() => Err(Rule::KeepsRunning.broken(format!(
                "the `runs_forever` workload ended with {exit}, though nobody had stopped it"
            ))),
            _ => Ok(()),
        }
    }

    /// Without a sign of the running workload, none of the other checks could fail.
    fn see_steady(&self, look: &Look) -> Verdict {
        if !self.should_be_running() || !look.remains().is_empty() {
            return Ok(());
        }
        Err(Rule::StartStarts.broken(match (&look.things, look.processes.is_empty()) {
            (Some(_), _) => {
                "`start` succeeded, but no process of the task runs and the probe lists nothing"
            }
            (None, true) => {
                "`start` succeeded, but spawned no process. If the workload runs elsewhere, give \
                 the spec a `probe`, so that the test can see it"
            }
            (None, false) => {
                "`start` succeeded, but no process of the `runs_forever` workload runs. If it runs \
                 elsewhere, give the spec a `probe`, so that the test can see it"
            }
        }))
    }

    fn see_answer(&mut self, journal: &Journal, index: usize) -> Verdict {
        let call = &journal.calls[index];
        let (Some(answer), Some(after)) = (call.answer(), call.after()) else { return Ok(()) };
        let answered = Answered { call, answer, after, had_fault: self.faulted.contains(&index) };
        if call.kind() == CallKind::Start {
            self.launch.conclude(answer);
        }
        if let Err(CallError::Crash(crash)) = answer {
            let kind = call.kind();
            if !answered.had_fault {
                let violation =
                    Rule::NoCrash.broken(format!("`{}` crashed: {crash}", call.request));
                // The limit on computing is the test's own, and a short one.
                let is_limit = crash.kind == CrashKind::Limit;
                let evidence = if is_limit { Evidence::TimeOut } else { Evidence::Certain };
                return Err(Violation {
                    backtrace: crash.backtrace.clone(),
                    evidence,
                    ..violation
                });
            }
            let mut faults = journal.passages().filter(|it| it.call == index && it.fault.is_some());
            if faults.all(|passage| passage.fault == Some(FaultKind::Error)) {
                self.advice.push(format!("`{kind}` crashes when a host call returns an error"));
            }
            return Ok(());
        }
        let verdict = match call.kind() {
            CallKind::Start => self.see_start(&answered),
            CallKind::Recover => self.see_recover(journal, index, &answered),
            CallKind::Wait => self.see_wait(&answered),
            CallKind::Stop => self.see_stop(&answered),
            CallKind::Destroy => self.see_destroy(&answered),
            _ => self.see_bystander(&answered),
        };
        verdict.map_err(|violation| self.trace_back(violation, &answered))?;
        self.see_look(after)
    }

    /// An answer about a workload that never ran is bound to look wrong.
    fn trace_back(&mut self, violation: Violation, call: &Answered<'_>) -> Violation {
        let may_follow = matches!(violation.rule, Rule::TrueExit | Rule::RecoverTellsTheTruth);
        match self.suspect.take().filter(|_| may_follow) {
            Some(cause) => {
                Violation { message: format!("{}. Then {call}", cause.message), ..cause }
            }
            None => violation,
        }
    }

    fn see_start(&mut self, start: &Answered<'_>) -> Verdict {
        let spawns_main = self.profile.main.is_some_and(|main| main.index < self.spawns_in_start());
        match start.answer {
            Err(_) if start.had_fault || self.lifecycle.course == Course::Refused => Ok(()),
            Err(_) => Err(Rule::StartStarts
                .broken(format!("{start}, though no fault was injected"))
                .resting_on(Evidence::Error)),
            Ok(_) if spawns_main && self.truth(start.after) == Truth::NeverStarted => {
                Err(Rule::StartStarts.broken("`start` succeeded, but never spawned the workload"))
            }
            Ok(_) if self.launch.has_done_nothing() => {
                let message = "`start` succeeded without spawning, sending or writing anything";
                self.suspect = Some(Rule::StartStarts.broken(message));
                Ok(())
            }
            Ok(_) => {
                self.suspect = self.skipped_launch().map(|launch| {
                    Rule::StartStarts.broken(format!("`start` succeeded without {launch}"))
                });
                Ok(())
            }
        }
    }

    fn see_wait(&mut self, wait: &Answered<'_>) -> Verdict {
        let exit = match wait.answer {
            Ok(Reply::Progress(Progress::Exited(exit))) => exit,
            Ok(Reply::Progress(Progress::Running { ask_again_in: None }))
                if self.main_exit(&wait.call.before).is_some()
                    && wait.call.before.running().is_empty() =>
            {
                return Err(Rule::TrueExit.broken(format!(
                    "{wait} and asked for no further call, but all of the task's processes had \
                     ended before it began"
                )));
            }
            Err(_) if !wait.had_fault && !wait.is_unavailable() => {
                return self.see_failed_wait(wait);
            }
            _ => return Ok(()),
        };
        self.see_look(wait.after)?;
        match self.truth(wait.after) {
            Truth::Running => {
                Err(Rule::TrueExit
                    .broken(format!("{wait}, but {}", self.proof_of_life(wait.after))))
            }
            _ => self.see_exit(wait, exit),
        }
    }

    /// The host would recover the task again and again, and hear of its exit late or never.
    fn see_failed_wait(&self, wait: &Answered<'_>) -> Verdict {
        if self.is_disturbed() || !self.has_started(&wait.call.before) {
            return Ok(());
        }
        let violation = match (self.has_reattached, self.handle_from) {
            (false, Build::Old) => Rule::TakesOver.broken(format!("{wait} for the old handle")),
            (true, _) => Rule::RecoverTellsTheTruth
                .broken(format!("`recover` reattached, but with the handle that it gave, {wait}")),
            (false, Build::New) => {
                Rule::TrueExit.broken(format!("{wait}, though no fault was injected in it"))
            }
        };
        Err(violation.resting_on(Evidence::Error))
    }

    /// `sweep`, `sample` and the like.
    fn see_bystander(&self, call: &Answered<'_>) -> Verdict {
        let (before, after) = (call.call.before.remains(), call.after.remains());
        if call.call.asker == Asker::Test && self.should_be_running() && after.len() < before.len()
        {
            let lost: Vec<_> = before.into_iter().filter(|it| !after.contains(it)).collect();
            let (kind, lost) = (call.call.kind(), lost.join(", "));
            let hint = match kind {
                CallKind::Sweep => ". It may remove only what bears `owner` and is not `is-live`",
                _ => "",
            };
            return Err(Rule::KeepsRunning.broken(format!("`{kind}` removed {lost}{hint}")));
        }
        Ok(())
    }
}

/// A call that has returned.
struct Answered<'a> {
    call: &'a DriverCall,
    answer: &'a CallResult<Reply>,
    after: &'a Look,
    had_fault: bool,
}

impl Answered<'_> {
    fn is_unavailable(&self) -> bool {
        matches!(self.answer, Err(CallError::Driver(DriverError::Unavailable(_))))
    }
}

impl std::fmt::Display for Answered<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` answered `{}`", self.call.request, Said(self.answer))
    }
}
