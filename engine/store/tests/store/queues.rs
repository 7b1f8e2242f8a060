//! What the model cannot see of queues: cut logs, space, limits, damage and races.

use std::thread;

use topics_protocol::{Discard, Durability, Seq, TopicConfig, TopicType};
use topics_store::{Append, Claim, Claimed, Delivery, Pool, QueueError, Remove, Settle};

use crate::rig::{Content, Rig, batch, config};

pub fn queue(durability: Durability, change: impl FnOnce(&mut TopicConfig)) -> TopicConfig {
    let mut queue = config(durability, change);
    queue.kind = TopicType::Queue;
    queue
}

pub fn claim<'a>(
    rig: &Rig,
    name: impl Into<Pool<'a>>,
    node: &str,
    max: u64,
) -> (Vec<Delivery>, Claimed) {
    let (mut claim, mut deliveries) = (Claim::by(node), Vec::new());
    claim.max = max;
    let claimed = rig.store.claim(name, claim, |delivery, _| deliveries.push(delivery)).unwrap();
    (deliveries, claimed)
}

pub fn ack<'a>(rig: &Rig, name: impl Into<Pool<'a>>, node: &str, deliveries: &[Delivery]) -> usize {
    let seqs = Vec::from_iter(deliveries.iter().map(|it| (it.seq, Some(it.lease_id))));
    rig.store.settle(name, node, &seqs, Settle::Ack).unwrap().done.len()
}

#[test]
fn wherever_the_log_is_cut_a_dead_job_is_in_exactly_one_topic() {
    let mut moved_at_each_cut = Vec::new();
    for kept_bytes in (0..1500).step_by(7) {
        let mut rig = Rig::new();
        rig.put(
            "q",
            queue(Durability::Fsync, |it| {
                (it.max_deliveries, it.dead_letter) = (1, Some("dead".into()))
            }),
        );
        rig.append("q", 2);
        claim(&rig, "q", "a", 2);
        rig.store.commit().unwrap();
        rig.clock.advance(30_000);
        claim(&rig, "q", "a", 2);
        rig.store.write_log().unwrap();
        rig.disk.cut_power_keeping(kept_bytes);
        rig.reopen().unwrap();
        let count = |name| rig.store.topic(name).map_or(0, |state| state.count);
        assert_eq!(count("q") + count("dead"), 2);
        moved_at_each_cut.push(count("dead"));
    }
    moved_at_each_cut.dedup();
    assert_eq!(moved_at_each_cut, [0, 1, 2]);
}

#[test]
fn one_stuck_job_pins_next_to_nothing_and_acks_erase_nothing() {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Disk, |it| it.lease_ms = 86_400_000));
    for _ in 0..10 {
        rig.append("q", 200);
        rig.store.flush().unwrap();
    }
    let (deliveries, _) = claim(&rig, "q", "a", 2000);
    assert_eq!(ack(&rig, "q", "a", &deliveries[1..]), 1999);
    assert!(!rig.store.erase().waits());
    rig.rest();
    assert!(rig.disk.size_bytes() < 1200, "{} bytes remain", rig.disk.size_bytes());
    assert_eq!(ack(&rig, "q", "a", &deliveries), 1);
}

#[test]
fn at_the_lease_limit_fresh_jobs_wait_and_lapsed_ones_still_go_out() {
    let rig = Rig::with(|options| options.max_leases = 2);
    rig.put("q", queue(Durability::Disk, |_| {}));
    rig.append("q", 5);
    assert_eq!(claim(&rig, "q", "a", 5).0.len(), 2);
    assert!(matches!(
        rig.store.claim("q", Claim::by("a"), |_, _| {}),
        Err(QueueError::TooManyLeases { .. })
    ));
    rig.clock.advance(30_000);
    let (lapsed, _) = claim(&rig, "q", "a", 5);
    assert_eq!(ack(&rig, "q", "a", &lapsed), 2);
    assert_eq!(claim(&rig, "q", "a", 5).0[0].seq, Seq(3));
}

#[test]
fn an_unreadable_job_holds_up_no_other() {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Disk, |_| {}));
    rig.append("q", 10);
    rig.store.flush().unwrap();
    let (name, mut bytes) = rig.disk.files(".data").pop_first().unwrap();
    bytes[50] ^= 1;
    rig.disk.put(&name, &bytes);
    assert!(
        rig.store.claim("q", Claim::by("a"), |_, _| {}).unwrap_err().to_string().contains(&name)
    );
    assert_eq!(claim(&rig, "q", "a", 10).0.len(), 8);
}

#[test]
fn racing_workers_and_deletes_finish_each_job_once() {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Disk, |_| {}));
    rig.append("q", 3000);
    let finished: usize = thread::scope(|scope| {
        let rig = &rig;
        let work = move |node| {
            let batches = std::iter::repeat_with(|| claim(rig, "q", node, 7).0)
                .take_while(|it| !it.is_empty());
            batches.map(|deliveries| ack(rig, "q", node, &deliveries)).sum::<usize>()
        };
        let delete = move || {
            rig.store.flush().unwrap();
            let (mut remove, earliest) =
                (Remove::default(), rig.store.topic("q").unwrap().earliest_seq);
            remove.below = Some(earliest.plus(20));
            rig.store.remove("q", &remove).unwrap().records as usize
        };
        let mut threads = Vec::from(["a", "b", "c"].map(|node| scope.spawn(move || work(node))));
        threads.push(scope.spawn(move || (0..50).map(|_| delete()).sum()));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    let state = rig.store.topic("q").unwrap();
    assert_eq!((finished, state.count, state.bytes), (3000, 0, 0));
}

#[test]
fn a_full_dead_letter_holds_up_no_healthy_job() {
    let rig = Rig::new();
    rig.put(
        "dead",
        config(Durability::Disk, |it| (it.cap_bytes, it.discard) = (500, Discard::Reject)),
    );
    rig.put(
        "q",
        queue(Durability::Disk, |it| {
            (it.max_deliveries, it.dead_letter) = (1, Some("dead".into()))
        }),
    );
    rig.append("q", 1502);
    claim(&rig, "q", "a", 1500);
    for healthy in [1501, 1502] {
        rig.clock.advance(30_000);
        assert_eq!(claim(&rig, "q", "a", 1).0[0].seq, Seq(healthy));
    }
    assert_eq!(rig.store.topic("dead").unwrap().count, 2);
    rig.put("dead", TopicConfig::of(Durability::Disk));
    assert_eq!(claim(&rig, "q", "a", 1).1.queue.dead_lettered, 1003);
}

#[test]
fn a_late_ack_counts_for_a_job_that_a_claim_only_looked_at() {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Disk, |_| {}));
    let large = Content { data: "0".repeat(5 << 20), ..Content::default() };
    let _written = rig.store.append("q", Append::of(&batch(&[large.clone(), large]))).unwrap();
    let held = [claim(&rig, "q", "a", 1).0, claim(&rig, "q", "a", 1).0].concat();
    rig.clock.advance(30_000);
    assert_eq!(claim(&rig, "q", "b", 2).0.len(), 1);
    assert_eq!(ack(&rig, "q", "a", &held), 1);
}

#[test]
fn a_lease_that_a_restart_ended_stays_ended() {
    let mut rig = Rig::new();
    rig.put("q", queue(Durability::Fsync, |_| {}));
    rig.append("q", 1);
    claim(&rig, "q", "a", 1);
    rig.store.commit().unwrap();
    rig.cut_power();
    rig.put("q", queue(Durability::Fsync, |it| it.leases_durable = true));
    rig.cut_power();
    assert_eq!(claim(&rig, "q", "b", 1).0[0].deliveries, 2);
}

#[test]
fn a_worker_that_waits_while_another_claim_reads_the_only_job_is_told_when_to_look_again() {
    let rig = Rig::new();
    rig.put("jobs", queue(Durability::Disk, |_| {}));
    rig.append("jobs", 1);
    let mut meanwhile = None;
    let first = rig
        .store
        .claim("jobs", Claim::by("a"), |_, _| meanwhile = Some(claim(&rig, "jobs", "b", 1).1));
    let meanwhile = meanwhile.unwrap();
    assert_eq!((meanwhile.count, meanwhile.queue.ready, meanwhile.queue.in_flight), (0, 0, 1));
    assert!(meanwhile.next_due_in.unwrap() <= first.unwrap().next_due_in.unwrap());
}
