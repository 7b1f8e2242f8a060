//! A watch has a session on each engine that it concerns. Its id names them all, as
//! `wid_<session>.<engine>~<session>.<engine>`, so the sidecar keeps nothing and may restart too.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use futures::future::try_join_all;
use serde_json::{Map, Value, json};
use topics_protocol::{ApiError, ErrorCode, MAX_WATCH_TOPICS, check_name};

use super::{Outcome, anywhere, parsed, replaced};
use crate::directory::Name;
use crate::engine::Engine;
use crate::request::Request;
use crate::{Sidecar, streams};

const LOOKUPS_AT_ONCE: usize = 16;

/// Each engine with its part of a `topics` map.
pub type Split = Vec<(Arc<Engine>, Map<String, Value>)>;

impl Sidecar {
    /// Empty if `topics` is such that any engine would refuse it.
    pub async fn split(&self, topics: &Value, request: &Request) -> Result<Split, ApiError> {
        let is_valid = |topics: &&Map<_, _>| {
            topics.len() as u64 <= MAX_WATCH_TOPICS
                && topics.keys().all(|it: &String| check_name("topic", it).is_ok())
        };
        let topics = Vec::from_iter(topics.as_object().filter(is_valid).into_iter().flatten());
        let mut engines = Vec::new();
        for some in topics.chunks(LOOKUPS_AT_ONCE) {
            engines.extend(
                try_join_all(
                    some.iter().map(|(topic, _)| self.locate(Name::Topic(topic), request)),
                )
                .await?,
            );
        }
        let mut parts = BTreeMap::new();
        for ((topic, start), engine) in topics.into_iter().zip(engines) {
            let (_, part) = parts.entry(engine.id.clone()).or_insert((engine, Map::new()));
            part.insert(topic.clone(), start.clone());
        }
        Ok(parts.into_values().collect())
    }
}

pub async fn create(sidecar: &Sidecar, request: Request) -> Outcome {
    let mut body = request.json().unwrap_or(json!({}));
    let parts = sidecar.split(&body["topics"].take(), &request).await?;
    if parts.is_empty() {
        return anywhere(sidecar, &request).await;
    }
    let ask = |(engine, topics): (Arc<Engine>, Map<_, _>)| {
        body["topics"] = topics.into();
        let request = request.with_json(&body);
        async move { sidecar.exchange(&engine, &request).await.map(|response| (engine, response)) }
    };
    let mut answers = try_join_all(parts.into_iter().map(ask)).await?;
    let is_lenient =
        request.query("lenient").is_some_and(|it| !matches!(&*it.to_lowercase(), "false" | "0"));
    if is_lenient && answers.iter().any(|(_, it)| it.status().is_success()) {
        answers.retain(|(_, it)| it.status() != StatusCode::NOT_FOUND);
    }

    let mut sessions = Vec::new();
    let mut topics = Map::new();
    let mut last = None;
    for (engine, response) in answers {
        if !response.status().is_success() {
            return Ok(response);
        }
        let mut reply = parsed(&response)?;
        let session = reply["wid"].as_str().unwrap_or_default().trim_start_matches("wid_");
        sessions.push(format!("{session}.{}", engine.id));
        topics.extend(reply["topics"].as_object_mut().map(std::mem::take).unwrap_or_default());
        last = Some((response, reply));
    }
    let (response, mut reply) = last.ok_or_else(unknown)?;
    let wid = format!("wid_{}", sessions.join("~"));
    reply["stream_url"] = json!(format!("/v0/watch/{wid}"));
    reply["wid"] = json!(wid);
    reply["topics"] = topics.into();
    Ok(replaced(response, reply))
}

pub async fn open(sidecar: &Arc<Sidecar>, wid: &str, request: Request) -> Outcome {
    let query = request.path.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut parts: Vec<(Arc<Engine>, Request)> = Vec::new();
    for part in wid.strip_prefix("wid_").ok_or_else(unknown)?.split('~') {
        // An id with no engine was made round the sidecar.
        let (session, id) = part.split_once('.').unwrap_or((part, "0"));
        let engine = sidecar.engine_by_id(id, &request).await?.ok_or_else(unknown)?;
        if u128::from_str_radix(session, 16).is_err() || parts.iter().any(|(it, _)| it.id == id) {
            return Err(unknown());
        }
        let path = request.beside(&format!("/v0/watch/wid_{session}{query}"))?.path;
        parts.push((engine, Request { path, ..request.clone() }));
    }
    match parts.first() {
        Some((engine, first)) if request.method == Method::HEAD => {
            sidecar.exchange(engine, first).await
        }
        _ => streams::of_watch(sidecar, parts).await,
    }
}

fn unknown() -> ApiError {
    ApiError::new(ErrorCode::NotFound, "there is no such watch; make one with POST /v0/watch")
}
