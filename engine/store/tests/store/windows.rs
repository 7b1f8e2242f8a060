//! Windows over a random history that lies in extents, closed blocks and the open one.

use proptest::collection;
use proptest::prelude::*;
use topics_protocol::{Durability, Seq, TopicConfig, Window};
use topics_store::{Clock, Read, Remove};

use crate::against_model::seeded;
use crate::rig::{Rig, config};

/// The seqs delivered, and the ranges tombstoned.
fn read(rig: &Rig, window: Window) -> (Vec<u64>, Vec<(u64, u64)>) {
    let bounds = rig.store.bounds("t", window).unwrap();
    let (mut read, mut seqs, mut gaps) =
        (Read::above(bounds.cursor.unwrap_or_default()), Vec::new(), Vec::new());
    (read.through, read.limit) = (Some(bounds.through), 7);
    loop {
        let (page, records) = rig.page("t", read).unwrap();
        seqs.extend(records.iter().map(|record| record.seq));
        gaps.extend(page.tombstone.map(|gap| (gap.gap_from.0, gap.gap_to.0)));
        if page.caught_up() {
            return (seqs, gaps);
        }
        read.cursor = page.next_cursor;
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_window_delivers_or_tombstones_every_record_of_its_time_and_delivers_no_other(
        writes in collection::vec((1..6usize, 0..4i64, 0..8u8), 1..40),
        windows in collection::vec((0..90u64, 0..40u64, 0..45u64), 20),
    ) {
        let (mut rig, mut written, mut deleted) = (Rig::new(), Vec::new(), Vec::new());
        rig.put("t", config(Durability::Fsync, |it| it.cap_records = 40));
        let start_ms = rig.clock.now_ms();
        for (count, pause_ms, then) in writes {
            rig.clock.advance(pause_ms);
            let first = rig.append("t", count).first_seq.0;
            written.extend((first..).take(count).map(|seq| (seq, rig.clock.now_ms())));
            match then {
                0 | 1 => rig.store.flush().unwrap(),
                2 => rig.reopen().unwrap(),
                3 => {
                    let mut remove = Remove::default();
                    (remove.above, remove.below) = (Seq(first - 1), Some(Seq(first + 1)));
                    let _removed = rig.store.remove("t", &remove).unwrap();
                    rig.store.commit().unwrap();
                    deleted.push(first);
                }
                _ => {}
            }
        }
        written.retain(|(seq, _)| !deleted.contains(seq));
        let floor = rig.store.topic("t").unwrap().earliest_seq.0;
        let (lost, live) = written.split_at(written.partition_point(|it| it.0 < floor));

        for (from, length, last) in windows {
            let (mut window, times) = (Window::default(), start_ms + from..start_ms + from + length);
            (window.from_ts, window.to_ts) = (Some(times.start), Some(times.end));
            let (seqs, gaps) = read(&rig, window);
            assert_eq!(seqs, Vec::from_iter(live.iter().filter(|it| times.contains(&it.1)).map(|it| it.0)));
            for (seq, _) in lost.iter().filter(|it| times.contains(&it.1)) {
                assert!(gaps.iter().any(|(from, to)| (from..=to).contains(&seq)), "{seq} went silently");
            }
            assert!(gaps.is_empty() || lost.last().unwrap().1 >= times.start, "a needless {gaps:?}");

            (window.from_ts, window.to_ts, window.last) = (None, None, Some(last));
            let (seqs, gaps) = read(&rig, window);
            let newest = &live[live.len().saturating_sub(last as usize)..];
            assert_eq!(seqs, Vec::from_iter(newest.iter().map(|it| it.0)));
            assert_eq!(gaps.is_empty(), last as usize <= live.len() || lost.is_empty());
        }
    }
}

#[test]
fn finding_a_time_reads_one_index_and_one_block() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Fsync));
    let mut window = Window::default();
    window.from_ts = Some(rig.clock.now_ms() + 555);
    for round in 1..=1000 {
        rig.append("t", 3);
        rig.clock.advance(1);
        if round % 100 == 0 {
            rig.store.flush().unwrap();
        }
    }
    rig.reopen().unwrap();
    rig.disk.take_opened();
    assert_eq!(rig.store.bounds("t", window).unwrap().cursor, Some(Seq(3 * 555)));
    assert_eq!(rig.disk.take_opened().len(), 2);
}
