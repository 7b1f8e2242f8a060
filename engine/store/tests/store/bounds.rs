//! Each bound refuses or waits, and none forgets something silently.

use topics_protocol::Durability::{Disk, Ephemeral};
use topics_protocol::{ApiError, ErrorCode, Reason, TopicConfig};
use topics_store::{Append, AppendError};

use crate::rig::{Rig, batch, config, filler};

#[test]
fn writes_wait_for_a_flush_and_learn_why_it_fails() {
    let rig = Rig::with(|options| options.flush_bytes = 1000);
    rig.put("t", TopicConfig::of(Disk));
    rig.append("t", 20);
    assert!(rig.store.flush_is_due());
    let Err(AppendError::Backlog { flushed, .. }) = rig.try_append("t", 1) else { panic!() };

    // The log is written, rotated and synced, and then the data file finds no room.
    rig.disk.fail_after(Some(7));
    rig.store.flush().unwrap_err();
    let refusal = ApiError::from(rig.try_append("t", 1).unwrap_err());
    assert_eq!(refusal.code, ErrorCode::StorageFull);

    rig.disk.fail_after(None);
    rig.store.flush().unwrap();
    flushed.outcome().unwrap().unwrap();
    rig.append("t", 1);
    assert_eq!(rig.read_all("t", 0).records.len(), 21);
}

#[test]
fn ephemeral_topics_share_a_budget_that_eviction_frees() {
    let rig = Rig::with(|options| options.ephemeral_bytes = 5000);
    rig.put("capped", config(Ephemeral, |config| config.cap_records = 5));
    (0..200).for_each(|_| _ = rig.append("capped", 3));

    rig.put("open", TopicConfig::of(Ephemeral));
    rig.append("open", 30);
    let refusal = rig.try_append("open", 30).unwrap_err();
    assert!(matches!(refusal, AppendError::Throttled { limit: "max_ephemeral_bytes", .. }));
    let _deleted = rig.store.delete_topic("open", false).unwrap();
    rig.append("capped", 30);

    rig.put("capped", config(Ephemeral, |config| config.ttl_ms = 1));
    rig.append("capped", 2);
    rig.rest();
    assert_eq!(rig.store.statistics().ephemeral_bytes, 0);
}

#[test]
fn too_many_live_keys_refuse_new_ones_and_still_know_the_old() {
    let rig = Rig::with(|options| options.max_idempotency_keys = 2);
    rig.put("t", TopicConfig::of(Disk));
    let batch = batch(&filler(1));
    let keyed = |key: &'static [u8]| {
        let mut append = Append::of(&batch);
        append.idempotency_key = Some(key);
        rig.store.append("t", append).map(|done| done.deduped)
    };
    assert!(!keyed(b"a").unwrap() && !keyed(b"b").unwrap());
    assert!(matches!(keyed(b"c"), Err(AppendError::Throttled { .. })));
    assert!(keyed(b"a").unwrap());

    rig.clock.advance(120_000);
    rig.store.sweep();
    assert!(!keyed(b"c").unwrap());
}

#[test]
fn a_forgotten_grave_lifts_every_new_topic_above_its_head() {
    let mut rig = Rig::with(|options| options.max_graves = 1);
    for (name, count) in [("old", 9), ("newer", 2)] {
        rig.put(name, TopicConfig::of(Disk));
        rig.append(name, count);
        let _deleted = rig.store.delete_topic(name, false).unwrap();
    }
    rig.store.close().unwrap();
    rig.reopen().unwrap();

    rig.put("old", TopicConfig::of(Disk));
    assert_eq!(rig.append("old", 1).first_seq.0, 11);
    assert_eq!(rig.read_all("old", 9).gaps, [(10, 10, Reason::Recreated)]);
    assert_eq!(rig.read_all("old", 0).gaps, []);
}

#[test]
fn only_a_store_that_never_issued_a_seq_can_be_retired_and_only_for_a_while() {
    let rig = Rig::new();
    rig.put("t", Default::default());
    rig.store.retire_if_unused(1000);
    assert!(rig.try_append("t", 1).is_err() && !rig.store.is_used());
    rig.clock.advance(1000);
    rig.append("t", 1);
    let _deleted = rig.store.delete_topic("t", false).unwrap();
    rig.put("u", Default::default());
    rig.store.retire_if_unused(1000);
    assert!(rig.store.is_used() && rig.try_append("u", 1).is_ok());
}
