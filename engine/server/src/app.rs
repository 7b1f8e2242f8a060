//! What all requests share. The parts that it holds know nothing of it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::sync::Mutex;
use topics_protocol::sharing::Usage;
use topics_protocol::{ApiError, ErrorCode};
use topics_service::Stop;
use topics_service::budget::Budget;
use topics_store::Store;

use crate::Settings;
use crate::access::Access;
use crate::archive::Archive;
use crate::backups::Backups;
use crate::budget::Bodies;
use crate::clock;
use crate::fairness::Windows;
use crate::responses::Responses;
use crate::turns::Turns;
use crate::volume::Volume;
use crate::workers::Workers;

/// What all requests share.
pub(crate) struct App {
    pub settings: Settings,
    pub access: Access,
    /// Set when recovery is done.
    pub store: OnceLock<Arc<Store>>,
    pub stop: Stop,
    pub started: Instant,
    pub started_ts: u64,
    /// Whether the process before this one ended without closing the store.
    pub is_unclean_start: AtomicBool,
    /// Streams and sockets have budgets of their own, so that stalled ones starve no request.
    pub bodies: Bodies,
    pub pieces: Budget,
    pub socket_buffers: Budget,
    /// Scrapes take turns, since one of many topics is large.
    pub scraping: Mutex<()>,
    pub responses: Responses,
    pub backups: Arc<Backups>,
    pub archive: Option<Arc<Archive>>,
    pub volume: Volume,
    pub streams: Budget,
    pub connections: Budget,
    pub turns: Arc<Turns>,
    pub windows: Windows,
    pub workers: Workers,
    pub on_created_by_write: OnceLock<TopicHook>,
}

/// Is given a topic's name.
pub(crate) type TopicHook = Box<dyn Fn(&str) + Send + Sync>;

impl App {
    pub fn new(
        settings: Settings,
        access: Access,
        archive: Option<Arc<Archive>>,
        stop: Stop,
    ) -> anyhow::Result<Self> {
        Ok(App {
            bodies: Bodies::new(settings.body_budget_bytes()),
            pieces: Budget::new("max_stream_bytes", settings.stream_budget_bytes()),
            socket_buffers: Budget::new("max_socket_buffer_bytes", settings.stream_budget_bytes()),
            streams: Budget::new("max_sse_connections", settings.max_streams()),
            connections: Budget::new("max_connections", settings.max_connections()),
            backups: Backups::new(
                settings.backup.clone(),
                settings.data_dir.clone(),
                archive.clone(),
            )
            .into(),
            archive,
            settings,
            access,
            store: OnceLock::new(),
            stop,
            started: Instant::now(),
            started_ts: clock::now_ms(),
            is_unclean_start: AtomicBool::default(),
            scraping: Mutex::default(),
            responses: Responses::new()?,
            volume: Volume::default(),
            turns: Arc::default(),
            windows: Windows::default(),
            workers: Workers::default(),
            on_created_by_write: OnceLock::new(),
        })
    }

    /// Every limit that callers or topics share.
    pub fn usages(&self) -> Vec<Usage> {
        let own = [&self.pieces, &self.socket_buffers, &self.streams, &self.connections]
            .map(Budget::usage);
        let of_store = self.store.get().map(|store| store.usages()).unwrap_or_default();
        of_store.into_iter().chain([self.bodies.usage()]).chain(own).collect()
    }

    /// The store, if new requests may use it.
    pub fn ready(&self) -> Result<&Arc<Store>, ApiError> {
        if self.stop.is_requested() {
            return Err(
                ApiError::new(ErrorCode::ShuttingDown, "the engine is stopping").at_the_door()
            );
        }
        let recovering =
            || ApiError::new(ErrorCode::NotReady, "the engine is reading its log").at_the_door();
        self.store.get().ok_or_else(recovering)
    }
}
