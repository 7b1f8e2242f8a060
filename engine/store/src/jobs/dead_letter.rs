//! Moving a job whose deliveries are used up. The copy and the removal share one frame.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::RawValue;
use topics_protocol::{Durability, Seq, TopicConfig};

use super::choose::{BegunClaim, ChosenJob, Outcome, chunks_of};
use super::claim::Claim;
use super::error::QueueError;
use super::leases::{Job, LeaseHolder};
use super::pool::Pool;
use super::queue::LeasePolicy;
use crate::core::{State, Store};
use crate::format::{Batch, OwnedItem, Record, SeqSet, TopicId, Totals};
use crate::limits::Creator;
use crate::log::Urgency;
use crate::topic::{Append, Topic};

/// How soon a job that its dead letter could not take is looked at again.
pub(crate) const RETRY_MS: u64 = 1000;
/// The most that the provenance adds to a job's meta, apart from the queue's name.
const PROVENANCE_BYTES: u64 = 120;
const GROUP_FIELD: &str = "$dead_letter_group";
const REASON_FIELD: &str = "$dead_letter_reason";

/// What a queue's dead letter can still take.
pub(crate) struct DeadLetterRoom {
    free: Totals,
    added_bytes: u64,
}

impl DeadLetterRoom {
    pub fn in_dead_letter(
        state: &State,
        pool: Pool<'_>,
        lease_policy: &LeasePolicy,
    ) -> DeadLetterRoom {
        let free =
            match lease_policy.dead_letter.as_ref().and_then(|name| state.catalog.named(name)) {
                Some(dead) if dead.is_ephemeral() => Totals::default(),
                Some(dead) => dead.room(),
                None => Totals { records: u64::MAX, bytes: u64::MAX },
            };
        let group_bytes = pool.group.map_or(0, |name| GROUP_FIELD.len() + name.len() + 6);
        DeadLetterRoom {
            free,
            added_bytes: PROVENANCE_BYTES + (pool.topic.len() + group_bytes) as u64,
        }
    }

    fn size(&self, job: &Job) -> u64 {
        let reason_bytes =
            job.last_error().map_or(0, |reason| json!({REASON_FIELD: reason}).to_string().len());
        job.size_bytes.unwrap_or(0) + self.added_bytes + reason_bytes as u64
    }

    pub fn fits(&self, job: &Job) -> bool {
        Totals::one(self.size(job)).fits_in(self.free)
    }

    pub fn fill(&mut self, job: &Job) {
        self.free = self.free.room_after(Totals::one(self.size(job)));
    }
}

pub(crate) struct DeadJob {
    seq: Seq,
    job: Job,
    copy: Batch,
}

impl DeadJob {
    pub fn new(pool: Pool<'_>, seq: Seq, job: &Job, record: Record<'_>) -> Self {
        let mut provenance = json!({
            "$dead_letter_from": pool.topic,
            "$dead_letter_src_seq": seq.to_string(),
            "$dead_letter_deliveries": job.deliveries.to_string(),
        });
        if let Some(group) = pool.group {
            provenance[GROUP_FIELD] = group.into();
        }
        if let Some(reason) = job.last_error() {
            provenance[REASON_FIELD] = reason.into();
        }
        let mut copy = Batch::default();
        copy.push(Record { meta: &with_fields(record.meta, &provenance.to_string()), ..record });
        DeadJob { seq, job: job.clone(), copy }
    }
}

/// Adds the fields of one JSON object to another, whose own text is kept as it is. Only a job that
/// has been a dead letter before has its meta written anew, so that no key stands twice, and none is from that time.
fn with_fields(meta: &[u8], added: &str) -> Vec<u8> {
    let fields =
        |text| serde_json::from_slice::<BTreeMap<String, &RawValue>>(text).unwrap_or_default();
    let mut own = fields(meta);
    let new = fields(added.as_bytes());
    if new.keys().any(|key| own.contains_key(key)) {
        own.retain(|key, _| ![GROUP_FIELD, REASON_FIELD].contains(&key.as_str()));
        own.extend(new);
        return serde_json::to_vec(&own).unwrap_or_default();
    }
    match meta.strip_suffix(b"}").filter(|open| open.len() > 1) {
        Some(open) => [open, b",", &added.as_bytes()[1..]].concat(),
        None => added.into(),
    }
}

impl Store {
    /// Moves jobs that a nack has just given up on. Any that it cannot move now are left for a claim.
    pub(crate) fn dead_letter_now(
        &self,
        (id, pool): (TopicId, Pool<'_>),
        seqs: &[Seq],
        now_ms: u64,
    ) -> Result<(), QueueError> {
        let mut left = seqs.len() + 1;
        loop {
            let (chosen, chunks) = self.lock().with_pool((id, pool), now_ms, |topic, queue| {
                let due =
                    Vec::from_iter(seqs.iter().copied().filter(|seq| queue.leases.is_due(*seq)));
                // One round reads only so much.
                let is_stuck = std::mem::replace(&mut left, due.len()) == due.len();
                let set_aside = |seq| {
                    let holder = LeaseHolder { node: "".into(), lease: self.new_lease_id() };
                    let before = queue
                        .leases
                        .get(seq)
                        .filter(|job| {
                            !is_stuck && job.failure.as_ref().is_some_and(|it| it.is_final)
                        })?
                        .clone();
                    queue.leases.set_aside(seq, holder.lease);
                    let job = Job { due_ms: now_ms + RETRY_MS, holder: Some(holder), ..before };
                    Some(ChosenJob {
                        seq,
                        job,
                        is_exhausted: true,
                        is_alone: false,
                        outcome: Outcome::NotDelivered,
                    })
                };
                let chosen = Vec::from_iter(due.into_iter().filter_map(set_aside));
                let chunks = chunks_of(topic, &chosen);
                (chosen, chunks)
            })?;
            if chosen.is_empty() {
                return Ok(());
            }
            let begun = BegunClaim {
                topic: id,
                chosen,
                chunks,
                change: None,
                left_jobs_for_others: false,
                failure: None,
            };
            let _claimed =
                self.carry_out(pool, Claim::by(""), begun, false, &mut |_, _, _| {}, now_ms)?;
        }
    }

    /// Moves the job to the dead letter. If that cannot take it, the job is looked at again soon.
    pub(crate) fn dead_letter(&self, (id, pool): (TopicId, Pool<'_>), dead: DeadJob, now_ms: u64) {
        let name = self
            .lock()
            .catalog
            .get(id)
            .and_then(|topic| topic.lease_policy(pool.group).dead_letter);
        let mut state = self.lock_for_append(name.as_deref().unwrap_or_default(), now_ms);
        let queue = state.catalog.get(id).and_then(|topic| topic.jobs(pool.group));
        if !queue.is_some_and(|queue| queue.leases.is_still_set_aside(dead.seq, &dead.job)) {
            return;
        }
        let moved =
            name.and_then(|name| self.move_job(&mut state, (id, pool), &name, &dead, now_ms));
        if moved.is_none()
            && let Some(topic) = state.catalog.get(id)
        {
            let waiting = Job { due_ms: now_ms + RETRY_MS, holder: None, ..dead.job };
            let op = pool.lease_op(topic, vec![(dead.seq, waiting)]);
            state.log_and_apply(&[op], Urgency::Never);
        }
    }

    fn move_job(
        &self,
        state: &mut State,
        (id, pool): (TopicId, Pool<'_>),
        name: &str,
        dead: &DeadJob,
        now_ms: u64,
    ) -> Option<()> {
        // It may have become `ephemeral` since it was named, and would lose the job at a restart.
        if state.catalog.named(name).is_some_and(Topic::is_ephemeral) {
            return None;
        }
        let queue = state.catalog.get(id)?;
        let class = queue.config.durability;
        let mut config =
            TopicConfig::of(if class == Durability::Fsync { class } else { Durability::Disk });
        config.await_archive = queue.config.await_archive && state.archive.is_some();
        let removal =
            pool.finish_op(queue, SeqSet::of([dead.seq]), Totals::one(dead.job.size_bytes?), 1);
        let creator = Creator {
            name: state.catalog.owners.of(&OwnedItem::Topic(id)).cloned(),
            ..Creator::default()
        };
        let append =
            Append { create_with: Some(&config), creator: &creator, ..Append::of(&dead.copy) };
        self.append_with(state, name, append, None, Some((removal, Urgency::of(class))), now_ms)
            .ok()
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn provenance_is_added_once_and_the_rest_is_untouched() {
        let merged = |meta: &str| {
            String::from_utf8(with_fields(meta.as_bytes(), r#"{"$k":"new"}"#)).unwrap()
        };
        assert_eq!([merged(""), merged("{}")], [r#"{"$k":"new"}"#; 2]);
        assert_eq!(merged(r#"{"z":1.50,"a":2}"#), r#"{"z":1.50,"a":2,"$k":"new"}"#);
        assert_eq!(merged(r#"{"$k":"old","z":1.50}"#), r#"{"$k":"new","z":1.50}"#);
    }
}
