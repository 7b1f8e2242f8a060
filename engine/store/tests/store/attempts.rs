//! Appends that a sidecar sends again.

use topics_protocol::relay::Attempt;
use topics_protocol::{Durability, TopicConfig, TopicType};
use topics_store::{Append, AppendError};

use crate::rig::{Rig, batch, config, filler};

/// Returns the first seq.
pub fn attempt(rig: &Rig, topic: &str, text: &str) -> Result<u64, AppendError> {
    let batch = batch(&filler(2));
    let mut append = Append::of(&batch);
    append.attempt = Some(text.parse::<Attempt>().unwrap());
    rig.store.append(topic, append).map(|appended| appended.first_seq.0)
}

#[test]
fn a_resend_appends_only_if_the_first_try_was_lost() {
    for class in [Durability::Fsync, Durability::Disk, Durability::Ephemeral] {
        let mut rig = Rig::new();
        rig.put("t", TopicConfig::of(class));
        let in_manifest = attempt(&rig, "t", "a/0/0").unwrap();
        rig.store.flush().unwrap();
        let in_log = attempt(&rig, "t", "a/1/0").unwrap();
        assert_eq!(attempt(&rig, "t", "a/1/0/again").unwrap(), in_log);
        rig.store.commit().unwrap();
        attempt(&rig, "t", "a/2/0").unwrap();
        rig.cut_power();

        let seqs =
            ["a/0/0/again", "a/1/0/again", "a/2/0/again"].map(|it| attempt(&rig, "t", it).unwrap());
        rig.store.commit().unwrap();
        assert_eq!(seqs[..2] == [in_manifest, in_log], class != Durability::Ephemeral);
        let stored = rig.read_all("t", 0).records;
        assert_eq!(Vec::from_iter(stored.iter().step_by(2).map(|it| it.seq)), seqs, "{class:?}");
    }
}

#[test]
fn only_what_is_in_flight_is_remembered_and_a_straggler_is_refused() {
    let mut rig = Rig::with(|options| options.max_receipts = 8);
    rig.put("t", TopicConfig::of(Durability::Disk));
    for number in 0..1000u64 {
        attempt(&rig, "t", &format!("a/{number}/{}", number.saturating_sub(7))).unwrap();
    }
    assert_eq!(rig.store.statistics().receipts, 8);
    assert!(matches!(attempt(&rig, "t", "b/0/0"), Err(AppendError::Throttled { .. })));
    rig.store.flush().unwrap();
    rig.cut_power();
    assert!(matches!(attempt(&rig, "t", "a/991/900"), Err(AppendError::Abandoned)));

    let after = |ms| {
        rig.clock.advance(ms);
        rig.store.sweep();
        rig.store.statistics().receipts
    };
    assert_eq!([after(3_600_000), after(599_999), after(1)], [8, 8, 0]);
}

#[test]
fn events_are_never_delivered_by_a_resend() {
    let mut rig = Rig::new();
    rig.put("e", config(Durability::Disk, |config| config.kind = TopicType::Events));
    let first = attempt(&rig, "e", "a/0/0").unwrap();
    assert_eq!(attempt(&rig, "e", "a/0/0/again").unwrap(), first);
    rig.cut_power();
    assert!(matches!(attempt(&rig, "e", "a/0/0/again"), Err(AppendError::MaybeDelivered)));
    attempt(&rig, "e", "a/1/1").unwrap();
}
