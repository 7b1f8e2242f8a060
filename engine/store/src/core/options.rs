//! The sizes and limits that a store works within.

/// The bounds that a store works within.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How much log makes a flush due. Writes wait at twice this, which bounds both the records
    /// held in memory and the log that a restart replays. A small volume lowers it.
    pub flush_bytes: u64,
    /// The size at which a block is closed.
    pub block_bytes: usize,
    /// Blocks and indexes kept after being read.
    pub cache_bytes: u64,
    /// What all `ephemeral` topics together may hold.
    pub ephemeral_bytes: u64,
    /// What all `events` topics together may hold for slow readers.
    pub event_bytes: u64,
    /// Idempotency keys inside their window, over all topics.
    pub max_idempotency_keys: u64,
    /// Appends that a sidecar may yet send again.
    pub max_receipts: u64,
    /// Jobs that have been claimed and not yet acked, over all queues and groups.
    pub max_leases: u64,
    /// What all queues and groups together may keep to know which job is next: the tags of waiting jobs, and the nearest times.
    pub lookahead_bytes: u64,
    /// How many tags' newest records are remembered for `expect`, over all topics.
    pub remembered_tags: u64,
    /// What all topics together may keep to know which tags they have never had.
    pub tag_filter_bytes: u64,
    /// Zero lifts the limit.
    pub max_topics: u64,
    /// Zero lifts the limit.
    pub max_routers: u64,
    /// Over all topics. Zero lifts the limit.
    pub max_groups: u64,
    /// Zero lifts the limit.
    pub max_watch_sessions: u64,
    /// What all watch sessions together may hold.
    pub watch_session_bytes: u64,
    /// Data plus meta over all topics. Zero lifts the limit.
    pub max_total_bytes: u64,
    /// How many deleted topics' heads are remembered by name.
    pub max_graves: usize,
    /// How soon what was deleted must be in no file. Erasure starts after half of it.
    pub erase_within_ms: u64,
    /// How fast data files are read back and checked. Zero turns that off.
    pub scrub_bytes_per_second: u64,
}

impl Options {
    /// Shares out a memory budget: at most a quarter to `ephemeral` topics, an eighth each to
    /// unflushed records, keys and leases, and a sixteenth each to watch sessions, events and
    /// looking ahead. The rest is the caches', and the caller's for requests.
    pub fn for_memory(budget_bytes: u64) -> Self {
        const BYTES_PER_KEY: u64 = 32;
        const BYTES_PER_TAG: u64 = 48;
        const BYTES_PER_LEASE: u64 = 256;
        Options {
            flush_bytes: (budget_bytes / 16).clamp(1 << 20, 24 << 20),
            block_bytes: 64 << 10,
            cache_bytes: (budget_bytes / 32).clamp(1 << 20, 16 << 20),
            ephemeral_bytes: budget_bytes / 4,
            event_bytes: budget_bytes / 16,
            max_idempotency_keys: (budget_bytes / 8 / BYTES_PER_KEY).min(8_000_000),
            max_receipts: (budget_bytes / 4096).min(250_000),
            max_leases: (budget_bytes / 8 / BYTES_PER_LEASE).min(1_000_000),
            lookahead_bytes: budget_bytes / 16,
            remembered_tags: budget_bytes / 32 / BYTES_PER_TAG,
            tag_filter_bytes: budget_bytes / 32,
            max_topics: 100_000,
            max_routers: 10_000,
            max_groups: 100_000,
            max_watch_sessions: 10_000,
            watch_session_bytes: (budget_bytes / 16).min(64 << 20),
            max_total_bytes: 0,
            max_graves: 100_000,
            erase_within_ms: 300_000,
            scrub_bytes_per_second: 4 << 20,
        }
    }
}
