//! The cookies of one client, which a load balancer may use to route a session.

use cookie_store::CookieStore;
use url::Url;

use crate::protocol::http::{HttpHead, HttpRequest};

#[derive(Debug, Default)]
pub(super) struct CookieJar(CookieStore);

impl CookieJar {
    /// Stores the cookies that `head` sets. A malformed one is ignored, as RFC 6265 requires.
    pub(super) fn store(&mut self, head: &HttpHead, url: &Url) {
        for cookie in head.headers.all("Set-Cookie") {
            self.0.parse(cookie, url).ok();
        }
    }

    /// Adds the matching cookies to those of the request's own `Cookie` header.
    pub(super) fn add_to(&self, request: &mut HttpRequest) {
        let has_cookies = self.0.iter_unexpired().next().is_some();
        let Some(Ok(url)) = has_cookies.then(|| Url::parse(&request.url)) else {
            return;
        };
        let mut stored: Vec<_> = self.0.get_request_values(&url).collect();
        stored.sort_unstable();
        let is_replaced = |pair: &str| {
            let name = pair.split('=').next();
            stored.iter().any(|(stored, _)| name == Some(stored))
        };
        let given = request
            .headers
            .all("Cookie")
            .flat_map(|list| list.split(';'));
        let given = given.map(str::trim).filter(|pair| !is_replaced(pair));
        let pairs: Vec<_> = (given.map(str::to_owned))
            .chain(stored.iter().map(|(name, value)| format!("{name}={value}")))
            .collect();
        if !pairs.is_empty() {
            request.headers.set("Cookie", pairs.join("; "));
        }
    }
}
