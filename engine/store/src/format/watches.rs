//! What is stored of a watch session.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topics_protocol::{Seq, WatchOptions};

use super::config::StoredConfig;
use super::ids::TopicId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredSession {
    pub id: u128,
    pub owner: [u8; 32],
    pub options: StoredConfig<WatchOptions>,
    pub cursors: BTreeMap<Arc<str>, Option<Seq>>,
    pub next_topic: TopicId,
}
