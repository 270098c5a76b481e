//! The dashboard's files, embedded in the binary. They hold no data: the page asks the API for it.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response};
use include_dir::{Dir, include_dir};

use crate::front::http::{self as web, Body};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/dashboard/page");

/// The page reaches this node alone, and the browser lets it turn no text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn file(path: &str) -> Option<Response<Body>> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix("/dashboard/")? };
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let mut response = web::typed(media_type, Bytes::from_static(FILES.get_file(name)?.contents()));
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Some(response)
}
