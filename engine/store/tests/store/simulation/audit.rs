//! The promises.

use std::collections::BTreeSet;

use topics_protocol::{Reason, Seq};
use topics_store::{Claim, Pool, Read, ReadError};

use super::ledger::Ledger;
use super::workload::{CAP, LOGS, RECORD_BYTES};
use crate::rig::{Rig, Stored, Told};

/// As a reader that has been there from the start, of deleted topics of this name too.
pub fn read_all(rig: &Rig, topic: &str) -> Result<Told, ReadError> {
    let (mut read, mut told) = (Read::above(Seq::ZERO), Told::default());
    read.had_position = true;
    loop {
        let (page, records) = rig.page(topic, read)?;
        told.gaps.extend(page.tombstone.map(|gap| (gap.gap_from.0, gap.gap_to.0, gap.reason)));
        told.records.extend(records);
        if page.caught_up() {
            return Ok(told);
        }
        read.cursor = page.next_cursor;
    }
}

/// Every seq that was ever told of is delivered unchanged, tombstoned, or was removed on purpose.
pub fn audit(rig: &Rig, topic: &'static str, ledger: &mut Ledger) -> Vec<Stored> {
    let (told, state) = (read_all(rig, topic).unwrap(), rig.store.topic(topic).unwrap());
    let (head, known) = (state.head_seq.0, ledger.topics.entry(topic).or_default());
    let on_purpose =
        |seq| known.chosen.contains(&seq) || topic == "jobs" && ledger.exhausted.contains(&seq);
    let mut ranges: Vec<_> = told.gaps.iter().map(|gap| (gap.0, gap.1)).collect();
    ranges.extend(told.records.iter().map(|record| (record.seq, record.seq)));
    ranges.sort_unstable();
    ranges.into_iter().chain([(head + 1, head + 1)]).fold(0, |reached, (from, to)| {
        assert!(from > reached, "{topic} tells of seq {from} twice");
        assert!((reached + 1..from).all(on_purpose), "{topic} has a silent hole below {from}");
        to
    });
    assert!(head >= known.highest, "{topic} went back from {} to {head}", known.highest);
    assert!(
        told.records.iter().all(|it| !known.removed.contains(&it.seq)),
        "{topic}: a removal came undone"
    );
    let size_bytes =
        told.records.iter().map(|it| (RECORD_BYTES + it.content.meta.len()) as u64).sum();
    assert_eq!((state.count, state.bytes), (told.records.len() as u64, size_bytes), "{topic}");
    told.records.iter().for_each(|record| known.learn(record.seq, &record.content.data));
    known.highest = head;

    if ["fsync", "jobs", "dead", "source", "copy", "inputs", "outputs"].contains(&topic)
        && !ledger.is_harmed
    {
        for gap in rig.store.gaps(topic).unwrap() {
            let by_cap =
                matches!(gap.reason, Reason::Cap | Reason::Mixed) && gap.gap_to.0 + CAP <= head;
            assert!(
                topic == "fsync" && (by_cap || gap.reason == Reason::SourceTrim),
                "{topic} has {gap:?}"
            );
        }
    }
    told.records
}

/// Call it just after a start, when all that is there is visible.
pub fn audit_all(rig: &Rig, ledger: &mut Ledger) {
    for topic in LOGS {
        let records = audit(rig, topic, ledger);
        audit_group(rig, topic, &records, ledger);
        audit_worker(rig, topic, &records, ledger);
    }
    if rig.store.exists("churning") {
        audit(rig, "churning", ledger);
    }
    super::steps::audit_steps(rig, ledger);
    ledger.check_erased(rig);
    let data = |records: Vec<Stored>| Vec::from_iter(records.into_iter().map(|it| it.content.data));
    let [jobs, dead, source, copy] =
        ["jobs", "dead", "source", "copy"].map(|topic| data(audit(rig, topic, ledger)));
    assert!(copy.is_sorted_by(|a, b| a < b), "a record was copied twice, or out of order");
    if ledger.is_harmed {
        return;
    }
    let forwarded = rig.store.router("source>copy").unwrap().cursor.0;
    assert_eq!(copy, source[..forwarded as usize]);
    let known = &ledger.topics["jobs"];
    for (seq, job) in known.records.iter().filter(|(seq, _)| !known.chosen.contains(seq)) {
        assert_eq!(jobs.iter().chain(&dead).filter(|it| *it == job).count(), 1, "job {seq}");
    }
}

/// A group settles nothing by itself, and on an `fsync` topic nothing answered comes undone.
fn audit_group(rig: &Rig, topic: &'static str, records: &[Stored], ledger: &mut Ledger) {
    let (group, known) = (rig.store.group(topic, "g").unwrap(), ledger.of(topic));
    let open = rig.store.unfinished_jobs(Pool { topic, group: Some("g") }).unwrap();
    let open = BTreeSet::from_iter(open.iter().map(|seq| seq.0));
    assert_eq!(open.len() as u64, group.lag);
    for Stored { seq, .. } in records {
        let was_sent = *seq <= known.committed || known.chosen_by_group.contains(seq);
        assert!(was_sent || open.contains(seq), "the group of {topic} passed over {seq}");
        assert!(
            topic != "fsync" || !(open.contains(seq) && known.settled.contains(seq)),
            "{seq} is open again"
        );
    }
}

/// Whatever a group had not settled and is gone, its worker has been told of, or is told of now.
fn audit_worker(rig: &Rig, topic: &'static str, records: &[Stored], ledger: &mut Ledger) {
    let (pool, mut claim, known) =
        (Pool { topic, group: Some("g") }, Claim::by("w"), ledger.of(topic));
    claim.max = 0;
    loop {
        // A store that cannot write gives no tombstone now, and is asked again after its next start.
        let Ok(claimed) = rig.store.claim(pool, claim, |_, _| {}) else { return };
        let Some(gap) = claimed.tombstone else { break };
        known.told.push((gap.gap_from.0, gap.gap_to.0));
    }
    let sets = [&known.chosen, &known.chosen_by_group];
    let single = sets.into_iter().flatten().copied().chain(records.iter().map(|it| it.seq));
    let mut ranges = Vec::from_iter(single.map(|seq| (seq, seq)).chain(known.told.clone()));
    ranges.sort_unstable();
    ranges.into_iter().chain([(known.highest + 1, 0)]).fold(
        known.committed,
        |reached, (from, to)| {
            assert!(from <= reached + 1, "the worker of {topic} was never told of {}", reached + 1);
            reached.max(to)
        },
    );
}
