//! Whether the store on an engine's volume is the one that should be there. All of it is pure.

use kube::ResourceExt;
use topics_crds::{TopicEngine, TopicEngineSpec};
use topics_protocol::volume::{Source, StartOrder, VolumeState};

use super::health::VOLUME_LOST;
use super::objects::{BACKUP_CREDENTIALS, RESTORE_CREDENTIALS};
use crate::verdict::{Phase, Verdict};

const RECOVER: &str = "topics.dev/recover";

/// The store that the engine is known to have had.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub id: &'a str,
    /// It was never used, and has been given up.
    pub is_moving: bool,
    pub is_backed_up: bool,
    /// What the annotation says to do about this very store.
    pub recover: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Adopt(String),
    Order(StartOrder),
    Stall(Verdict),
    /// The store is being opened.
    Wait,
}

impl<'a> Known<'a> {
    pub fn new(id: &'a str, is_moving: bool, engine: &'a TopicEngine) -> Self {
        let recover = engine
            .annotations()
            .get(RECOVER)
            .and_then(|it| it.trim().strip_prefix(id)?.strip_prefix(':'));
        Known { id, is_moving, is_backed_up: false, recover }
    }

    pub fn may_start_anew(self) -> bool {
        self.is_moving || matches!(self.recover, Some("restore" | "empty"))
    }

    pub fn lost(self, cause: &str, spec: &TopicEngineSpec) -> Verdict {
        let id = self.id;
        let give_up = format!("{id}:empty to give its records up");
        let choices = if spec.backup.is_none() && spec.restore_from.is_none() {
            format!(
                "{give_up}. No place for backups is set; if there is one, name it in spec.restoreFrom"
            )
        } else if self.is_backed_up {
            format!("{id}:restore for its newest backup, or to {give_up}")
        } else {
            format!("{give_up}. No backup of it was ever seen, but {id}:restore looks for one")
        };
        let message = format!(
            "{cause}, so nothing is served. Bring store {id} back, or set the annotation {RECOVER} to {choices}"
        );
        Phase::Stalled.because(VOLUME_LOST, message)
    }
}

fn source(url: &str, backup: &str, credentials_dir: &str) -> Source {
    let mut source = Source::default();
    source.url = url.into();
    source.backup = backup.into();
    source.credentials_dir = credentials_dir.into();
    source
}

pub fn decide(known: Option<Known<'_>>, spec: &TopicEngineSpec, volume: &VolumeState) -> Decision {
    match (&volume.store, known) {
        (Some(found), Some(Known { id, recover, .. }))
            if found != id && volume.replaces.as_deref() != Some(id) && recover != Some("keep") =>
        {
            let message = format!(
                "the volume holds store {found} in place of {id}, so nothing is served. Bring that back, or \
                 set the annotation {RECOVER} to {id}:keep; readers are then told of a gap only if this one was restored"
            );
            return Decision::Stall(Phase::Stalled.because(VOLUME_LOST, message));
        }
        (Some(found), _) => return Decision::Adopt(found.clone()),
        (None, _) if !volume.is_blank => return Decision::Wait,
        (None, Some(known)) if !known.may_start_anew() => {
            return Decision::Stall(known.lost("the volume is blank", spec));
        }
        (None, _) => {}
    }
    let mut order = StartOrder::default();
    order.replaces = known.map(|it| it.id.into());
    order.was_used = known.is_some_and(|it| !it.is_moving);
    let given = spec
        .restore_from
        .iter()
        .map(|it| source(&it.url, it.backup.as_deref().unwrap_or_default(), RESTORE_CREDENTIALS));
    match known.filter(|it| !it.is_moving) {
        None => order.sources.extend(given),
        Some(known @ Known { recover: Some("restore"), id, .. }) => {
            // Its own backups come first: `restoreFrom` may be left from when it was made.
            let own = spec.backup.iter().map(|it| source(&it.url, id, BACKUP_CREDENTIALS));
            let own_elsewhere = spec
                .restore_from
                .iter()
                .filter(|it| it.backup.is_none())
                .map(|it| source(&it.url, id, RESTORE_CREDENTIALS));
            order.sources.extend(own.chain(own_elsewhere).chain(given));
            if order.sources.is_empty() {
                return Decision::Stall(
                    known.lost("the volume is blank, and there is nowhere to restore from", spec),
                );
            }
        }
        Some(_) => {}
    }
    Decision::Order(order)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn decided(known: Option<(&str, bool)>, recover: &str, spec: Value, volume: Value) -> String {
        let engine: TopicEngine =
            from_value(json!({"metadata": {"annotations": {RECOVER: recover}}, "spec": spec}))
                .unwrap();
        match decide(
            known.map(|(id, it)| Known::new(id, it, &engine)),
            &engine.spec,
            &from_value(volume).unwrap(),
        ) {
            Decision::Adopt(id) => format!("adopt {id}"),
            Decision::Stall(verdict) => verdict.reason,
            Decision::Wait => "wait".into(),
            Decision::Order(order) => {
                let sources = String::from_iter(
                    order.sources.iter().map(|it| format!(" {}/{}", it.url, it.backup)),
                );
                format!("{}{sources}", if order.was_used { "above" } else { "fresh" })
            }
        }
    }

    #[test]
    fn a_blank_volume_in_a_stores_place_starts_only_as_the_annotation_for_that_store_says() {
        let both = json!({"backup": {"url": "b"}, "restoreFrom": {"url": "r"}});
        let lost = Some(("a", false));
        for (known, recover, spec, expected) in [
            (None, "", json!({}), "fresh"),
            (None, "", both.clone(), "fresh r/"),
            (Some(("a", true)), "", json!({}), "fresh"),
            (lost, "", both.clone(), VOLUME_LOST),
            (lost, "older:empty", both.clone(), VOLUME_LOST),
            (lost, "a:keep", both.clone(), VOLUME_LOST),
            (lost, "a:restore", json!({}), VOLUME_LOST),
            (lost, "a:empty", both.clone(), "above"),
            (lost, "a:restore", both, "above b/a r/a r/"),
        ] {
            assert_eq!(
                decided(known, recover, spec, json!({"is_blank": true})),
                expected,
                "{known:?} {recover}"
            );
        }
    }

    #[test]
    fn the_newest_backup_is_offered_only_when_there_is_one() {
        let offers = |is_backed_up, spec| {
            let known = Known { id: "a", is_moving: false, is_backed_up, recover: None };
            let message = known.lost("", &from_value(spec).unwrap()).message;
            (message.contains("a:restore"), message.contains("newest backup"))
        };
        let with_backups = || json!({"backup": {"url": "b"}});
        assert_eq!(offers(true, with_backups()), (true, true));
        assert_eq!(offers(false, with_backups()), (true, false));
        assert_eq!(offers(false, json!({})), (false, false));
    }

    #[test]
    fn a_store_that_is_there_is_never_replaced_and_a_strange_one_is_not_served() {
        let decided = |recover, volume| decided(Some(("a", false)), recover, json!({}), volume);
        assert_eq!(decided("a:empty", json!({"store": "a"})), "adopt a");
        assert_eq!(decided("a:empty", json!({})), "wait");
        assert_eq!(decided("", json!({"store": "b", "replaces": "a"})), "adopt b");
        assert_eq!(decided("a:empty", json!({"store": "b", "replaces": "c"})), VOLUME_LOST);
        assert_eq!(decided("a:keep", json!({"store": "b"})), "adopt b");
    }
}
