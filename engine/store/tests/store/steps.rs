//! Acks that append, and retention that waits for groups.

use topics_protocol::{Durability, GroupConfig, Reason, Seq, Start, TopicConfig};
use topics_store::{Append, AppendError, Output, Settle, Settled, Settlement};

use crate::queues::{ack, claim, queue};
use crate::rig::{Content, Rig, batch, config, filler};

fn ack_into(rig: &Rig, topics: &[&str]) -> Settled {
    let batch = batch(&filler(1));
    let outputs = Vec::from_iter(topics.iter().map(|topic| Output::new(topic, Append::of(&batch))));
    let seqs = [(claim(rig, "q", "w", 1).0[0].seq, None)];
    let mut settlement = Settlement::new("w", &seqs, Settle::Ack);
    settlement.outputs = &outputs;
    rig.store.settle_with("q".into(), settlement).unwrap()
}

fn with_a_job() -> Rig {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Fsync, |_| {}));
    rig.put("a", TopicConfig::of(Durability::Memory));
    rig.put("b", TopicConfig::of(Durability::Fsync));
    rig.append("q", 1);
    rig
}

#[test]
fn an_output_shows_only_once_the_strictest_topic_of_its_step_is_safe() {
    let rig = with_a_job();
    let settled = ack_into(&rig, &["a", "a", "q"]);
    assert_eq!(settled.written, [1, 2, 2].map(|seq| Some((Seq(seq), Seq(seq)))));
    assert_eq!(
        (rig.read_all("a", 0).records.len(), settled.ticket.outcome().is_some()),
        (0, false)
    );
    rig.store.commit().unwrap();
    assert_eq!((rig.read_all("a", 0).records.len(), settled.ticket.outcome().is_some()), (2, true));
    rig.check_against_log();
}

#[test]
fn wherever_the_log_is_cut_a_step_has_happened_whole_or_not_at_all() {
    let mut outcomes = std::collections::BTreeSet::new();
    for kept_bytes in (0..600).step_by(5) {
        let mut rig = with_a_job();
        let _settled = ack_into(&rig, &["a", "b"]);
        rig.store.write_log().unwrap();
        rig.disk.cut_power_keeping(kept_bytes);
        rig.reopen().unwrap();
        outcomes.insert(["q", "a", "b"].map(|topic| rig.read_all(topic, 0).records.len()));
    }
    assert_eq!(Vec::from_iter(outcomes), [[0, 1, 1], [1, 0, 0]]);
}

fn protected(change: impl FnOnce(&mut TopicConfig)) -> Rig {
    let rig = Rig::new();
    rig.put(
        "t",
        config(Durability::Fsync, |it| {
            it.protect_unread = true;
            change(it);
        }),
    );
    for (name, declared) in [("quick", true), ("slow", true), ("casual", false)] {
        let mut config = GroupConfig::default();
        config.declared = declared;
        let _put = rig.store.put_group("t", name, config, Start::Earliest).unwrap();
    }
    rig
}

fn commit(rig: &Rig, group: &str, seq: u64) {
    let _committed = rig.store.use_group("t", group, Seq(seq), true).unwrap();
    rig.store.commit().unwrap();
}

#[test]
fn a_cap_that_unread_records_fill_refuses_writes_until_the_slowest_declared_group_moves() {
    for by_bytes in [false, true] {
        let mut rig =
            protected(|it| if by_bytes { it.cap_bytes = 1000 } else { it.cap_records = 10 });
        rig.append("t", 10);
        commit(&rig, "quick", 10);
        rig.store.flush().unwrap();
        rig.cut_power();
        let is_refused = |count| matches!(rig.try_append("t", count), Err(AppendError::FullOfUnread { group, .. }) if group == "slow");
        assert!(is_refused(1));
        assert!(matches!(rig.try_append("t", 11), Err(AppendError::NeverFits { .. })));
        assert_eq!(rig.store.group("t", "slow").unwrap().cap_used, Some(1.0));
        commit(&rig, "slow", 3);
        (0..3).for_each(|_| _ = rig.append("t", 1));
        assert!(is_refused(1));
        assert_eq!(rig.read_all("t", 0).gaps, [(1, 3, Reason::Cap)]);
        assert_eq!(
            ["slow", "casual"].map(|it| rig.store.group("t", it).unwrap().lost_records),
            [0, 3]
        );
    }
}

#[test]
fn the_ttl_waits_for_declared_groups_and_its_ceiling_does_not() {
    let rig = protected(|it| (it.ttl_ms, it.ttl_ceiling_ms) = (1000, 5000));
    rig.append("t", 6);
    commit(&rig, "quick", 6);
    commit(&rig, "slow", 2);
    rig.clock.advance(2000);
    assert_eq!(rig.read_all("t", 0).gaps, [(1, 2, Reason::Ttl)]);
    assert_eq!(rig.store.group("t", "slow").unwrap().seconds_to_loss, Some(3.0));
    commit(&rig, "slow", 4);
    assert_eq!(rig.store.topic("t").unwrap().count, 2);
    rig.clock.advance(3000);
    assert_eq!(rig.read_all("t", 4).gaps, [(5, 6, Reason::Ttl)]);
    assert_eq!(rig.store.group("t", "slow").unwrap().lost_records, 2);
}

#[test]
fn a_router_waits_for_room_beside_unread_records() {
    let rig = protected(|it| it.cap_records = 5);
    rig.put("source", TopicConfig::of(Durability::Fsync));
    rig.route("source", "t", |_| {});
    rig.append("source", 8);
    rig.forward();
    assert_eq!(rig.store.topic("t").unwrap().head_seq, Seq(5));
    ["quick", "slow"].iter().for_each(|group| commit(&rig, group, 5));
    rig.forward();
    assert_eq!(rig.store.topic("t").unwrap().head_seq, Seq(8));
}

#[test]
fn on_an_fsync_queue_a_tags_next_job_goes_out_only_once_the_last_ack_is_synced() {
    let rig = Rig::new();
    rig.put("q", queue(Durability::Fsync, |it| it.ordered = true));
    let job = Content { tag: Some("a".into()), ..Content::default() };
    let _appended = rig.store.append("q", Append::of(&batch(&[job.clone(), job]))).unwrap();
    rig.store.commit().unwrap();
    let (first, claimed) = claim(&rig, "q", "w", 2);
    assert_eq!((first.len(), claimed.ticket.waits()), (1, false));
    ack(&rig, "q", "w", &first);
    let (second, claimed) = claim(&rig, "q", "w", 2);
    assert_eq!((second.len(), claimed.ticket.waits()), (1, true));
}
