//! What is stored of routers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::{RouterConfig, Seq};

use super::config::StoredConfig;
use super::ids::TopicId;
use super::seqs::SeqSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredRouter {
    pub name: Arc<str>,
    pub config: StoredConfig<RouterConfig>,
    pub source: TopicId,
    pub dest: TopicId,
    pub cursor: Seq,
    pub forwarded: u64,
}

/// Records, by the topic that each was written to and its seq there.
pub(crate) type Origins = BTreeMap<TopicId, SeqSet>;

/// Gaps, by the topic that had each first and its end there.
pub(crate) type Losses = BTreeSet<(TopicId, Seq)>;

/// What has lately reached a topic that lies behind a cycle of routers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredArrivals {
    pub records: Origins,
    pub losses: Losses,
    pub trims: BTreeMap<Seq, Losses>,
}
