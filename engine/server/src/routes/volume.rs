//! The operator's routes that answer even while there is no store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::Method;
use axum::http::request::Parts;
use tokio::task::block_in_place;
use topics_protocol::archive::{Heartbeat, Pulse};
use topics_protocol::volume::{StartOrder, VolumeState};
use topics_protocol::{Durability, TopicType};
use topics_store::Store;

use super::policy::operator_only;
use crate::app::App;
use crate::openapi::Operation;
use crate::reply::{Outcome, Reply};
use crate::request::read_body;

const MAX_ORPHANS: usize = 100;
/// Long enough for the operator to delete the claim and the pod.
const RETIRED_MS: u64 = 60_000;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/v0/volume", state)
            .named("getVolume", "For the operator: what is on the volume")
            .gives::<VolumeState>(),
        Operation::new(Method::PUT, "/v0/volume", start)
            .named("startVolume", "For the operator: how to start, if the volume is blank")
            .takes::<StartOrder>()
            .gives::<VolumeState>(),
        Operation::new(Method::POST, "/v0/volume/retire", retire)
            .named(
                "retireVolume",
                "For the operator: take no record for a minute, if none was ever taken",
            )
            .gives::<VolumeState>(),
        Operation::new(Method::POST, "/v0/volume/heartbeat", heartbeat)
            .named("heartbeat", "For the operator: no successor has been started")
            .takes::<Heartbeat>()
            .gives::<Pulse>(),
    ]
}

async fn state(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    let reply = Reply::since(Instant::now());
    let policy = operator_only(&app, &*app.access.authenticate(&head, None)?)?;
    let mut state = VolumeState::default();
    state.is_blank = app.volume.is_blank.load(Relaxed);
    state.claim = app.settings.claim.clone();
    state.archive = app.archive.as_ref().map(|archive| archive.state());
    if state.is_blank {
        state.order = app.volume.order.borrow().clone();
        state.failure = app.volume.failure.lock().clone();
    }
    if let Some(store) = app.store.get() {
        let policy = Some(policy.current()).filter(|it| !it.engine.is_empty());
        let is_orphan =
            |name: &str| policy.as_ref().is_some_and(|it| it.holder(name) != Some(&it.engine));
        block_in_place(|| describe(&app, store, is_orphan, &mut state));
    }
    reply.json(&state)
}

fn describe(app: &App, store: &Store, is_orphan: impl Fn(&str) -> bool, state: &mut VolumeState) {
    state.store = Some(format!("{:016x}", store.id()));
    state.is_used = store.is_used();
    state.replaces = crate::volume::replaces(&app.settings.data_dir);
    state.max_ephemeral_bytes = app.settings.store_options().ephemeral_bytes;
    state.backup_failure = app.backups.failure();
    state.backup_has_failed = state.backup_failure.is_some();
    state.last_backup_ts = Some(app.backups.last_taken_ms.load(Relaxed)).filter(|ts| *ts > 0);
    state.is_backed_up = state.last_backup_ts.is_some();
    state.damaged_topics = store.damaged_topics(topics_protocol::volume::MAX_DAMAGED_TOPICS);
    state.has_scrubbed_all = store.has_scrubbed_all();
    state.limits = app.usages().into_iter().map(Into::into).collect();
    for name in store.names("", None, usize::MAX, |_| true) {
        if state.orphans.len() < MAX_ORPHANS && is_orphan(&name) {
            state.orphans.push(name.to_string());
        }
        if let Some(config) = store.config(&name).filter(|it| it.kind != TopicType::Events) {
            let in_memory = config.durability == Durability::Ephemeral;
            let sum = if in_memory { &mut state.ephemeral_cap_bytes } else { &mut state.cap_bytes };
            *sum = sum.saturating_add(config.cap_bytes);
        }
    }
}

async fn start(State(app): State<Arc<App>>, head: Parts, mut body: Body) -> Outcome {
    let caller = app.access.authenticate(&head, None)?;
    operator_only(&app, &caller)?;
    let order =
        Some(read_body((&app, &caller), &head.headers, &mut body).await?.if_small()?.parse()?);
    app.volume.order.send_if_modified(|before| std::mem::replace(before, order) != *before);
    state(State(app), head).await
}

async fn retire(State(app): State<Arc<App>>, head: Parts) -> Outcome {
    operator_only(&app, &*app.access.authenticate(&head, None)?)?;
    app.ready()?.retire_if_unused(RETIRED_MS);
    state(State(app), head).await
}

async fn heartbeat(State(app): State<Arc<App>>, head: Parts, mut body: Body) -> Outcome {
    let reply = Reply::since(Instant::now());
    let caller = app.access.authenticate(&head, None)?;
    operator_only(&app, &caller)?;
    let beat: Heartbeat =
        read_body((&app, &caller), &head.headers, &mut body).await?.if_small()?.parse()?;
    if let Some(archive) =
        app.archive.as_ref().filter(|_| app.settings.claim.as_ref() == Some(&beat.claim))
    {
        archive.note_heartbeat(beat.recall);
    }
    let mut pulse = Pulse::default();
    pulse.claim = app.settings.claim.clone();
    pulse.archive = app.archive.as_ref().map(|archive| archive.state());
    reply.json(&pulse)
}
