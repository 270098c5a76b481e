//! Accepts connections, and hands each to a worker that serves HTTP/1 or HTTP/2 on it.

use std::error::Error;
use std::io;
use std::time::Duration;

use hivemesh_addon_sdk::grpc::{CONNECTION_WINDOW, EARLY_CANCELLATIONS, KEEPALIVE, STREAM_WINDOW};
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::workers::Workers;

type AnyError = Box<dyn Error + Send + Sync>;

/// An HTTP service that can be shared among threads.
pub trait Shared:
    Service<Request<Incoming>, Response = Response<Self::Body>, Future: Send + 'static, Error: Into<AnyError>>
    + Clone
    + Send
    + 'static
{
    type Body: Body<Data: Send, Error: Into<AnyError>> + Send + 'static;
}

impl<S, B> Shared for S
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send + 'static, Error: Into<AnyError>>
        + Clone
        + Send
        + 'static,
    B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
{
    type Body = B;
}

#[derive(Clone)]
pub struct Server {
    workers: Workers,
    closing: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub fn new(workers: Workers) -> Self {
        Self { workers, closing: CancellationToken::new(), connections: TaskTracker::new() }
    }

    /// Stops accepting, lets requests in flight finish, and returns when every connection has closed.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    pub async fn serve_tcp(self, listener: TcpListener, service: impl Shared) {
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            // A socket belongs to one event loop, so it is taken out of this one.
            match accepted.and_then(|(stream, _)| stream.set_nodelay(true).and_then(|()| stream.into_std())) {
                Ok(stream) => self.hand_over(|| TcpStream::from_std(stream), service.clone()),
                Err(error) => pause(&error).await,
            }
        }
    }

    pub async fn serve_unix(self, listener: &UnixListener, service: impl Shared) {
        while let Some(accepted) = self.closing.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => self.hand_over(|| Ok(stream), service.clone()),
                Err(error) => pause(&error).await,
            }
        }
    }

    fn hand_over<T>(&self, stream: impl FnOnce() -> io::Result<T> + Send + 'static, service: impl Shared)
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        // A token of its own, so that connections do not all poll one lock.
        let (closing, counted) = (self.closing.child_token(), self.connections.token());
        self.workers.next().spawn_fn(move || {
            tokio::spawn(async move {
                let _counted = counted;
                let Ok(stream) = stream() else { return };
                let mut builder = Builder::new(TokioExecutor::new());
                builder
                    .http2()
                    .timer(TokioTimer::new())
                    .keep_alive_interval(KEEPALIVE)
                    .keep_alive_timeout(KEEPALIVE)
                    .initial_stream_window_size(STREAM_WINDOW)
                    .initial_connection_window_size(CONNECTION_WINDOW)
                    .max_concurrent_streams(None)
                    .max_pending_accept_reset_streams(EARLY_CANCELLATIONS);
                let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
                if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    connection.await.ok();
                }
            });
        });
    }
}

/// Most likely the process is out of descriptors, which trying again at once cannot mend.
async fn pause(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
