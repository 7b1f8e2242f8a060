//! A record is four varint lengths (data, meta, tag + 1, node + 1) and then those four fields.
//! A length of zero means that the field is absent. The last length is doubled; if it is odd, the
//! record is a router's copy, and ends with a varint length and its [trail](super::Trail).

use super::span::Totals;

/// A record's content. `data` and `meta` are JSON text, which the store never looks into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub data: &'a [u8],
    /// Empty when there is none.
    pub meta: &'a [u8],
    pub tag: Option<&'a [u8]>,
    pub node: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// What the record counts for against `cap_bytes`.
    pub fn size_bytes(&self) -> u64 {
        (self.data.len() + self.meta.len()) as u64
    }

    /// Takes one record off the front of `input`. `None` if it is malformed.
    #[inline]
    pub(crate) fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some(Record::decode_with_trail(input)?.0)
    }

    #[inline]
    pub(crate) fn decode_with_trail(input: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let data = take_varint(input)?;
        let meta = take_varint(input)?;
        let tag = take_varint(input)?;
        let last = take_varint(input)?;
        let data = input.split_off(..data)?;
        let meta = input.split_off(..meta)?;
        let mut optional = |length: usize| match length.checked_sub(1) {
            Some(length) => input.split_off(..length).map(Some),
            None => Some(None),
        };
        let record = Record { data, meta, tag: optional(tag)?, node: optional(last / 2)? };
        let trail = if last % 2 == 1 { take_varint(input)? } else { 0 };
        Some((record, input.split_off(..trail)?))
    }
}

/// The records of one write, encoded before the store's lock is taken.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) encoded: Vec<u8>,
    pub(crate) totals: Totals,
}

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        Batch { encoded: Vec::with_capacity(bytes), totals: Totals::default() }
    }

    pub fn push(&mut self, record: Record<'_>) {
        self.push_with_trail(record, &[]);
    }

    #[inline]
    pub(crate) fn push_with_trail(&mut self, record: Record<'_>, trail: &[u8]) {
        let optional = |field: Option<&[u8]>| field.map_or(0, |bytes| bytes.len() + 1);
        let Record { data, meta, tag, node } = record;
        let last = 2 * optional(node) + usize::from(!trail.is_empty());
        for length in [data.len(), meta.len(), optional(tag), last] {
            put_varint(&mut self.encoded, length);
        }
        for field in [data, meta, tag.unwrap_or_default(), node.unwrap_or_default()] {
            self.encoded.extend_from_slice(field);
        }
        if !trail.is_empty() {
            put_varint(&mut self.encoded, trail.len());
            self.encoded.extend_from_slice(trail);
        }
        self.totals = self.totals + Totals::one(record.size_bytes());
    }
}

fn put_varint(output: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

#[inline]
fn take_varint(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *input.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
