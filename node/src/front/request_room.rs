//! Whose share of the memory for requests a large request takes. That must be known before the request is read.

use hivemesh_addon_sdk::Method;
use http::HeaderMap;

use super::Front;
use crate::mcp::headers;
use crate::memory::{Account, Holder, SMALL};

const NAME_KEY: &[u8] = br#""name""#;
const MAX_NAMES_TRIED: usize = 8;

impl Front {
    /// The account of the addon that a request most likely goes to, from its `Mcp-Name` header or else from a
    /// `name` near the `start` of its body. A wrong guess changes only whose share it takes.
    pub(super) fn request_account(&self, http: Option<&HeaderMap>, start: &[u8], length: usize) -> Account {
        let start = &start[..start.len().min(SMALL)];
        let name_at = |at: usize| {
            let value = start[at + NAME_KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
            serde_json::Deserializer::from_slice(value).into_iter::<String>().next()?.ok()
        };
        let in_header =
            http.and_then(|all| all.get(headers::NAME)).and_then(headers::decode).map(String::from);
        let in_body = memchr::memmem::find_iter(start, NAME_KEY).take(MAX_NAMES_TRIED).filter_map(name_at);
        let catalog = &self.router.cluster.view().catalog;
        let owner = in_header.into_iter().chain(in_body).find_map(|name| {
            let owner =
                catalog.owner(Method::CallTool, &name).or_else(|| catalog.owner(Method::GetPrompt, &name));
            owner.map(|owner| owner.addon.clone())
        });
        let unknown = Holder::Unknown { size_class: length.max(1).ilog2() / 2 };
        self.request_budget.account(owner.map_or(unknown, Holder::Addon))
    }
}
