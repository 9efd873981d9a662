//! The whole test: record each lifecycle, then run the cases that follow from the recordings.

mod grants;
mod scratch;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use outrigger_model::text;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::scratch::Scratch;
use crate::case::{self, Patience, Run, Setting};
use crate::judge::Judge;
use crate::lifecycle::{Build, Course, Lifecycle};
use crate::plan::{Case, Planner, Trial};
use crate::profile::{Profile, Recording};
use crate::report::{Ending, Report};
use crate::rule::{Evidence, Rule};
use crate::stage::{Aim, Halt};
use crate::subject::Subject;

/// How each try at a fault that did not land looks for its site.
const AIMS: [Aim; 3] = [Aim::Exact, Aim::Exact, Aim::ByCount];
const LONG_TO_EXIT: Duration = Duration::from_millis(20);

/// How far the test has got. More cases are planned as recoveries come to light.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub doing: String,
    pub done: usize,
    pub planned: usize,
    pub failed: usize,
}

impl Subject {
    /// An error means that the test could not be carried out. After `interrupt` it cleans up, and
    /// reports on what it had done.
    pub async fn test(
        self,
        progress: watch::Sender<Progress>,
        interrupt: CancellationToken,
    ) -> Result<Report> {
        let (began, scratch) = (Instant::now(), Scratch::new(self.driver_options())?);
        let subject = Arc::new(self);
        let mut campaign = Campaign {
            planner: Planner::new(subject.options.depth),
            report: Report::new(&subject),
            setting: Setting {
                subject,
                profile: Arc::default(),
                scratch: scratch.path().into(),
                patience: Patience::new(),
                aim: Aim::Exact,
                interrupt,
            },
            profiles: HashMap::new(),
            queue: VecDeque::new(),
            confirmed: Vec::new(),
            trouble: None,
            progress,
        };
        campaign.record().await;
        campaign.warn_of_blind_probe();
        campaign.replay().await;
        let Campaign { mut report, trouble, queue, setting, .. } = campaign;
        report.left_behind.extend(scratch.remove().err());
        if let Some(trouble) = trouble {
            match report.left_behind.as_slice() {
                [] => bail!("{trouble}"),
                left => bail!("{trouble}\nLeft behind: {}", left.join(", ")),
            }
        }
        report.finish(queue.into_iter().map(|queued| queued.case), began.elapsed());
        match &setting.subject.options.case {
            Some(wanted) if report.is_empty() && report.ending == Ending::Complete => Err(anyhow!(
                "this driver has no case {:?}. Its cases are listed by --json",
                text::escape(wanted)
            )),
            _ => Ok(report),
        }
    }
}

struct Campaign {
    setting: Setting,
    profiles: HashMap<Build, Arc<Profile>>,
    planner: Planner,
    queue: VecDeque<Queued>,
    report: Report,
    /// The rules that a case has broken twice.
    confirmed: Vec<Rule>,
    trouble: Option<String>,
    progress: watch::Sender<Progress>,
}

struct Queued {
    case: Case,
    /// How often its faults have failed to land.
    misses: usize,
}

impl Campaign {
    fn is_going_on(&self) -> bool {
        self.trouble.is_none() && self.report.ending == Ending::Complete
    }

    fn selection(&self) -> Option<&str> {
        self.setting.subject.options.case.as_deref()
    }

    fn is_selected(&self, case: &Case) -> bool {
        self.selection().is_none_or(|wanted| match wanted.strip_suffix('*') {
            Some(beginning) => case.to_string().starts_with(beginning),
            None => case.to_string() == wanted,
        })
    }

    /// A second fault is found by running the case of its first.
    fn is_needed(&self, case: &Case) -> bool {
        self.is_selected(case)
            || self.selection().is_some_and(|it| it.starts_with(&format!("{case}+")))
    }

    fn setting_for(&self, case: &Case, patience: Patience, aim: Aim) -> Setting {
        let profile = self.profiles.get(&case.lifecycle.first_build).cloned().unwrap_or_default();
        Setting { profile, patience, aim, ..self.setting.clone() }
    }

    /// One at a time, so that their timing is the driver's own.
    async fn record(&mut self) {
        let subject = self.setting.subject.clone();
        for build in subject.first_builds() {
            let mut runs: Vec<Run> = Vec::new();
            for lifecycle in Lifecycle::all(build) {
                let case = Case { lifecycle, trial: Trial::Recording };
                let is_basis = matches!(lifecycle.course, Course::Exit | Course::Force);
                let can_freeze = self.profiles.get(&build).is_some_and(|it| it.can_freeze);
                let is_possible = can_freeze || lifecycle.course != Course::Overdue;
                let is_wanted = is_basis || self.may_select_in(lifecycle);
                if !is_possible || !is_wanted {
                    continue;
                }
                let doing = format!("Recording: {}", lifecycle.title());
                self.progress.send_modify(|progress| progress.doing = doing);
                let setting = self.setting_for(&case, self.setting.patience, Aim::Exact);
                let mut run = case::run(case, setting).await;
                if self.is_in_doubt(&run) && !grants::was_denied(&run) {
                    run = self.confirm(run, Aim::Exact).await;
                }
                // Both workloads are tried first, so that the message can name every grant.
                let lacks_grants = lifecycle.course == Course::Force
                    && runs.iter().chain([&run]).any(grants::was_denied);
                let is_last = lacks_grants
                    || ending_after(&run).is_some()
                    || matches!(run.halt, Halt::Trouble(_));
                runs.push(run);
                self.profiles.insert(build, Arc::new(profile(&runs, subject.spec.exit_code)));
                if is_last {
                    break;
                }
            }
            self.trouble = grants::missing(&runs);
            self.accept_recordings(runs);
            if !self.is_going_on() {
                return;
            }
        }
    }

    fn warn_of_blind_probe(&mut self) {
        let has_seen_nothing = self.profiles.values().all(|profile| profile.most_things == 0);
        if self.setting.subject.probe.is_some() && has_seen_nothing && self.is_going_on() {
            let warning = "the spec's `probe` never listed anything, so it checks nothing";
            self.report.warnings.push(warning.to_owned());
        }
    }

    fn may_select_in(&self, lifecycle: Lifecycle) -> bool {
        self.selection().is_none_or(|wanted| {
            let name = lifecycle.to_string();
            match wanted.strip_suffix('*') {
                Some(beginning) if !beginning.contains(':') => name.starts_with(beginning),
                _ => wanted.split(':').next() == Some(&name),
            }
        })
    }

    fn accept_recordings(&mut self, mut runs: Vec<Run>) {
        for run in &mut runs {
            let profile = self.setting_for(&run.case, self.setting.patience, Aim::Exact).profile;
            let mut judge =
                Judge::new(profile, run.case.lifecycle, self.setting.subject.spec.exit_code);
            let verdict = run.journal.entries.iter().try_for_each(|it| judge.see(&run.journal, it));
            if let (Err(violation), Halt::Over | Halt::Broken(_)) = (verdict, &run.halt) {
                run.halt = Halt::Broken(violation);
            }
        }
        let have_passed = runs.iter().all(|run| matches!(run.halt, Halt::Over));
        let mut repeats = Vec::new();
        for run in runs {
            if have_passed {
                repeats.push(Case { trial: Trial::Repeats, ..run.case });
                let faults = self.planner.first_faults(&run.case, &run.journal);
                self.enqueue(faults);
            }
            self.accept(run);
        }
        // These are the simplest cases, so a driver that fails them should not have to wait.
        let queued = self.queue.len();
        self.enqueue(repeats);
        self.queue.rotate_left(queued);
        if !have_passed && self.report.ending == Ending::Complete {
            self.report.ending = Ending::FailedWithoutFaults;
        }
    }

    fn enqueue(&mut self, cases: Vec<Case>) {
        for case in cases {
            if self.is_needed(&case) {
                self.progress.send_modify(|progress| progress.planned += 1);
                self.queue.push_back(Queued { case, misses: 0 });
            }
        }
    }

    fn jobs(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        // Cases that wait can share a core. An engine, though, is soon overrun.
        let any = |has: fn(&Profile) -> bool| self.profiles.values().any(|profile| has(profile));
        let default = if any(|it| it.is_remote) {
            (4 * cores).min(16)
        } else if any(|it| it.wait_blocks || it.stop_blocks || it.time_to_exit > LONG_TO_EXIT) {
            (8 * cores).min(48)
        } else {
            (3 * cores).min(48)
        };
        self.setting.subject.options.jobs.map_or(default, NonZeroUsize::get)
    }

    async fn replay(&mut self) {
        self.progress.send_modify(|progress| progress.doing = "Injecting faults".to_owned());
        let (jobs, mut running, mut in_doubt) = (self.jobs(), JoinSet::new(), Vec::new());
        loop {
            while self.is_going_on() && in_doubt.is_empty() && running.len() < jobs {
                let Some(Queued { case, misses }) = self.queue.pop_front() else { break };
                let setting =
                    self.setting_for(&case, self.setting.patience.among(jobs), AIMS[misses]);
                running.spawn(async move { (case::run(case, setting).await, misses) });
            }
            match running.join_next().await {
                Some(Ok((run, misses))) if self.is_in_doubt(&run) => in_doubt.push((run, misses)),
                Some(Ok((run, misses))) => self.conclude(run, misses),
                Some(Err(panic)) => self.trouble = Some(format!("a case did not end: {panic}")),
                None if in_doubt.is_empty() => return,
                // The machine is quiet now. One is run alone, and the others go back in line.
                None => {
                    in_doubt.sort_by_key(|(run, _)| run.case.faults().len());
                    let first = self.is_going_on().then(|| in_doubt.remove(0));
                    for (run, misses) in in_doubt.drain(..).rev() {
                        self.report.left_behind.extend(run.left_behind);
                        self.queue.push_front(Queued { case: run.case, misses });
                    }
                    if let Some((run, misses)) = first {
                        let run = self.confirm(run, AIMS[misses]).await;
                        self.conclude(run, misses);
                    }
                }
            }
        }
    }

    fn is_in_doubt(&self, run: &Run) -> bool {
        let Halt::Broken(violation) = &run.halt else { return false };
        match violation.evidence {
            Evidence::Certain => false,
            Evidence::Error => !self.confirmed.contains(&violation.rule),
            Evidence::TimeOut => true,
        }
    }

    /// Runs a case again, alone and with more time, before the driver gets the blame.
    async fn confirm(&mut self, first: Run, aim: Aim) -> Run {
        let setting = self.setting_for(&first.case, self.setting.patience.confirming(), aim);
        let mut second = case::run(first.case, setting).await;
        second.left_behind.extend(first.left_behind);
        if let Halt::Broken(violation) = &second.halt {
            self.confirmed.push(violation.rule);
        }
        if let (Halt::Broken(violation), Halt::Over) = (first.halt, &second.halt) {
            if violation.evidence == Evidence::TimeOut {
                self.setting.patience = self.setting.patience.relaxed();
            }
            self.report.note_second_chance(&second.case, &violation);
        }
        second
    }

    fn conclude(&mut self, run: Run, misses: usize) {
        if matches!(run.halt, Halt::Over) {
            if run.landed < run.case.faults().len() && misses + 1 < AIMS.len() {
                return self.queue.push_back(Queued { case: run.case, misses: misses + 1 });
            }
            let second_faults = self.planner.second_faults(&run.case, &run.journal);
            self.enqueue(second_faults);
        }
        self.progress.send_modify(|progress| progress.done += 1);
        self.accept(run);
    }

    fn accept(&mut self, mut run: Run) {
        self.report.ending = self.report.ending.max(ending_after(&run).unwrap_or(Ending::Complete));
        self.report.left_behind.append(&mut run.left_behind);
        let is_broken = matches!(run.halt, Halt::Broken(_));
        self.progress.send_modify(|progress| progress.failed += usize::from(is_broken));
        match &run.halt {
            Halt::Trouble(why) => _ = self.trouble.get_or_insert_with(|| why.clone()),
            _ if is_broken || self.is_selected(&run.case) => self.report.add(&run),
            _ => {}
        }
    }
}

/// Why no more cases should be started, if so.
fn ending_after(run: &Run) -> Option<Ending> {
    match &run.halt {
        Halt::Interrupted => Some(Ending::Interrupted),
        _ if !run.left_behind.is_empty() => Some(Ending::LeftBehind),
        Halt::Broken(violation) if violation.evidence == Evidence::TimeOut => Some(Ending::Hung),
        _ => None,
    }
}

fn profile(runs: &[Run], exit_code: i32) -> Profile {
    let recordings = runs.iter().map(|Run { case, journal, took, idled, .. }| Recording {
        course: case.lifecycle.course,
        journal,
        took: took.saturating_sub(*idled),
    });
    Profile::of(&recordings.collect::<Vec<_>>(), exit_code)
}
