//! What is on disk, and when it goes.

use topics_protocol::Durability::{Disk, Ephemeral};
use topics_protocol::TopicConfig;

use crate::rig::{Rig, config, filler};

#[test]
fn a_restart_opens_no_data_file_and_history_is_read_from_them() {
    let mut rig = Rig::new();
    rig.put("t", config(Disk, |config| config.cap_records = 150));
    for _ in 0..4 {
        rig.store.flush().unwrap();
        rig.append("t", 70);
    }
    rig.store.commit().unwrap();
    rig.disk.take_opened();
    rig.reopen().unwrap();
    let opened_data = || rig.disk.take_opened().iter().any(|name| name.ends_with(".data"));
    assert!(!opened_data());
    assert_eq!(rig.read_all("t", 0).records.len(), 150);
    assert!(opened_data());
}

#[test]
fn space_returns_after_a_cap_a_ttl_or_a_delete_with_nobody_reading() {
    let removals: [fn(&Rig); 3] = [
        |rig| rig.put("t", config(Disk, |config| config.cap_records = 1)),
        |rig| rig.put("t", config(Disk, |config| config.ttl_ms = 30_000)),
        |rig| _ = rig.store.delete_topic("t", false).unwrap(),
    ];
    for remove in removals {
        let rig = Rig::new();
        rig.put("t", TopicConfig::of(Disk));
        rig.append("t", 500);
        rig.store.flush().unwrap();
        rig.append("t", 500);
        rig.store.commit().unwrap();
        assert!(rig.disk.size_bytes() > 100_000);
        remove(&rig);
        rig.rest();
        assert!(rig.disk.size_bytes() < 1000, "{} bytes remain", rig.disk.size_bytes());
    }
}

#[test]
fn quiet_topics_share_a_file_and_one_survivor_does_not_pin_it() {
    let rig = Rig::new();
    for topic in 0..50 {
        rig.put(&topic.to_string(), config(Disk, |config| config.ttl_ms = topic.min(1) * 30_000));
        rig.append(&topic.to_string(), 5);
    }
    rig.store.flush().unwrap();
    let sizes = || Vec::from_iter(rig.disk.files(".data").values().map(Vec::len));
    assert!(matches!(sizes()[..], [size] if size > 25_000), "{:?}", sizes());
    rig.rest();
    assert!(matches!(sizes()[..], [size] if size < 1000), "{:?}", sizes());
    assert_eq!(rig.read_all("0", 0).records.len(), 5);
}

#[test]
fn a_trickle_of_writes_does_not_leave_a_file_per_flush() {
    let mut rig = Rig::with(|options| options.block_bytes = 64 << 10);
    rig.put("t", TopicConfig::of(Disk));
    for _ in 0..300 {
        rig.append("t", 1);
        rig.rest();
    }
    assert!(rig.disk.files(".data").len() < 24, "{} files", rig.disk.files(".data").len());
    rig.cut_power();
    assert_eq!(rig.read_all("t", 0).records.len(), 300);
}

#[test]
fn ephemeral_payloads_reach_no_file() {
    for (class, stored) in [(Ephemeral, false), (Disk, true)] {
        let rig = Rig::new();
        rig.put("t", TopicConfig::of(class));
        rig.append("t", 50);
        let on_disk = || rig.disk.holds(&filler(50)[49].data);
        rig.store.commit().unwrap();
        assert_eq!(on_disk(), stored);
        rig.store.close().unwrap();
        assert_eq!(on_disk(), stored);
    }
}
