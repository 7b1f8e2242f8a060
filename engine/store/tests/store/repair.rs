//! The exact outcomes of a scrub, a repair and a restore. The simulation covers their safety.

use topics_protocol::Durability::Fsync;
use topics_protocol::Reason::{Corrupt, Restored};
use topics_protocol::{Seq, TopicConfig};
use topics_store::offline::Report;
use topics_store::{Disk, Remove, StorageError};

use crate::groups::join;
use crate::rig::{Content, Rig, batch, filler};
use crate::simulated::TestDisk;

fn repair(rig: &mut Rig) -> Report {
    rig.clock.advance(1);
    let report = rig.directory().repair(&mut |_, _| {}).unwrap();
    rig.reopen().unwrap();
    report
}

/// Flips a bit of the first place where `text` stands.
fn damage(rig: &Rig, suffix: &str, text: &str) {
    let (name, bytes) = rig.disk.files(suffix).pop_first().unwrap();
    rig.disk
        .flip(&name, 8 * bytes.windows(text.len()).position(|it| it == text.as_bytes()).unwrap());
}

#[test]
fn the_scrub_finds_a_bad_block_and_a_repair_gives_up_that_block_alone() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    join(&rig, "t", "g");
    rig.append("t", 10);
    rig.store.flush().unwrap();
    let mut remove = Remove::default();
    (remove.above, remove.below) = (Seq(5), Some(Seq(7)));
    let _removed = rig.store.remove("t", &remove).unwrap();
    rig.store.commit().unwrap();
    rig.store.scrub();
    assert_eq!(rig.store.statistics().corrupt_extents, 0);

    damage(&rig, ".data", &filler(5)[4].data);
    rig.clock.advance(60_000);
    rig.store.scrub();
    assert_eq!(rig.store.statistics().corrupt_extents, 1);
    let before = rig.disk.files("");
    let found = rig.directory().verify(&mut |_, _| {}).unwrap().findings;
    assert!(found[0].error.to_string().contains("seqs 5 to 6") && rig.disk.files("") == before);

    let report = repair(&mut rig);
    assert!(
        String::from_utf8_lossy(&rig.disk.files("")[&report.set_aside[0]])
            .contains(&filler(6)[5].data)
    );
    let (told, group) = (rig.read_all("t", 0), rig.store.group("t", "g").unwrap());
    assert_eq!((told.records.len(), told.gaps), (8, vec![(5, 5, Corrupt)]));
    assert_eq!((group.lost_records, group.lag, rig.store.topic("t").unwrap().bytes), (1, 8, 800));
}

#[test]
fn a_bad_tag_page_costs_no_record_and_a_missing_file_costs_its_own() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    let tagged = Content { data: "1".into(), tag: Some("the-tag".into()), ..Content::default() };
    let _written = rig.store.append("t", topics_store::Append::of(&batch(&[tagged]))).unwrap();
    rig.store.flush().unwrap();
    damage(&rig, ".data", "the-tag\x01");
    assert_eq!(repair(&mut rig).findings[0].records, 0);
    assert_eq!(rig.store.remove("t", &crate::rig::tagged("the-tag")).unwrap().records, 1);

    for _ in 0..3 {
        rig.append("t", 2);
        rig.store.flush().unwrap();
    }
    rig.disk.remove(rig.disk.files(".data").keys().nth(1).unwrap()).unwrap();
    repair(&mut rig);
    assert_eq!(rig.read_all("t", 0).gaps, [(4, 5, Corrupt)]);
}

#[test]
fn a_repair_keeps_the_frames_after_a_hole_in_the_log() {
    let mut rig = Rig::new();
    for topic in ["t", "quiet"] {
        rig.put(topic, TopicConfig::of(Fsync));
    }
    for count in [1, 3, 2] {
        rig.append("t", count);
    }
    damage(&rig, ".log", &filler(3)[2].data);
    assert!(rig.reopen().unwrap_err().to_string().contains("topics-engine repair"));
    repair(&mut rig);
    let told = rig.read_all("t", 0);
    assert_eq!((told.records.len(), told.gaps), (3, vec![(2, 4, Corrupt)]));
    assert_eq!(rig.append("t", 1).first_seq, Seq(7));
    // Nothing says that the hole held no write of this one's.
    assert_eq!(rig.read_all("quiet", 0).gaps[0].2, Corrupt);
}

#[test]
fn a_log_that_has_lost_its_synced_end_is_damage_and_no_shorter_log() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    rig.append("t", 2);
    let (name, start) = rig.disk.files(".log").pop_first().unwrap();
    rig.append("t", 3);
    rig.store.sweep();
    rig.disk.put(&name, &start);
    assert!(matches!(rig.reopen(), Err(StorageError::Corrupt { .. })));
    repair(&mut rig);
    let told = rig.read_all("t", 0);
    assert_eq!((told.records.len(), told.gaps[0].0, told.gaps[0].2), (2, 3, Corrupt));
    assert!(rig.append("t", 1).first_seq > Seq(5));
}

#[test]
fn the_records_of_a_topic_whose_creation_is_lost_are_kept_under_another_name() {
    let mut rig = Rig::new();
    rig.put("nameless", TopicConfig::of(Fsync));
    rig.append("nameless", 3);
    damage(&rig, ".log", "nameless");
    repair(&mut rig);
    assert_eq!(rig.read_all("recovered-0", 0).records.len(), 3);
    rig.put("nameless", TopicConfig::of(Fsync));
    assert_eq!(rig.read_all("nameless", 2).gaps[0].2, Corrupt);
}

#[test]
fn after_a_lost_volume_a_topic_made_anew_tells_its_readers() {
    let mut rig = Rig::new();
    rig.disk = TestDisk::default();
    rig.directory().begin_restore().unwrap();
    assert!(matches!(rig.reopen(), Err(StorageError::Restoring)));
    rig.directory().restore_nothing().unwrap();
    rig.reopen().unwrap();
    rig.put("t", TopicConfig::of(Fsync));
    let first = rig.append("t", 900).first_seq.0;
    assert_eq!(rig.read_all("t", 500).gaps, [(501, first - 1, Restored)]);
    assert!(rig.read_all("t", 0).gaps == [(1, first - 1, Restored)] && first < 1 << 53);
    assert!(
        rig.directory().restore_nothing().unwrap_err().to_string().contains("already holds data")
    );
}

#[test]
fn a_restore_refuses_a_clock_that_is_behind_the_last_ones() {
    let mut rig = Rig::new();
    rig.disk = TestDisk::default();
    rig.directory().restore_nothing().unwrap();
    rig.reopen().unwrap();
    rig.put("t", TopicConfig::of(Fsync));
    rig.append("t", 1);
    let files = rig.back_up().unwrap();
    rig.disk = TestDisk::default();
    rig.directory().begin_restore().unwrap();
    files.iter().for_each(|(name, bytes)| rig.disk.put(name, bytes));
    rig.clock.advance(-1000);
    assert!(
        rig.directory()
            .finish_restore(false, &mut |_, _| {})
            .unwrap_err()
            .to_string()
            .contains("clock")
    );
}
