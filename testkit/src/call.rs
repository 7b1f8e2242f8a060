//! One HTTP request and its reply.

use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use serde_json::Value;

/// One request to a port on loopback, on a connection of its own.
pub struct Call {
    request: Request<Full<Bytes>>,
    http2: bool,
    tls: Option<ClientConfig>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null if the body is not JSON that fits in a `Value`.
    pub json: Value,
}

impl Call {
    /// `line` is a method and a path, as in `GET /v0/health`.
    pub fn new(port: u16, line: &str) -> Self {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::default();
        *request.method_mut() = Method::from_bytes(method.as_bytes()).unwrap();
        *request.uri_mut() = format!("http://127.0.0.1:{port}{path}").parse().unwrap();
        Call { request, http2: false, tls: None }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.request.headers_mut().insert(name, value.parse().unwrap());
        self
    }

    pub fn key(self, secret: &str) -> Self {
        self.header("authorization", &format!("Bearer {secret}"))
    }

    pub fn bytes(mut self, body: impl Into<Vec<u8>>) -> Self {
        *self.request.body_mut() = body.into().into();
        self
    }

    pub fn json(self, body: impl ToString) -> Self {
        self.header("content-type", "application/json").bytes(body.to_string())
    }

    pub fn http2(self) -> Self {
        Call { http2: true, ..self }
    }

    pub fn tls(mut self, tls: ClientConfig) -> Self {
        *self.request.uri_mut() =
            self.request.uri().to_string().replacen("http", "https", 1).parse().unwrap();
        Call { tls: Some(tls), ..self }
    }

    /// `None` if no whole reply came.
    pub fn try_send(self) -> Option<Reply> {
        let mut plain = HttpConnector::new();
        plain.enforce_http(false);
        let tls = self.tls.unwrap_or_else(|| topics_service::tls::client(None, None).unwrap());
        let connector = HttpsConnector::from((plain, tls));
        let client = Client::builder(TokioExecutor::new()).http2_only(self.http2).build(connector);
        let exchange = async {
            let (head, body) = client.request(self.request).await.ok()?.into_parts();
            let text = String::from_utf8(body.collect().await.ok()?.to_bytes().into()).unwrap();
            let json = serde_json::from_str(&text).unwrap_or_default();
            Some(Reply { status: head.status.as_u16(), headers: head.headers, text, json })
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(crate::PATIENCE, exchange).await.unwrap() })
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        self.try_send().unwrap()
    }

    /// The body of a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        let reply = self.send();
        assert!(reply.status < 300, "{} {}", reply.status, reply.text);
        reply.json
    }

    /// The message of a failure with this status and code.
    #[track_caller]
    pub fn fails(self, status: u16, code: &str) -> String {
        let Reply { status: got, headers, text, json } = self.send();
        assert_eq!((got, json["error"]["code"].as_str()), (status, Some(code)), "{text}");
        assert_eq!(headers["content-type"], "application/json");
        assert_eq!(headers.contains_key("retry-after"), matches!(status, 429 | 503));
        json["error"]["message"].as_str().unwrap().to_owned()
    }
}
