//! What the model cannot see of groups: claims in flight, cut logs, RAM topics and estimates.

use topics_protocol::{Durability, GroupConfig, Reason, Seq, Start, TopicConfig};
use topics_store::{Claim, Pool, QueueError};

use crate::queues::{ack, claim, queue};
use crate::rig::{Rig, config};

pub fn join<'a>(rig: &Rig, topic: &'a str, group: &'a str) -> Pool<'a> {
    let _made = rig.store.use_group(topic, group, Seq::ZERO, false).unwrap();
    rig.store.commit().unwrap();
    Pool { topic, group: Some(group) }
}

#[test]
fn a_claim_that_a_crash_cut_off_is_not_settled_by_a_later_ones_ack() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Fsync));
    rig.append("t", 3);
    let pool = join(&rig, "t", "g");
    let overtaken = rig.store.claim(pool, Claim::by("slow"), |_, _| {
        assert_eq!(ack(&rig, pool, "quick", &claim(&rig, pool, "quick", 1).0), 1);
        rig.store.commit().unwrap();
    });
    assert_eq!(overtaken.unwrap().count, 1);
    rig.cut_power();
    assert_eq!(Vec::from_iter(claim(&rig, pool, "next", 9).0.iter().map(|it| it.seq.0)), [1, 3]);
}

#[test]
fn wherever_the_log_is_cut_a_dead_record_is_either_pending_or_a_dead_letter() {
    let outcomes = Vec::from_iter((0..1200).step_by(11).map(|kept_bytes| {
        let (mut rig, mut config) = (Rig::new(), GroupConfig::default());
        (config.max_deliveries, config.dead_letter) = (Some(1), Some("dead".into()));
        rig.put("t", TopicConfig::of(Durability::Fsync));
        rig.append("t", 2);
        let _made = rig.store.put_group("t", "g", config, Start::Earliest).unwrap();
        let pool = Pool { topic: "t", group: Some("g") };
        claim(&rig, pool, "a", 2);
        rig.store.commit().unwrap();
        rig.clock.advance(30_000);
        claim(&rig, pool, "a", 2);
        rig.store.write_log().unwrap();
        rig.disk.cut_power_keeping(kept_bytes);
        rig.reopen().unwrap();
        let dead = rig.store.topic("dead").map_or(0, |state| state.count);
        assert_eq!(rig.store.group("t", "g").unwrap().lag + dead, 2);
        dead
    }));
    assert!([0, 1, 2].iter().all(|dead| outcomes.contains(dead)));
}

#[test]
fn a_restart_charges_an_ephemeral_topics_group_with_what_it_had_not_settled() {
    let mut rig = Rig::new();
    rig.put("t", TopicConfig::of(Durability::Ephemeral));
    let pool = join(&rig, "t", "g");
    rig.append("t", 5);
    ack(&rig, pool, "a", &claim(&rig, pool, "a", 3).0[..2]);
    rig.store.close().unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.store.group("t", "g").unwrap().lost_records, 3);
    let told = claim(&rig, pool, "a", 1).1.tombstone.unwrap();
    assert_eq!((told.gap_from, told.gap_to, told.reason), (Seq(3), Seq(5), Reason::Restart));
}

#[test]
fn the_time_to_loss_is_the_sooner_of_the_ttl_and_the_cap_at_the_present_rate() {
    let rig = Rig::new();
    rig.put("t", config(Durability::Disk, |it| (it.cap_records, it.ttl_ms) = (1000, 500_000)));
    join(&rig, "t", "g");
    let seconds = || rig.store.group("t", "g").unwrap().seconds_to_loss;
    assert_eq!(seconds(), None);
    for _ in 0..40 {
        rig.append("t", 10);
        rig.clock.advance(1000);
    }
    rig.store.flush().unwrap();
    assert_eq!(seconds(), Some(60.0));
    rig.clock.advance(360_000);
    assert_eq!(seconds(), Some(100.0));
    // The quiet before a burst does not hide it.
    rig.append("t", 200);
    assert_eq!(seconds(), Some(2.0));
}

#[test]
fn a_topics_groups_leave_leases_for_others_and_give_theirs_back() {
    let rig = Rig::with(|options| options.max_leases = 6);
    rig.put("t", TopicConfig::of(Durability::Disk));
    rig.put("q", queue(Durability::Disk, |_| {}));
    for topic in ["t", "q"] {
        rig.append(topic, 5);
    }
    let [first, second] = ["a", "b"].map(|group| join(&rig, "t", group));
    assert_eq!(claim(&rig, first, "w", 5).1.count, 3);
    let refused = rig.store.claim(second, Claim::by("w"), |_, _| {});
    assert!(matches!(refused, Err(QueueError::TooManyLeases { max: 6 })));
    assert_eq!(claim(&rig, "q", "w", 2).1.count, 2);
    let _forgotten = rig.store.delete_group("t", "a").unwrap();
    assert_eq!(claim(&rig, second, "w", 5).1.count, 2);
}
