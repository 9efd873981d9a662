//! The HTTP and JSON API, on a Unix socket in the data directory. `docs/api.md` is its reference.

mod drivers;
mod error;
pub mod events;
mod exec;
pub mod frame;
mod jobs;
mod request;
mod server;
pub mod socket;
mod tasks;
pub mod wire;

use std::io;

use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures::FutureExt;
use outrigger_runner::Runner;

use self::error::{ApiError, Result};
pub use self::server::Server;
use crate::Agent;

/// What the routes serve.
#[derive(Clone)]
pub struct Api {
    runner: Runner,
    agent: Option<Agent>,
}

impl Api {
    pub fn of_agent(agent: Agent) -> Self {
        Self { runner: agent.runner().clone(), agent: Some(agent) }
    }

    /// For a host whose tasks come from another scheduler. It refuses all that is about jobs.
    pub fn of_runner(runner: Runner) -> Self {
        Self { runner, agent: None }
    }

    /// Listens in the runner's data directory, and answers in the background.
    pub fn serve(self) -> io::Result<Server> {
        Server::start(self.runner.data_dir().socket(), self.router())
    }

    fn router(self) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .route("/v1/agent", get(describe))
            .route("/v1/events", get(events::list))
            .route("/v1/jobs", get(jobs::list).post(jobs::register))
            .route("/v1/jobs/{name}", get(jobs::status))
            .route("/v1/jobs/{name}/stop", post(jobs::stop))
            .route("/v1/jobs/{name}/wait", get(jobs::wait))
            .route("/v1/tasks", get(tasks::list))
            .route("/v1/tasks/{id}", get(tasks::status))
            .route("/v1/tasks/{id}/logs", get(tasks::logs))
            .route("/v1/tasks/{id}/stats", get(tasks::stats))
            .route("/v1/tasks/{id}/signal", post(tasks::signal))
            .route("/v1/tasks/{id}/restart", post(tasks::restart))
            .route("/v1/tasks/{id}/reclaim", post(tasks::reclaim))
            .route("/v1/tasks/{id}/exec", post(exec::begin))
            .route("/v1/drivers", get(drivers::list).post(drivers::load))
            .route("/v1/drivers/{name}", get(drivers::inspect).delete(drivers::unload))
            .route("/v1/drivers/{name}/swap", post(drivers::swap))
            .route("/v1/drivers/{name}/crash", post(drivers::crash))
            .fallback(no_route)
            .layer(middleware::map_response(error::as_json))
            .with_state(self)
    }

    fn agent(&self) -> Result<&Agent> {
        self.agent.as_ref().ok_or_else(|| {
            let message = "this data directory is a Nomad plugin's, and Nomad schedules its \
                           tasks. Use the `nomad` command for jobs and restarts";
            ApiError::new(StatusCode::NOT_IMPLEMENTED, message)
        })
    }
}

async fn describe(State(Api { runner, .. }): State<Api>) -> Json<wire::AgentInfo> {
    Json(wire::AgentInfo {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        node_id: runner.node_id().to_owned(),
        recovered: runner.recovered().now_or_never().is_some(),
    })
}

async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse> {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, kind)], api.runner.metrics().await?))
}

async fn no_route(uri: Uri) -> ApiError {
    let (version, path) = (env!("CARGO_PKG_VERSION"), uri.path());
    ApiError::new(StatusCode::NOT_FOUND, format!("Outrigger {version} has no route {path}"))
}
