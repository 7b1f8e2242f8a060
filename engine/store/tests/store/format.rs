//! Every released format keeps opening. `tests/formats` holds a directory written in each.

use std::fs;
use std::path::PathBuf;

use topics_protocol::Durability::{Disk, Ephemeral, Fsync};
use topics_protocol::Reason::{Cap, Crash, Mixed, Recreated, Restart, SourceTrim};
use topics_protocol::sharing::Holder;
use topics_protocol::{Compression, Seq, TopicConfig, TopicType};
use topics_store::{Append, Appended, Configure, Disk as _, StorageError};

use crate::attempts::attempt;
use crate::queues::{ack, claim, queue};
use crate::rig::{Content, Rig, batch, config, filler, tagged};

fn directory(version: u32) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{version}"))
}

fn full_record() -> Content {
    let (tag, node) = (Some("tag".into()), Some("node".into()));
    Content { data: "[1.50]".into(), meta: r#"{"k":1}"#.into(), tag, node }
}

fn append_keyed(rig: &Rig, key: &str) -> Appended {
    let batch = batch(&[full_record()]);
    let mut append = Append::of(&batch);
    append.idempotency_key = Some(key.as_bytes());
    rig.store.append("keyed", append).unwrap()
}

/// Every kind of state, once in the manifest and once in the log after it.
#[test]
#[ignore = "run once for a new format version, and never over a released one"]
fn write_the_current_format() {
    let mut rig = Rig::new();
    rig.put("keyed", TopicConfig::of(Fsync));
    for place in ["manifest", "log"] {
        rig.store.flush().unwrap();
        write_what_format_2_added(&rig, place);
        let name = |kind| format!("{kind}-{place}");
        for (kind, class) in
            [("capped", Fsync), ("crashed", Disk), ("ram", Ephemeral), ("gone", Disk)]
        {
            rig.put(&name(kind), TopicConfig::of(class));
            rig.append(&name(kind), 6);
        }
        rig.put(&name("capped"), config(Fsync, |config| config.cap_records = 4));
        rig.put(&name("ram"), config(Ephemeral, |config| config.cap_records = 4));
        rig.put(&name("holed"), TopicConfig::of(Fsync));
        let records = [filler(2), vec![full_record()], filler(1)].concat();
        let _written = rig.store.append(&name("holed"), Append::of(&batch(&records))).unwrap();
        rig.store.commit().unwrap();
        let _removed = rig.store.remove(&name("holed"), &tagged("tag")).unwrap();
        let jobs = &*name("jobs");
        rig.put(jobs, queue(Fsync, |it| (it.cap_records, it.leases_durable) = (4, true)));
        rig.append(jobs, 4);
        ack(&rig, jobs, "a", &claim(&rig, jobs, "a", 3).0[1..2]);
        rig.append(jobs, 2);
        rig.store.topic(jobs);
        let grouped = &*name("grouped");
        rig.put(grouped, config(Fsync, |config| config.cap_records = 4));
        rig.append(grouped, 4);
        let _made = rig.store.use_group(grouped, "reader", Seq(3), true).unwrap();
        let workers = crate::groups::join(&rig, grouped, "workers");
        ack(&rig, workers, "a", &claim(&rig, workers, "a", 3).0[1..2]);
        rig.append(grouped, 2);
        rig.store.topic(grouped);
        rig.put(&name("events"), config(Disk, |config| config.kind = TopicType::Events));
        rig.append(&name("events"), 2);
        rig.put(&name("feed"), config(Fsync, |config| config.cap_records = 2));
        rig.put(&name("fed"), TopicConfig::of(Fsync));
        rig.route(&name("feed"), &name("fed"), |config| config.allow_cycle = true);
        rig.append(&name("feed"), 3);
        rig.forward();
        rig.append(&name("feed"), 1);
        crate::sessions::create(&rig).unwrap();
        let _keyed = append_keyed(&rig, place);
        rig.put(&name("tried"), TopicConfig::of(Fsync));
        attempt(&rig, &name("tried"), &format!("{}/0/0", place.len())).unwrap();
        let _deleted = rig.store.delete_topic(&name("gone"), false).unwrap();
        rig.store.commit().unwrap();
        rig.reopen().unwrap();
    }
    rig.store.sweep();
    fs::create_dir(directory(2)).unwrap();
    for (name, bytes) in rig.disk.files("") {
        fs::write(directory(2).join(name), bytes).unwrap();
    }
}

fn write_what_format_2_added(rig: &Rig, place: &str) {
    let name = |kind| format!("{kind}-{place}");
    let mut owned = Configure::to(queue(Fsync, |it| it.cap_records = 1));
    owned.creator.name = Some("key 1".into());
    let _made = rig.store.configure(&name("told"), owned).unwrap();
    rig.append(&name("told"), 3);
    claim(rig, &*name("told"), "a", 0).1.tombstone.unwrap();

    rig.put(&name("zstd"), config(Fsync, |config| config.compression = Compression::Zstd));
    rig.append(&name("zstd"), 9);

    rig.put(&name("tight"), config(Fsync, |config| config.cap_records = 1));
    rig.put(&name("trimmed"), TopicConfig::of(Fsync));
    rig.route(&name("tight"), &name("trimmed"), |_| {});
    for _ in 0..260 {
        let _written = rig
            .store
            .append(&name("tight"), Append::of(&batch(&vec![Content::default(); 2])))
            .unwrap();
        rig.store.commit().unwrap();
        rig.forward();
    }
}

#[test]
fn format_1_opens_whole() {
    open_and_check_what_all_formats_hold(1);
}

#[test]
fn format_2_opens_whole() {
    let rig = open_and_check_what_all_formats_hold(2);
    for place in ["manifest", "log"] {
        let (told, trimmed) = (format!("told-{place}"), format!("trimmed-{place}"));
        assert_eq!(rig.store.topic(&told).unwrap().queue_loss.unwrap().lost_records, 2);
        assert_eq!(claim(&rig, &*told, "b", 1).1.tombstone.unwrap().gap_to, Seq(2));
        let compressed = rig.read_all(&format!("zstd-{place}"), 0).records;
        assert_eq!(Vec::from_iter(compressed.into_iter().map(|it| it.content)), filler(9));
        let read = rig.read_all(&trimmed, 0);
        assert_eq!(
            (read.records.len(), read.gaps.len(), rig.store.gaps(&trimmed).unwrap().len()),
            (260, 260, 257)
        );
    }
    let topics = rig.store.usages().into_iter().find(|it| it.limit == "max_topics").unwrap();
    assert_eq!(topics.largest, Some((Holder::Caller("key 1".into()), 2)));
}

fn open_and_check_what_all_formats_hold(version: u32) -> Rig {
    let mut rig = Rig::new();
    rig.disk.files("").keys().for_each(|name| rig.disk.remove(name).unwrap());
    for file in fs::read_dir(directory(version)).unwrap().map(Result::unwrap) {
        rig.disk.put(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap());
    }
    rig.reopen().unwrap();
    // An older engine must not meet this format's ops in the log.
    assert_eq!(rig.disk.files("MANIFEST")["MANIFEST"][12..16], 2u32.to_le_bytes());

    for (place, keyed_seq) in [("manifest", 1), ("log", 2)] {
        let told = |kind, cursor| {
            let told = rig.read_all(&format!("{kind}-{place}"), cursor);
            (told.records.len(), told.gaps)
        };
        assert_eq!(told("capped", 0), (4, vec![(1, 2, Cap)]));
        assert_eq!(told("holed", 0), (3, vec![]));
        let (fresh, claimed) = claim(&rig, &*format!("jobs-{place}"), "b", 9);
        assert_eq!(Vec::from_iter(fresh.iter().map(|it| it.seq.0)), [4, 5, 6]);
        assert_eq!((claimed.queue.in_flight, claimed.tombstone.unwrap().gap_to), (4, Seq(1)));
        let groups = rig.store.groups(&format!("grouped-{place}"), "", None, 9).unwrap();
        let figures = groups.iter().map(|it| (it.cursor.0, it.lag, it.pending, it.lost_records));
        assert_eq!(Vec::from_iter(figures), [(3, 3, 0, 0), (0, 4, 1, 1)]);
        assert!(rig.append(&format!("events-{place}"), 1).first_seq > Seq(2));
        assert_eq!(told("crashed", 0), (6, vec![(7, 65_536, Crash)]));
        assert_eq!(told("ram", 0), (0, vec![(1, 65_536, Mixed)]));
        assert_eq!(told("ram", 2), (0, vec![(3, 65_536, Restart)]));
        rig.put(&format!("gone-{place}"), TopicConfig::of(Disk));
        assert_eq!(told("gone", 6), (0, vec![(7, 7, Recreated)]));
        assert_eq!(rig.store.topic(&format!("capped-{place}")).unwrap().config.cap_records, 4);
        rig.forward();
        assert_eq!(told("fed", 0), (3, vec![(1, 1, SourceTrim)]));
        let again = format!("{}/0/0/again", place.len());
        assert_eq!(attempt(&rig, &format!("tried-{place}"), &again).unwrap(), 1);
        let repeat = append_keyed(&rig, place);
        assert_eq!((repeat.deduped, repeat.first_seq), (true, Seq(keyed_seq)));
    }
    assert_eq!(rig.store.statistics().watch_sessions, 2);
    let contents = rig.read_all("keyed", 0).records.into_iter().map(|record| record.content);
    assert_eq!(Vec::from_iter(contents), [full_record(), full_record()]);
    assert_eq!(rig.store.remove("keyed", &tagged("tag")).unwrap().records, 2);
    rig
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut rig = Rig::new();
    let mut manifest = rig.disk.files("MANIFEST").remove("MANIFEST").unwrap();
    manifest[12..16].copy_from_slice(&99u32.to_le_bytes());
    let checksum = crc_fast::crc32_iscsi(&manifest[12..]);
    manifest[8..12].copy_from_slice(&checksum.to_le_bytes());
    rig.disk.put("MANIFEST", &manifest);
    assert!(matches!(rig.reopen(), Err(StorageError::NewerFormat { found: 99, .. })));
}
