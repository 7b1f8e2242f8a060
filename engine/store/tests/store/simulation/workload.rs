//! The topics, and the requests on them. Any request may fail, and then promises nothing.

use fastrand::Rng;
use topics_protocol::relay::Attempt;
use topics_protocol::{Compression, Durability, GroupConfig, Seq, Start, TopicConfig, TopicType};
use topics_store::{Append, Claim, Configure, Pool, PreviousReply, Settle};

use super::audit::{audit, read_all};
use super::ledger::{Answer, Ledger};
use super::steps;
use crate::against_model::CLASSES;
use crate::queues::queue;
use crate::rig::{Content, Rig, batch, config, tagged};

pub const CAP: u64 = 40;
pub const RECORD_BYTES: usize = 40;
/// Each has a cap and a group. The first changes class, and the others are named for theirs.
pub const LOGS: [&str; 4] = ["shifting", "memory", "disk", "fsync"];
/// `churning` is deleted now and then, or deletes itself, and `source` is routed to `copy`.
const OTHERS: [&str; 4] = ["jobs", "churning", "source", "events"];

fn capped(class: Durability) -> TopicConfig {
    config(class, |it| {
        (it.cap_records, it.ttl_ms) = (CAP, if class == Durability::Disk { 100_000 } else { 0 });
        // So the one that changes class changes this too.
        if matches!(class, Durability::Fsync | Durability::Memory) {
            it.compression = Compression::Zstd;
        }
    })
}

pub fn declare(rig: &Rig) {
    for (name, class) in LOGS.iter().zip(CLASSES) {
        rig.put(name, capped(*class));
        // Two of the groups hand their records out of order.
        let mut group = GroupConfig::default();
        (group.ordered, group.fair) = (Some(*name == "fsync"), Some(*name == "shifting"));
        let _put = rig.store.put_group(name, "g", group, Start::Earliest).unwrap();
    }
    rig.put(
        "jobs",
        queue(Durability::Fsync, |it| {
            (it.max_deliveries, it.dead_letter) = (2, Some("dead".into()))
        }),
    );
    rig.put("events", config(Durability::Disk, |it| it.kind = TopicType::Events));
    for name in ["dead", "source", "copy"] {
        rig.put(name, TopicConfig::of(Durability::Fsync));
    }
    steps::declare(rig);
    for (source, dest) in
        [("memory", "disk"), ("disk", "shifting"), ("disk", "fsync"), ("source", "copy")]
    {
        rig.route(source, dest, |_| {});
    }
    // So that no damage to the log undoes any of this.
    rig.store.flush().unwrap();
}

pub fn request(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    let (log, other) = (LOGS[rng.usize(..4)], OTHERS[rng.usize(..4)]);
    match rng.u32(..120) {
        100.. => steps::request(rig, rng, ledger),
        ..35 => append(rig, log, rng.usize(1..12), ledger),
        35..52 => append(rig, other, rng.usize(1..4), ledger),
        52..56 => {
            _ = rig.store.configure("shifting", Configure::to(capped(CLASSES[rng.usize(..4)])))
        }
        56..63 => remove(rig, log, &rng.u32(..5).to_string(), ledger),
        63..65 => _ = rig.store.delete_topic("churning", false),
        65..68 => {
            // No router copies this topic's own records.
            let known = ledger.of("fsync");
            let own = known
                .removed
                .iter()
                .filter_map(|seq| known.records.get(seq))
                .filter(|it| it.starts_with("fsync"));
            let answer = Answer::Erased(own.cloned().collect());
            ledger.awaited.push((rig.store.erase(), "fsync", answer));
        }
        68..78 => work(rig, Pool { topic: log, group: Some("g") }, 0, rng, ledger),
        78..88 => work(rig, "jobs".into(), 0, rng, ledger),
        88..92 => commit(rig, log, rng, ledger),
        92..96 => resend(rig, rng, ledger),
        _ => _ = audit(rig, log, ledger),
    }
}

fn append(rig: &Rig, topic: &'static str, count: usize, ledger: &mut Ledger) {
    let unique = |_| {
        ledger.written += 1;
        let data = format!("{topic:-<20}{:020}", ledger.written);
        Content { data, tag: Some((ledger.written % 5).to_string()), ..Content::default() }
    };
    let contents: Vec<_> = (0..count).map(unique).collect();
    let (batch, mut config) = (batch(&contents), TopicConfig::default());
    if ledger.written.is_multiple_of(2) {
        (config.ttl_ms, config.delete_when_idle_ms) = (1, 1);
    }
    let mut append = Append::of(&batch);
    append.create_with = (topic == "churning").then_some(&config);
    if LOGS.contains(&topic) {
        ledger.tried.drain(..ledger.tried.len().saturating_sub(7));
        let number = ledger.written;
        let answered_below = ledger.tried.front().map_or(number, |it| it.2.number);
        append.attempt = Some(Attempt { producer: 1, number, answered_below, is_resend: false });
        ledger.tried.extend(append.attempt.map(|attempt| (topic, contents.clone(), attempt)));
    }
    let key = ledger.written.to_le_bytes();
    append.idempotency_key = ledger.written.is_multiple_of(5).then_some(&key[..]);
    // As on a sidecar's channel, where one that is declined comes again by itself.
    let at_once = ledger
        .written
        .is_multiple_of(3)
        .then(|| rig.store.append_each(&[(topic, append)]).remove(0));
    if let Some(done) = at_once.flatten().or_else(|| rig.store.append(topic, append).ok()) {
        assert!(
            done.first_seq.0 > ledger.of(topic).highest,
            "{topic} issues {} again",
            done.first_seq
        );
        let data = contents.into_iter().map(|content| content.data).collect();
        ledger.awaited.push((done.ticket, topic, Answer::Appended(done.first_seq.0, data)));
    }
}

/// Whatever has happened since the first try, records that are there must not be appended again.
fn resend(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    let Some((topic, contents, attempt)) = rng.choice(&ledger.tried).cloned() else { return };
    let stored =
        read_all(rig, topic).unwrap().records.into_iter().find(|it| it.content == contents[0]);
    let batch = batch(&contents);
    let mut append = Append::of(&batch);
    append.attempt = Some(Attempt { is_resend: true, ..attempt });
    if let Ok(done) = rig.store.append(topic, append) {
        assert!(stored.is_none_or(|it| it.seq == done.first_seq.0), "{topic} doubled an append");
        let data = contents.into_iter().map(|content| content.data).collect();
        ledger.awaited.push((done.ticket, topic, Answer::Appended(done.first_seq.0, data)));
    }
}

fn remove(rig: &Rig, topic: &'static str, tag: &str, ledger: &mut Ledger) {
    let records = read_all(rig, topic).unwrap().records.into_iter();
    let seqs = Vec::from_iter(
        records.filter(|it| it.content.tag.as_deref() == Some(tag)).map(|it| it.seq),
    );
    if let Ok(done) = rig.store.remove(topic, &tagged(tag)) {
        assert_eq!(done.records, seqs.len() as u64);
        ledger.of(topic).chosen.extend(&seqs);
        ledger.awaited.push((done.ticket, topic, Answer::Removed(seqs)));
    }
}

/// A claim reads its jobs outside the lock, where any other request or step can come between.
pub fn requests_during_a_claim(rig: &Rig, rng: &mut Rng, ledger: &mut Ledger) {
    let group = Pool { topic: LOGS[rng.usize(..4)], group: Some("g") };
    work(rig, if rng.bool() { group } else { "jobs".into() }, 4, rng, ledger);
}

/// Claims and settles some jobs. `interruptions` other things happen while the first is being read.
fn work(
    rig: &Rig,
    pool: Pool<'static>,
    mut interruptions: u32,
    rng: &mut Rng,
    ledger: &mut Ledger,
) {
    let (mut claim, mut seqs) = (Claim::by("w"), Vec::new());
    (claim.max, claim.lease_ms) = (rng.u64(1..8), Some(100));
    claim.max_bytes = if rng.u32(..4) == 0 { 2 * RECORD_BYTES as u64 } else { u64::MAX };
    (claim.will_confirm, claim.previous_reply) = (true, PreviousReply::MaybeLost);
    let claimed = rig.store.claim(pool, claim, |job, record| {
        ledger.of(pool.topic).learn(job.seq.0, str::from_utf8(record.data).unwrap());
        ledger.exhausted.extend((pool.group.is_none() && job.deliveries >= 2).then_some(job.seq.0));
        seqs.extend(rng.bool().then_some((job.seq, Some(job.lease_id))));
        for _ in 0..std::mem::take(&mut interruptions) {
            match rng.u32(..5) {
                0 => _ = rig.store.flush(),
                1 => rig.check_against_log(),
                2 => work(rig, pool, 0, rng, ledger),
                _ => request(rig, rng, ledger),
            }
        }
    });
    // The other half of the tombstones are lost on their way.
    if let Some(gap) = claimed.ok().and_then(|claimed| claimed.tombstone).filter(|_| rng.bool()) {
        ledger.of(pool.topic).told.push((gap.gap_from.0, gap.gap_to.0));
        let _ = rig.store.confirm_tombstone(pool, gap.gap_to);
    }
    if rng.u32(..8) == 0 {
        let _ = rig.store.settle(pool, "w", &seqs, Settle::Release { delay_ms: 0 });
        return;
    }
    if let Ok(acked) = rig.store.settle(pool, "w", &seqs, Settle::Ack) {
        let (known, seqs) =
            (ledger.of(pool.topic), Vec::from_iter(acked.done.iter().map(|seq| seq.0)));
        let (chosen, answer): (_, fn(_) -> _) = match pool.group {
            Some(_) => (&mut known.chosen_by_group, Answer::Settled),
            None => (&mut known.chosen, Answer::Removed),
        };
        chosen.extend(&seqs);
        ledger.awaited.push((acked.ticket, pool.topic, answer(seqs)));
    }
}

fn commit(rig: &Rig, topic: &'static str, rng: &mut Rng, ledger: &mut Ledger) {
    let mut seqs = Vec::from_iter(audit(rig, topic, ledger).iter().map(|record| record.seq));
    seqs.truncate(rng.usize(..20));
    if let Some(&last) = seqs.last()
        && let Ok((_, ticket)) = rig.store.use_group(topic, "g", Seq(last), true)
    {
        let known = ledger.of(topic);
        known.committed = known.committed.max(last);
        ledger.awaited.push((ticket, topic, Answer::Settled(seqs)));
    }
}
