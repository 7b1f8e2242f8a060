//! What a Topic was before this store had it. That decides whether its readers are told of a loss,
//! and where its routes and groups start when they are missing. All of it is pure.

use kube::ResourceExt;
use topics_crds::{EngineDetails, Topic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Past {
    /// It has been applied in full on this store, so whatever is missing has been added since.
    Here,
    /// It may have been on a store that was lost.
    Lost,
    /// It has never been anywhere.
    None,
}

impl Past {
    /// `exists` is whether the engine has a topic of this name.
    pub fn of(topic: &Topic, engine: &EngineDetails, exists: bool) -> Past {
        let before = topic.status.clone().unwrap_or_default().details;
        let is_older_than_the_store = engine.recovered_at > topic.creation_timestamp();
        let was_applied = before.retention.is_some() && !before.is_being_made;
        match before.store_id {
            Some(_) if exists && before.store_id == engine.store_id => Past::Here,
            Some(_) => Past::Lost,
            // An older operator applied it, and noted no store.
            None if was_applied && exists && !is_older_than_the_store => Past::Here,
            None if was_applied || is_older_than_the_store => Past::Lost,
            None if engine.lost_orphans.contains(&topic.name_any()) => Past::Lost,
            None => Past::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_topic_that_is_younger_than_the_recovery_and_was_never_applied_has_no_past() {
        let day = |day| format!("2026-01-{day}T00:00:00Z");
        let engine = json!({"storeId": "b", "recoveredAt": day(20), "lostOrphans": ["orphan"]});
        let engine = from_value(engine).unwrap();
        for (name, made, status, exists, expected) in [
            ("t", 20, json!({}), false, Past::None),
            ("t", 20, json!({"retention": {}, "isBeingMade": true}), true, Past::None),
            ("t", 19, json!({}), false, Past::Lost),
            ("orphan", 21, json!({}), false, Past::Lost),
            ("t", 21, json!({"storeId": "a"}), true, Past::Lost),
            ("t", 21, json!({"retention": {}}), false, Past::Lost),
            ("t", 21, json!({"retention": {}}), true, Past::Here),
            ("t", 19, json!({"storeId": "b"}), true, Past::Here),
        ] {
            let metadata = json!({"name": name, "creationTimestamp": day(made)});
            let topic = from_value(json!({"metadata": metadata, "spec": {}, "status": status}));
            assert_eq!(
                Past::of(&topic.unwrap(), &engine, exists),
                expected,
                "{name} {made} {status}"
            );
        }
    }
}
