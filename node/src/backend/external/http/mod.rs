//! HTTP requests for tools, whether a manifest or an OpenAPI document declares them.

pub mod body;
mod declared;
mod request;
mod response;
mod sender;

pub use declared::Declared;
pub use request::{Request, in_path, parse_url};
pub use response::unreachable;
pub use sender::{Sender, Senders, header_map};
