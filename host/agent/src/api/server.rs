//! Accepting connections.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::socket;

/// How long a request in flight gets to finish when the server closes. A follower never does.
const GRACE: Duration = Duration::from_millis(500);

/// Answers until [`Server::close`].
#[derive(Clone)]
pub struct Server {
    socket: PathBuf,
    work: TaskTracker,
    closing: CancellationToken,
}

impl Server {
    pub(super) fn start(socket: PathBuf, router: Router) -> io::Result<Self> {
        let listener = socket::listen(&socket).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen at {}: {error}", socket.display()))
        })?;
        let server = Self { socket, work: TaskTracker::new(), closing: CancellationToken::new() };
        let accept = server.clone().accept(listener, router);
        server.work.spawn(server.closing.clone().run_until_cancelled_owned(accept));
        Ok(server)
    }

    /// Call it before the runner lets go of the data directory, where the socket is.
    pub async fn close(&self) {
        let _a_stale_socket_is_harmless = fs::remove_file(&self.socket);
        self.closing.cancel();
        self.work.close();
        self.work.wait().await;
    }

    async fn accept(self, listener: UnixListener, router: Router) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    self.work.spawn(converse(stream, router.clone(), self.closing.clone()));
                }
                // Out of descriptors or memory, most likely. Both can pass.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

async fn converse(stream: UnixStream, router: Router, closing: CancellationToken) {
    let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection =
        Box::pin(http1::Builder::new().serve_connection(stream, service).with_upgrades());
    match closing.run_until_cancelled(&mut connection).await {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::debug!("a connection to the API failed: {error}"),
        None => {
            connection.as_mut().graceful_shutdown();
            let _cut_off = tokio::time::timeout(GRACE, connection).await;
        }
    }
}
