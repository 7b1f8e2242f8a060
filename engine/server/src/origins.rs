//! Which web pages may call the engine from a browser. By default, none.

use std::time::Duration;

use axum::http::HeaderValue;
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::request::Parts;
use topics_protocol::{ApiError, ErrorCode, excerpt, parse_origin};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

#[derive(Clone)]
pub(crate) struct Origins(Vec<String>);

impl Origins {
    pub fn parse(list: &str) -> Result<Origins, String> {
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.map(parse_origin).collect::<Result<_, _>>().map(Origins)
    }

    fn allow(&self, origin: &HeaderValue) -> bool {
        self.0.iter().any(|allowed| allowed == "*" || allowed == origin)
    }

    /// The engine's own address passes too: it serves no page, but some WebSocket libraries send it.
    pub fn check(&self, request: &Parts) -> Result<(), ApiError> {
        let Some(origin) = request.headers.get(ORIGIN).filter(|origin| !self.allow(origin)) else {
            return Ok(());
        };
        let origin = String::from_utf8_lossy(origin.as_bytes());
        let host = origin.split_once("://").map_or("", |(_, host)| host);
        if request.headers.get(HOST).is_some_and(|own| own == host) {
            return Ok(());
        }
        let message = format!("origin {:?} is not in TOPICS_ALLOWED_ORIGINS", excerpt(&origin));
        Err(ApiError::new(ErrorCode::Forbidden, message))
    }

    /// `None` if no origin is allowed, so that requests then pay nothing for it.
    pub fn cors(&self) -> Option<CorsLayer> {
        let origins = Some(self.clone()).filter(|origins| !origins.0.is_empty())?;
        let layer = CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| origins.allow(origin)))
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([RETRY_AFTER])
            .max_age(Duration::from_secs(600));
        Some(layer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_are_read_as_people_write_them() {
        let parsed = Origins::parse("https://App.Example:443/, http://localhost:3000,").unwrap();
        assert_eq!(parsed.0, ["https://app.example", "http://localhost:3000"]);
        for bad in ["app.example", "https://app.example/path", "https://*.example"] {
            assert!(Origins::parse(bad).is_err(), "{bad}");
        }
    }
}
