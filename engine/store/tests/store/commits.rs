//! What waits for a sync, and what may be seen before it.

use topics_protocol::Durability::{Disk, Ephemeral, Fsync, Memory};
use topics_protocol::{Reason, TopicConfig};
use topics_store::{Append, AppendError, Configure};

use crate::rig::{Rig, batch, config, filler};

#[test]
fn an_fsync_write_is_invisible_and_evicts_nothing_until_synced() {
    let rig = Rig::new();
    rig.put("t", config(Fsync, |config| config.cap_records = 2));
    rig.append("t", 2);

    let pending = rig.try_append("t", 5).unwrap();
    rig.store.write_log().unwrap();
    assert!(pending.ticket.outcome().is_none());
    let state = rig.store.topic("t").unwrap();
    assert_eq!((state.head_seq.0, state.earliest_seq.0, state.count), (2, 1, 2));
    assert_eq!(rig.read_all("t", 0).records.len(), 2);

    rig.store.commit().unwrap();
    pending.ticket.outcome().unwrap().unwrap();
    assert_eq!(rig.read_all("t", 0).gaps, [(1, 5, Reason::Cap)]);
}

#[test]
fn one_sync_serves_every_topic() {
    let rig = Rig::new();
    let names = ["a", "b", "c"];
    names.iter().for_each(|name| rig.put(name, TopicConfig::of(Fsync)));
    let syncs = rig.store.statistics().syncs;
    let writes = names.map(|name| rig.try_append(name, 1).unwrap());
    rig.store.commit().unwrap();
    assert!(writes.iter().all(|write| matches!(write.ticket.outcome(), Some(Ok(())))));
    assert_eq!(rig.store.statistics().syncs, syncs + 1);
}

#[test]
fn a_repeated_key_waits_for_the_first_writes_sync() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    let batch = batch(&filler(1));
    let mut keyed = Append::of(&batch);
    keyed.idempotency_key = Some(b"k");
    let _first = rig.store.append("t", keyed).unwrap();
    let repeat = rig.store.append("t", keyed).unwrap();
    assert!(repeat.deduped && repeat.ticket.outcome().is_none());
}

#[test]
fn a_lost_tail_lies_in_a_crash_gap_and_new_seqs_follow_it() {
    for class in [Memory, Disk] {
        let mut rig = Rig::new();
        rig.put("t", TopicConfig::of(class));
        rig.append("t", 3);
        rig.store.commit().unwrap();
        assert!(!rig.append("t", 2).ticket.waits());
        rig.cut_power();

        let next = rig.append("t", 1).first_seq.0;
        let told = rig.read_all("t", 0);
        assert!(next > 5);
        assert_eq!(told.gaps, [(4, next - 1, Reason::Crash)]);
        assert_eq!(Vec::from_iter(told.records.iter().map(|record| record.seq)), [1, 2, 3, next]);
    }
}

#[test]
fn an_idle_topic_is_marked_clean_and_its_next_write_waits_once() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Disk));
    rig.append("t", 3);
    rig.clock.advance(60_000);
    rig.store.sweep();
    assert!(rig.append("t", 1).ticket.waits());
    assert!(!rig.append("t", 1).ticket.waits());

    rig.clock.advance(60_000);
    rig.store.sweep();
    rig.store.commit().unwrap();
    rig.cut_power();
    let told = rig.read_all("t", 0);
    assert_eq!((told.records.len(), told.gaps), (5, vec![]));
}

#[test]
fn no_seq_is_acknowledged_beyond_the_synced_reservation() {
    let mut rig = Rig::with(|options| options.block_bytes = 64 << 10);
    rig.put("t", config(Ephemeral, |config| config.cap_records = 1));
    let writes = std::iter::repeat_with(|| rig.try_append("t", 5000).unwrap()).take(100);
    let acknowledged: Vec<_> = writes.take_while(|write| !write.ticket.waits()).collect();
    assert!((1..100).contains(&acknowledged.len()));
    rig.cut_power();
    assert!(rig.append("t", 1).first_seq > acknowledged[acknowledged.len() - 1].last_seq);
}

#[test]
fn a_recreated_topic_is_hidden_until_its_creation_is_synced() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    rig.append("t", 3);
    let _deleted = rig.store.delete_topic("t", false).unwrap();
    let _created = rig.store.configure("t", Configure::to(TopicConfig::of(Fsync))).unwrap();
    assert_eq!(rig.store.topic("t"), None);
    rig.store.commit().unwrap();
    assert_eq!(rig.read_all("t", 3).gaps, [(4, 4, Reason::Recreated)]);
}

#[test]
fn a_failed_sync_fails_its_writes_and_is_never_tried_again() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    let write = rig.try_append("t", 1).unwrap();
    rig.disk.fail_after(Some(1));
    rig.store.commit().unwrap_err();
    rig.disk.fail_after(None);

    rig.store.commit().unwrap_err();
    write.ticket.outcome().unwrap().unwrap_err();
    assert!(matches!(rig.try_append("t", 1), Err(AppendError::Storage(_))));
    assert_eq!(rig.store.topic("t").unwrap().count, 0);
}

#[test]
fn times_never_decrease_when_the_clock_steps_back() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Disk));
    rig.append("t", 1);
    rig.clock.advance(-5000);
    rig.append("t", 1);
    let records = rig.read_all("t", 0).records;
    assert_eq!(records[0].ts, records[1].ts);
}

#[test]
fn a_write_in_flight_is_not_charged_to_a_config_that_changes_nothing() {
    let rig = Rig::new();
    let capped = |cap| Configure::to(config(Fsync, |config| config.cap_records = cap));
    rig.put("t", capped(10).config);
    rig.append("t", 10);
    let _in_flight = rig.try_append("t", 3).unwrap();
    let price = |cap| rig.store.configure("t", capped(cap)).unwrap().would_drop.records;
    assert_eq!((price(10), price(4)), (0, 6));
}

#[test]
fn every_put_out_of_ephemeral_waits_for_the_flush_that_keeps_the_records() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Ephemeral));
    rig.append("t", 3);
    let put = || rig.store.configure("t", Configure::to(TopicConfig::of(Fsync))).unwrap().ticket;
    let tickets = [put(), put()];
    rig.store.commit().unwrap();
    assert!(tickets.iter().all(|ticket| ticket.outcome().is_none()));
    rig.store.flush().unwrap();
    assert!(tickets.iter().all(|ticket| matches!(ticket.outcome(), Some(Ok(())))));
}

/// A flush syncs the log after it has picked its moment, and before it has copied any topic.
#[test]
fn a_checkpoint_is_of_one_moment_although_its_topics_change_before_their_turn() {
    let mut rig = Rig::new();
    for name in ["grown", "deleted", "untouched"] {
        rig.put(name, TopicConfig::of(Fsync));
        rig.append(name, 2);
    }
    let store = rig.store.clone();
    rig.disk.interrupt_log(move || {
        let _made = store.configure("new", Configure::to(TopicConfig::of(Fsync)));
        for name in ["grown", "deleted", "new"] {
            let _written = store.append(name, Append::of(&batch(&filler(3)))).unwrap();
        }
        let _deleted = store.delete_topic("deleted", false).unwrap();
    });
    rig.store.flush().unwrap();
    rig.store.commit().unwrap();
    rig.check_against_log();
    rig.cut_power();
    let counts = ["grown", "untouched", "new"].map(|name| rig.read_all(name, 0).records.len());
    assert_eq!((counts, rig.store.topic("deleted").is_none()), ([5, 2, 3], true));
}
