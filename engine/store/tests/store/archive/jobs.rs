//! Order, times, failures and steps, through a failover.

use topics_protocol::{Durability, Expect, Seq, TopicType};
use topics_store::archive::TakeOver;
use topics_store::{Append, AppendError, Batch, Claim, Due, Output, Record, Settle, Settlement};

use super::engine::{Engine, Node, awaited};
use crate::queues::claim;
use crate::rig::config;

fn record(tag: &str) -> Record<'_> {
    Record { data: b"1", tag: Some(tag.as_bytes()), ..Record::default() }
}

fn of_tag(tag: &str) -> Batch {
    let mut batch = Batch::default();
    batch.push(record(tag));
    batch
}

/// Each job's seq and last error.
fn claim_all(engine: &Engine) -> Vec<(u64, Option<String>)> {
    let (mut claim, mut jobs) = (Claim::by("w"), Vec::new());
    claim.max = 9;
    let claimed = engine.store.claim_with_errors("q".into(), claim, |job, _, error| {
        jobs.push((job.seq.0, error.map(Into::into)))
    });
    claimed.map(|_| jobs).unwrap()
}

#[test]
fn a_successor_keeps_each_tags_order_and_each_jobs_time_and_a_step_is_whole_or_undone() {
    for flushes in [false, true] {
        let old = Node::first(0).start();
        old.declare(
            "q",
            awaited(|it| (it.kind, it.ordered, it.backoff_ms) = (TopicType::Queue, true, 5000)),
        );
        old.declare("out", config(Durability::Memory, |_| {}));
        let mut jobs = Batch::default();
        ["a", "a", "b", "c"].iter().for_each(|tag| jobs.push(record(tag)));
        jobs.push_scheduled(record("d"), Due::After(60_000));
        let _appended = old.store.append("q", Append::of(&jobs)).unwrap();
        old.ship();
        assert_eq!(claim(&old, "q", "w", 9).0.len(), 3);
        let mut failed = Settlement::new("w", &[(Seq(1), None)], Settle::Retry);
        failed.reason = Some("busy");
        let _nacked = old.store.settle_with("q".into(), failed).unwrap();
        let step = |seq, tag| {
            let (batch, seqs) = (of_tag(tag), [(Seq(seq), None)]);
            let outputs = [Output::new("out", Append::of(&batch))];
            let mut settlement = Settlement::new("w", &seqs, Settle::Ack);
            settlement.outputs = &outputs;
            old.store.settle_with("q".into(), settlement).unwrap().ticket
        };
        let shipped = step(3, "b");
        flushes.then(|| old.store.flush().unwrap());
        old.ship();
        let unshipped = step(4, "c");
        old.store.commit().unwrap();
        assert_eq!([shipped, unshipped].map(|it| it.outcome().is_some()), [true, false]);
        assert_eq!(old.read_all("out", 0).records.len(), 1);

        let new = old.node.other(1).take_over(TakeOver::Force).unwrap();
        assert_eq!(claim_all(&new), [(4, None)]);
        let _acked = new.store.settle("q", "w", &[(Seq(4), None)], Settle::Ack).unwrap();
        let begin = |tag: &str| {
            let (batch, expect) = (of_tag(tag), Expect::Newest(tag.into(), Seq::ZERO));
            let mut append = Append::of(&batch);
            append.expect = Some(&expect);
            new.store.append("out", append).map(drop)
        };
        assert!(matches!([begin("b"), begin("c")], [Err(AppendError::Conflict(_)), Ok(())]));
        new.clock.advance(60_000);
        assert_eq!(claim_all(&new), [(1, Some("busy".into())), (5, None)]);
    }
}
