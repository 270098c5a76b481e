//! One session's cookies. A load balancer may use one to keep a session with the server that holds it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use reqwest::cookie::{CookieStore, Jar};
use reqwest::{Response, Url};

#[derive(Default)]
pub struct Cookies {
    /// Made by the first cookie, so that a server with none costs nothing.
    jar: OnceLock<Jar>,
    is_closed: AtomicBool,
}

impl Cookies {
    /// Keeps no further cookie.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub fn keep(&self, response: &Response) {
        if response.headers().contains_key(SET_COOKIE) && !self.is_closed.load(Relaxed) {
            let mut cookies = response.headers().get_all(SET_COOKIE).into_iter();
            self.jar.get_or_init(Jar::default).set_cookies(&mut cookies, response.url());
        }
    }

    /// Adds them after any that the manifest gives.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let Some(kept) = self.jar.get().and_then(|jar| jar.cookies(url)) else { return };
        let all = match headers.get(COOKIE) {
            Some(given) => HeaderValue::from_bytes(&[given.as_bytes(), b"; ", kept.as_bytes()].concat()),
            None => Ok(kept),
        };
        if let Ok(all) = all {
            headers.insert(COOKIE, all);
        }
    }
}
