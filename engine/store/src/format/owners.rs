//! How the store names something that a caller has made. It is used as an id, in memory too.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::TopicId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum OwnedItem {
    Topic(TopicId),
    Group(TopicId, Arc<str>),
    Router(Arc<str>),
    /// With the memory that it takes.
    Session(u128, u64),
}
