//! Messages between fronts, for a client whose requests do not all reach the same one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hivemesh_addon_sdk::{ClientId, Json, Result};
use serde::{Deserialize, Serialize};

use super::Front;
use super::legacy::session_state::{SessionChange, SessionState};

const LISTS_WANTED_PAUSE: Duration = Duration::from_secs(1);

/// Nodes of other releases read these, so their JSON must not change.
#[derive(Serialize, Deserialize)]
pub enum Relay {
    Cancel {
        client: u64,
        id: Json,
    },
    Answer {
        client: u64,
        id: String,
        answer: Json,
    },
    #[serde(rename = "Wish")]
    SessionChange {
        client: u64,
        #[serde(rename = "wish")]
        change: SessionChange,
    },
    /// A message of an HTTP+SSE client, for the front that holds its stream.
    Post {
        connection: String,
        message: Json,
    },
    /// A new front asks for every client's session state.
    CatchUp,
    /// For every node: a client has started or has named an unknown tool, so bridges should list again.
    ListsWanted,
}

impl Front {
    pub(super) async fn broadcast(&self, relay: &Relay) {
        let view = self.router.cluster.view();
        let message = Json::of(relay);
        join_all(view.fronts().map(|front| front.relay(message.clone())).collect::<Vec<_>>()).await;
    }

    /// Passes clients' need for fresh lists on to every node, at a bounded rate. It never returns.
    pub async fn relay_lists_wanted(&self) {
        loop {
            self.lists_wanted_here.notified().await;
            self.apply(Relay::ListsWanted);
            let view = self.router.cluster.view();
            let peers = view.peers.values().filter(|peer| peer.answers());
            join_all(peers.map(|peer| peer.relay(Json::of(&Relay::ListsWanted))).collect::<Vec<_>>()).await;
            drop(view);
            tokio::time::sleep(LISTS_WANTED_PAUSE).await;
        }
    }

    /// Acts on a message from another front, and returns the reply.
    pub async fn on_relay(self: &Arc<Self>, message: &Json) -> Result<Json> {
        Ok(match message.parse()? {
            Relay::Post { connection, message } => {
                Json::of(&self.connections.post(&connection, message.into_bytes(), None).await)
            }
            Relay::CatchUp => Json::of(&self.sessions.all()),
            relay => {
                self.apply(relay);
                Json::EMPTY_OBJECT
            }
        })
    }

    pub(super) fn apply(&self, relay: Relay) {
        match relay {
            Relay::Cancel { client, id } => {
                self.in_flight.cancel(ClientId(client), id);
            }
            Relay::Answer { client, id, answer } => self.questions.answer(ClientId(client), id, answer),
            Relay::SessionChange { client, change } => {
                let has_ended = matches!(change, SessionChange::End);
                self.sessions.apply(ClientId(client), change);
                if has_ended {
                    self.in_flight.cancel_all(ClientId(client));
                }
            }
            Relay::ListsWanted => self.lists_wanted.send_replace(()),
            Relay::Post { .. } | Relay::CatchUp => {}
        }
    }

    /// Learns what clients asked of the other fronts before this one started.
    pub async fn catch_up(&self) {
        let view = self.router.cluster.view();
        let replies =
            join_all(view.fronts().map(|front| front.relay(Json::of(&Relay::CatchUp))).collect::<Vec<_>>())
                .await;
        for reply in replies.iter().flatten() {
            let sessions: Vec<(u64, SessionState)> = reply.parse().unwrap_or_default();
            for (client, state) in sessions {
                self.sessions.restore(ClientId(client), state);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_change_has_the_json_that_released_nodes_read() {
        let relay = Relay::SessionChange { client: 1, change: SessionChange::End };
        assert_eq!(Json::of(&relay).as_bytes(), br#"{"Wish":{"client":1,"wish":"End"}}"#);
    }
}
