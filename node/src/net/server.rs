//! Accepts connections within their limits, and hands each to a worker.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::grpc::{
    Acceptor, CONNECTION_WINDOW, EARLY_CANCELLATIONS, KEEPALIVE, Presented, STREAM_WINDOW,
};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::write_timeout::WriteTimeout;
use crate::limits::Limits;
use crate::workers::Workers;

type AnyError = Box<dyn Error + Send + Sync>;

/// It bounds a request's headers, and how much of a body is read at once.
const READ_BUFFER: usize = 128 << 10;

/// An HTTP service that can be shared among threads.
pub trait HttpService:
    Service<Request<Incoming>, Response = Response<Self::Body>, Future: Send + 'static, Error: Into<AnyError>>
    + Clone
    + Send
    + 'static
{
    type Body: Body<Data: Send, Error: Into<AnyError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send + 'static, Error: Into<AnyError>>
        + Clone
        + Send
        + 'static,
    B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
{
    type Body = B;
}

#[derive(Clone, Copy)]
pub enum Protocol {
    /// For clients. One request at a time on a connection, so limits on connections are limits on requests.
    Http1,
    Grpc,
}

#[derive(Clone)]
pub struct Server {
    workers: Workers,
    protocol: Protocol,
    tls: Option<Acceptor>,
    limits: Limits,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub fn new(workers: Workers, protocol: Protocol, tls: Option<Acceptor>, limits: Limits) -> Self {
        Self {
            workers,
            protocol,
            tls,
            limits,
            closing: CancellationToken::new(),
            connections: TaskTracker::new(),
        }
    }

    /// Stops accepting, lets requests in flight finish, and returns when every connection has closed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    pub async fn serve_tcp(self, listener: TcpListener, service: impl HttpService) {
        let mut was_full = false;
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            let is_full = self.connections.len() >= self.limits.max_connections.get();
            if is_full && !was_full {
                tracing::warn!(
                    "connections are being refused: there are {} (--max-connections)",
                    self.connections.len()
                );
            }
            was_full = is_full;
            // A socket belongs to one event loop, so it is taken out of this one.
            match accepted.and_then(|(stream, _)| stream.set_nodelay(true).and_then(|()| stream.into_std())) {
                Ok(_) if is_full => {}
                Ok(stream) => self.spawn_on_worker(self.clone().handshake_and_serve(stream, service.clone())),
                Err(error) => pause_after_accept_error(&error).await,
            }
        }
    }

    pub async fn serve_unix(self, listener: &UnixListener, service: impl HttpService) {
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    self.spawn_on_worker(self.clone().serve_stream(stream, None, service.clone()))
                }
                Err(error) => pause_after_accept_error(&error).await,
            }
        }
    }

    fn spawn_on_worker(&self, connection: impl Future<Output = io::Result<()>> + Send + 'static) {
        let connection = self.connections.track_future(connection);
        self.workers.next().spawn_fn(|| {
            tokio::spawn(connection);
        });
    }

    async fn handshake_and_serve(
        self,
        stream: std::net::TcpStream,
        service: impl HttpService,
    ) -> io::Result<()> {
        let stream = TcpStream::from_std(stream)?;
        let Some(tls) = self.tls.clone() else { return self.serve_stream(stream, None, service).await };
        // Boxed, so that connections without TLS do not carry its size.
        Box::pin(async move {
            let (stream, presented) = tls.accept(stream).await?;
            self.serve_stream(stream, presented, service).await
        })
        .await
    }

    async fn serve_stream<T>(
        self,
        stream: T,
        presented: Option<Presented>,
        service: impl HttpService,
    ) -> io::Result<()>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let stream = TokioIo::new(WriteTimeout::new(stream, self.limits.stall_timeout));
        let has_request = Arc::new(AtomicBool::new(false));
        let request_seen = has_request.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            request_seen.store(true, Relaxed);
            if let Some(certificate) = &presented {
                request.extensions_mut().insert(certificate.clone());
            }
            service.call(request)
        });
        match self.protocol {
            Protocol::Http1 => {
                let mut builder = http1::Builder::new();
                builder
                    .timer(TokioTimer::new())
                    .header_read_timeout(self.limits.idle_timeout)
                    .max_buf_size(READ_BUFFER);
                self.serve_until_shutdown(builder.serve_connection(stream, service), &has_request).await;
            }
            Protocol::Grpc => {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                builder
                    .timer(TokioTimer::new())
                    .keep_alive_interval(KEEPALIVE)
                    .keep_alive_timeout(KEEPALIVE)
                    .initial_stream_window_size(STREAM_WINDOW)
                    .initial_connection_window_size(CONNECTION_WINDOW)
                    .max_concurrent_streams(None)
                    .max_pending_accept_reset_streams(EARLY_CANCELLATIONS);
                Box::pin(self.serve_until_shutdown(builder.serve_connection(stream, service), &has_request))
                    .await;
            }
        }
        Ok(())
    }

    /// Serves a connection to its end, unless it makes no request in time.
    async fn serve_until_shutdown(&self, connection: impl GracefulConnection, has_request: &AtomicBool) {
        let mut connection = std::pin::pin!(connection);
        // A token of its own, so that connections do not all poll one lock.
        let closing = self.closing.child_token();
        let serve = async {
            let early = tokio::time::timeout(self.limits.stall_timeout, connection.as_mut()).await;
            if early.is_err() && has_request.load(Relaxed) {
                connection.as_mut().await.ok();
            }
        };
        if closing.run_until_cancelled(serve).await.is_none() {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}

/// Most likely the process is out of descriptors, so an immediate retry would fail too.
async fn pause_after_accept_error(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
