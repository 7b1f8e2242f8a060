//! What the sidecar does for workers beyond passing their requests on. It confirms each tombstone
//! that reaches it, so that the engine gives again one that did not. And it sees to it that a drain
//! also ends a work stream that is between two connections, which the engine knows nothing of.

use std::sync::{Arc, Weak};

use axum::http::Method;
use axum::response::Response;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use topics_protocol::ApiError;
use topics_protocol::relay::TOMBSTONE_HEADER;

use crate::Sidecar;
use crate::directory::Name;
use crate::engine::{Engine, whole};
use crate::request::Request;

/// Whose jobs a request is about, and who asks.
#[derive(Clone, PartialEq)]
pub struct Worker {
    pub topic: String,
    pub node: String,
    group: Option<String>,
}

impl Worker {
    pub fn in_query(topic: &str, request: &Request) -> Option<Worker> {
        Some(Worker {
            topic: topic.into(),
            node: request.query("node")?,
            group: request.query("group"),
        })
    }

    fn in_body(topic: &str, request: &Request) -> Option<Worker> {
        let body = request.json()?;
        let text = |field: &str| body[field].as_str().map(str::to_owned);
        Some(Worker { topic: topic.into(), node: text("node")?, group: text("group") })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    None,
    /// The engine has not answered yet, and may refuse.
    Asked,
    Done,
}

/// An open work stream.
pub struct WorkStream {
    pub worker: Worker,
    pub drain: watch::Sender<Drain>,
}

#[derive(Default)]
pub struct WorkStreams(Mutex<Vec<Weak<WorkStream>>>);

impl WorkStreams {
    pub fn add(&self, worker: Worker) -> Arc<WorkStream> {
        let stream = Arc::new(WorkStream { worker, drain: watch::Sender::new(Drain::None) });
        let mut streams = self.0.lock();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        stream
    }
}

/// The streams that a drain concerns. They go on if it is dropped before it is done.
struct Draining(Vec<Arc<WorkStream>>);

impl Draining {
    fn change(&self, from: Drain, to: Drain) {
        let streams = self.0.iter().filter(|stream| *stream.drain.borrow() == from);
        streams.for_each(|stream| _ = stream.drain.send_replace(to));
    }
}

impl Drop for Draining {
    fn drop(&mut self) {
        self.change(Drain::Asked, Drain::None);
    }
}

impl Sidecar {
    pub async fn claim(&self, topic: &str, mut request: Request) -> Result<Response, ApiError> {
        request.set(TOMBSTONE_HEADER, 1);
        let (engine, mut response) = self.exchange_about(Name::Topic(topic), &request).await?;
        if let Some(gap_to) = response.headers_mut().remove(TOMBSTONE_HEADER)
            && !whole(&response).is_empty()
            && let Some(worker) = Worker::in_body(topic, &request)
        {
            self.confirm(&engine, &request, &worker, gap_to.to_str().unwrap_or_default()).await;
        }
        Ok(response)
    }

    /// One try is enough: if it fails, the tombstone is only given twice.
    pub async fn confirm(&self, engine: &Engine, request: &Request, worker: &Worker, gap_to: &str) {
        let Worker { topic, node, group } = worker;
        let Ok(ack) = request.beside(&format!("/v0/topics/{topic}/ack")) else { return };
        let mut ack = ack.with_json(&json!({"node": node, "group": group, "seqs": []}));
        ack.method = Method::POST;
        ack.set("content-type", "application/json");
        ack.set(TOMBSTONE_HEADER, gap_to);
        let _ = engine.send_briefly(&ack, &self.memory).await;
    }

    pub async fn drain(&self, topic: &str, request: Request) -> Result<Response, ApiError> {
        let worker = Worker::in_body(topic, &request);
        let open = Vec::from_iter(self.work_streams.0.lock().iter().filter_map(Weak::upgrade));
        let draining =
            Draining(open.into_iter().filter(|it| Some(&it.worker) == worker.as_ref()).collect());
        draining.change(Drain::None, Drain::Asked);
        let (_, response) = self.exchange_about(Name::Topic(topic), &request).await?;
        if response.status().is_success() {
            draining.change(Drain::Asked, Drain::Done);
        }
        Ok(response)
    }
}
