//! The client of the agent's API. Each request has a connection of its own.

use std::fmt::Write;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::http::request::Builder;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use outrigger_agent::api::socket;
use outrigger_agent::api::wire::ErrorBody;
use outrigger_runner::DataDir;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::data_dir;

pub const CUT_OFF: &str = "the agent ended the connection before it had answered in full";

pub struct Client {
    given_dir: Option<PathBuf>,
}

/// The agent's answer was no.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.error)]
pub struct Refusal(pub ErrorBody);

#[derive(Debug, thiserror::Error)]
#[error("no agent is running in {dir}. {advice}")]
pub struct NoAgent {
    dir: String,
    advice: String,
}

impl Client {
    pub fn new(given_dir: Option<PathBuf>) -> Self {
        Self { given_dir }
    }

    pub fn data_dir(&self) -> Result<PathBuf> {
        data_dir::choose(self.given_dir.as_deref())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read_json(self.send(request(Method::GET, path), Vec::new()).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        read_json(self.send(request(Method::POST, path), serde_json::to_vec(body)?).await?).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(request(Method::DELETE, path), Vec::new()).await.map(drop)
    }

    pub async fn stream(&self, path: &str) -> Result<Chunks> {
        Ok(Chunks(self.send(request(Method::GET, path), Vec::new()).await?.into_body()))
    }

    /// A POST after which the connection speaks `protocol`.
    pub async fn upgrade(
        &self,
        path: &str,
        protocol: &str,
        body: &impl Serialize,
    ) -> Result<TokioIo<Upgraded>> {
        let head = request(Method::POST, path)
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, protocol);
        let response = self.send(head, serde_json::to_vec(body)?).await?;
        Ok(TokioIo::new(hyper::upgrade::on(response).await.context(CUT_OFF)?))
    }

    async fn send(&self, head: Builder, body: Vec<u8>) -> Result<Response<Incoming>> {
        let dir = self.data_dir()?;
        let stream = socket::connect(&DataDir::at(&dir).socket())
            .map_err(|error| self.unreachable(&dir, &error))?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        let request = head.body(Full::new(Bytes::from(body)))?;
        let response = sender.send_request(request).await.context(CUT_OFF)?;
        let status = response.status();
        if status.is_client_error() || status.is_server_error() {
            let body = read_json(response).await;
            return Err(
                body.map_or(anyhow!("the agent answered {status}"), |it| Refusal(it).into())
            );
        }
        Ok(response)
    }

    fn unreachable(&self, dir: &Path, error: &io::Error) -> anyhow::Error {
        let (is_plugins, dir) = (outrigger_nomad::is_plugin_dir(dir), dir.display());
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                let flag = self.given_dir.as_ref().map(|_| format!(" --data-dir {dir}"));
                let advice = match is_plugins {
                    true => "It is a Nomad plugin's, which answers once Nomad runs".to_owned(),
                    false => {
                        format!("Start one with `outrigger agent{}`", flag.unwrap_or_default())
                    }
                };
                NoAgent { dir: dir.to_string(), advice }.into()
            }
            ErrorKind::PermissionDenied => {
                anyhow!("cannot reach the agent in {dir}: {error}. Only its own user and root may")
            }
            _ => anyhow!("cannot reach the agent in {dir}: {error}"),
        }
    }
}

/// The body of an answer, as it arrives.
pub struct Chunks(Incoming);

impl Chunks {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let frame = self.0.frame().await.transpose().context(CUT_OFF)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// A name or an id, as one segment of a path or one value of a query.
pub fn encode(text: &str) -> String {
    let mut encoded = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
            encoded.push(byte.into());
        } else {
            let _strings_cannot_fail = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

/// For a name or an id on the command line. An unset shell variable must not reach another route.
pub fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

fn request(method: Method, path: &str) -> Builder {
    Request::builder().method(method).uri(path).header(header::HOST, "outrigger")
}

async fn read_json<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T> {
    let bytes = response.into_body().collect().await.context(CUT_OFF)?.to_bytes();
    serde_json::from_slice(&bytes)
        .context("cannot read the agent's answer. Is it another version of Outrigger?")
}
