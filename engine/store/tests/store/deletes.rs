//! What the model cannot see of deletes: which files they read, when bytes go, and races.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use topics_protocol::Durability::{Disk, Fsync};
use topics_protocol::{Seq, TopicConfig};
use topics_store::{Append, Read, Remove};

use crate::rig::{Content, Rig, batch, config, tagged};

/// Appends a record for each owner, with the owner in its tag and in its payload.
fn write(rig: &Rig, name: &str, owners: &[&str]) {
    let record = |owner: &&str| {
        let (data, tag) =
            (format!("{:>60}", format!("data-{owner}")), Some(format!("tag-{owner}")));
        Content { data, tag, ..Content::default() }
    };
    let _written =
        rig.store.append(name, Append::of(&batch(&Vec::from_iter(owners.iter().map(record)))));
    rig.store.commit().unwrap();
}

fn holds_any_of(rig: &Rig, owner: &str) -> bool {
    rig.disk.holds(&format!("data-{owner}")) || rig.disk.holds(&format!("tag-{owner}"))
}

#[test]
fn a_tag_is_found_without_reading_the_blocks() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Disk));
    write(&rig, "t", &[vec!["bulk"; 500], vec!["one"], vec!["bulk"; 500]].concat());
    rig.store.flush().unwrap();
    rig.disk.take_opened();
    assert_eq!(rig.store.remove("t", &tagged("tag-one")).unwrap().records, 1);
    assert_eq!(
        rig.disk.take_opened().len(),
        3,
        "the index, and the two tag pages that could hold it"
    );
}

#[test]
fn a_write_that_is_not_yet_visible_is_not_deleted() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Fsync));
    rig.append("t", 2);
    let _in_flight = rig.try_append("t", 3).unwrap();
    assert_eq!(rig.store.remove("t", &Remove::default()).unwrap().records, 2);
    rig.store.commit().unwrap();
    let told = rig.read_all("t", 0);
    assert_eq!((told.records.len(), told.gaps), (3, vec![]));
}

#[test]
fn erasure_comes_by_its_deadline_through_a_restart_and_then_rests() {
    let mut rig = Rig::new();
    for name in ["t", "gone", "bystander"] {
        rig.put(name, TopicConfig::of(Disk));
    }
    write(&rig, "t", &["kept", "purged", "kept"]);
    write(&rig, "gone", &["dropped"]);
    write(&rig, "bystander", &["kept"; 20]);
    rig.store.flush().unwrap();
    let _removed = rig.store.remove("t", &tagged("tag-purged")).unwrap();
    let _deleted = rig.store.delete_topic("gone", false).unwrap();
    rig.store.close().unwrap();
    rig.reopen().unwrap();
    while rig.store.rewrite().unwrap() {}
    assert!(holds_any_of(&rig, "purged") && holds_any_of(&rig, "dropped"));

    rig.clock.advance(150_000);
    while rig.store.rewrite().unwrap() {}
    assert!(!rig.store.erase().waits());
    rig.cut_power();
    assert!(!holds_any_of(&rig, "purged") && !holds_any_of(&rig, "dropped"));
    assert_eq!(
        (rig.read_all("t", 0).records.len(), rig.read_all("bystander", 0).records.len()),
        (2, 20)
    );
}

#[test]
fn a_copy_that_a_merge_left_in_a_shared_file_is_erased_too() {
    let rig = Rig::with(|options| options.block_bytes = 64 << 10);
    ["t", "pin"].iter().for_each(|name| rig.put(name, TopicConfig::of(Disk)));
    write(&rig, "pin", &["kept"; 50]);
    for owner in ["purged"].into_iter().chain(["kept"; 9]) {
        write(&rig, "t", &[owner]);
        rig.rest();
    }
    let copies = rig
        .disk
        .files(".data")
        .into_values()
        .filter(|it| String::from_utf8_lossy(it).contains("data-purged"));
    assert_eq!(copies.count(), 2);

    let _removed = rig.store.remove("t", &tagged("tag-purged")).unwrap();
    rig.erase();
    assert!(!holds_any_of(&rig, "purged"));
}

#[test]
fn a_delete_also_erases_what_it_names_that_was_already_evicted() {
    let mut by_range = Remove::default();
    by_range.below = Some(Seq(2));
    for remove in [tagged("tag-purged"), by_range] {
        let rig = Rig::new();
        rig.put("t", TopicConfig::of(Disk));
        write(&rig, "t", &["purged", "kept", "kept", "kept"]);
        rig.store.flush().unwrap();
        rig.put("t", config(Disk, |config| config.cap_records = 3));
        assert_eq!(rig.store.remove("t", &remove).unwrap().records, 0);
        rig.erase();
        assert!(!holds_any_of(&rig, "purged") && holds_any_of(&rig, "kept"));
    }
}

#[test]
fn a_corrupt_file_fails_erasure_without_stopping_it_elsewhere() {
    let rig = Rig::new();
    for name in ["damaged", "healthy"] {
        rig.put(name, TopicConfig::of(Disk));
        write(&rig, name, &["kept", name, "kept"]);
        rig.store.flush().unwrap();
    }
    let (file, mut bytes) = rig.disk.files(".data").pop_first().unwrap();
    bytes[40] ^= 1;
    rig.disk.put(&file, &bytes);
    for name in ["damaged", "healthy"] {
        let _removed = rig.store.remove(name, &tagged(&format!("tag-{name}"))).unwrap();
        let erased = rig.store.erase();
        rig.rest();
        assert!(erased.outcome().is_none());
    }
    assert!(!holds_any_of(&rig, "healthy"));
}

#[test]
fn erasure_waits_for_a_reader_that_still_holds_the_file() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Disk));
    write(&rig, "t", &["kept", "purged", "kept"]);
    rig.store.flush().unwrap();
    let mut erased = None;
    let mid_read = |_, _, _: topics_store::Record<'_>| {
        let _removed = rig.store.remove("t", &tagged("tag-purged")).unwrap();
        let ticket = erased.get_or_insert_with(|| rig.store.erase());
        while rig.store.rewrite().unwrap() {}
        assert!(ticket.outcome().is_none());
    };
    assert_eq!(rig.store.read("t", Read::above(Seq::ZERO), mid_read).unwrap().records, 3);
    assert!(rig.store.rewrite().unwrap());
    assert!(erased.unwrap().outcome().is_some() && !holds_any_of(&rig, "purged"));
}

#[test]
fn counts_stay_exact_when_deletes_race_eviction_flushes_and_erasure() {
    let rig = Rig::new();
    rig.put("t", config(Disk, |config| config.cap_records = 300));
    let done = AtomicBool::new(false);
    let until_done = |step: &dyn Fn()| {
        while !done.load(Relaxed) {
            step()
        }
    };
    let removed = thread::scope(|scope| {
        scope.spawn(|| until_done(&|| rig.store.flush().unwrap()));
        scope.spawn(|| until_done(&|| _ = (rig.store.erase(), rig.store.rewrite().unwrap())));
        scope.spawn(|| {
            until_done(&|| {
                write(&rig, "t", &["a", "b", "b", "b", "b", "b", "b", "b"].repeat(4));
                rig.store.topic("t");
            });
        });
        let deleter = scope.spawn(|| {
            let removals =
                std::iter::repeat_with(|| rig.store.remove("t", &tagged("tag-a")).unwrap().records);
            removals.filter(|records| *records > 0).take(150).sum::<u64>()
        });
        let removed = deleter.join();
        done.store(true, Relaxed);
        removed.unwrap()
    });
    let (state, count) = (rig.store.topic("t").unwrap(), rig.read_all("t", 0).records.len() as u64);
    assert_eq!((state.count, state.bytes), (count, 60 * count));
    let evicted: u64 = rig.store.counters("t").unwrap().evicted_records.values().sum();
    assert_eq!(count + removed + evicted, state.head_seq.0);
}
