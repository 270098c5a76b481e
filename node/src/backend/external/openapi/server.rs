//! Where an operation's requests go, by the document's `servers`.

use hivemesh_addon_sdk::{Json, Object, Value};
use reqwest::Url;

use super::error::DescribeError;
use crate::net::http_client::parse_url;

/// The first server of the first of `scopes` that has any. `source` is where the document came from.
pub fn declared(scopes: [&Object; 3], source: Option<&Url>) -> Result<Url, DescribeError> {
    let first = |scope: &Object| scope.get("servers").and_then(Json::array)?.first()?.parse::<Value>().ok();
    let server = scopes.into_iter().find_map(first).unwrap_or_default();
    let mut url = server["url"].as_str().unwrap_or("/").to_owned();
    for (name, variable) in server["variables"].as_object().into_iter().flatten() {
        let default = &variable["default"];
        url = url.replace(
            &format!("{{{name}}}"),
            &default.as_str().map_or_else(|| default.to_string(), String::from),
        );
    }
    if url.contains('{') {
        return Err(DescribeError::NoServer);
    }
    let absolute = Url::options().base_url(source).parse(&url).map_err(|_| DescribeError::NoServer)?;
    parse_url("servers", absolute.as_str()).map_err(|_| DescribeError::NoServer)
}
