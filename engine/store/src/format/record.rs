//! A record is four varint lengths (data, meta, tag + 1, node + 1) and then those four fields.
//! A length of zero means that the field is absent. The last length is doubled; if it is odd, the
//! record is a router's copy, and ends with a varint length and its [trail](super::Trail). If that
//! length is zero, the record is a scheduled job instead, and ends with its [`Due`] (u64, little-endian).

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

/// When a queue's job may first be claimed.
// It is stored doubled, plus one for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Due {
    /// This many milliseconds after it is appended.
    After(u64),
    At(u64),
}

impl Due {
    /// The time, for a job that was appended at `ts`.
    pub(crate) fn counted_from(self, ts: u64) -> u64 {
        match self {
            Due::After(delay_ms) => ts.saturating_add(delay_ms),
            Due::At(due_ms) => due_ms,
        }
    }

    fn encode(self) -> [u8; 8] {
        let (Due::After(ms) | Due::At(ms)) = self;
        (ms.saturating_mul(2) & !1 | u64::from(matches!(self, Due::At(_)))).to_le_bytes()
    }

    fn decode(bytes: [u8; 8]) -> Due {
        let stored = u64::from_le_bytes(bytes);
        if stored % 2 == 1 { Due::At(stored / 2) } else { Due::After(stored / 2) }
    }
}

/// What follows a record's four fields.
#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    None,
    Trail(&'a [u8]),
    Due(Due),
}

impl<'a> Record<'a> {
    /// What the record counts for against `cap_bytes`.
    pub fn size_bytes(&self) -> u64 {
        (self.data.len() + self.meta.len()) as u64
    }

    /// Takes one record off the front of `input`. `None` if it is malformed.
    #[inline(always)]
    pub(crate) fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some(Record::decode_with_ending(input)?.0)
    }

    #[inline(always)]
    pub(crate) fn decode_with_ending(input: &mut &'a [u8]) -> Option<(Self, Ending<'a>)> {
        let [data, meta, tag, last] = match input.split_first_chunk::<4>() {
            // Where all four lengths are below 128, they are read at once.
            Some((lengths, rest)) if u32::from_le_bytes(*lengths) & 0x8080_8080 == 0 => {
                *input = rest;
                lengths.map(usize::from)
            }
            _ => {
                [take_varint(input)?, take_varint(input)?, take_varint(input)?, take_varint(input)?]
            }
        };
        let data = input.split_off(..data)?;
        let meta = input.split_off(..meta)?;
        let mut optional = |length: usize| match length.checked_sub(1) {
            Some(length) => input.split_off(..length).map(Some),
            None => Some(None),
        };
        let record = Record { data, meta, tag: optional(tag)?, node: optional(last / 2)? };
        if last % 2 == 0 {
            return Some((record, Ending::None));
        }
        let ending = match take_varint(input)? {
            0 => Ending::Due(Due::decode(input.split_off(..8)?.try_into().ok()?)),
            length => Ending::Trail(input.split_off(..length)?),
        };
        Some((record, ending))
    }
}

/// The records of one write, encoded before the store's lock is taken.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) encoded: Vec<u8>,
    pub(crate) totals: Totals,
    /// The records that have a time, each by its place in the batch.
    pub(crate) timed: Vec<(u64, Due)>,
}

impl Batch {
    pub fn with_capacity(bytes: usize) -> Self {
        Batch { encoded: Vec::with_capacity(bytes), ..Batch::default() }
    }

    pub fn push(&mut self, record: Record<'_>) {
        self.push_with_ending(record, Ending::None);
    }

    /// Adds a job that no claim gets before it is due.
    pub fn push_scheduled(&mut self, record: Record<'_>, due: Due) {
        self.timed.push((self.totals.records, due));
        self.push_with_ending(record, Ending::Due(due));
    }

    #[inline]
    pub(crate) fn push_with_ending(&mut self, record: Record<'_>, ending: Ending<'_>) {
        let optional = |field: Option<&[u8]>| field.map_or(0, |bytes| bytes.len() + 1);
        let Record { data, meta, tag, node } = record;
        let last = 2 * optional(node) + usize::from(!matches!(ending, Ending::None));
        for length in [data.len(), meta.len(), optional(tag), last] {
            put_varint(&mut self.encoded, length);
        }
        for field in [data, meta, tag.unwrap_or_default(), node.unwrap_or_default()] {
            // Most are empty, and even a copy of nothing is a call.
            if !field.is_empty() {
                self.encoded.extend_from_slice(field);
            }
        }
        match ending {
            Ending::None => {}
            Ending::Trail(trail) => {
                put_varint(&mut self.encoded, trail.len());
                self.encoded.extend_from_slice(trail);
            }
            Ending::Due(due) => {
                put_varint(&mut self.encoded, 0);
                self.encoded.extend_from_slice(&due.encode());
            }
        }
        self.totals = self.totals + Totals::one(record.size_bytes());
    }
}

#[inline]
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
