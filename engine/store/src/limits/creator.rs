//! Who makes a topic, a group, a router or a watch session, and what they know of its name.

use std::sync::Arc;

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Creator {
    /// What it makes counts towards this caller's share of the engine's limits.
    pub name: Option<Arc<str>>,
    /// After a restore or a repair, the store cannot tell a new topic or group from one that was
    /// lost and is coming back, so it tells the readers of both. A caller that knows better says so.
    pub knows_it_is_new: bool,
}

impl Creator {
    pub const UNKNOWN: &Creator = &Creator { name: None, knows_it_is_new: false };
}
