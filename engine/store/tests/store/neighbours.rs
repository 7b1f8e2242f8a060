//! However much reading one topic needs, no other waits for it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use topics_protocol::{Durability, Reason, Seq, Start, TopicConfig, Window};
use topics_store::{Append, Configure, Pool, Read, Remove};

use crate::groups::join;
use crate::queues::claim;
use crate::rig::{Content, Rig, batch, config, filler, tagged};

fn capped(cap: u64) -> Configure {
    Configure::to(config(Durability::Memory, |it| it.cap_records = cap))
}

/// The topic `t` holds 1,000 records on disk, and each of its blocks has lost one to a delete. The
/// cache keeps nothing, as when others keep it busy.
fn with_holes_everywhere() -> Arc<Rig> {
    let rig = Rig::with(|it| (it.cache_bytes, it.block_bytes) = (1, 500));
    ["t", "other"].iter().for_each(|name| rig.put(name, TopicConfig::of(Durability::Memory)));
    for _ in 0..20 {
        let tag = |(n, content)| Content { tag: Some(format!("{}", n % 2)), ..content };
        let contents = Vec::from_iter(filler(100).into_iter().enumerate().map(tag));
        let _appended = rig.store.append("t", Append::of(&batch(&contents))).unwrap();
        rig.store.flush().unwrap();
    }
    let _removed = rig.store.remove("t", &tagged("0")).unwrap();
    Arc::new(rig)
}

/// Runs `work`, and counts its reads. During each, another topic must take a write. And `t` gets
/// `own(reads so far)` records, unless it is made to wait.
fn beside_writers<T>(rig: &Arc<Rig>, own: fn(u64) -> usize, work: impl FnOnce() -> T) -> (T, u64) {
    let (reads, own_thread) = (Arc::new(AtomicU64::new(0)), thread::current().id());
    let (shared, counted, waiting) = (rig.clone(), reads.clone(), Arc::new(AtomicU64::new(0)));
    rig.disk.on_read(Some(Arc::new(move || {
        let lands = |name: &'static str, count, within| {
            let (rig, waiting, (done, is_done)) = (shared.clone(), waiting.clone(), channel());
            waiting.fetch_add(1, Relaxed);
            thread::spawn(move || {
                let _appended = rig.try_append(name, count).unwrap();
                waiting.fetch_sub(1, Relaxed);
                done.send(())
            });
            is_done.recv_timeout(within).is_ok()
        };
        if thread::current().id() == own_thread {
            assert!(counted.fetch_add(1, Relaxed) < 5000, "it never ends");
            assert!(lands("other", 1, Duration::from_secs(30)), "a read holds the store's lock");
            let own = own(counted.load(Relaxed));
            if own > 0 && waiting.load(Relaxed) == 0 {
                lands("t", own, Duration::from_millis(200));
            }
        }
    })));
    let outcome = work();
    rig.disk.on_read(None);
    (outcome, reads.load(Relaxed))
}

#[test]
fn a_lower_cap_is_priced_once_and_applied_with_no_read_under_the_lock() {
    let rig = with_holes_everywhere();
    let put = |dry_run| {
        let mut change = capped(75);
        change.dry_run = dry_run;
        let (done, reads) = beside_writers(&rig, |_| 0, || rig.store.configure("t", change));
        let dropped = done.unwrap().would_drop;
        assert_eq!((dropped.records, dropped.bytes), (925, 92_500));
        reads
    };
    let [first, again, real] = [true, true, false].map(put);
    assert!(first > 300 && again < first / 10 && real < first / 5, "{first}, {again}, {real}");
    let state = rig.store.topic("t").unwrap();
    assert_eq!((state.count, state.bytes), (75, 7500));
}

#[test]
fn a_guarded_change_counts_what_was_written_while_it_was_priced() {
    let (rig, mut change) = (with_holes_everywhere(), capped(75));
    change.max_drop = Some(925);
    let (refused, _) = beside_writers(&rig, |_| 10, || rig.store.configure("t", change));
    assert!(refused.is_err() && rig.store.topic("t").unwrap().count > 1000);
}

#[test]
fn an_eviction_and_a_delete_end_though_writers_keep_moving_the_floor() {
    let rig = with_holes_everywhere();
    let _configured = rig.store.configure("t", capped(1000)).unwrap();
    rig.append("t", 10);
    let (state, _) = beside_writers(&rig, |_| 10, || rig.store.topic("t").unwrap());
    assert_eq!((state.count, state.bytes), (1000, 100_000));
    assert!(state.earliest_seq < Seq(1000), "it only ended when nothing was left on disk");

    let mut remove = Remove::default();
    remove.below = Some(Seq(1900));
    let (removed, _) = beside_writers(
        &rig,
        |reads| usize::from(reads % 3 == 0),
        || rig.store.remove("t", &remove).unwrap(),
    );
    assert_eq!(removed.state.bytes, 100 * removed.state.count);
    assert!(removed.records > 0 && removed.state.earliest_seq >= Seq(1900));
    assert_eq!(removed.state.count, removed.state.head_seq.0 - 2000 + 51);
}

#[test]
fn damage_at_a_capped_topics_floor_is_not_read_again_by_every_request() {
    let rig = Rig::with(|it| it.block_bytes = 2000);
    rig.put("t", capped(100).config);
    rig.append("t", 100);
    rig.store.flush().unwrap();
    let file = rig.disk.files(".data").into_keys().next().unwrap();
    rig.disk.flip(&file, 8 * 500);
    rig.append("t", 1);
    rig.store.topic("t");
    rig.disk.take_opened();
    for _ in 0..10 {
        assert_eq!(rig.page("t", Read::above(Seq(100))).unwrap().1.len(), 1);
    }
    assert_eq!(rig.disk.take_opened().len(), 0);
    assert!(rig.page("t", Read::above(Seq::ZERO)).is_err());
    assert_eq!(rig.disk.take_opened().len(), 1);
}

/// The destination `d` holds a `source_trim` at each odd seq and a record at each even one.
fn trimmed(times: u64) -> Rig {
    let rig = Rig::new();
    rig.put("s", capped(1).config);
    rig.put("d", TopicConfig::of(Durability::Disk));
    rig.route("s", "d", |_| {});
    for round in 0..times {
        rig.append("s", 2);
        rig.forward();
        if round % 400 == 0 {
            rig.store.flush().unwrap();
        }
    }
    rig
}

#[test]
fn a_destination_lists_a_bounded_number_of_trims_and_still_tells_of_each() {
    let mut rig = trimmed(1000);
    for _ in 0..2 {
        // The one at seq 1 lies below the floor.
        let listed = rig.store.gaps("d").unwrap().into_iter();
        assert_eq!(listed.filter(|gap| gap.reason == Reason::SourceTrim).count(), 1 + 256);
        let (told, trim) =
            (rig.read_all("d", 0), |n: u64| (2 * n + 1, 2 * n + 1, Reason::SourceTrim));
        assert_eq!(told.gaps[..1000], Vec::from_iter((0..1000).map(trim)));
        assert_eq!((told.records.len(), rig.store.topic("d").unwrap().count), (1000, 1000));
        rig.reopen().unwrap();
    }
    let _moved = join(&rig, "d", "g");
    let _moved = rig.store.seek_group("d", "g", Start::Above(Seq(2))).unwrap();
    let (_, claimed) = claim(&rig, Pool { topic: "d", group: Some("g") }, "w", 1);
    assert_eq!(claimed.tombstone.unwrap().gap_from, Seq(3));
}

#[test]
fn an_old_trim_is_still_told_of_after_a_delete_or_an_eviction_has_passed_it() {
    let rig = trimmed(400);
    let mut remove = Remove::default();
    remove.below = Some(Seq(101));
    assert_eq!(rig.store.remove("d", &remove).unwrap().records, 50);
    assert_eq!(
        rig.read_all("d", 10).gaps[..2],
        [(11, 101, Reason::SourceTrim), (103, 103, Reason::SourceTrim)]
    );

    let mut window = Window::default();
    window.from_ts = Some(1);
    assert_eq!(rig.store.bounds("d", window).unwrap().cursor, Some(Seq::ZERO));

    rig.put("d", config(Durability::Disk, |it| it.cap_records = 300));
    let (page, records) = rig.page("d", Read::above(Seq(101))).unwrap();
    let gap = page.tombstone.unwrap();
    assert_eq!(
        (gap.gap_from.0, gap.gap_to.0, gap.missed_estimate, records[0].seq),
        (102, 201, 50, 202)
    );
    assert_eq!(rig.store.topic("d").unwrap().count, 300);
}

/// In a debug build, going through a topic's extents under the lock panics. An eviction takes them
/// one at a time instead, so it has a bound of its own.
#[test]
fn an_eviction_of_many_extents_lets_go_of_the_lock_on_its_way() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Memory));
    for _ in 0..300 {
        rig.append("t", 1);
        rig.store.flush().unwrap();
    }
    let log_bytes = || rig.store.statistics().log_bytes;
    let cost_of_cap = |cap| {
        let before = log_bytes();
        let _configured = rig.store.configure("t", capped(cap)).unwrap();
        assert_eq!(rig.store.topic("t").unwrap().count, cap);
        log_bytes() - before
    };
    // Each hold of the lock logs one eviction, in a frame of more than 20 bytes.
    let (of_ten, of_most) = (cost_of_cap(290), cost_of_cap(10));
    assert!(of_most > of_ten + 3 * 20, "{of_ten} and {of_most} bytes of log");
    assert_eq!(rig.read_all("t", 0).gaps, [(1, 290, Reason::Cap)]);
    rig.check_against_log();
}
