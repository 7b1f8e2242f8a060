//! Damage is named, never cut away and never served.

use topics_protocol::Durability::Fsync;
use topics_protocol::{Seq, TopicConfig};
use topics_store::{
    Append, Batch, Claim, Configure, Disk, Due, QueueError, Read, Record, StorageError,
};

use crate::queues::{claim, queue};
use crate::rig::{Rig, config};

fn three_synced_writes() -> Rig {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    (0..3).for_each(|_| _ = rig.append("t", 10));
    rig
}

fn flip(rig: &Rig, suffix: &str, at: impl FnOnce(usize) -> usize) -> String {
    let (name, mut bytes) = rig.disk.files(suffix).pop_first().unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 1;
    rig.disk.put(&name, &bytes);
    name
}

#[test]
fn a_flipped_bit_anywhere_in_the_synced_log_stops_the_start_and_changes_nothing() {
    let mut rig = three_synced_writes();
    let synced_bytes = rig.disk.files(".log").pop_first().unwrap().1.len();
    rig.store.sweep();
    rig.store.write_log().unwrap();
    for at in (0..synced_bytes).step_by(7) {
        let name = flip(&rig, ".log", |_| at);
        let before = rig.disk.files("");
        let error = rig.reopen().unwrap_err();
        assert!(matches!(&error, StorageError::Corrupt { file, .. } if *file == name), "{error}");
        assert_eq!(rig.disk.files(""), before);
        flip(&rig, ".log", |_| at);
    }
    rig.reopen().unwrap();
    assert_eq!(rig.read_all("t", 0).records.len(), 30);
}

#[test]
fn a_torn_unsynced_batch_goes_whole() {
    let mut rig = three_synced_writes();
    let _never_acknowledged = rig.try_append("t", 10).unwrap();
    rig.store.write_log().unwrap();
    flip(&rig, ".log", |size| size - 1);
    rig.reopen().unwrap();
    assert_eq!(rig.append("t", 1).first_seq, Seq(31));
    rig.cut_power();
    assert_eq!(rig.read_all("t", 0).records.len(), 31);
}

#[test]
fn a_bad_block_is_an_error_naming_file_and_seqs_and_holds_up_nothing_else() {
    let rig = three_synced_writes();
    rig.store.flush().unwrap();
    let name = flip(&rig, ".data", |size| size / 2);

    let (page, records) = rig.page("t", Read::above(Seq::ZERO)).unwrap();
    assert!(page.next_cursor.0 == records.len() as u64 && (10..20).contains(&records.len()));
    let error = rig.page("t", Read::above(page.next_cursor)).unwrap_err().to_string();
    assert!(error.contains(&name) && error.contains(&format!("seqs {} to", records.len() + 1)));
    assert_eq!(rig.read_all("t", 20).records.len(), 10);

    let cap = 30 - page.next_cursor.0 - 1;
    let mut guarded = Configure::to(config(Fsync, |config| config.cap_records = cap));
    guarded.max_drop = Some(30);
    assert!(rig.store.configure("t", guarded).unwrap_err().to_string().contains(&name));

    rig.put("t", config(Fsync, |config| config.cap_records = 5));
    assert_eq!(rig.read_all("t", 0).records.len(), 5);
}

#[test]
fn a_missing_or_damaged_manifest_or_log_is_never_a_fresh_start() {
    let harms: [fn(&Rig); 3] = [
        |rig| rig.disk.remove("MANIFEST").unwrap(),
        |rig| _ = flip(rig, "MANIFEST", |size| size - 1),
        |rig| rig.disk.files(".log").keys().for_each(|name| rig.disk.remove(name).unwrap()),
    ];
    for harm in harms {
        let mut rig = three_synced_writes();
        harm(&rig);
        assert!(matches!(rig.reopen(), Err(StorageError::Corrupt { .. })));
    }
}

#[test]
fn no_job_overtakes_one_whose_tag_cannot_be_read() {
    let mut rig = Rig::new();
    rig.put("q", queue(Fsync, |it| it.ordered = true));
    rig.append("q", 10);
    rig.store.flush().unwrap();
    // The third block of five.
    flip(&rig, ".data", |_| 600);
    rig.reopen().unwrap();
    assert_eq!(claim(&rig, "q", "w", 10).0.len(), 4);
    let stuck = rig.store.claim("q", Claim::by("w"), |_, _| panic!());
    assert!(matches!(stuck, Err(QueueError::Storage(StorageError::Corrupt { .. }))), "{stuck:?}");
}

#[test]
fn a_job_whose_time_cannot_be_read_is_reported_holds_up_no_other_and_comes_once_it_can() {
    let mut rig = Rig::new();
    rig.put("q", queue(Fsync, |it| it.fair = true));
    let mut batch = Batch::default();
    batch.push_scheduled(Record::default(), Due::After(100));
    let _appended = rig.store.append("q", Append::of(&batch)).unwrap();
    rig.store.flush().unwrap();
    flip(&rig, ".data", |length| length - 1);
    rig.reopen().unwrap();
    rig.append("q", 1);
    let seqs = |rig: &Rig| Vec::from_iter(claim(rig, "q", "w", 9).0.iter().map(|job| job.seq));
    assert_eq!(seqs(&rig), [Seq(2)]);
    rig.clock.advance(2000);
    assert!(rig.store.claim("q", Claim::by("w"), |_, _| panic!()).is_err());
    flip(&rig, ".data", |length| length - 1);
    rig.clock.advance(2000);
    assert_eq!(seqs(&rig), [Seq(1)]);
}
