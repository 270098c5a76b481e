//! Lets the OTLP exporters send with the node's own HTTP client.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{Request, Response};
use opentelemetry_http::HttpError;
use parking_lot::Mutex;

use super::collector::root_cause;

/// A response holds at most a count and a message, so no more than about this much of one is read.
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug)]
pub struct HttpClient {
    client: reqwest::Client,
    /// The exporters report only "network error", which hides a refused connection or a bad certificate.
    last_network_error: Arc<Mutex<Option<String>>>,
}

impl HttpClient {
    pub fn new(client: reqwest::Client) -> Self {
        Self { client, last_network_error: Arc::default() }
    }

    /// Why the last request got no response, if it failed that way.
    pub fn last_network_error(&self) -> Option<String> {
        self.last_network_error.lock().clone()
    }

    async fn send(&self, request: Request<Bytes>) -> reqwest::Result<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let request = self.client.request(head.method, head.uri.to_string()).headers(head.headers).body(body);
        let mut received = request.send().await?;
        // The status decides the outcome. A body that breaks off must not make an accepted batch be sent again.
        let mut body = BytesMut::new();
        while body.len() < MAX_RESPONSE_BYTES
            && let Ok(Some(chunk)) = received.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let mut response = Response::new(body.freeze());
        *response.status_mut() = received.status();
        *response.headers_mut() = std::mem::take(received.headers_mut());
        Ok(response)
    }
}

#[async_trait::async_trait]
impl opentelemetry_http::HttpClient for HttpClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        *self.last_network_error.lock() = None;
        match self.send(request).await {
            Ok(response) => Ok(response),
            Err(error) => {
                let error = error.without_url();
                *self.last_network_error.lock() = Some(root_cause(&error));
                Err(error.into())
            }
        }
    }
}
