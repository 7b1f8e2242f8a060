//! A pipeline inside the workload. `inputs` is an `ordered` and `fair` queue with scheduled jobs and a backoff.
//! Its worker acks each job together with one record for `outputs`, which expects the last of its tag there.

use std::collections::BTreeSet;

use fastrand::Rng;
use topics_protocol::{Durability, Expect, Seq};
use topics_store::{
    Append, Batch, Claim, Clock, Due, Output, QueueError, Record, Settle, Settlement,
};

use super::audit::{audit, read_all};
use super::ledger::{Answer, Ledger};
use crate::queues::queue;
use crate::rig::{Rig, config};

const LEASE_MS: u64 = 100;
const TAGS: [&str; 3] = ["a:1", "a:2", "b:1"];

pub fn declare(rig: &Rig) {
    rig.put(
        "inputs",
        queue(Durability::Fsync, |it| {
            (it.ordered, it.fair, it.backoff_ms, it.lease_ms) = (true, true, 50, LEASE_MS)
        }),
    );
    rig.put("outputs", config(Durability::Fsync, |_| {}));
}

pub fn request(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    if rng.u32(..3) == 0 { produce(rig, rng, ledger) } else { work(rig, rng, ledger) }
}

/// A job's data ends with the time before which it must not go out, or with zeros.
fn produce(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    let (mut batch, mut all) = (Batch::default(), Vec::new());
    for _ in 0..rng.usize(1..6) {
        ledger.written += 1;
        let due_ms = if rng.u32(..3) == 0 {
            rig.clock.now_ms() + [150, 400, 70_000][rng.usize(..3)]
        } else {
            0
        };
        let data = format!("{:020}{due_ms:020}", ledger.written);
        let record = Record {
            data: data.as_bytes(),
            tag: Some(TAGS[rng.usize(..3)].as_bytes()),
            ..Record::default()
        };
        if due_ms > 0 {
            batch.push_scheduled(record, Due::At(due_ms))
        } else {
            batch.push(record)
        }
        all.push(data);
    }
    if let Ok(done) = rig.store.append("inputs", Append::of(&batch)) {
        ledger.awaited.push((done.ticket, "inputs", Answer::Appended(done.first_seq.0, all)));
    }
}

fn work(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    let (mut claim, mut jobs) = (Claim::by("w"), Vec::new());
    claim.max = 3;
    let _ = rig.store.claim("inputs", claim, |job, record| {
        let text = |bytes| str::from_utf8(bytes).unwrap().to_owned();
        jobs.push((job, text(record.data), text(record.tag.unwrap())));
    });
    assert_eq!(
        BTreeSet::from_iter(jobs.iter().map(|it| &it.2)).len(),
        jobs.len(),
        "a tag has two jobs out"
    );
    for (job, data, tag) in jobs {
        ledger.of("inputs").learn(job.seq.0, &data);
        assert!(
            data[20..].parse::<u64>().unwrap() <= ledger.latest_ms.max(job.deadline_ms - LEASE_MS),
            "job {} is early",
            job.seq
        );
        let seqs = [(job.seq, Some(job.lease_id))];
        if rng.u32(..4) == 0 {
            let mut settlement = Settlement::new("w", &seqs, Settle::Retry);
            settlement.reason = Some("it failed");
            let _ = rig.store.settle_with("inputs".into(), settlement);
            continue;
        }
        let Ok(told) = read_all(rig, "outputs") else { return };
        let last = told.records.iter().rfind(|it| it.content.tag.as_ref() == Some(&tag));
        let expect = Expect::Newest(tag.clone(), Seq(last.map_or(0, |it| it.seq)));
        let mut batch = Batch::default();
        batch.push(Record {
            data: data.as_bytes(),
            tag: Some(tag.as_bytes()),
            ..Record::default()
        });
        let mut outputs = [Output::new("outputs", Append::of(&batch))];
        outputs[0].append.expect = Some(&expect);
        let mut settlement = Settlement::new("w", &seqs, Settle::Ack);
        settlement.outputs = &outputs;
        match rig.store.settle_with("inputs".into(), settlement) {
            Ok(done) => {
                ledger.of("inputs").chosen.insert(job.seq.0);
                ledger.awaited.push((done.ticket, "inputs", Answer::Removed(vec![job.seq.0])));
            }
            Err(error) => assert!(!matches!(error, QueueError::Conflict(_)), "{error}"),
        }
    }
}

/// Each input is either still there, or has exactly one output. Those that were not scheduled kept their tag's order.
pub fn audit_steps(rig: &Rig, ledger: &mut Ledger) {
    let [inputs, outputs] = ["inputs", "outputs"].map(|topic| audit(rig, topic, ledger));
    let unfinished = rig.store.unfinished_jobs("inputs".into()).unwrap();
    assert_eq!(unfinished, Vec::from_iter(inputs.iter().map(|it| Seq(it.seq))));
    if ledger.is_harmed {
        return;
    }
    for (seq, data) in &ledger.of("inputs").records {
        assert_eq!(
            inputs.iter().chain(&outputs).filter(|it| it.content.data == *data).count(),
            1,
            "input {seq}"
        );
    }
    for tag in TAGS {
        let of_tag = outputs
            .iter()
            .chain(&inputs)
            .map(|it| &it.content)
            .filter(|it| it.tag.as_deref() == Some(tag));
        let unscheduled = of_tag.map(|it| &it.data).filter(|data| data[20..].parse() == Ok(0));
        assert!(unscheduled.is_sorted(), "{tag} is out of order");
    }
}
