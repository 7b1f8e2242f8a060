//! A directory whose checksums all match can still contradict itself. That is damage, and never a panic.

use topics_protocol::{Durability, Seq, TopicConfig};
use topics_store::{Claim, Disk, Read, StorageError};

use crate::queues::{ack, claim, queue};
use crate::rig::{Rig, config};

/// A store whose manifest has gaps, removed seqs, extents and leases.
fn varied() -> Rig {
    let rig = Rig::new();
    rig.put("capped", config(Durability::Fsync, |it| it.cap_records = 4));
    rig.put("jobs", queue(Durability::Fsync, |_| {}));
    rig.append("capped", 6);
    rig.append("jobs", 6);
    ack(&rig, "jobs", "a", &claim(&rig, "jobs", "a", 4).0[1..3]);
    rig.store.topic("capped");
    rig.store.close().unwrap();
    rig
}

fn put_resealed(rig: &Rig, mut manifest: Vec<u8>) {
    let checksum = crc_fast::crc32_iscsi(&manifest[12..]);
    manifest[8..12].copy_from_slice(&checksum.to_le_bytes());
    rig.disk.put("MANIFEST", &manifest);
}

#[test]
fn no_change_to_one_byte_of_a_manifest_makes_opening_it_panic() {
    let files = varied().disk.files("");
    let mut refusals = Vec::new();
    for at in 16..files["MANIFEST"].len() {
        for change in [1, 5, u8::MAX] {
            let mut rig = Rig::new();
            files.iter().for_each(|(name, bytes)| rig.disk.put(name, bytes));
            let mut manifest = files["MANIFEST"].clone();
            manifest[at] = manifest[at].wrapping_add(change);
            put_resealed(&rig, manifest);
            match rig.reopen() {
                Ok(()) => {
                    let _ = rig.store.read("capped", Read::above(Seq::ZERO), |_, _, _| {});
                    let _ = rig.store.claim("jobs", Claim::by("b"), |_, _| {});
                }
                Err(StorageError::Corrupt { problem, .. }) => refusals.push(problem),
                Err(other) => panic!("byte {at}: {other}"),
            }
        }
    }
    for expected in ["live seqs", "out of order", "out of place", "never held a record"] {
        assert!(refusals.iter().any(|problem| problem.contains(expected)), "none is {expected}");
    }
}

#[test]
fn a_repair_counts_a_miscounted_topic_again() {
    let mut rig = Rig::new();
    rig.put("counted", TopicConfig::of(Durability::Fsync));
    rig.append("counted", 3);
    rig.store.close().unwrap();
    // After its name, a topic's entry has its origin, floor, head and number of live records.
    let mut manifest = rig.disk.files("MANIFEST").remove("MANIFEST").unwrap();
    let marks = manifest.windows(7).position(|bytes| bytes == b"counted").unwrap() + 7;
    assert_eq!(manifest[marks..marks + 4], [0, 0, 3, 3]);
    manifest[marks + 3] = 2;
    put_resealed(&rig, manifest);

    let refusal = rig.reopen().unwrap_err().to_string();
    assert!(refusal.contains("it counts 2 records, and has 3 live seqs"), "{refusal}");
    rig.directory().repair(&mut |_, _| {}).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.store.topic("counted").unwrap().count, 3);
    assert_eq!(rig.read_all("counted", 0).records.len(), 3);
}

#[test]
fn a_topic_that_turned_ephemeral_and_lost_its_file_opens_after_a_repair() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Fsync));
    rig.append("t", 3);
    rig.store.flush().unwrap();
    rig.put("t", TopicConfig::of(Durability::Ephemeral));
    rig.disk.files(".data").keys().for_each(|name| rig.disk.remove(name).unwrap());
    assert_eq!(rig.directory().repair(&mut |_, _| {}).unwrap().findings.len(), 1);
    rig.reopen().unwrap();
    assert_eq!(rig.store.topic("t").unwrap().count, 0);
    assert_eq!(rig.read_all("t", 0).gaps[0].0, 1);
}
