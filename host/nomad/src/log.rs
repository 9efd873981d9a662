//! Lines for Nomad's log, which reads a plugin's stderr as JSON.

use std::fmt;

use outrigger_model::Timestamp;
use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

pub fn init() {
    let filter = EnvFilter::try_from_env("OUTRIGGER_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::registry().with(filter).with(NomadLog).init();
}

struct NomadLog;

impl<S: Subscriber> Layer<S> for NomadLog {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Map::new();
        line.insert("@level".into(), event.metadata().level().as_str().to_lowercase().into());
        line.insert("@timestamp".into(), format!("{:.6}", Timestamp::now()).into());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let text = format!("{value:?}");
            match field.name() {
                "message" => line.insert("@message".into(), text.into()),
                // Nomad adds that itself.
                "driver" => None,
                key => line.insert(key.into(), text.trim_matches('"').into()),
            };
        });
        // The pipe breaks when Nomad is killed, and the plugin works on.
        let line = format!("{}\n", Value::Object(line));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }
}
