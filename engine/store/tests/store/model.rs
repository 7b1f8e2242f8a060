//! What a topic should do, written as plainly as possible: lists, and eviction one by one.

use std::collections::BTreeMap;

use topics_protocol::{
    Discard, Durability, Reason, RouterConfig, Seq, TagMatch, Tombstone, TopicConfig,
};
use topics_store::{Read, Remove};

use crate::rig::{Content, Stored};

#[derive(Clone, Copy, Debug)]
struct Lost {
    from: u64,
    to: u64,
    reason: Reason,
    records: u64,
}

#[derive(Debug, PartialEq)]
pub enum Written {
    At { first: u64, last: u64, deduped: bool },
    Full,
    NeverFits,
}

#[derive(Debug, PartialEq)]
pub struct Paged {
    pub tombstone: Option<Tombstone>,
    pub records: Vec<Stored>,
    pub next_cursor: u64,
    pub lag: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Topic {
    pub config: TopicConfig,
    pub head: u64,
    pub live: Vec<Stored>,
    /// Whether any record was ever deleted, here or in a topic whose losses were routed here.
    pub has_estimates: bool,
    origin: u64,
    last_ts: u64,
    lost: Vec<Lost>,
    keys: BTreeMap<u8, (u64, u64, u64)>,
}

fn size(content: &Content) -> u64 {
    (content.data.len() + content.meta.len()) as u64
}

fn matches(filter: Option<&TagMatch>, content: &Content) -> bool {
    let tag = content.tag.as_deref();
    match filter {
        Some(TagMatch::Equal(wanted)) => tag == Some(wanted),
        Some(TagMatch::Prefix(prefix)) => tag.is_some_and(|tag| tag.starts_with(prefix)),
        None => true,
    }
}

pub struct Router {
    pub config: RouterConfig,
    pub cursor: u64,
    pub forwarded: u64,
}

impl Router {
    /// Copies records one by one, and says whether it ended in a pause.
    pub fn forward(&mut self, source: &Topic, dest: &mut Topic, now: u64) -> bool {
        while self.cursor < source.head {
            let mut read = Read::above(Seq(self.cursor));
            (read.limit, read.max_bytes) = (u64::MAX, u64::MAX);
            let Paged { tombstone, mut records, next_cursor, .. } = source.read(read);
            records.retain(|it| matches(self.config.filter.as_ref(), &it.content));
            let fits = |dest: &Topic, content| {
                dest.config.discard == Discard::Old
                    || !dest.exceeds(dest.live.len() as u64 + 1, dest.bytes() + size(content))
            };
            if let Some(lost) = tombstone {
                if records.first().is_some_and(|first| !fits(dest, &first.content)) {
                    return true;
                }
                dest.head += 1;
                dest.has_estimates |= source.has_estimates;
                let records = if self.config.filter.is_some() { 0 } else { lost.missed_estimate };
                dest.lost.push(Lost {
                    from: dest.head,
                    to: dest.head,
                    reason: Reason::SourceTrim,
                    records,
                });
            }
            for Stored { seq, content, .. } in &records {
                if !fits(dest, content) {
                    self.cursor = seq - 1;
                    return true;
                }
                let tag = content.tag.clone().filter(|_| self.config.preserve_tag);
                let node = content.node.clone().filter(|_| self.config.preserve_node);
                dest.append(&[Content { tag, node, ..content.clone() }], None, now);
                self.forwarded += 1;
            }
            self.cursor = next_cursor;
        }
        false
    }
}

impl Topic {
    pub fn new(config: TopicConfig, deleted: Option<Topic>) -> Self {
        let Some(old) = deleted.filter(|old| old.head > 0) else {
            return Topic { config, ..Topic::default() };
        };
        let lost = |from, to, records| Lost { from, to, reason: Reason::Recreated, records };
        let (head, held) = (old.head + 1, old.live.len() as u64);
        let lost = vec![lost(1, old.earliest() - 1, 0), lost(old.earliest(), head, held)];
        Topic { config, head, origin: head, lost, ..Topic::default() }
    }

    pub fn earliest(&self) -> u64 {
        self.live.first().map_or(self.head + 1, |record| record.seq)
    }

    pub fn bytes(&self) -> u64 {
        self.live.iter().map(|record| size(&record.content)).sum()
    }

    fn exceeds(&self, records: u64, bytes: u64) -> bool {
        let TopicConfig { cap_records, cap_bytes, .. } = self.config;
        cap_records > 0 && records > cap_records || cap_bytes > 0 && bytes > cap_bytes
    }

    fn evict_while(&mut self, reason: Reason, must_go: impl Fn(&Topic) -> bool) {
        while !self.live.is_empty() && must_go(self) {
            let seq = self.live.remove(0).seq;
            self.lost.push(Lost { from: seq, to: seq, reason, records: 1 });
        }
    }

    pub fn settle(&mut self, now: u64) {
        let TopicConfig { ttl_ms, discard, idempotency_window_ms, .. } = self.config;
        let expired_at =
            |time| move |topic: &Topic| ttl_ms > 0 && topic.live[0].ts + ttl_ms <= time;
        self.evict_while(Reason::Ttl, expired_at(self.last_ts));
        self.evict_while(Reason::Cap, |topic| {
            discard == Discard::Old && topic.exceeds(topic.live.len() as u64, topic.bytes())
        });
        self.evict_while(Reason::Ttl, expired_at(now));
        self.keys.retain(|_, (_, _, ts)| *ts + idempotency_window_ms > now);
    }

    pub fn append(&mut self, contents: &[Content], key: Option<u8>, now: u64) -> Written {
        if let Some(&(first, last, _)) = key.and_then(|key| self.keys.get(&key)) {
            return Written::At { first, last, deduped: true };
        }
        let (records, bytes) = (contents.len() as u64, contents.iter().map(size).sum());
        if self.config.discard == Discard::Reject {
            if self.exceeds(records, bytes) {
                return Written::NeverFits;
            } else if self.exceeds(records + self.live.len() as u64, bytes + self.bytes()) {
                return Written::Full;
            }
        }
        let (first, last) = (self.head + 1, self.head + records);
        let stored =
            |(seq, content): (u64, &Content)| Stored { seq, ts: now, content: content.clone() };
        self.live.extend((first..).zip(contents).map(stored));
        self.keys.extend(key.map(|key| (key, (first, last, now))));
        (self.head, self.last_ts) = (last, now);
        Written::At { first, last, deduped: false }
    }

    pub fn remove(&mut self, remove: &Remove) -> Vec<Stored> {
        let chosen = |record: &mut Stored| {
            matches(remove.tag.as_ref(), &record.content)
                && record.seq > remove.above.0
                && remove.below.is_none_or(|it| record.seq < it.0)
        };
        let removed = Vec::from_iter(self.live.extract_if(.., chosen));
        self.has_estimates |= !removed.is_empty();
        removed
    }

    /// The process has started again, with this head. Of records that were only in RAM, it knows
    /// that the first `remembered` existed.
    pub fn restart(&mut self, head: u64, remembered: u64) {
        let ephemeral = self.config.durability == Durability::Ephemeral;
        if ephemeral {
            let first_forgotten = self.lost.len() + remembered as usize;
            self.evict_while(Reason::Restart, |_| true);
            self.lost[first_forgotten..].iter_mut().for_each(|lost| lost.records = 0);
            self.keys.clear();
        }
        let reason = if ephemeral { Reason::Restart } else { Reason::Crash };
        self.lost.push(Lost { from: self.head + 1, to: head, reason, records: 0 });
        self.head = head;
    }

    /// The records that the gaps among the live ones stand for.
    pub fn lost_mid_log(&self) -> u64 {
        self.lost.iter().filter(|lost| lost.from > self.earliest()).map(|lost| lost.records).sum()
    }

    fn is_lost(&self, seq: u64) -> bool {
        self.lost.iter().any(|lost| (lost.from..=lost.to).contains(&seq))
    }

    /// All that was lost between `cursor` and the seq `end`.
    fn tombstone(&self, cursor: u64, end: u64) -> Option<Tombstone> {
        let ahead = self.lost.iter().map(|lost| {
            let passed = (cursor + 1).saturating_sub(lost.from);
            Lost { from: lost.from + passed, records: lost.records.saturating_sub(passed), ..*lost }
        });
        let ahead = Vec::from_iter(ahead.filter(|lost| lost.from <= lost.to && lost.to < end));
        let (from, to) =
            (ahead.iter().map(|it| it.from).min()?, ahead.iter().map(|it| it.to).max()?);
        let mixed = ahead.iter().any(|lost| lost.reason != ahead[0].reason);
        let reason = if mixed { Reason::Mixed } else { ahead[0].reason };
        let missed_estimate = ahead.iter().map(|lost| lost.records).sum();
        let [gap_from, gap_to, earliest_seq, head_seq] = [from, to, to + 1, self.head].map(Seq);
        Some(Tombstone { gap_from, gap_to, reason, missed_estimate, earliest_seq, head_seq })
    }

    pub fn read(&self, read: Read<'_>) -> Paged {
        let cursor = if read.cursor.0 == 0 { self.origin } else { read.cursor.0 };
        let from_elsewhere = (cursor > self.head).then(|| Tombstone {
            gap_from: Seq(cursor + 1),
            gap_to: Seq(cursor + 1),
            reason: Reason::Recreated,
            missed_estimate: 0,
            earliest_seq: Seq(self.earliest()),
            head_seq: Seq(self.head),
        });
        let cursor = if cursor > self.head { self.earliest() - 1 } else { cursor };
        let next_live = |cursor| self.live.iter().find(|record| record.seq > cursor);
        let mut next_cursor = next_live(cursor).map_or(self.head, |record| record.seq - 1);
        let tombstone = from_elsewhere.or_else(|| self.tombstone(cursor, next_cursor + 1));
        let (mut records, mut bytes) = (Vec::new(), 0);
        while next_cursor < self.head && !self.is_lost(next_cursor + 1) {
            if let Some(record) = next_live(next_cursor).filter(|it| it.seq == next_cursor + 1) {
                let own =
                    record.content.node.as_ref().is_some_and(|it| read.skip_nodes.contains(it));
                let skipped = own && self.config.dedupe_node;
                bytes += if skipped { 0 } else { size(&record.content) };
                let too_large = !skipped && bytes > read.max_bytes && !records.is_empty();
                if too_large || records.len() as u64 == read.limit {
                    break;
                }
                records.extend((!skipped).then(|| record.clone()));
            }
            next_cursor += 1;
        }
        let lag = self.live.iter().filter(|record| record.seq > next_cursor).count() as u64;
        Paged { tombstone, records, next_cursor, lag }
    }

    /// Cursors worth reading from: around every record and every edge of a gap.
    pub fn cursors(&self) -> Vec<u64> {
        let edges = self.lost.iter().flat_map(|lost| [lost.from, lost.to]);
        let seqs = self.live.iter().map(|record| record.seq).chain(edges);
        [0, self.head / 2, self.head.saturating_sub(1), self.head, self.head + 3]
            .into_iter()
            .chain(seqs.map(|seq| seq.saturating_sub(1)))
            .collect()
    }
}
