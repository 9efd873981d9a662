//! `wasi:http`: to granted origins, and to host names that stand for Unix sockets.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper_util::rt::TokioIo;
use outrigger_runner::Crash;
use tokio::net::UnixStream;
use tokio::time::{Sleep, sleep, timeout};
use wasmtime::WasmBacktrace;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::outgoing_handler;
use wasmtime_wasi_http::p2::bindings::http::types::{self, ErrorCode, OutgoingRequest};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView, default_send_request,
};

use crate::gate::{Gate, HostError};
use crate::grants;
use crate::instance::{Instance, frames};

/// The version that wasmtime-wasi-http links.
const HANDLER: &str = "wasi:http/outgoing-handler@0.2.12";

/// A response, and the future that drives its connection while the body is read.
type Exchange = (Response<WasiBody>, Connection);
type Connection = Box<dyn Future<Output = Result<(), Error>> + Send>;

const JOINED_BYTES: usize = 64 << 10;

pub struct Http {
    pub gate: Arc<Gate>,
    /// The guest's frames as it hands over a request, which is then sent outside its stack.
    pub sender: Vec<String>,
}

/// Replaces `handle`, so that a trap injected at a request has a backtrace.
pub fn note_senders(linker: &mut Linker<Instance>) -> wasmtime::Result<()> {
    type Arguments = (Resource<OutgoingRequest>, Option<Resource<types::RequestOptions>>);
    linker.allow_shadowing(true);
    linker.instance(HANDLER)?.func_wrap("handle", |mut store, (request, options): Arguments| {
        if store.data().gate.call.interceptor.is_some() {
            store.data_mut().http_hooks.sender = frames(&WasmBacktrace::capture(&store));
        }
        Ok((match outgoing_handler::Host::handle(&mut store.data_mut().http(), request, options) {
            Ok(response) => Ok(response),
            Err(error) => Err(error.downcast()?),
        },))
    })?;
    linker.allow_shadowing(false);
    Ok(())
}

impl HostError for Error {
    fn injected() -> Option<Self> {
        Some(Self::ConnectionTerminated)
    }
}

impl WasiHttpHooks for Http {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Connection,
    ) -> Box<dyn Future<Output = Result<Exchange, Error>> + Send> {
        let (gate, backtrace) = (self.gate.clone(), std::mem::take(&mut self.sender));
        Box::new(async move {
            // Without the query, which may hold a secret.
            let uri = request.uri();
            let detail =
                format!("{} {}{}", request.method(), uri.host().unwrap_or_default(), uri.path());
            match gate.pass("http.request", detail, send(&gate, request, options)).await {
                Ok(exchange) => exchange,
                Err(crash) => {
                    gate.trap(Crash { backtrace, ..crash });
                    std::future::pending().await
                }
            }
        })
    }

    // The defaults of these two also log a warning, which a node with no engine would get for ever.

    fn p2_error_from_connect(&mut self, _: &std::io::Error) -> ErrorCode {
        ErrorCode::ConnectionRefused
    }

    fn p2_error_from_hyper(&mut self, error: &hyper::Error) -> ErrorCode {
        if error.is_parse() {
            ErrorCode::HttpProtocolError
        } else {
            ErrorCode::ConnectionTerminated
        }
    }
}

async fn send(
    gate: &Gate,
    request: Request<WasiBody>,
    options: Option<RequestOptions>,
) -> Result<Exchange, Error> {
    let host = request.uri().host().unwrap_or_default();
    if let Some((_, socket)) =
        gate.call.sockets.iter().find(|(name, _)| name.eq_ignore_ascii_case(host))
    {
        let stream = UnixStream::connect(socket).await.map_err(|error| {
            gate.note(format!("cannot connect to {}: {error}", socket.display()));
            Error::Connect(error)
        })?;
        return send_over(stream, request, options.unwrap_or_default()).await;
    }
    if let Err(origin) = grants::check_origin(&gate.call.grants, request.uri()) {
        let remedy = grants::remedy("http", &origin);
        gate.note(format!(
            "the driver may not reach {origin}. {remedy}, or --allow-socket {host}=PATH"
        ));
        return Err(Error::HttpRequestDenied);
    }
    let (response, connection) = default_send_request(request, options).await?;
    Ok((response.map(BodyExt::boxed_unsync), Box::new(connection)))
}

async fn send_over(
    stream: UnixStream,
    mut request: Request<WasiBody>,
    options: RequestOptions,
) -> Result<Exchange, Error> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // Only a proxy is sent the scheme and the host.
    *request.uri_mut() =
        request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    let mut connection = Some(Box::pin(connection));
    let patience = options.first_byte_timeout.unwrap_or(Duration::MAX);
    let mut response = pin!(timeout(patience, sender.send_request(request)));
    let response = loop {
        let Some(open) = &mut connection else { break response.await };
        tokio::select! {
            response = &mut response => break response,
            // If it failed, the response says so.
            _ = open => connection = None,
        }
    };
    let response = response.map_err(|_| Error::ConnectionReadTimeout)??;
    let patience = options.between_bytes_timeout.unwrap_or(Duration::MAX);
    let connection = connection.map(|open| Box::pin(async { _ = open.await }) as Socket);
    let body = |body| SocketBody { body, connection, held: None, patience, silence: None };
    Ok((response.map(|it| body(it).boxed_unsync()), Box::new(async { Ok(()) })))
}

type Socket = Pin<Box<dyn Future<Output = ()> + Send>>;
type Polled = Poll<Option<hyper::Result<Frame<Bytes>>>>;

/// A body that fails once it has been silent for too long.
///
/// It drives its own connection, so that it can join the chunks that have arrived. An engine sends
/// one for each line of a log, and each frame costs a guest several host calls.
struct SocketBody {
    body: Incoming,
    /// If it fails, the body says so.
    connection: Option<Socket>,
    /// What came after the data that was returned last.
    held: Option<Polled>,
    patience: Duration,
    silence: Option<Pin<Box<Sleep>>>,
}

impl SocketBody {
    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Polled {
        if let Some(held) = self.held.take() {
            return held;
        }
        self.connection.take_if(|open| open.as_mut().poll(context).is_ready());
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn poll_joined(&mut self, context: &mut Context<'_>) -> Polled {
        let mut joined = BytesMut::new();
        while joined.len() < JOINED_BYTES {
            match self.poll_chunk(context) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    joined.extend_from_slice(&frame.into_data().unwrap_or_default());
                }
                other if joined.is_empty() => return other,
                other => {
                    self.held = other.is_ready().then_some(other);
                    break;
                }
            }
        }
        Poll::Ready(Some(Ok(Frame::data(joined.freeze()))))
    }
}

impl Body for SocketBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Poll::Ready(frame) = self.poll_joined(context) {
            self.silence = None;
            return Poll::Ready(frame.map(|frame| Ok(frame?)));
        }
        let patience = self.patience;
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(patience)));
        silence.as_mut().poll(context).map(|()| Some(Err(Error::ConnectionReadTimeout)))
    }
}
