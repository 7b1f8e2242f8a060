//! Whether the store on an engine's volume is the one that should be there. All of it is pure.

use kube::ResourceExt;
use topics_crds::{ArchiveDetails, EngineDetails, RECOVER, TopicEngine, TopicEngineSpec};
use topics_protocol::archive::TakeOver;
use topics_protocol::volume::{Source, StartOrder, VolumeState};

use super::health::VOLUME_LOST;
use super::pod::{BACKUP_CREDENTIALS, RESTORE_CREDENTIALS};
use crate::verdict::{Phase, Verdict};

/// The store that the engine is known to have had.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub id: &'a str,
    pub details: &'a EngineDetails,
    /// It was never used, and has been given up.
    pub is_moving: bool,
    pub is_backed_up: bool,
    pub archive: Option<&'a ArchiveDetails>,
    /// What the annotation says to do about this very store.
    pub recover: Option<&'a str>,
    /// On what condition a blank volume continues it from its archive.
    pub take_over: Option<TakeOver>,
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
    pub fn of(engine: &'a TopicEngine, details: &'a EngineDetails) -> Option<Self> {
        let mut known = Known {
            id: details.store_id.as_ref()?,
            details,
            is_moving: details.is_moving,
            is_backed_up: details.is_backed_up,
            archive: details.archive.as_ref(),
            recover: None,
            take_over: None,
        };
        known.recover = choice_for(&known.token(), engine);
        Some(known)
    }

    fn token(self) -> String {
        self.details.recovery_token().unwrap_or_default()
    }

    /// Whether a person has said how to go on without the volume.
    pub fn is_approved(self) -> bool {
        matches!(self.recover, Some("archive" | "restore" | "empty"))
    }

    pub fn may_start_anew(self) -> bool {
        self.is_moving || matches!(self.recover, Some("restore" | "empty"))
    }

    pub fn lost(self, cause: &str, spec: &TopicEngineSpec) -> Verdict {
        let id = self.token();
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
        let from_archive = spec.archive.as_ref().map_or(String::new(), |_| {
let cost = match self.archive {
Some(ArchiveDetails { is_complete: true, behind_since: Some(since), .. }) => format!("what was written since {}", since.0),
Some(ArchiveDetails { is_complete: true, .. }) => "what was not yet shipped".into(),
_ => "an unknown part, since it was not known to be whole".into(),
};
format!("{id}:archive to go on from the archive, which loses {cost} except on topics with awaitArchive; or to ")
});
        let message = format!(
            "{cause}, so nothing is served. Bring store {} back, or set the annotation {RECOVER} to {from_archive}{choices}. kubectl topics recover shows what each costs",
            self.id
        );
        Phase::Stalled.because(VOLUME_LOST, message)
    }
}

fn choice_for<'a>(token: &str, engine: &'a TopicEngine) -> Option<&'a str> {
    engine.annotations().get(RECOVER)?.trim().strip_prefix(token)?.strip_prefix(':')
}

/// The value of the annotation by which a new engine continues a store that it finds in its archive.
pub fn adoption(engine: &TopicEngine, store: &str) -> String {
    format!("{}:archive", engine.adoption_token(store))
}

/// The store that the annotation tells a new engine to continue.
pub fn store_to_adopt(engine: &TopicEngine) -> Option<&str> {
    let given = engine.annotations().get(RECOVER)?.trim();
    Some(given.split_once('@')?.0).filter(|store| adoption(engine, store) == given)
}

pub fn take_over_order(store: &str, condition: TakeOver) -> StartOrder {
    let mut order = StartOrder::default();
    order.replaces = Some(store.into());
    order.take_over = Some(condition);
    order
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
        (Some(found), Some(known @ Known { id, recover, .. }))
            if found != id && volume.replaces.as_deref() != Some(id) && recover != Some("keep") =>
        {
            let message = format!(
                "the volume holds store {found} in place of {id}, so nothing is served. Bring that back, or \
                 set the annotation {RECOVER} to {}:keep; readers are then told of a gap only if this one was restored",
                known.token()
            );
            return Decision::Stall(Phase::Stalled.because(VOLUME_LOST, message));
        }
        (Some(found), _) => return Decision::Adopt(found.clone()),
        (None, _) if !volume.is_blank => return Decision::Wait,
        // A planned move loses nothing, whatever an annotation allows in case of a loss.
        (None, Some(known))
            if !known.may_start_anew()
                || !known.is_moving && known.take_over == Some(TakeOver::Closed) =>
        {
            return match known.take_over {
                Some(condition) => Decision::Order(take_over_order(known.id, condition)),
                None => Decision::Stall(known.lost("the volume is blank", spec)),
            };
        }
        (None, _) => {}
    }
    let mut order = StartOrder::default();
    order.replaces = known.map(|it| it.id.into());
    order.was_used = known.is_some_and(|it| !it.is_moving);
    let given = spec.restore_from.iter().map(|it| {
        let mut source =
            source(&it.url, it.backup.as_deref().unwrap_or_default(), RESTORE_CREDENTIALS);
        source.time_ms =
            it.time.as_ref().map(|time| time.0.as_millisecond().try_into().unwrap_or(0));
        source
    });
    let has_time = spec.restore_from.as_ref().is_some_and(|it| it.time.is_some());
    match known.filter(|it| !it.is_moving) {
        None => order.sources.extend(given),
        // Whoever names a moment wants that one, and not the newest backup.
        Some(Known { recover: Some("restore"), .. }) if has_time => order.sources.extend(given),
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
        let details = known.map_or(json!({}), |(id, it)| json!({"storeId": id, "isMoving": it}));
        match decide(
            Known::of(&engine, &from_value(details).unwrap()),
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
    fn an_approval_counts_for_one_loss_of_one_object() {
        let engine = |uid, recover| {
            from_value::<TopicEngine>(
                json!({"metadata": {"uid": uid, "annotations": {RECOVER: recover}}, "spec": {}}),
            )
            .unwrap()
        };
        let takeover =
            json!({"kind": "", "cause": "", "at": "2026-01-01T00:00:00Z", "term": 7, "claim": ""});
        let details = from_value(json!({"storeId": "a", "lastTakeover": takeover})).unwrap();
        let approves =
            |recover| Known::of(&engine("1-0", recover), &details).unwrap().is_approved();
        assert_eq!(["a:archive", "a-6:archive", "a-7:archive"].map(approves), [false, false, true]);
        assert_eq!(store_to_adopt(&engine("1-0", "a@1:archive")), Some("a"));
        assert_eq!(store_to_adopt(&engine("2-0", "a@1:archive")), None);
    }

    #[test]
    fn the_newest_backup_is_offered_only_when_there_is_one() {
        let offers = |is_backed_up, spec| {
            let engine = TopicEngine::new("default", TopicEngineSpec::default());
            let details = from_value(json!({"storeId": "a", "isBackedUp": is_backed_up})).unwrap();
            let known = Known::of(&engine, &details).unwrap();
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
