//! What a Topic was before this store had it. That decides whether its readers are told of a loss,
//! and where its routes and groups start when they are missing. All of it is pure.

use kube::ResourceExt;
use topics_crds::{EngineDetails, Topic};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriorStore {
    /// It has been applied in full on this store, so whatever is missing has been added since.
    Same,
    /// It may have been on a store that was lost, or on this one before a failover.
    Lost,
    /// It has never been anywhere.
    NeverApplied,
}

impl PriorStore {
    /// `exists` is whether the engine has a topic of this name.
    pub fn of(topic: &Topic, engine: &EngineDetails, exists: bool) -> PriorStore {
        let before = topic.status.clone().unwrap_or_default().details;
        let is_older_than_the_store = engine.recovered_at > topic.creation_timestamp();
        let was_applied = before.retention.is_some() && !before.is_being_made;
        match before.store_id {
            Some(_) if exists && before.store_id == engine.unbroken_store() => PriorStore::Same,
            Some(_) => PriorStore::Lost,
            // An older operator applied it, and noted no store.
            None if was_applied && exists && !is_older_than_the_store => PriorStore::Same,
            None if was_applied || is_older_than_the_store => PriorStore::Lost,
            None if engine.lost_orphans.contains(&topic.name_any()) => PriorStore::Lost,
            None => PriorStore::NeverApplied,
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
            ("t", 20, json!({}), false, PriorStore::NeverApplied),
            (
                "t",
                20,
                json!({"retention": {}, "isBeingMade": true}),
                true,
                PriorStore::NeverApplied,
            ),
            ("t", 19, json!({}), false, PriorStore::Lost),
            ("orphan", 21, json!({}), false, PriorStore::Lost),
            ("t", 21, json!({"storeId": "a"}), true, PriorStore::Lost),
            ("t", 21, json!({"retention": {}}), false, PriorStore::Lost),
            ("t", 21, json!({"retention": {}}), true, PriorStore::Same),
            ("t", 19, json!({"storeId": "b"}), true, PriorStore::Same),
        ] {
            let metadata = json!({"name": name, "creationTimestamp": day(made)});
            let topic = from_value(json!({"metadata": metadata, "spec": {}, "status": status}));
            assert_eq!(
                PriorStore::of(&topic.unwrap(), &engine, exists),
                expected,
                "{name} {made} {status}"
            );
        }
    }
}
