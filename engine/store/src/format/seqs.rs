//! A set of seqs, stored as a Roaring bitmap.

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use topics_protocol::Seq;

/// A set of seqs, at about a bit each and far less in runs. A clone shares it until one changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SeqSet(Arc<RoaringTreemap>);

impl From<RoaringTreemap> for SeqSet {
    fn from(mut seqs: RoaringTreemap) -> Self {
        seqs.optimize();
        SeqSet(seqs.into())
    }
}

impl SeqSet {
    pub fn of(seqs: impl IntoIterator<Item = Seq>) -> Self {
        RoaringTreemap::from_iter(seqs.into_iter().map(|seq| seq.0)).into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Seq> {
        self.0.iter().map(Seq)
    }

    #[inline]
    pub fn contains(&self, seq: Seq) -> bool {
        !self.is_empty() && self.0.contains(seq.0)
    }

    /// How many lie above `cursor`, up to `through`.
    pub fn count(&self, cursor: Seq, through: Seq) -> u64 {
        self.0.range_cardinality(cursor.next().0..=through.0)
    }

    /// Whether all the seqs above `cursor`, up to `through`, are here.
    #[inline]
    pub fn cover(&self, cursor: Seq, through: Seq) -> bool {
        through <= cursor || self.0.contains_range(cursor.next().0..=through.0)
    }

    /// The lowest and the highest.
    pub fn bounds(&self) -> Option<(Seq, Seq)> {
        Some((Seq(self.0.min()?), Seq(self.0.max()?)))
    }

    /// The lowest of those above `cursor`.
    pub fn first_above(&self, cursor: Seq) -> Option<Seq> {
        self.above(cursor).next()
    }

    /// Those above `cursor`, ascending.
    pub fn above(&self, cursor: Seq) -> impl Iterator<Item = Seq> {
        let mut seqs = self.0.iter();
        seqs.advance_to(cursor.next().0);
        seqs.map(Seq).skip_while(move |seq| *seq <= cursor)
    }

    pub fn first(&self) -> Option<Seq> {
        self.0.min().map(Seq)
    }

    /// Those that are in `other` too.
    pub fn among(&self, other: &SeqSet) -> SeqSet {
        SeqSet((&*self.0 & &*other.0).into())
    }

    pub fn insert(&mut self, seq: Seq) {
        Arc::make_mut(&mut self.0).insert(seq.0);
    }

    #[inline]
    pub fn remove(&mut self, seq: Seq) {
        if self.contains(seq) {
            Arc::make_mut(&mut self.0).remove(seq.0);
        }
    }

    pub fn remove_all(&mut self, seqs: &SeqSet) {
        if !self.is_empty() {
            *Arc::make_mut(&mut self.0) -= &*seqs.0;
        }
    }

    /// The lowest and the highest of those above `cursor`, up to `through`.
    pub fn bounds_within(&self, cursor: Seq, through: Seq) -> Option<(Seq, Seq)> {
        let below = self.0.rank(cursor.0);
        let reached = self.0.rank(through.0);
        (below < reached)
            .then(|| Some((Seq(self.0.select(below)?), Seq(self.0.select(reached - 1)?))))?
    }

    /// Moves `cursor` up over the unbroken run of these that follows it.
    pub fn pass(&self, cursor: Seq) -> Seq {
        cursor.plus(longest(|length| self.cover(cursor, cursor.plus(length))))
    }

    /// Moves `seq` down over the unbroken run of these that ends at it.
    pub fn pass_down(&self, seq: Seq) -> Seq {
        let below = |length| Seq(seq.0.saturating_sub(length));
        below(longest(|length| length <= seq.0 && self.cover(below(length), seq)))
    }

    pub fn add(&mut self, more: &SeqSet) {
        if !more.is_empty() {
            *Arc::make_mut(&mut self.0) |= &*more.0;
        }
    }

    pub fn subtract_from(&self, seqs: &mut RoaringTreemap) {
        *seqs -= &*self.0;
    }

    /// Takes out, and returns, the seqs that are no higher than `floor` or are among `removed`.
    pub fn take_dead(&mut self, floor: Seq, removed: &SeqSet) -> SeqSet {
        let mut live = &*self.0 - &*removed.0;
        live.remove_range(..=floor.0);
        let dead = &*self.0 - &live;
        *self = SeqSet(live.into());
        SeqSet(dead.into())
    }

    /// Stores long runs as runs. Adding a few at a time leaves them as bits.
    pub fn compact(&mut self) {
        if !self.is_empty() {
            Arc::make_mut(&mut self.0).optimize();
        }
    }

    pub fn drop_within(&mut self, first: Seq, last: Seq) {
        if !self.is_empty() {
            Arc::make_mut(&mut self.0).remove_range(first.0..=last.0);
        }
    }

    pub fn drop_through(&mut self, seq: Seq) {
        if self.0.min().is_some_and(|lowest| lowest <= seq.0) {
            Arc::make_mut(&mut self.0).remove_range(..=seq.0);
        }
    }
}

/// The greatest length that `holds`, given that every shorter one does.
fn longest(holds: impl Fn(u64) -> bool) -> u64 {
    let mut length = 0;
    let mut step = 1;
    while holds(length + step) {
        length += step;
        step *= 2;
    }
    while step > 1 {
        step /= 2;
        length += if holds(length + step) { step } else { 0 };
    }
    length
}

// On disk it is Roaring's portable format.
impl Serialize for SeqSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for SeqSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seqs = RoaringTreemap::deserialize_from(<&[u8]>::deserialize(deserializer)?);
        Ok(SeqSet(seqs.map_err(de::Error::custom)?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_any_length_is_passed_exactly_both_ways() {
        for length in (0..70).chain([65_536, 1_000_003]) {
            let mut seqs = RoaringTreemap::from_iter([5, 12 + length]);
            seqs.insert_range(11..11 + length);
            let seqs = SeqSet::from(seqs);
            assert_eq!(
                (seqs.pass(Seq(10)), seqs.pass_down(Seq(10 + length))),
                (Seq(10 + length), Seq(10))
            );
        }
    }
}
