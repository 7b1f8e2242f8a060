//! Reading by tag and appending with `expect`, held to a plain read of the same topic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use topics_protocol::{Durability, Expect, Seq, TagMatch, TopicConfig, Window};
use topics_store::{Append, AppendError, Read};

use crate::rig::{Content, Rig, Stored, Told, batch, config, tagged};

fn with_tag(tag: &str) -> Content {
    Content { data: "1234567890".into(), tag: Some(tag.into()), ..Content::default() }
}

fn read_matching(rig: &Rig, wanted: &TagMatch, cursor: Seq, limit: u64) -> Told {
    let (mut read, mut told) = (Read::above(cursor), Told::default());
    (read.tag, read.limit) = (Some(wanted), limit);
    loop {
        let (page, records) = rig.page("t", read).unwrap();
        assert_eq!(page.lag, rig.read_all("t", page.next_cursor.0).records.len() as u64);
        told.gaps.extend(page.tombstone.map(|gap| (gap.gap_from.0, gap.gap_to.0, gap.reason)));
        told.records.extend(records);
        if page.caught_up() {
            return told;
        }
        read.cursor = page.next_cursor;
    }
}

fn matching(records: Vec<Stored>, wanted: &TagMatch) -> Vec<Stored> {
    records
        .into_iter()
        .filter(|it| wanted.matches(it.content.tag.as_ref().unwrap().as_bytes()))
        .collect()
}

fn check_reads(rig: &Rig, rng: &mut Rng, wanted: &TagMatch) {
    let cursor = rng.u64(..=rig.store.topic("t").unwrap().head_seq.0);
    let (plain, told) =
        (rig.read_all("t", cursor), read_matching(rig, wanted, Seq(cursor), rng.u64(1..20)));
    assert_eq!((told.records, told.gaps), (matching(plain.records, wanted), plain.gaps));

    let (all, count, mut window) = (rig.read_all("t", 0), rng.usize(1..4), Window::default());
    window.last = Some(count as u64);
    let cursor = rig.store.bounds_matching("t", window, Some(wanted)).unwrap().cursor.unwrap();
    let (told, records) = (read_matching(rig, wanted, cursor, 9), matching(all.records, wanted));
    assert_eq!(told.records, records[records.len().saturating_sub(count)..]);
    assert!(records.len() >= count || told.gaps == all.gaps, "a gap may have held the others");
}

#[test]
fn a_tags_records_and_its_newest_are_those_that_a_plain_read_finds() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut rig =
            Rig::with(|options| options.remembered_tags = if seed % 2 == 0 { 6 } else { 1000 });
        rig.put("t", config(Durability::Disk, |it| it.cap_records = 150));
        for _ in 0..150 {
            let tag = rng.u32(..25).to_string();
            match rng.u32(..20) {
                ..4 => {
                    let contents = Vec::from_iter(
                        (0..rng.usize(1..40)).map(|_| with_tag(&rng.u32(..25).to_string())),
                    );
                    let _appended = rig.store.append("t", Append::of(&batch(&contents))).unwrap();
                }
                4..11 => {
                    let records =
                        matching(rig.read_all("t", 0).records, &TagMatch::Equal(tag.clone()));
                    let newest = records.last().map_or(0, |it| it.seq);
                    let expect = Expect::Newest(tag.clone(), Seq(newest + rng.u64(..2)));
                    let batch = batch(&[with_tag(&tag)]);
                    let mut append = Append::of(&batch);
                    append.expect = Some(&expect);
                    match (
                        rig.store.append("t", append),
                        expect == Expect::Newest(tag, Seq(newest)),
                    ) {
                        (Ok(_), true) => {}
                        (Err(AppendError::Conflict(conflict)), false) => {
                            assert_eq!(conflict.detail["last_seq"], newest)
                        }
                        other => panic!("seed {seed}: {other:?}"),
                    }
                }
                11..13 => check_reads(&rig, &mut rng, &TagMatch::Equal(tag)),
                13..15 => {
                    check_reads(&rig, &mut rng, &TagMatch::Prefix(tag[..seed as usize % 2].into()))
                }
                15 => {
                    let mut remove = tagged(&tag);
                    remove.above = Seq(rng.u64(..=rig.store.topic("t").unwrap().head_seq.0));
                    let _removed = rig.store.remove("t", &remove).unwrap();
                }
                16..18 => rig.store.flush().unwrap(),
                18 => _ = rig.store.rewrite().unwrap(),
                _ => rig.cut_power(),
            }
            rig.store.commit().unwrap();
        }
    }
}

#[test]
fn once_searches_keep_finding_nothing_a_new_tag_needs_no_disk_and_an_old_one_is_still_found() {
    let rig = Rig::with(|options| options.remembered_tags = 4);
    rig.put("t", TopicConfig::of(Durability::Disk));
    let begin = |number: u32| {
        let (batch, expect) = (
            batch(&[with_tag(&number.to_string())]),
            Expect::Newest(number.to_string(), Seq::ZERO),
        );
        let mut append = Append::of(&batch);
        append.expect = Some(&expect);
        rig.store.append("t", append).map(drop)
    };
    for number in 0..120 {
        begin(number).unwrap();
        (number % 4 == 0).then(|| rig.store.flush().unwrap());
        // It takes two sweeps to fill the filter, and tags are written between them.
        (number >= 100).then(|| rig.store.sweep());
        assert!(matches!(begin(number / 2), Err(AppendError::Conflict(_))));
    }
    assert!((0..120).all(|number| matches!(begin(number), Err(AppendError::Conflict(_)))));
    let reads = Arc::new(AtomicU64::new(0));
    let counted = reads.clone();
    rig.disk.on_read(Some(Arc::new(move || _ = counted.fetch_add(1, Relaxed))));
    let needs_disk = |number: &u32| begin(*number).map(|()| reads.swap(0, Relaxed) > 0).unwrap();
    assert!((200..220).filter(needs_disk).count() < 3);
}

#[test]
fn a_record_that_waits_for_its_sync_counts_and_its_seq_is_told_only_after_that() {
    let rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Fsync));
    let batch = batch(&[with_tag("a")]);
    let _first = rig.store.append("t", Append::of(&batch)).unwrap();
    let conflicts =
        [Expect::Head(Seq::ZERO), Expect::Newest("a".into(), Seq::ZERO)].map(|expect| {
            let mut append = Append::of(&batch);
            append.expect = Some(&expect);
            let Err(AppendError::Conflict(conflict)) = rig.store.append("t", append) else {
                panic!()
            };
            conflict
        });
    assert!(conflicts.iter().all(|it| it.ticket.outcome().is_none()));
    rig.store.commit().unwrap();
    assert!(conflicts.iter().all(|it| it.ticket.outcome().is_some()));
}
