//! HTTP requests for tools, whether a manifest or an OpenAPI document declares them.

pub mod body;
mod declared;
pub mod multipart;
mod request;
mod response;
mod response_headers;
mod sender;

pub use declared::HttpTool;
pub use request::{Request, in_path};
pub use response::transport_error;
pub use sender::{Sender, Senders};
