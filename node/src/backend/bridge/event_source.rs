//! The HTTP+SSE transport of 2024: one stream carries every answer, and its first event says where to POST.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Url;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, OnRefusedToken, refusal};
use super::error::RequestError;
use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use crate::mcp::lines::Line;
use crate::mcp::sse;
use crate::net::http_client::CONNECT_TIMEOUT;

pub struct EventSource {
    connection: Arc<Connection>,
    inbox: Arc<Inbox>,
    endpoint: Url,
    reader: AbortOnDropHandle<()>,
}

impl EventSource {
    pub async fn open(connection: Arc<Connection>, inbox: Arc<Inbox>) -> Result<Self, RequestError> {
        let url = &connection.address.url;
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(sse::CONTENT_TYPE))]);
        let response = connection.send(Method::GET, url, accept, None, OnRefusedToken::Resend).await?;
        if !response.status().is_success() || !sse::is_stream(&response) {
            return Err(refusal(response, inbox.intake()).await);
        }
        let mut stream = sse::EventStream::new(response, inbox.intake());
        let endpoint = match timeout(CONNECT_TIMEOUT, stream.next()).await {
            Ok(Some(sse::Event { name, data: Line::Whole(data) })) if name == "endpoint" => {
                url.join(String::from_utf8_lossy(&data).trim()).ok()
            }
            _ => None,
        };
        let endpoint = endpoint
            .ok_or_else(|| RequestError::answered("the server's stream does not start with an endpoint"))?;
        if endpoint.origin() != url.origin() {
            return Err(RequestError::answered(
                "the server names an endpoint on another host, where the headers must not go",
            ));
        }
        let reader_inbox = inbox.clone();
        let reader = tokio::spawn(async move {
            while let Some(event) = stream.next().await {
                if event.name.is_empty() {
                    reader_inbox.deliver(event.data, None).await;
                }
            }
            reader_inbox.fail_all("the server closed its event stream");
        });
        Ok(Self { connection, inbox, endpoint, reader: AbortOnDropHandle::new(reader) })
    }
}

impl Transport for EventSource {
    fn send(&self, Outgoing { text, on_refused_token, .. }: Outgoing) -> Option<Sending> {
        let (connection, inbox, endpoint) =
            (self.connection.clone(), self.inbox.clone(), self.endpoint.clone());
        Some(Box::pin(async move {
            let response = connection
                .send(Method::POST, &endpoint, HeaderMap::new(), Some(text), on_refused_token)
                .await?;
            if !response.status().is_success() {
                return Err(refusal(response, inbox.intake()).await);
            }
            Ok(())
        }))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.reader.abort();
        Box::pin(async {})
    }
}
