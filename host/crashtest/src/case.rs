//! Runs one case: a host of its own, one task, and the script of its lifecycle.

mod clean_up;
mod host;
mod patience;
mod stop;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use outrigger_model::attempt::{Status, Stop};
use outrigger_model::{EventKind, State as TaskState, Timestamp};
use outrigger_runner::{Call, SwapMode, SwapResult, new_id};
use outrigger_store::StoreError;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub(crate) use self::clean_up::CLEAN_UP_LIMIT;
use self::host::TestHost;
pub(crate) use self::patience::Patience;
use crate::examiner::token;
use crate::journal::{Cue, Entry, Journal};
use crate::judge::Judge;
use crate::lifecycle::{Build, Course, Workload};
use crate::plan::{Case, Trial};
use crate::profile::Profile;
use crate::rule::Rule;
use crate::site::Step;
use crate::stage::{Aim, Halt, Host, Sight, Stage, State};
use crate::subject::Subject;

/// How long a recording lets the calls that block get under way.
const SETTLE: Duration = Duration::from_millis(200);

/// All that a case runs with.
#[derive(Clone)]
pub(crate) struct Setting {
    pub subject: Arc<Subject>,
    pub profile: Arc<Profile>,
    pub scratch: Arc<Path>,
    pub patience: Patience,
    pub aim: Aim,
    pub interrupt: CancellationToken,
}

/// What came of it.
pub(crate) struct Run {
    pub case: Case,
    pub journal: Journal,
    pub halt: Halt,
    pub landed: usize,
    pub status: Option<Status>,
    pub advice: Vec<String>,
    /// What neither the driver nor the host could remove.
    pub left_behind: Vec<String>,
    pub took: Duration,
    /// The part of that in which the script let `runs_forever` settle.
    pub idled: Duration,
}

pub(crate) async fn run(case: Case, setting: Setting) -> Run {
    let Setting { subject, profile, scratch, patience, aim, interrupt } = setting;
    let (task_id, began) = (new_id(), Instant::now());
    let data_dir = scratch.join(&task_id);
    let alloc_dir = outrigger_runner::DataDir::at(&data_dir).alloc_dir(&task_id);
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let variables = vec![
        (text(&alloc_dir.join("task")), "$TASK_DIR"),
        (text(&alloc_dir), "$ALLOC_DIR"),
        (task_id.clone(), "$TASK_ID"),
    ];
    let state = watch::Sender::new(State {
        journal: Journal::default(),
        judge: Judge::new(profile.clone(), case.lifecycle, subject.spec.exit_code),
        landed: 0,
        host: Host::Up,
        halt: None,
        is_exit_known: false,
        context: None,
    });
    let cpu_limit = patience.cpu_limit();
    let stage =
        Arc::new(Stage { subject, profile, case, aim, cpu_limit, task_id, variables, state });
    let mut host = TestHost::new(stage.clone(), data_dir, patience, interrupt);
    let mut script = Script { stage: &stage, host: &mut host, idled: Duration::ZERO };
    let halt = match script.play(&alloc_dir).await {
        Ok(()) | Err(Halt::Over) => script.check_hosts_account().await.err().unwrap_or(Halt::Over),
        Err(halt) => halt,
    };
    let (idled, status, took) = (script.idled, host.status(), began.elapsed());
    let left_behind = host.clean_up(&halt).await;
    // The context holds the task, whose runner holds this stage.
    let (journal, landed, advice) = stage.change(|state| {
        state.context = None;
        (state.journal.clone(), state.landed, std::mem::take(&mut state.judge.advice))
    });
    Run {
        case: stage.case.clone(),
        journal,
        halt,
        landed,
        status,
        advice,
        left_behind,
        took,
        idled,
    }
}

struct Script<'a> {
    stage: &'a Arc<Stage>,
    host: &'a mut TestHost,
    idled: Duration,
}

impl Script<'_> {
    async fn play(&mut self, alloc_dir: &Path) -> Result<(), Halt> {
        let lifecycle = self.stage.lifecycle();
        let spec = self
            .stage
            .subject
            .task(lifecycle, self.stage.profile.job_signal(), alloc_dir)
            .map_err(Halt::trouble)?;
        self.host.start(spec.clone()).await?;
        self.host.demand(|_, status| status.state == TaskState::Running).await?;
        if lifecycle.first_build == Build::Old {
            self.swap().await?;
        }
        if lifecycle.workload() == Workload::RunsForever {
            let began = Instant::now();
            self.settle().await?;
            self.idled = began.elapsed();
            self.freeze().await?;
        }
        match lifecycle.course {
            Course::Exit => {}
            Course::Away => self.leave().await?,
            Course::Stop | Course::Signal | Course::Overdue => {
                let stop =
                    Stop::graceful(&spec, "the crash test", Timestamp::now(), Duration::ZERO);
                self.stop_gracefully(stop).await?;
            }
            Course::Force | Course::Refused => self.force().await?,
            Course::Destroy => self.host.drill()?,
        }
        self.host.demand(|_, _| false).await
    }

    /// Lets `wait` and `follow` see the workload running, and any fault in them land.
    async fn settle(&mut self) -> Result<(), Halt> {
        let stage = self.stage;
        let is_recording = stage.case.trial == Trial::Recording;
        let limit = self.host.patience().brief(&stage.profile);
        let is_steady = |state: &State, _: &Status| {
            let wait = state.current_wait().filter(|wait| wait.build == Build::New);
            wait.is_some_and(|wait| {
                wait.reply().is_some() || (wait.is_open() && stage.profile.wait_blocks)
            }) && !stage.is_armed_for(state, &[Step::Wait, Step::Follow])
        };
        self.host.wait(limit, is_steady).await?;
        let has_open_call = |state: &State| state.journal.calls.iter().any(|call| call.is_open());
        // A workload may also need a moment to set up its signal handlers.
        let is_signalled = matches!(stage.lifecycle().course, Course::Stop | Course::Signal);
        if (is_recording && (is_signalled || stage.read(has_open_call)))
            || self.host.patience().is_confirming()
        {
            self.host.wait(SETTLE, |_, _| false).await?;
        }
        if stage.is_fault_free() {
            let look = stage.look(&self.context()?, Sight::WithProbe).await?;
            stage.change(|state| state.add(Entry::Looked(look)));
        }
        Ok(())
    }

    fn context(&self) -> Result<Call, Halt> {
        self.host.context().ok_or_else(|| Halt::trouble("the driver was never called"))
    }

    /// Keeps the host away until the workload has ended, as far as that can be seen from outside.
    async fn leave(&mut self) -> Result<(), Halt> {
        let stage = self.stage;
        let look = stage.look(&self.context()?, Sight::Processes).await?;
        let main = stage.read(|state| state.judge.main_process(&look));
        let limit = self.host.patience().usual(&stage.profile);
        let absence = async {
            match main.map(|main| look.pid_of(main)) {
                Some(None) => {}
                Some(Some(pid)) => {
                    while Path::new(&format!("/proc/{pid}")).exists() {
                        sleep(Duration::from_millis(2)).await;
                    }
                }
                None => sleep(stage.profile.time_to_exit).await,
            }
        };
        stage.change(|state| {
            state.add(Entry::Cue(Cue::HostDies));
            state.host = Host::Dead;
        });
        self.host.restart(async { _ = tokio::time::timeout(limit, absence).await }).await
    }

    /// A fault may cut a swap short or have it refused. Then it is tried again.
    async fn swap(&mut self) -> Result<(), Halt> {
        let stage = self.stage;
        loop {
            let landed = stage.read(|state| state.landed);
            stage.cue(Cue::Swap);
            let (runner, name) = (self.host.runner()?.clone(), stage.subject.name().to_owned());
            let options = stage.subject.driver_options().clone();
            let swap = async move {
                runner.swap(&name, token(Build::New), options, SwapMode::Commit).await
            };
            let refusal = match self.host.carry_out(swap).await? {
                Some(Ok(report)) if report.result == SwapResult::Swapped => {
                    stage.cue(Cue::Swapped);
                    return Ok(());
                }
                _ if stage.read(|state| state.landed) > landed => continue,
                Some(Ok(report)) => report.vetoes().map(|(_, why)| why).collect(),
                Some(Err(error)) => error.to_string(),
                None => continue,
            };
            let message = format!("the swap was refused: {refusal}");
            return Err(Halt::Broken(Rule::TakesOver.broken(message)));
        }
    }

    /// The runner keeps its own account of what it had to do for the driver.
    async fn check_hosts_account(&self) -> Result<(), Halt> {
        let id = self.stage.task_id.clone();
        let events = self.host.runner()?.store().read(move |db| db.events_of_task(&id));
        let events = events.await.map_err(|error: StoreError| Halt::trouble(error))?;
        let is_excused = self.stage.read(|state| state.judge.is_cleared());
        for event in events {
            let rule = match event.kind {
                EventKind::HostKilled => Rule::NothingRemains,
                // A `destroy` may give up on an injected error, if the next one does the job.
                EventKind::Leaked if !is_excused && !self.may_await_request() => {
                    Rule::RecoverTellsTheTruth
                }
                EventKind::StartFailed if self.stage.read(|it| it.context.is_none()) => {
                    return Err(Halt::Trouble(format!("the test's task {}", event.message)));
                }
                _ => continue,
            };
            return Err(Halt::Broken(rule.broken(event.message)));
        }
        Ok(())
    }

    fn may_await_request(&self) -> bool {
        self.stage.read(|state| state.judge.may_await_request())
    }
}
