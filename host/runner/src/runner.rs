//! Opening and closing a runner, and the link from the store's commits to supervisors.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use outrigger_keeper::{KeeperConfig, Keepers};
use outrigger_model::task::INHERITED_ENV;
use outrigger_model::{Attempt, Event, EventKind, State, TaskSpec, Timestamp};
use outrigger_store::{Changes, Store, StoreError};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::metrics::Metrics;
use crate::slot::{Build, Caller, Slot};
use crate::supervisor::{self, Request};
use crate::{Config, DataDir, Error, Export, Loader, SwapCheck, Task, upkeep};

/// How far a subscriber may fall behind before it has to read the store instead.
const EVENT_BACKLOG: usize = 1024;

/// Supervises every attempt in one data directory. Clones share it. It runs until
/// [`Runner::shutdown`].
#[derive(Clone)]
pub struct Runner {
    pub(crate) inner: Arc<Inner>,
    recovered: Shared<BoxFuture<'static, ()>>,
}

pub(crate) struct Inner {
    pub config: Config,
    pub data_dir: DataDir,
    pub node_id: String,
    pub store: Store,
    pub keepers: Keepers,
    pub loader: Arc<dyn Loader>,
    pub metrics: Metrics,
    pub slots: Mutex<BTreeMap<String, Arc<Slot>>>,
    pub driver_changes: watch::Sender<()>,
    /// Held to load, swap or unload, which share the directory of components.
    pub changing_drivers: tokio::sync::Mutex<()>,
    pub swap_checks: Mutex<Vec<SwapCheck>>,
    unfinished: Mutex<HashMap<String, Live>>,
    commits: watch::Sender<()>,
    events: broadcast::Sender<Event>,
    runtime: tokio::runtime::Handle,
    background: TaskTracker,
    closing: CancellationToken,
    lock: Mutex<Option<File>>,
}

#[derive(Clone)]
pub(crate) struct Live {
    pub task: Arc<Task>,
    pub requests: mpsc::UnboundedSender<Request>,
}

impl Runner {
    /// Returns once the store is open. Drivers load and tasks recover in the background.
    pub async fn open(config: Config, loader: Arc<dyn Loader>) -> Result<Self, Error> {
        outrigger_keeper::raise_descriptor_limit();
        let (data_dir, lock) = DataDir::claim(&config.data_dir)?;
        let store = Store::open(&data_dir.store(), config.durability)?;
        let keepers = Keepers::open(KeeperConfig {
            records_dir: data_dir.keeper_records(),
            logs_dir: data_dir.logs(),
            cgroup_parent: config.cgroup_parent.clone(),
            lifetime: config.lifetime,
        })?;
        let (node_id, attempts) = store
            .read(|db| Ok::<_, StoreError>((db.node_id()?, db.unfinished_attempts()?)))
            .await?;
        let inner = Arc::new(Inner {
            config,
            data_dir,
            node_id,
            store,
            keepers,
            loader,
            metrics: Metrics::new(),
            slots: Mutex::default(),
            driver_changes: watch::Sender::new(()),
            changing_drivers: tokio::sync::Mutex::new(()),
            swap_checks: Mutex::default(),
            unfinished: Mutex::default(),
            commits: watch::Sender::new(()),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            runtime: tokio::runtime::Handle::current(),
            background: TaskTracker::new(),
            closing: CancellationToken::new(),
            lock: Mutex::new(Some(lock)),
        });
        let observer = Arc::downgrade(&inner);
        inner.store.observe(move |changes| {
            if let Some(inner) = observer.upgrade() {
                inner.apply(changes);
            }
        });
        let restore = async {
            inner.clear_stale_records(&attempts).await?;
            inner.restore_drivers().await
        };
        let slots = match restore.await {
            Ok(slots) => slots,
            Err(error) => {
                // A write-ahead log that stayed would be applied to a restored store.
                inner.release().await;
                return Err(error);
            }
        };
        let outcomes: Vec<_> = attempts.into_iter().map(|it| inner.supervise(it)).collect();
        // Only now, so that no sweep takes a live task for a stray and no swap misses one.
        slots.into_iter().for_each(|slot| inner.bring_up(slot));
        Ok(Self { inner, recovered: join_all(outcomes).map(drop).boxed().shared() })
    }

    pub fn store(&self) -> &Store {
        &self.inner.store
    }

    pub fn data_dir(&self) -> &DataDir {
        &self.inner.data_dir
    }

    pub fn keepers(&self) -> &Keepers {
        &self.inner.keepers
    }

    pub fn node_id(&self) -> &str {
        &self.inner.node_id
    }

    /// Resolves once every attempt that was found at the start has had an outcome.
    pub async fn recovered(&self) {
        self.recovered.clone().await;
    }

    /// Ticks after every commit.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.inner.commits.subscribe()
    }

    /// Events from now on, as they are committed.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.inner.events.subscribe()
    }

    /// An attempt, if it is unfinished.
    pub fn task(&self, id: &str) -> Option<Arc<Task>> {
        self.inner.live(id).map(|live| live.task)
    }

    /// In the OpenMetrics text format.
    pub async fn metrics(&self) -> Result<String, Error> {
        let counts = self.store().read(|db| {
            let count = |state| Ok((state, db.count_attempts(state)?));
            State::ALL.into_iter().map(count).collect::<Result<Vec<_>, StoreError>>()
        });
        Ok(self.inner.metrics.encode(&counts.await?))
    }

    /// Cuts off every call and lets go of the data directory. To tasks and drivers this is the
    /// same as the host's death.
    pub async fn shutdown(&self) {
        self.inner.halt().await;
        self.inner.release().await;
    }

    /// Like [`Self::shutdown`], for a data directory that is about to be deleted: it also kills
    /// what the host spawned for unfinished tasks, and has the drivers sweep with no task live.
    pub async fn demolish(&self) {
        let tasks = self.inner.tasks(|_| true);
        self.inner.halt().await;
        join_all(tasks.iter().map(|live| async {
            let _removal_reports_it = supervisor::kill_processes(&live.task).await;
            remove_records(&live.task).await;
        }))
        .await;
        self.inner.unfinished.lock().clear();
        let slots: Vec<_> = self.inner.slots.lock().values().cloned().collect();
        for slot in slots {
            let state = slot.state.borrow().clone();
            let can_sweep = |build: &Arc<Build>| build.driver.exports(Export::Cleanup);
            if let Some(build) = state.build().filter(can_sweep).filter(|_| state.is_healthy()) {
                upkeep::sweep(&Caller { host: &self.inner, slot: &slot, build }).await;
            }
        }
        self.inner.release().await;
    }
}

impl Inner {
    pub fn live(&self, id: &str) -> Option<Live> {
        self.unfinished.lock().get(id).cloned()
    }

    pub fn tasks(&self, wanted: impl Fn(&TaskSpec) -> bool) -> Vec<Live> {
        self.unfinished.lock().values().filter(|live| wanted(live.task.spec())).cloned().collect()
    }

    /// Runs `work` until it ends or the runner closes.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.closing.clone().run_until_cancelled_owned(work);
        self.background.spawn_on(work, &self.runtime);
    }

    /// Runs `work` to its end even if the caller goes away, as a client of the API may.
    pub async fn see_through<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.spawn(work.map(|result| drop(reply.send(result))));
        answer.await.unwrap_or_else(|_| Err(StoreError::Closed.into()))
    }

    /// Adds an event about the node, without waiting.
    pub fn note(&self, kind: EventKind, message: impl AsRef<str>) {
        let event = Event::new(Timestamp::now(), kind, message);
        drop(self.store.write(|tx| tx.add_event(event)));
    }

    /// Runs on the store's thread after each commit.
    fn apply(self: &Arc<Self>, changes: &Changes) {
        for attempt in &changes.attempts {
            match self.live(&attempt.id) {
                Some(live) => {
                    if attempt.is_finished() {
                        self.unfinished.lock().remove(&attempt.id);
                    }
                    live.task.status.send_replace(attempt.status.clone());
                }
                None if attempt.is_finished() || self.closing.is_cancelled() => {}
                None => drop(self.supervise(attempt.clone())),
            }
        }
        for event in &changes.events {
            log(event);
            let _no_subscriber = self.events.send(event.clone());
        }
        self.commits.send_replace(());
    }

    /// The result resolves when the attempt first comes to rest.
    fn supervise(self: &Arc<Self>, attempt: Attempt) -> oneshot::Receiver<()> {
        let _entered = self.runtime.enter();
        let processes = self.keepers.task(&attempt.id, &attempt.spec);
        let task = Arc::new(Task::new(attempt, processes, self.store.clone()));
        let (requests, inbox) = mpsc::unbounded_channel();
        let (rested, first_rest) = oneshot::channel();
        self.unfinished.lock().insert(task.id().to_owned(), Live { task: task.clone(), requests });
        let supervision = supervisor::run(self.clone(), task.clone(), inbox, rested);
        let supervision = self.closing.clone().run_until_cancelled_owned(Box::pin(supervision));
        self.background.spawn(async move {
            supervision.await;
            if task.status.borrow().is_finished() {
                remove_records(&task).await;
            }
        });
        first_rest
    }

    /// Removes the keeper's records of attempts that finished just before the host died. If they
    /// show a live process, the store has lost it, and running its job again would double it.
    async fn clear_stale_records(&self, unfinished: &[Attempt]) -> Result<(), Error> {
        let known: std::collections::HashSet<&str> = unfinished.iter().map(|it| &*it.id).collect();
        let (mut stale, mut unknown) = (Vec::new(), Vec::new());
        for id in self.keepers.recorded_ids()?.into_iter().filter(|id| !known.contains(&**id)) {
            let stored = self.store.read({
                let id = id.clone();
                move |db| db.attempt(&id)
            });
            let (attempt, was_stored) = match stored.await? {
                Some(attempt) => (attempt, true),
                None => {
                    let spec = TaskSpec::new(&id, "", serde_json::Value::Null, "/".into());
                    (Attempt::new(id.clone(), spec, Timestamp::now()), false)
                }
            };
            let processes = self.keepers.task(&id, &attempt.spec);
            let task = Task::new(attempt, processes, self.store.clone());
            match task.census().await.map(|census| census.pid()) {
                Ok(None) => stale.push(task),
                _ if was_stored => {}
                Ok(Some(pid)) => unknown.push(format!("{id} (pid {pid})")),
                Err(error) => unknown.push(format!("{id} ({error})")),
            }
        }
        // Only now: the right store, once restored, needs the exits in these records.
        if unknown.is_empty() {
            for task in &stale {
                remove_records(task).await;
            }
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} does not know of these running tasks: {}. It may have been replaced. \
             Restore a later backup, or end those processes, then start again",
            self.data_dir.store().display(),
            unknown.join(", "),
        )))
    }

    async fn halt(&self) {
        self.closing.cancel();
        self.background.close();
        self.background.wait().await;
    }

    async fn release(&self) {
        self.store.close().await;
        self.unfinished.lock().clear();
        self.keepers.close().await;
        // Closing is not enough: a child between `fork` and `exec` would hold the lock on.
        if let Some(lock) = self.lock.lock().take() {
            let _closing_follows = lock.unlock();
        }
    }
}

async fn remove_records(task: &Task) {
    if let Err(error) = task.processes().remove().await {
        tracing::warn!(task = task.id(), "cannot remove the keeper's records: {error}");
    }
}

fn log(event: &Event) {
    use EventKind::{CleanupFailed, Destroyed, DriverCrashed, HostKilled, Leaked, SwapRefused};
    let Event { kind, job, task, message, .. } = event;
    match kind {
        CleanupFailed | Destroyed | DriverCrashed | HostKilled | Leaked | SwapRefused => {
            tracing::warn!(%kind, job, task, "{message}");
        }
        _ => tracing::info!(%kind, job, task, "{message}"),
    }
}

/// A new id for an attempt, such as `k3x9-7hq2m8wd41zc`: 80 random bits.
pub fn new_id() -> String {
    use std::hash::BuildHasher;
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    // Should the kernel refuse, the hasher's keys were random and differ for each instance.
    let random = || getrandom::u64().unwrap_or_else(|_| std::hash::RandomState::new().hash_one(()));
    let bits = u128::from(random()) << 64 | u128::from(random());
    let mut id: String =
        (0..16).map(|at| ALPHABET[(bits >> (5 * at)) as usize % 32] as char).collect();
    id.insert(4, '-');
    id
}

/// All of the host's environment that a task or a driver may see.
pub fn inherited_env() -> BTreeMap<String, String> {
    let lookup = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    INHERITED_ENV.into_iter().filter_map(lookup).collect()
}
