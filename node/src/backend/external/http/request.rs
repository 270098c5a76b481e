//! A request that is being filled with a call's values. None of them can change the host, climb the path or add a header.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::{Response, Url};

use crate::backend::external::error::ArgumentError;

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

/// Checks an encoded value for use in a path. An empty one would name the collection instead of its member.
pub fn in_path(name: &str, encoded: String) -> Result<String, ArgumentError> {
    if encoded.is_empty() {
        return Err(ArgumentError::EmptyPathSegment(name.to_owned()));
    }
    Ok(encoded)
}

impl Request {
    /// `url` has its values encoded. Servers differ on `%2F` and `;`, so a `.` or `..` segment is refused even if
    /// only decoding or dropping parameters would reveal it.
    pub fn new(method: Method, url: &str) -> Result<Self, ArgumentError> {
        let path = percent_decode_str(url.split('?').next().unwrap_or_default()).decode_utf8_lossy();
        if path.split(['/', '\\']).any(|part| matches!(part.split(';').next(), Some("." | ".."))) {
            return Err(ArgumentError::DotSegment);
        }
        let url = Url::parse(url).map_err(ArgumentError::InvalidUrl)?;
        Ok(Self { method, url, headers: HeaderMap::new(), body: None })
    }

    /// Adds `name=value` pairs that are already encoded.
    pub fn query(&mut self, pairs: impl IntoIterator<Item = String>) {
        let all: Vec<_> = self
            .url
            .query()
            .filter(|own| !own.is_empty())
            .map(String::from)
            .into_iter()
            .chain(pairs)
            .collect();
        let query = all.join("&");
        self.url.set_query(if query.is_empty() { None } else { Some(&query) });
    }

    pub fn header(&mut self, name: &str, value: &str) -> Result<(), ArgumentError> {
        let invalid = || ArgumentError::InvalidHeader(name.to_owned());
        let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        self.headers.insert(name, value);
        Ok(())
    }

    /// Becomes the request that a redirect on the same origin asks for. Returns `false` for any other response.
    /// After a 301 or 302, nobody can tell whether a write was done, so it is neither repeated nor turned into a read.
    pub fn follow(&mut self, response: &Response) -> bool {
        let status = response.status();
        let is_followed = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method.is_safe(),
            StatusCode::SEE_OTHER | StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
            _ => false,
        };
        let location = response.headers().get(LOCATION).filter(|_| is_followed);
        let target =
            location.and_then(|value| self.url.join(&String::from_utf8_lossy(value.as_bytes())).ok());
        let Some(target) = target.filter(|target| target.origin() == self.url.origin()) else { return false };
        self.url.set_path(target.path());
        self.url.set_query(target.query());
        if status == StatusCode::SEE_OTHER && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body = None;
            self.headers.remove(CONTENT_TYPE);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::net::percent_encoded;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn a_value_in_a_path_stays_one_segment_on_the_same_host(value in r"([./\\?#@:a\t]|%2e){1,5}") {
            if let Ok(Request { url, .. }) = Request::new(Method::GET, &format!("http://host/a/{}/b", percent_encoded(&value))) {
                let segments = url.path_segments().unwrap().map(|segment| percent_decode_str(segment).decode_utf8_lossy());
                prop_assert_eq!(segments.collect::<Vec<_>>(), ["a", &value, "b"]);
                prop_assert_eq!((url.host_str(), url.query(), url.fragment()), (Some("host"), None, None));
            } else {
                prop_assert!(value.split(['/', '\\']).any(|part| part == "." || part == ".."));
            }
        }
    }
}
