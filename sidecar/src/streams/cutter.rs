//! Finds the events in an engine's stream.
//!
//! An event is held until it is whole, since half of one would be joined to the first event of the next
//! connection. One that there is no room for flows straight through instead, so that streams which
//! nobody reads hold up no other. A break in the middle of that one has to cut the app off too.

use bytes::Bytes;
use memchr::memmem;
use topics_service::budget::{Account, FREE_BYTES, Share, hold};

#[derive(Debug, PartialEq)]
pub enum Cut {
    /// A whole event, or else its start, which has all of its lines but the end of the last.
    Event(Bytes),
    /// More of the event that was begun.
    More(Bytes),
}

pub struct Cutter {
    /// What has arrived and has not been looked at.
    pub data: Bytes,
    begun: Vec<u8>,
    share: Share,
    is_mid_event: bool,
    ends_with_newline: bool,
}

impl Cutter {
    pub fn new(account: &Account) -> Self {
        Cutter {
            data: Default::default(),
            begun: Default::default(),
            share: account.empty(),
            is_mid_event: false,
            ends_with_newline: false,
        }
    }

    /// Whether the last cut left an event unfinished.
    pub fn is_mid_event(&self) -> bool {
        self.is_mid_event
    }

    /// `None` once it needs more data.
    pub fn next(&mut self) -> Option<Cut> {
        let straddles = self.ends_with_newline && *self.data.first()? == b'\n';
        let end =
            if straddles { Some(1) } else { memmem::find(&self.data, b"\n\n").map(|at| at + 2) };
        let part = self.data.split_to(end.unwrap_or(self.data.len()));
        self.ends_with_newline = *part.last()? == b'\n' && end.is_none();
        if self.is_mid_event {
            self.is_mid_event = end.is_none();
            return Some(Cut::More(part));
        } else if end.is_some() && self.begun.is_empty() {
            return Some(Cut::Event(part));
        }
        self.begun.extend_from_slice(&part);
        let fits = self.share.try_grow_to(self.begun.len().saturating_sub(FREE_BYTES) as u64);
        self.is_mid_event =
            end.is_none() && !fits && memmem::find(&self.begun, b"\ndata: ").is_some();
        (end.is_some() || self.is_mid_event).then(|| {
            let empty = self.share.account().empty();
            Cut::Event(hold(
                std::mem::take(&mut self.begun),
                std::mem::replace(&mut self.share, empty),
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use topics_service::budget::Budget;

    use super::*;

    /// Each cut, and whether it left an event unfinished.
    fn cut(text: &str, size: usize, budget_bytes: u64) -> Vec<(Cut, bool)> {
        let mut cutter = Cutter::new(&Budget::new("", budget_bytes).account("".into()));
        let mut cuts = Vec::new();
        for data in text.as_bytes().chunks(size) {
            cutter.data = Bytes::copy_from_slice(data);
            cuts.extend(std::iter::from_fn(|| Some((cutter.next()?, cutter.is_mid_event()))));
        }
        cuts
    }

    #[test]
    fn events_come_out_whole_however_their_bytes_arrive() {
        let whole = ["id: a\nevent: record\ndata: {}\n\n", ": hb 1\n\n"];
        let text = whole.concat() + "id: b\n";
        for size in 1..=text.len() {
            assert_eq!(cut(&text, size, 1), whole.map(|it| (Cut::Event(it.into()), false)));
        }
    }

    #[test]
    fn an_event_that_there_is_no_room_for_flows_through_and_the_next_is_whole_again() {
        let large = format!("id: a\ndata: {}\n\n", "x".repeat(2 * FREE_BYTES));
        assert_eq!(cut(&large, 100, 1 << 20), [(Cut::Event(large.clone().into()), false)]);
        for size in [1, 100, large.len() - 1] {
            let mut cuts = cut(&(large.clone() + ": hb\n\n"), size, 1);
            assert_eq!(cuts.pop(), Some((Cut::Event(": hb\n\n".into()), false)));
            assert!(matches!(cuts[..], [(Cut::Event(_), true), .., (Cut::More(_), false)]));
            let parts = cuts.into_iter().flat_map(|(Cut::Event(part) | Cut::More(part), _)| part);
            assert_eq!(Vec::from_iter(parts), large.as_bytes());
        }
    }
}
