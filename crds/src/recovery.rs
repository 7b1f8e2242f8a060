//! The annotation by which a person says how an engine goes on without its volume.

use kube::ResourceExt;

use crate::{EngineDetails, TopicEngine};

/// Its value is a token, a colon, and one of `archive`, `restore`, `empty` and `keep`.
pub const RECOVER: &str = "topics.dev/recover";

impl EngineDetails {
    /// The token for the store that the engine is known to have had. It has the number of the last
    /// takeover in it, or one approval would stand for every later loss.
    pub fn recovery_token(&self) -> Option<String> {
        let id = self.store_id.as_ref()?;
        Some(
            self.last_takeover
                .as_ref()
                .map_or(id.clone(), |takeover| format!("{id}-{}", takeover.term)),
        )
    }
}

impl TopicEngine {
    /// The token by which a new engine continues a store that it finds in its archive. It names this
    /// very object, so that a copy of the manifest in another cluster takes nothing over.
    pub fn adoption_token(&self, store: &str) -> String {
        format!("{store}@{}", self.uid().unwrap_or_default().split('-').next().unwrap_or_default())
    }
}
