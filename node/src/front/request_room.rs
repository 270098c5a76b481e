//! Whose share of the memory for requests a large request takes. That must be known before the request is read.

use hivemesh_addon_sdk::{AddonId, Method};
use http::HeaderMap;

use super::Front;
use crate::manifest::Limits;
use crate::mcp::headers;
use crate::memory::{Account, Holder, Room, SMALL};

const NAME_KEY: &[u8] = br#""name""#;
const MAX_NAMES_TRIED: usize = 8;

impl Front {
    /// Waits for room for as long as the addon that the request goes to allows a call.
    pub(super) async fn room_for_request(
        &self,
        http: &HeaderMap,
        start: &[u8],
        length: usize,
    ) -> Option<Room> {
        let owner = self.likely_owner(Some(http), start);
        let timeout =
            owner.as_ref().and_then(|addon| Some(self.router.cluster.peek().routes.get(addon)?.timeout));
        let account = self.request_account(owner, length);
        tokio::time::timeout(timeout.unwrap_or(Limits::default().timeout), account.reserve(length)).await.ok()
    }

    /// A line is in memory by now, and waiting pauses its stream. That must end when a question is open, because
    /// the answer comes the same way.
    pub(super) async fn room_for_line(&self, text: &[u8], is_stdio: bool) -> Room {
        let account = if is_stdio {
            self.stdio_budget.account(Holder::Front)
        } else {
            self.request_account(self.likely_owner(None, text), text.len())
        };
        tokio::select! {
            biased;
            room = account.reserve(text.len()) => room,
            () = self.questions.wait_for_any() => account.overdraw(text.len()),
        }
    }

    fn request_account(&self, owner: Option<AddonId>, length: usize) -> Account {
        let holder = match owner {
            Some(addon) => Holder::Addon(addon),
            None => Holder::Unknown { size_class: length.max(1).ilog2() / 2 },
        };
        self.request_budget.account(holder)
    }

    /// The addon that a request most likely goes to, from its `Mcp-Name` header or else from a
    /// `name` near the `start` of its body. A wrong guess changes only whose share it takes.
    fn likely_owner(&self, http: Option<&HeaderMap>, start: &[u8]) -> Option<AddonId> {
        let start = &start[..start.len().min(SMALL)];
        let name_at = |at: usize| {
            let value = start[at + NAME_KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
            serde_json::Deserializer::from_slice(value).into_iter::<String>().next()?.ok()
        };
        let in_header =
            http.and_then(|http| http.get(headers::NAME)).and_then(headers::decode).map(String::from);
        let in_body = memchr::memmem::find_iter(start, NAME_KEY).take(MAX_NAMES_TRIED).filter_map(name_at);
        let catalog = &self.router.cluster.view().catalog;
        in_header.into_iter().chain(in_body).find_map(|name| {
            let owner =
                catalog.owner(Method::CallTool, &name).or_else(|| catalog.owner(Method::GetPrompt, &name));
            owner.map(|owner| owner.addon.clone())
        })
    }
}
