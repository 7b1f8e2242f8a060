//! Which web pages may call the engine from a browser. By default, none.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Uri};
use topics_protocol::{ApiError, ErrorCode, excerpt};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

#[derive(Clone)]
pub(crate) struct Origins(Vec<String>);

impl Origins {
    pub fn parse(list: &str) -> Result<Origins> {
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.map(as_browsers_send_it).collect::<Result<_>>().map(Origins)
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

fn as_browsers_send_it(entry: &str) -> Result<String> {
    let origin = entry.trim_end_matches('/').to_ascii_lowercase();
    let is_origin =
        |uri: Uri| uri.scheme().is_some() && uri.path_and_query().is_none_or(|it| it == "/");
    ensure!(
        origin == "*" || !origin.contains('*') && origin.parse().is_ok_and(is_origin),
        "{entry:?} is not * or an origin such as https://app.example"
    );
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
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
