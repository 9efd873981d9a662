//! Which drivers there are: restoring them at the start, loading and unloading.

use std::path::Path;
use std::sync::Arc;

use outrigger_model::driver::{self, Description, Health, NodeReport};
use outrigger_model::grants::{DriverOptions, Settings};
use outrigger_model::{Event, EventKind, Grants, Timestamp, text};
use outrigger_store::{DriverOrigin, DriverRecord, StoreError};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use crate::runner::Inner;
use crate::slot::{Build, Readiness, Slot};
use crate::{Component, Driver, Error, Runner, upkeep};

/// A driver as it is now.
#[derive(Clone)]
pub struct DriverInfo {
    pub name: String,
    pub digest: String,
    pub origin: DriverOrigin,
    /// `None` while it loads, and if it does not.
    pub build: Option<Arc<dyn Driver>>,
    /// `None` until the first fingerprint. A driver that does not load is unhealthy.
    pub report: Option<NodeReport>,
    pub grants: Grants,
    pub settings: Settings,
}

impl DriverInfo {
    pub fn description(&self) -> Option<&Description> {
        self.build.as_deref().map(Driver::description)
    }

    pub fn health(&self) -> Option<&Health> {
        self.report.as_ref().map(|report| &report.health)
    }

    /// What it reports, beneath `driver.NAME`. A driver knows only the name that it describes
    /// itself by, and may have been loaded under another.
    pub fn node_attributes(&self) -> impl Iterator<Item = (String, String)> {
        let own = format!("driver.{}", self.description().map_or(&self.name, |it| &it.name));
        self.report.iter().flat_map(|report| &report.attributes).map(move |(key, value)| {
            let key = match key.strip_prefix(&own) {
                Some(rest) if rest.is_empty() || rest.starts_with('.') => rest.to_owned(),
                _ => format!(".{key}"),
            };
            (format!("driver.{}{key}", self.name), value.clone())
        })
    }
}

impl Runner {
    /// By name.
    pub fn drivers(&self) -> Vec<DriverInfo> {
        self.inner.slots.lock().values().map(|slot| self.inner.describe(slot)).collect()
    }

    /// Waits until the driver has loaded and given its first fingerprint, or has failed to.
    pub async fn driver(&self, name: &str) -> Result<DriverInfo, Error> {
        let slot = self.inner.slot(name)?;
        slot.unloaded.run_until_cancelled(slot.until(|state| state.report.is_some())).await;
        Ok(self.inner.describe(&slot))
    }

    /// Ticks when a driver comes, goes or is swapped, and when its fingerprint changes.
    pub fn driver_changes(&self) -> watch::Receiver<()> {
        self.inner.driver_changes.subscribe()
    }

    /// Adds a driver, under the name that it gives itself unless `name` says otherwise.
    pub async fn load(
        &self,
        component: Component,
        name: Option<String>,
        options: DriverOptions,
    ) -> Result<DriverInfo, Error> {
        let inner = self.inner.clone();
        let work = async move { inner.load(component, name, options).await };
        self.driver(&self.inner.see_through(work).await?).await
    }

    pub async fn unload(&self, name: &str) -> Result<(), Error> {
        let (inner, name) = (self.inner.clone(), name.to_owned());
        self.inner.see_through(async move { inner.unload(name).await }).await
    }
}

impl Inner {
    pub fn slot(&self, name: &str) -> Result<Arc<Slot>, Error> {
        let slots = self.slots.lock();
        slots.get(name).cloned().ok_or_else(|| {
            let known: Vec<&str> = slots.keys().map(String::as_str).collect();
            let hint = match text::closest(name, known.iter().copied()) {
                Some(near) => format!("Did you mean {near}?"),
                None => format!("Loaded drivers: [{}]", known.join(", ")),
            };
            Error::NotFound(format!("there is no driver named {name:?}. {hint}"))
        })
    }

    /// The driver of a task. If there is none, a stand-in that never loads.
    pub fn slot_or_stand_in(&self, name: &str) -> Arc<Slot> {
        self.slot(name).unwrap_or_else(|missing| {
            let record = builtin_record(name, "");
            let slot = Slot::new(record, Readiness::Broken(missing.to_string()), String::new());
            slot.unloaded.cancel();
            Arc::new(slot)
        })
    }

    fn describe(&self, slot: &Slot) -> DriverInfo {
        let state = slot.state.borrow();
        let options = self.config.options(&slot.name, &state.record.options);
        DriverInfo {
            name: slot.name.clone(),
            digest: state.record.digest.clone(),
            origin: state.record.origin,
            build: state.build().map(|build| build.driver.clone()),
            report: state.report.clone(),
            grants: options.grants.unwrap_or_default(),
            settings: options.settings.unwrap_or_default(),
        }
    }

    /// Gives every stored and built-in driver its slot, still to be loaded.
    pub async fn restore_drivers(&self) -> Result<Vec<Arc<Slot>>, Error> {
        for (name, options) in &self.config.drivers {
            options.grants.iter().try_for_each(|grants| self.check_grants(name, grants))?;
        }
        let mut records = self.store.read(|db| db.drivers()).await?;
        for builtin in &self.config.builtins {
            if records.iter().all(|record| record.name != builtin.name) {
                // A copy, so that its tasks keep this build if a later host's cannot take them.
                self.data_dir.keep_component(&builtin.component, self.config.durability)?;
                let record = builtin_record(&builtin.name, builtin.component.digest());
                records.push(record.clone());
                self.store.write(move |tx| tx.put_driver(&record)).await?;
            }
        }
        self.warn_of_idle_configuration(&records);
        let slots = records.into_iter().map(|it| self.add_slot(it, Readiness::Loading)).collect();
        self.prune_components();
        Ok(slots)
    }

    /// An operator who narrows a driver's grants has to learn if that has no effect.
    fn warn_of_idle_configuration(&self, records: &[DriverRecord]) {
        for (name, block) in &self.config.drivers {
            let Some(record) = records.iter().find(|record| record.name == *name) else {
                tracing::warn!("the configuration names driver {name:?}, which is not loaded");
                continue;
            };
            let DriverOptions { grants, settings } = &record.options;
            let overridden = [
                ("grants", grants.is_some() && *grants != block.grants),
                ("settings", settings.is_some() && block.settings.is_some()),
            ];
            for (part, _) in overridden.into_iter().filter(|(_, is)| *is) {
                tracing::warn!(
                    "driver {name} has the {part} that it was loaded or swapped with, not those \
                     of the configuration. Swap it to change them"
                );
            }
        }
    }

    /// Loads a restored driver in the background, then keeps it up.
    pub fn bring_up(self: &Arc<Self>, slot: Arc<Slot>) {
        let inner = self.clone();
        self.spawn(async move {
            let record = slot.state.borrow().record.clone();
            inner.load_stored(&slot).await;
            inner.spawn(upkeep::run(inner.clone(), slot.clone()));
            if let Some(builtin) = inner.config.builtin(&record.name)
                && record.origin == DriverOrigin::Builtin
                && record.digest != builtin.component.digest()
            {
                inner.upgrade_builtin(&slot, builtin.component.clone()).await;
            }
        });
    }

    /// Loads the build that the slot's record names, unless a swap comes first.
    pub async fn load_stored(&self, slot: &Slot) {
        let before = slot.state.borrow().clone();
        let readiness = match self.restore_build(&before.record).await {
            Ok(build) => Readiness::Ready(build),
            Err(error) => Readiness::Broken(text::escape(&error.to_string()).into_owned()),
        };
        slot.state.send_modify(|state| {
            if state.generation == before.generation {
                state.readiness = readiness;
            }
        });
    }

    async fn restore_build(&self, record: &DriverRecord) -> Result<Arc<Build>, Error> {
        let builtin = self.config.builtin(&record.name).map(|builtin| &builtin.component);
        let component = match builtin.filter(|component| component.digest() == record.digest) {
            Some(component) => component.clone(),
            None => {
                let (dir, digest) = (self.data_dir.clone(), record.digest.clone());
                blocking(move || dir.read_component(&digest)).await?
            }
        };
        self.equip(&record.name, self.loader.load(&component).await?, &record.options)
    }

    /// Checks the options in force against a build, and joins the two.
    pub fn equip(
        &self,
        name: &str,
        driver: Arc<dyn Driver>,
        own: &DriverOptions,
    ) -> Result<Arc<Build>, Error> {
        let options = self.config.options(name, own);
        let grants = options.grants.unwrap_or_default();
        self.check_grants(name, &grants)?;
        let given = Value::Object(options.settings.unwrap_or_default());
        let settings = match driver.description().settings_schema.conform(&given) {
            Ok(Value::Object(settings)) => settings,
            Ok(_) => Settings::new(),
            Err(mismatch) => {
                return Err(Error::Invalid(format!("the settings of driver {name}: {mismatch}")));
            }
        };
        Ok(Arc::new(Build { driver, grants: Arc::new(grants), settings }))
    }

    fn check_grants(&self, name: &str, grants: &Grants) -> Result<(), Error> {
        let refused = |why| Error::Invalid(format!("the grants of driver {name}: {why}"));
        self.loader.check_grants(grants).map_err(|error| refused(error.to_string()))?;
        let data_dir = self.data_dir.root();
        let resolve = |dir: &Path| dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        match grants.writable_overlapping(data_dir, resolve) {
            Some(dir) => Err(refused(format!(
                "allow_write {} overlaps the data directory {}, which no driver may write",
                dir.display(),
                data_dir.display(),
            ))),
            None => Ok(()),
        }
    }

    async fn load(
        self: &Arc<Self>,
        component: Component,
        name: Option<String>,
        options: DriverOptions,
    ) -> Result<String, Error> {
        require_directories(&options)?;
        let driver = self.loader.load(&component).await?;
        let name = name.unwrap_or_else(|| driver.description().name.clone());
        driver::check_name(&name).map_err(Error::Invalid)?;
        let _changing = self.changing_drivers.lock().await;
        if self.slot(&name).is_ok() {
            return Err(Error::Refused(format!(
                "the driver name {name} is already taken. Swap that driver, or load this one \
                 under another name"
            )));
        }
        let message = format!("driver {name} {} loaded", driver.description().version);
        let event = Event::new(Timestamp::now(), EventKind::DriverLoaded, message);
        let build = self.equip(&name, driver, &options)?;
        let digest = component.digest().to_owned();
        let record =
            DriverRecord { name: name.clone(), digest, origin: DriverOrigin::Loaded, options };
        self.keep_component(component).await?;
        let stored = record.clone();
        self.store
            .write(move |tx| tx.put_driver(&stored).and_then(|()| tx.add_event(event)))
            .await?;
        self.spawn(upkeep::run(self.clone(), self.add_slot(record, Readiness::Ready(build))));
        Ok(name)
    }

    async fn unload(&self, name: String) -> Result<(), Error> {
        let _changing = self.changing_drivers.lock().await;
        let slot = self.slot(&name)?;
        let removal = self.store.write(move |tx| {
            let mut users = tx.unfinished_attempts()?;
            users.retain(|attempt| attempt.spec.driver == name);
            if let Some(first) = users.first() {
                return Err(Error::Refused(format!(
                    "driver {name} has {} unfinished task(s), such as {} of job {}. Stop their \
                     jobs first",
                    users.len(),
                    first.id,
                    text::escape(&first.spec.job),
                )));
            }
            tx.delete_driver(&name)?;
            let message = format!("driver {name} unloaded");
            Ok(tx.add_event(Event::new(Timestamp::now(), EventKind::DriverUnloaded, message))?)
        });
        removal.await?;
        self.slots.lock().remove(&slot.name);
        slot.unloaded.cancel();
        self.driver_changes.send_replace(());
        self.prune_components();
        Ok(())
    }

    fn add_slot(&self, record: DriverRecord, readiness: Readiness) -> Arc<Slot> {
        let hash = Sha256::digest(format!("{}/{}", self.node_id, record.name));
        let slot = Arc::new(Slot::new(record, readiness, format!("{hash:.24x}")));
        self.metrics.crashes(&slot.name);
        self.slots.lock().insert(slot.name.clone(), slot.clone());
        self.driver_changes.send_replace(());
        slot
    }

    pub async fn keep_component(&self, component: Component) -> Result<(), Error> {
        let (dir, durability) = (self.data_dir.clone(), self.config.durability);
        blocking(move || dir.keep_component(&component, durability)).await
    }

    pub fn prune_components(&self) {
        let digest = |slot: &Arc<Slot>| slot.state.borrow().record.digest.clone();
        let in_use: Vec<String> = self.slots.lock().values().map(digest).collect();
        self.data_dir.prune_components(&in_use);
    }
}

/// Catches a misspelt grant as it is given. One that goes missing later must not break the driver.
pub(crate) fn require_directories(options: &DriverOptions) -> Result<(), Error> {
    let mut dirs = options.grants.iter().flat_map(|it| it.allow_read.iter().chain(&it.allow_write));
    match dirs.find(|dir| !dir.is_dir()) {
        Some(dir) => Err(Error::Invalid(format!("cannot grant {dir:?}: it is not a directory"))),
        None => Ok(()),
    }
}

fn builtin_record(name: &str, digest: &str) -> DriverRecord {
    let (name, digest) = (name.to_owned(), digest.to_owned());
    DriverRecord { name, digest, origin: DriverOrigin::Builtin, options: DriverOptions::default() }
}

/// Runs slow file work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(StoreError::Closed.into()))
}
