//! The seqs that wait in one lane, lowest first, at a byte or two each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use topics_protocol::Seq;

#[derive(Debug, Default)]
pub(crate) struct Line {
    /// The first and the last of those that came in order.
    ends: Option<(Seq, Seq)>,
    /// The step from each of those to the next, seven bits to a byte.
    steps: VecDeque<u8>,
    /// Those that came after a higher one, such as a scheduled job.
    late: BinaryHeap<Reverse<Seq>>,
    count: u64,
}

impl Line {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.steps.capacity() + self.late.capacity() * size_of::<Seq>()) as u64
    }

    pub fn first(&self) -> Option<Seq> {
        self.ends.map(|(first, _)| first).into_iter().chain(self.late.peek().map(|seq| seq.0)).min()
    }

    pub fn push(&mut self, seq: Seq) {
        self.count += 1;
        match &mut self.ends {
            None => self.ends = Some((seq, seq)),
            Some((_, last)) if seq <= *last => self.late.push(Reverse(seq)),
            Some((_, last)) => {
                let mut step = seq.since(std::mem::replace(last, seq));
                while step >= 0x80 {
                    self.steps.push_back(step as u8 | 0x80);
                    step >>= 7;
                }
                self.steps.push_back(step as u8);
            }
        }
    }

    pub fn drop_first(&mut self) {
        let Some(lowest) = self.first() else { return };
        self.count -= 1;
        match &mut self.ends {
            Some((first, last)) if *first == lowest && first == last => self.ends = None,
            Some((first, _)) if *first == lowest => {
                let mut shift = 0;
                while let Some(byte) = self.steps.pop_front() {
                    *first = first.plus(u64::from(byte & 0x7f) << shift);
                    shift += 7;
                    if byte < 0x80 {
                        break;
                    }
                }
            }
            _ => _ = self.late.pop(),
        }
        if self.memory_bytes() > 1024 + 32 * self.count {
            self.steps.shrink_to_fit();
            self.late.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seqs_leave_in_order_however_they_came() {
        let mut seqs = [5, 6, 134, 2, 1 << 40, 134, 7, (1 << 40) + 128];
        let mut line = Line::default();
        seqs.iter().for_each(|seq| line.push(Seq(*seq)));
        seqs.sort_unstable();
        for seq in seqs {
            assert_eq!(line.first(), Some(Seq(seq)));
            line.drop_first();
        }
        assert_eq!((line.first(), line.count()), (None, 0));
    }
}
