//! One test for each promise of the archive, with no faults but the one that it names.

use futures::executor::block_on;
use topics_protocol::Durability::{Disk, Fsync};
use topics_protocol::{Reason, Seq, TopicConfig};
use topics_store::archive::{ArchiveError, Moment, TakeOver};
use topics_store::{
    Append, AppendError, Clock, Configure, Disk as _, Read, ReadError, StorageError,
};

use super::engine::{Engine, HISTORY_MS, Node, awaited};
use crate::rig::{Content, batch, tagged};

/// An engine with `paid`, which awaits the archive, and `plain`. Each has ten shipped records in a data file.
fn filled(change: impl FnOnce(&mut Node)) -> Engine {
    let mut node = Node::first(0);
    change(&mut node);
    let engine = node.start();
    engine.declare("paid", awaited(|_| {}));
    engine.declare("plain", TopicConfig::of(Fsync));
    engine.append("paid", 10);
    engine.append("plain", 10);
    engine.store.flush().unwrap();
    engine.ship();
    engine
}

fn counts(engine: &Engine, topic: &str) -> (usize, Vec<Reason>) {
    let told = engine.read_all(topic, 0);
    (told.records.len(), told.gaps.iter().map(|gap| gap.2).collect())
}

fn is_unavailable(error: &StorageError) -> bool {
    matches!(error, StorageError::ArchiveUnavailable(_))
}

#[test]
fn an_awaited_record_is_neither_acknowledged_nor_shown_until_the_archive_has_it() {
    let engine = filled(|_| {});
    let ticket = engine.append("paid", 1).ticket;
    assert!(ticket.outcome().is_none());
    assert_eq!(counts(&engine, "paid").0, 10);
    engine.ship();
    ticket.outcome().unwrap().unwrap();
    assert_eq!(counts(&engine, "paid").0, 11);
}

#[test]
fn a_handover_leaves_no_gap_and_needs_a_clean_stop() {
    let old = filled(|_| {});
    old.declare("quick", TopicConfig::of(Disk));
    old.append("quick", 3);
    assert!(matches!(old.node.other(1).take_over(TakeOver::Closed), Err(ArchiveError::NotClosed)));
    old.stop();
    let new = old.node.other(1).take_over(TakeOver::Closed).unwrap();
    assert!(new.disk.files(".data").is_empty(), "it serves before it has the data");
    assert_eq!(
        ["paid", "plain", "quick"].map(|topic| counts(&new, topic)),
        [(10, vec![]), (10, vec![]), (3, vec![])]
    );
    assert_eq!(new.append("quick", 1).first_seq, Seq(4));
    assert!(block_on(new.archiver.fill()).unwrap());
    assert_eq!(new.store.archive_only_bytes(), 0);
    assert!(matches!(
        block_on(old.node.open().unwrap().archiver.join()),
        Err(ArchiveError::Behind)
    ));
}

#[test]
fn after_a_failover_the_old_engine_acknowledges_only_what_lies_in_the_gap() {
    let old = filled(|_| {});
    let new = old.node.other(1).take_over(TakeOver::Force).unwrap();
    let lost = old.append("plain", 5).first_seq.0;
    let ticket = old.append("paid", 1).ticket;
    assert!(matches!(block_on(old.archiver.ship_log()), Err(ArchiveError::Behind)));
    assert!(matches!(ticket.outcome(), Some(Err(StorageError::Superseded))));
    assert!(old.try_append("plain", 1).is_err());

    let [(from, to, Reason::Restored)] = new.read_all("plain", 0).gaps[..] else {
        panic!("no gap")
    };
    assert!(from == lost && to > lost + 5);
    assert_eq!(counts(&new, "paid"), (10, vec![]));
    assert_eq!(new.append("paid", 1).first_seq, Seq(11));
}

#[test]
fn an_outage_stops_only_awaited_topics_and_does_not_fill_the_volume() {
    let engine = filled(|_| {});
    engine.node.bucket.server().is_down = true;
    let waiting = engine.append("paid", 1).ticket;
    assert!(block_on(engine.archiver.ship_log()).is_err());
    engine.clock.advance(60_000);
    assert!(
        matches!(engine.try_append("paid", 1), Err(AppendError::Storage(error)) if is_unavailable(&error))
    );
    assert_eq!(counts(&engine, "paid").0, 10);
    let rounds = 8 * engine.options.flush_bytes as usize / 1_000_000 + 8;
    for _ in 0..rounds {
        engine.append("plain", 10_000);
        engine.store.flush().unwrap();
    }
    let log_bytes: usize = engine.disk.files(".log").values().map(Vec::len).sum();
    assert!(log_bytes as u64 <= 4 * engine.options.flush_bytes, "{log_bytes}");
    assert!(engine.archiver.status().lag_ms >= 60_000);

    engine.node.bucket.server().is_down = false;
    engine.ship();
    waiting.outcome().unwrap().unwrap();
    let new = engine.node.other(1).take_over(TakeOver::Force).unwrap();
    assert_eq!(new.store.topic("plain").unwrap().count, 10 + 10_000 * rounds as u64);
}

#[test]
fn an_engine_that_may_be_replaced_stops_writing_when_it_hears_from_nobody() {
    let engine = filled(|node| node.options.may_be_replaced = true);
    engine.clock.advance(10_001);
    assert!(matches!(
        engine.try_append("plain", 1),
        Err(AppendError::Storage(StorageError::OutOfTouch))
    ));
    engine.archiver.note_contact();
    engine.append("plain", 1);
    engine.clock.advance(10_001);
    block_on(engine.archiver.check()).unwrap();
    engine.append("plain", 1);
}

#[test]
fn a_server_that_ignores_conditions_and_another_stores_archive_are_refused() {
    let node = Node::first(0);
    node.bucket.server().ignores_conditions = true;
    assert!(matches!(
        block_on(node.open().unwrap().archiver.join()),
        Err(ArchiveError::NoConditionalWrites)
    ));

    let engine = filled(|_| {});
    let stranger = engine.node.other(1).open().unwrap();
    assert!(
        matches!(block_on(stranger.archiver.join()), Err(ArchiveError::OtherStore(id)) if id == engine.store.id())
    );
    block_on(engine.archiver.check()).unwrap();
}

#[test]
fn offloaded_records_read_as_before_and_an_outage_is_an_error_not_a_gap() {
    let engine = filled(|node| node.options.offload_after_ms = Some(1000));
    engine.archiver.offload();
    assert!(!engine.disk.files(".data").is_empty(), "they are still young");
    engine.clock.advance(1000);
    engine.archiver.offload();
    assert!(engine.disk.files(".data").is_empty());

    engine.node.bucket.server().is_down = true;
    let read = engine.page("plain", Read::above(Seq::ZERO));
    assert!(matches!(read, Err(ReadError::Storage(error)) if is_unavailable(&error)));
    engine.node.bucket.server().is_down = false;
    assert_eq!(counts(&engine.node.start(), "plain"), (10, vec![]));
}

#[test]
fn a_damaged_block_heals_and_a_damaged_manifest_is_a_failover() {
    let engine = filled(|_| {});
    let (name, sound) = engine.disk.files(".data").pop_first().unwrap();
    engine.disk.flip(&name, 8 * 100);
    let engine = engine.node.start();
    assert_eq!([counts(&engine, "paid"), counts(&engine, "plain")], [(10, vec![]), (10, vec![])]);
    assert_eq!(engine.disk.files(".data")[&name], sound);

    engine.disk.flip("MANIFEST", 8 * 30);
    assert!(engine.node.open().is_err());
    let engine = engine.node.take_over(TakeOver::Damaged).unwrap();
    assert_eq!(
        [counts(&engine, "paid"), counts(&engine, "plain")],
        [(10, vec![]), (10, vec![Reason::Restored])]
    );
}

#[test]
fn an_erased_record_leaves_the_archive_after_its_history_and_only_fences_stay() {
    let engine = filled(|_| {});
    let secret =
        Content { data: "\"a secret\"".into(), tag: Some("user".into()), ..Content::default() };
    let _written = engine.store.append("plain", Append::of(&batch(&[secret]))).unwrap();
    engine.ship();
    engine.store.flush().unwrap();
    engine.ship();
    engine.clock.advance(2000);
    let _removed = engine.store.remove("plain", &tagged("user")).unwrap();
    engine.erase();
    engine.ship();
    block_on(engine.archiver.clean()).unwrap();
    assert!(engine.node.bucket.server().holds("a secret"), "a restore may still need it");

    engine.clock.advance(HISTORY_MS as i64);
    block_on(engine.archiver.clean()).unwrap();
    let server = engine.node.bucket.server();
    assert!(!server.holds("a secret"));
    let count = |folder| server.objects.keys().filter(|name| name.starts_with(folder)).count();
    assert_eq!((count("chain/"), count("data/")), (2, engine.disk.files(".data").len()));
}

#[test]
fn an_idle_engine_writes_nothing() {
    let engine = filled(|_| {});
    engine.rest();
    engine.ship();
    let writes = engine.node.bucket.server().writes;
    for _ in 0..20 {
        engine.rest();
        engine.ship();
        block_on(engine.archiver.check()).unwrap();
    }
    assert_eq!(engine.node.bucket.server().writes, writes);
}

#[test]
fn objects_that_someone_has_deleted_are_shipped_again() {
    let engine = filled(|_| {});
    engine.node.bucket.server().objects.retain(|name, _| !name.starts_with("data/"));
    block_on(engine.archiver.clean()).unwrap();
    assert!(!engine.archiver.status().is_complete);
    engine.store.flush().unwrap();
    engine.ship();
    assert!(engine.archiver.status().is_complete);
    assert_eq!(
        counts(&engine.node.other(1).take_over(TakeOver::Force).unwrap(), "paid"),
        (10, vec![])
    );
}

#[test]
fn a_restore_picks_its_moment_makes_a_new_store_and_only_reads() {
    let engine = filled(|_| {});
    let then = engine.clock.now_ms();
    engine.clock.advance(1000);
    let _deleted = engine.store.delete_topic("paid", false).unwrap();
    engine.ship();
    let writes = engine.node.bucket.server().writes;

    let blank = engine.node.other(1);
    let directory = blank.directory();
    directory.begin_restore().unwrap();
    let fetch = |ts| {
        block_on(directory.fetch_from_archive(&blank.bucket, Some(ts), &mut |_, _| {})).unwrap()
    };
    assert!(matches!(fetch(then - 1), Moment::TooEarly { earliest_ms } if earliest_ms == then));
    assert!(matches!(fetch(then + 999), Moment::Fetched { .. }));
    directory.finish_restore(false, &mut |_, _| {}).unwrap();
    let restored = blank.open().unwrap();
    assert_eq!(counts(&restored, "plain"), (10, vec![Reason::Restored]));
    assert_eq!(restored.store.topic("paid").unwrap().count, 10);
    assert_ne!(restored.store.id(), engine.store.id());
    assert_eq!(engine.node.bucket.server().writes, writes);
}

#[test]
fn a_topic_cannot_await_an_archive_that_there_is_not() {
    let rig = crate::rig::Rig::new();
    let refusal = rig.store.configure("paid", Configure::to(awaited(|_| {}))).err().unwrap();
    assert!(refusal.to_string().contains("needs an engine with an archive"));
    assert!(rig.disk.open("ARCHIVE").is_err());
}

#[test]
fn an_archive_that_another_owner_has_continued_is_not_taken_back_unasked() {
    let theirs = filled(|node| node.options.owner = 7);
    assert!(matches!(theirs.node.other(1).take_over(TakeOver::Force), Err(ArchiveError::Behind)));
    block_on(theirs.archiver.check()).unwrap();
}

#[test]
fn salvaging_an_archive_that_may_be_stale_leaves_a_gap_in_every_topic() {
    let old = filled(|_| {});
    old.stop();
    let new = old.node.other(1).take_over(TakeOver::Salvage).unwrap();
    for topic in ["paid", "plain"] {
        assert_eq!(counts(&new, topic), (10, vec![Reason::Restored]));
    }
}

#[test]
fn a_file_that_has_gone_from_the_archive_is_not_offloaded() {
    let engine = filled(|node| node.options.offload_after_ms = Some(0));
    engine.node.bucket.server().objects.retain(|name, _| !name.starts_with("data/"));
    block_on(engine.archiver.clean()).unwrap();
    engine.archiver.offload();
    assert_eq!(engine.store.archive_only_bytes(), 0);
}

#[test]
fn a_topic_begins_to_await_only_a_complete_archive_and_is_read_meanwhile() {
    let engine = Node::first(0).open().unwrap();
    engine.put("paid", TopicConfig::of(Fsync));
    engine.append("paid", 1);
    assert!(engine.store.configure("paid", Configure::to(awaited(|_| {}))).is_err());
    assert_eq!(counts(&engine, "paid"), (1, vec![]));
    engine.ship();
    engine.declare("paid", awaited(|_| {}));
}

#[test]
fn during_an_outage_a_router_into_an_awaited_topic_pauses_and_one_out_of_it_holds_up_no_reader() {
    let engine = filled(|_| {});
    engine.declare("copy", TopicConfig::of(Fsync));
    engine.route("plain", "paid", |_| {});
    engine.route("paid", "copy", |_| {});
    engine.ship();
    engine.append("paid", 1);
    engine.clock.advance(60_000);
    engine.append("plain", 5);
    engine.forward();
    assert_eq!(engine.store.router("plain>paid").unwrap().cursor, Seq(10));
    assert!(engine.store.still_in_transit(&mut engine.store.backlog_of("paid>copy")).is_none());
    engine.ship();
    engine.store.sweep();
    engine.forward();
    engine.ship();
    assert_eq!(counts(&engine, "paid"), (16, vec![]));
}

#[test]
fn a_stop_ships_lost_objects_again_before_it_calls_itself_clean() {
    let engine = filled(|_| {});
    engine.node.bucket.server().objects.retain(|name, _| !name.starts_with("data/"));
    block_on(engine.archiver.clean()).unwrap();
    engine.stop();
    let new = engine.node.other(1).take_over(TakeOver::Closed).unwrap();
    assert_eq!(counts(&new, "paid"), (10, vec![]));
}

#[test]
fn the_late_delete_of_a_file_that_nothing_needs_is_no_loss() {
    let old = filled(|_| {});
    let stray = "data/stray".to_owned();
    old.node.bucket.server().objects.insert(stray.clone(), ("x".into(), u64::MAX / 2));
    let engine = old.node.start();
    engine.node.bucket.server().objects.remove(&stray);
    block_on(engine.archiver.clean()).unwrap();
    assert!(engine.archiver.status().is_complete);
}
