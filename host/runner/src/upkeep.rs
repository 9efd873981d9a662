//! A driver's calls that are about no task: fingerprints and sweeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outrigger_model::driver::{Health, NodeReport};
use outrigger_model::{EventKind, text};
use tokio::time::sleep;

use crate::backoff::Backoff;
use crate::runner::Inner;
use crate::slot::{Caller, Slot};
use crate::{CallError, CallKind, Export};

const FINGERPRINT_WHEN_HEALTHY: Duration = Duration::from_secs(30);
const FINGERPRINT_OTHERWISE: Duration = Duration::from_secs(5);
/// So that a thousand tasks that find the same outage cause one fingerprint.
const FINGERPRINT_AT_MOST_EVERY: Duration = Duration::from_millis(500);
const RELOAD_AT_LEAST_EVERY: Duration = Duration::from_mins(1);
const FIRST_SWEEP_AFTER: Duration = Duration::from_millis(500);
const SWEEP_AT_LEAST_EVERY: Duration = Duration::from_mins(1);

/// Runs until the driver is unloaded, and starts afresh with each build.
pub(crate) async fn run(host: Arc<Inner>, slot: Arc<Slot>) {
    let mut reloads = Backoff::new(Duration::from_secs(1), RELOAD_AT_LEAST_EVERY);
    let builds = async {
        loop {
            let generation = slot.state.borrow().generation;
            match slot.lease(&host).await {
                Ok(lease) => tokio::select! {
                    () = lease.recalled() => {}
                    () = fingerprints(&lease) => {}
                    () = sweeps(&lease), if lease.build.driver.exports(Export::Cleanup) => {}
                },
                Err(why) => {
                    publish(&host, &slot, unhealthy(why));
                    // The cause may pass, as a lack of descriptors or a missing file can.
                    tokio::select! {
                        () = slot.until(|state| state.generation != generation) => {}
                        () = reloads.pause() => host.load_stored(&slot).await,
                    }
                }
            }
        }
    };
    slot.unloaded.run_until_cancelled(builds).await;
}

async fn fingerprints(caller: &Caller<'_>) {
    let Caller { host, slot, .. } = caller;
    loop {
        let answer = caller.try_out(CallKind::Fingerprint, None, |it, call| it.fingerprint(call));
        let answer = answer.await;
        let report = match &answer {
            Ok(report) => report.clone(),
            Err(error) => unhealthy(format!("its fingerprint crashed: {error}")),
        };
        // Only news is reported, or a crash every few seconds would push out all other events.
        if let (true, Err(CallError::Crash(crash))) = (publish(host, slot, report), &answer) {
            caller.report_crash(CallKind::Fingerprint, None, crash);
        }
        let healthy = slot.state.borrow().is_healthy();
        tokio::select! {
            () = sleep(if healthy { FINGERPRINT_WHEN_HEALTHY } else { FINGERPRINT_OTHERWISE }) => {}
            () = slot.doubt_health.notified() => sleep(FINGERPRINT_AT_MOST_EVERY).await,
        }
    }
}

fn unhealthy(why: String) -> NodeReport {
    NodeReport { health: Health::Unhealthy(why), attributes: BTreeMap::new() }
}

/// Returns whether it differs from the last one.
fn publish(host: &Inner, slot: &Slot, report: NodeReport) -> bool {
    let changed = slot.state.send_if_modified(|state| {
        state.report.replace(report.clone()).is_none_or(|earlier| earlier != report)
    });
    if changed {
        let news = format!("the driver is {}", text::escape(&report.health.to_string()));
        match report.health {
            Health::Unhealthy(_) => tracing::error!(driver = slot.name, "{news}"),
            Health::Healthy | Health::Undetected(_) => tracing::info!(driver = slot.name, "{news}"),
        }
        host.driver_changes.send_replace(());
    }
    changed
}

async fn sweeps(caller: &Caller<'_>) {
    let slot = caller.slot;
    let mut backoff = Backoff::new(FIRST_SWEEP_AFTER, SWEEP_AT_LEAST_EVERY);
    loop {
        if !slot.state.borrow().is_healthy() {
            slot.until(|state| state.is_healthy()).await;
            backoff.reset();
        }
        tokio::select! {
            () = backoff.pause() => {}
            () = slot.expect_strays.notified() => {
                backoff.reset();
                backoff.pause().await;
            }
        }
        sweep(caller).await;
    }
}

pub(crate) async fn sweep(caller: &Caller<'_>) {
    let name = &caller.slot.name;
    match caller.call(CallKind::Sweep, None, |it, call| it.sweep(call)).await {
        Ok(removed) if removed.is_empty() => {}
        Ok(removed) => {
            let message = format!("driver {name} removed {}", removed.join(", "));
            caller.host.note(EventKind::Swept, message);
        }
        Err(error) => {
            tracing::warn!(driver = name, "`sweep` failed: {}", text::escape(&error.to_string()));
        }
    }
}
