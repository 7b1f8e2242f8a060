//! Around an allowed cycle, one record can reach a topic by several ways. A copy's trail stops it
//! from going round; this stops the second way, by remembering what has lately arrived. The news
//! of a loss travels too, and would go round for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use topics_protocol::{Seq, Tombstone};

use super::graph::{Router, Routers};
use crate::core::Catalog;
use crate::format::{Losses, Origins, TopicId};

/// What has reached one topic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arrivals {
    pub records: Origins,
    pub losses: Losses,
    /// Which of those losses each `source_trim` stands for.
    pub trims: BTreeMap<Seq, Losses>,
}

#[derive(Default)]
pub(crate) struct CycleGuard {
    /// The topics that lie behind a router with `allow_cycle`. Worked out when first needed.
    guarded: Option<BTreeSet<TopicId>>,
    /// For each of them: this generation, and the one before.
    arrived: [BTreeMap<TopicId, Arrivals>; 2],
    /// A wave is over when each of these routers has reached this seq.
    wave: Vec<(Arc<str>, Seq)>,
    waves_done: usize,
}

impl CycleGuard {
    pub fn graph_changed(&mut self) {
        self.guarded = Default::default();
        self.wave = Default::default();
        self.waves_done = Default::default();
    }

    fn of(&self, topic: TopicId) -> impl Iterator<Item = &Arrivals> {
        self.arrived.iter().filter_map(move |generation| generation.get(&topic))
    }
}

impl Routers {
    fn guarded(&mut self) -> &BTreeSet<TopicId> {
        let guarded = self.cycle_guard.guarded.take().unwrap_or_else(|| {
            let allowing = self.all().filter(|router| router.config.allow_cycle);
            self.downstream(allowing.map(|router| router.dest), "").into_keys().collect()
        });
        self.cycle_guard.guarded.insert(guarded)
    }

    /// The records that `dest` must not take again, if it is one of the topics that check.
    pub fn arrived_in(&mut self, dest: TopicId) -> Option<Vec<Origins>> {
        let checks = self.guarded().contains(&dest);
        checks.then(|| self.cycle_guard.of(dest).map(|arrived| arrived.records.clone()).collect())
    }

    pub(crate) fn note_records(&mut self, dest: TopicId, origins: &Origins) {
        for (origin, seqs) in origins {
            let arrived = self.cycle_guard.arrived[0].entry(dest).or_default();
            arrived.records.entry(*origin).or_default().add(seqs);
        }
    }

    pub(crate) fn note_trim(&mut self, dest: TopicId, seq: Seq, losses: &Losses) {
        if !losses.is_empty() {
            let arrived = self.cycle_guard.arrived[0].entry(dest).or_default();
            arrived.losses.extend(losses);
            arrived.trims.insert(seq, losses.clone());
        }
    }

    pub fn all_arrivals(&self) -> Vec<(TopicId, Arrivals)> {
        self.cycle_guard.arrived.iter().flatten().map(|(dest, it)| (*dest, it.clone())).collect()
    }
}

impl Catalog {
    /// The losses to note with the router's `source_trim` for `lost`, or `None` if they are only
    /// news that its destination has had.
    pub fn unreported_losses(&mut self, router: &Router, lost: Tombstone) -> Option<Losses> {
        let mut news = Losses::new();
        if !self.routers.guarded().contains(&router.dest) {
            return Some(news);
        }
        let cycle_guard = &self.routers.cycle_guard;
        let is_news = |loss: &&(TopicId, Seq)| {
            loss.0 != router.dest && !cycle_guard.of(router.dest).any(|it| it.losses.contains(loss))
        };
        let gaps = &self.get(router.source)?.gaps;
        for gap in gaps.all_between(lost.gap_from.previous(), lost.gap_to) {
            let passed_on =
                cycle_guard.of(router.source).find_map(|it| it.trims.get(&gap.gap_from));
            match passed_on.filter(|_| gap.gap_from == gap.gap_to) {
                Some(losses) => news.extend(losses.iter().filter(is_news)),
                None => _ = news.insert((router.source, gap.gap_to)),
            }
        }
        Some(news).filter(|news| !news.is_empty())
    }

    /// Each wave moves every copy that is under way one hop on. After as many waves as there are
    /// routers, none is left of what arrived before the first, and that can be forgotten.
    pub fn forget_old_arrivals(&mut self) {
        let passed = |(name, seq): &(Arc<str>, Seq)| {
            self.routers.get(name).is_none_or(|router| router.cursor >= *seq)
        };
        let CycleGuard { arrived, wave, .. } = &self.routers.cycle_guard;
        if arrived.iter().all(BTreeMap::is_empty) || !wave.iter().all(passed) {
            return;
        }
        let guarded = self.routers.guarded().clone();
        let wave = Vec::from_iter(self.routers.upstream(guarded).into_iter().map(|router| {
            (router.name.clone(), self.get(router.source).map_or(Seq::ZERO, |it| it.marks.head))
        }));
        let cycle_guard = &mut self.routers.cycle_guard;
        if cycle_guard.waves_done >= wave.len() {
            cycle_guard.arrived[1] = std::mem::take(&mut cycle_guard.arrived[0]);
            cycle_guard.waves_done = 0;
        }
        cycle_guard.wave = wave;
        cycle_guard.waves_done += 1;
    }
}
