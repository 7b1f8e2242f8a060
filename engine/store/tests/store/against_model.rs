//! Random histories, with the store held to the model at every answer.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{collection, option};
use topics_protocol::{Compression, Discard, Durability, RouterConfig, Seq, TagMatch, TopicConfig};
use topics_store::{Append, AppendError, Clock, Configure, Read, Remove, Route};

use crate::model::{Paged, Router, Topic, Written};
use crate::rig::{Content, Rig, Stored, batch, config};

pub const NAMES: &[&str] = &["a", "b", "c"];
pub const CLASSES: &[Durability] =
    &[Durability::Ephemeral, Durability::Memory, Durability::Disk, Durability::Fsync];

/// A fixed seed unless `PROPTEST_RNG_SEED` names another. `PROPTEST_CASES` runs more.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

#[derive(Clone, Debug)]
enum Step {
    Put(&'static str, TopicConfig),
    Append(&'static str, Vec<Content>, Option<u8>),
    Read {
        name: &'static str,
        cursor: Index,
        limit: u64,
        max_bytes: u64,
        skip: Vec<String>,
    },
    Remove {
        name: &'static str,
        above: Option<Index>,
        below: Option<Index>,
        tag: Option<TagMatch>,
    },
    Delete(&'static str),
    /// Points the one router somewhere, maybe with a backfill.
    Route(RouterConfig, Option<Index>),
    Forward,
    Erase,
    Wait(i64),
    Flush,
    Rewrite,
    Sweep,
    Stop,
    Crash,
}

fn configs() -> impl Strategy<Value = TopicConfig> {
    let limits = (select(&[0, 0, 50, 400][..]), select(&[0, 0, 1, 7, 60][..]), 0..4u64);
    let flags = (prop::bool::weighted(0.2), prop::bool::weighted(0.8), select(&[0, 90, 9000][..]));
    (select(CLASSES), limits, flags).prop_map(
        |(class, (ttl, cap, bytes), (reject, dedupe, window))| {
            config(class, |config| {
                (config.ttl_ms, config.cap_records) = (ttl, cap);
                config.cap_bytes = bytes.saturating_sub(1) * 700;
                config.discard = if reject { Discard::Reject } else { Discard::Old };
                (config.dedupe_node, config.idempotency_window_ms) = (dedupe, window);
                config.compression = if dedupe { Compression::Zstd } else { Compression::None };
            })
        },
    )
}

fn steps() -> impl Strategy<Value = Step> {
    let word = || select(&["", "x", "xx", "y"][..]).prop_map(String::from);
    let size = prop_oneof![9 => 0..40usize, 1 => 100..500usize];
    let content = (size, word(), option::of(word()), option::of(word()))
        .prop_map(|(size, meta, tag, node)| Content { data: ".".repeat(size), meta, tag, node });
    let tag = prop_oneof![word().prop_map(TagMatch::Equal), word().prop_map(TagMatch::Prefix)];
    let ends = (0..3usize, 1..3usize)
        .prop_map(|(at, on)| RouterConfig::between(NAMES[at], NAMES[(at + on) % 3]));
    let router = (ends, option::weighted(0.4, tag.clone()), any::<[bool; 2]>()).prop_map(
        |(mut config, filter, kept)| {
            (config.filter, [config.preserve_tag, config.preserve_node]) = (filter, kept);
            config
        },
    );
    let bound = || option::of(any::<Index>());
    let batch = prop_oneof![9 => collection::vec(content.clone(), 1..6), 1 => collection::vec(content, 20..70)];
    let page = (any::<Index>(), 1..40u64, 1..2000u64, collection::vec(word(), 0..2));
    prop_oneof![
        4 => (select(NAMES), configs()).prop_map(|(name, config)| Step::Put(name, config)),
        24 => (select(NAMES), batch, option::weighted(0.3, 0..4u8))
            .prop_map(|(name, batch, key)| Step::Append(name, batch, key)),
        8 => (select(NAMES), page).prop_map(|(name, (cursor, limit, max_bytes, skip))| {
            Step::Read { name, cursor, limit, max_bytes, skip }
        }),
        5 => (select(NAMES), bound(), bound(), option::weighted(0.7, tag))
            .prop_map(|(name, above, below, tag)| Step::Remove { name, above, below, tag }),
        1 => select(NAMES).prop_map(Step::Delete),
        2 => (router, bound()).prop_map(|(config, backfill)| Step::Route(config, backfill)),
        6 => Just(Step::Forward),
        1 => Just(Step::Erase),
        6 => prop_oneof![15 => 1..60i64, 1 => Just(60_000)].prop_map(Step::Wait),
        10 => Just(Step::Flush),
        3 => Just(Step::Rewrite),
        2 => Just(Step::Sweep),
        1 => Just(Step::Stop),
        2 => Just(Step::Crash),
    ]
}

struct Pair {
    rig: Rig,
    topics: BTreeMap<&'static str, Topic>,
    deleted: BTreeMap<&'static str, Topic>,
    router: Option<Router>,
    /// The data that has been copied, which a delete in one topic does not erase.
    copied: BTreeSet<String>,
    /// The records that were deleted on purpose.
    purged: Vec<Stored>,
    written: u64,
}

impl Pair {
    fn run(&mut self, step: Step) {
        match step {
            Step::Put(name, config) => self.put(name, config),
            Step::Append(name, mut contents, key) => {
                for content in &mut contents {
                    self.written += 1;
                    content.data += &format!("<{}>", self.written);
                }
                self.append(name, &contents, key);
            }
            Step::Remove { name, above, below, tag } => self.remove(name, above, below, tag),
            Step::Route(config, backfill) => self.route(config, backfill),
            Step::Forward => self.forward(),
            Step::Erase => {
                self.rig.erase();
                for record in
                    self.purged.iter().filter(|it| !self.copied.contains(&it.content.data))
                {
                    let mark = record.content.data.trim_start_matches('.');
                    assert!(!self.rig.disk.holds(mark), "{record:?} is still on disk");
                }
            }
            Step::Read { name, cursor, limit, max_bytes, skip } => {
                let cursors = self.topics.get(name).map_or(vec![0], Topic::cursors);
                let mut read = Read::above(Seq(*cursor.get(&cursors)));
                (read.limit, read.max_bytes, read.skip_nodes) = (limit, max_bytes, &skip);
                self.compare(name, read);
            }
            Step::Delete(name) => {
                let deleted = self.rig.store.delete_topic(name, false).unwrap().deleted;
                self.rig.store.commit().unwrap();
                assert_eq!(deleted, self.topics.contains_key(name));
                self.purged
                    .extend(self.topics.get(name).into_iter().flat_map(|it| it.live.clone()));
                self.deleted.extend(self.topics.remove_entry(name));
                self.router.take_if(|it| it.config.source == name || it.config.dest == name);
            }
            Step::Wait(ms) => self.rig.clock.advance(ms),
            Step::Flush => self.rig.store.flush().unwrap(),
            Step::Rewrite => _ = self.rig.store.rewrite().unwrap(),
            Step::Sweep => self.rig.store.sweep(),
            Step::Stop => self.restart(true),
            Step::Crash => self.restart(false),
        }
        let now = self.rig.clock.now_ms();
        self.topics.values_mut().for_each(|topic| topic.settle(now));
    }

    fn put(&mut self, name: &'static str, config: TopicConfig) {
        let mut dry_run = Configure::to(config.clone());
        dry_run.dry_run = true;
        let foretold = self.rig.store.configure(name, dry_run).unwrap();
        assert_eq!(foretold.created, !self.topics.contains_key(name));
        self.rig.put(name, config.clone());

        let new = || Topic::new(config.clone(), self.deleted.remove(name));
        let topic = self.topics.entry(name).or_insert_with(new);
        let (records, bytes) = (topic.live.len(), topic.bytes());
        topic.config = config;
        topic.settle(self.rig.clock.now_ms());
        let dropped = ((records - topic.live.len()) as u64, bytes - topic.bytes());
        assert_eq!((foretold.would_drop.records, foretold.would_drop.bytes), dropped);
    }

    fn append(&mut self, name: &'static str, contents: &[Content], key: Option<u8>) {
        let (batch, config) = (batch(contents), TopicConfig::default());
        let mut append = Append::of(&batch);
        append.idempotency_key = key.as_ref().map(std::slice::from_ref);
        append.create_with = Some(&config);
        let written = match self.rig.store.append(name, append) {
            Ok(done) => {
                assert_eq!(done.created, !self.topics.contains_key(name));
                if done.ticket.waits() {
                    self.rig.store.commit().unwrap();
                }
                done.ticket.outcome().unwrap().unwrap();
                Written::At {
                    first: done.first_seq.0,
                    last: done.last_seq.0,
                    deduped: done.deduped,
                }
            }
            Err(AppendError::Full { .. }) => Written::Full,
            Err(AppendError::NeverFits { .. }) => Written::NeverFits,
            Err(error) => panic!("{error}"),
        };
        let new = || Topic::new(config, self.deleted.remove(name));
        let topic = self.topics.entry(name).or_insert_with(new);
        assert_eq!(written, topic.append(contents, key, self.rig.clock.now_ms()));
    }

    fn remove(
        &mut self,
        name: &str,
        above: Option<Index>,
        below: Option<Index>,
        tag: Option<TagMatch>,
    ) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let seq = |index: Index| Seq(*index.get(&topic.cursors()));
        let mut remove = Remove::default();
        (remove.above, remove.below, remove.tag) =
            (above.map_or(Seq::ZERO, seq), below.map(seq), tag);
        let done = self.rig.store.remove(name, &remove).unwrap();
        self.rig.store.commit().unwrap();
        let removed = topic.remove(&remove);
        assert_eq!((done.records, done.state.bytes), (removed.len() as u64, topic.bytes()));
        self.purged.extend(removed);
    }

    fn route(&mut self, config: RouterConfig, backfill: Option<Index>) {
        let source = self.topics.get(&*config.source);
        let mut route = Route::to(config.clone());
        route.backfill_above = (backfill.zip(source))
            .map(|(index, source)| Seq(source.head.min(*index.get(&source.cursors()))));
        let start = route.backfill_above.map(|seq| seq.0).or(source.map(|source| source.head));
        let (created, _) = self.rig.store.put_router("r", route, |_| true).unwrap();
        self.rig.store.commit().unwrap();
        assert_eq!(created, self.router.is_none());

        for name in NAMES.iter().filter(|name| config.source == **name || config.dest == **name) {
            let new = || Topic::new(TopicConfig::default(), self.deleted.remove(name));
            self.topics.entry(name).or_insert_with(new);
        }
        let old = self.router.take();
        let forwarded = old.as_ref().map_or(0, |old| old.forwarded);
        let kept = old.filter(|old| old.config.source == config.source).map(|old| old.cursor);
        self.router = Some(Router { config, cursor: kept.or(start).unwrap_or(0), forwarded });
    }

    fn forward(&mut self) {
        // It ends a pause whose cause has gone from the source.
        self.rig.store.sweep();
        self.rig.forward();
        let mut paused = false;
        if let Some(router) = &mut self.router {
            let source = self.topics[&*router.config.source].clone();
            let dest = self.topics.get_mut(&*router.config.dest).unwrap();
            let head = dest.head;
            paused = router.forward(&source, dest, self.rig.clock.now_ms());
            self.copied.extend(
                dest.live.iter().filter(|it| it.seq > head).map(|it| it.content.data.clone()),
            );
        }
        assert_eq!(
            self.rig.store.router("r").map(|it| (
                it.config,
                it.forwarded_total,
                it.paused.is_some()
            )),
            self.router.as_ref().map(|it| (it.config.clone(), it.forwarded, paused))
        );
    }

    fn restart(&mut self, clean: bool) {
        for (name, topic) in &self.topics {
            // What nobody saw evicted from RAM goes with the process instead; the model cannot tell.
            if topic.config.durability == Durability::Ephemeral {
                self.rig.store.topic(name);
            }
        }
        if clean { self.rig.store.close() } else { self.rig.store.commit() }.unwrap();
        self.rig.cut_power();
        for (name, topic) in &mut self.topics {
            let head = self.rig.store.topic(name).unwrap().head_seq.0;
            let may_jump = !clean && topic.config.durability != Durability::Fsync;
            assert!(head == topic.head || may_jump && head > topic.head, "{name} is at {head}");
            let (page, _) = self.rig.page(name, Read::above(Seq(topic.earliest() - 1))).unwrap();
            let counted = page.tombstone.map_or(0, |tombstone| tombstone.missed_estimate);
            let counted = counted.saturating_sub(topic.lost_mid_log());
            topic.restart(head, if clean { topic.live.len() as u64 } else { counted });
        }
    }

    fn compare(&self, name: &str, read: Read<'_>) {
        let mut paged = self.rig.page(name, read).ok().map(|(page, records)| Paged {
            tombstone: page.tombstone,
            records,
            next_cursor: page.next_cursor.0,
            lag: page.lag,
        });
        let topic = self.topics.get(name);
        let expected = topic.map(|topic| topic.read(read));
        let exact = expected.as_ref().and_then(|page| page.tombstone);
        // Among deletes, a range may open on a deleted seq, and its count may fall short.
        if let Some((told, exact)) =
            paged.as_mut().and_then(|page| page.tombstone.as_mut()).zip(exact)
            && topic.is_some_and(|topic| topic.has_estimates)
        {
            assert!(read.cursor < told.gap_from && told.gap_from <= exact.gap_from);
            assert!(told.missed_estimate <= exact.missed_estimate);
            (told.gap_from, told.missed_estimate) = (exact.gap_from, exact.missed_estimate);
        }
        assert_eq!(paged, expected, "{name} from {}", read.cursor);

        let state = self.rig.store.topic(name);
        assert_eq!(
            state.map(|it| (it.head_seq.0, it.earliest_seq.0, it.count, it.bytes, it.config)),
            topic.map(|it| (
                it.head,
                it.earliest(),
                it.live.len() as u64,
                it.bytes(),
                it.config.clone()
            ))
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_store_answers_as_the_model_does_through_reopenings(steps in collection::vec(steps(), 1..150)) {
        let mut pair = Pair { rig: Rig::new(), topics: BTreeMap::new(), deleted: BTreeMap::new(), router: None, copied: BTreeSet::new(), purged: Vec::new(), written: 0 };
        steps.into_iter().for_each(|step| pair.run(step));
        for (name, topic) in &pair.topics {
            for cursor in topic.cursors() {
                let mut read = Read::above(Seq(cursor));
                read.limit = 2;
                pair.compare(name, read);
            }
        }
    }
}
