//! However much reading one topic needs, no other waits for it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use topics_protocol::{Durability, Seq, TopicConfig};
use topics_store::{Append, Configure, Read, Remove};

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
/// `own` records, unless it is made to wait.
fn beside_writers<T>(rig: &Arc<Rig>, own: usize, work: impl FnOnce() -> T) -> (T, u64) {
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
        let (done, reads) = beside_writers(&rig, 0, || rig.store.configure("t", change));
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
    let (refused, _) = beside_writers(&rig, 10, || rig.store.configure("t", change));
    assert!(refused.is_err() && rig.store.topic("t").unwrap().count > 1000);
}

#[test]
fn an_eviction_and_a_delete_end_though_writers_keep_moving_the_floor() {
    let rig = with_holes_everywhere();
    let _configured = rig.store.configure("t", capped(1000)).unwrap();
    rig.append("t", 10);
    let (state, _) = beside_writers(&rig, 10, || rig.store.topic("t").unwrap());
    assert_eq!((state.count, state.bytes), (1000, 100_000));
    assert!(state.earliest_seq < Seq(1000), "it only ended when nothing was left on disk");

    let mut remove = Remove::default();
    remove.below = Some(Seq(1900));
    let (removed, _) = beside_writers(&rig, 1, || rig.store.remove("t", &remove).unwrap());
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
