//! The list of topics that a router's copy has come through, which is stored at the end of the
//! record.

use topics_protocol::Seq;

use super::block::StampedRecord;
use super::codec;
use super::ids::TopicId;
use super::record::{Ending, Record};

/// Where a copy has been: its seq in the topic that it was written to, and then the id of each
/// topic that it has left, as varints. No topic stands in it twice.
#[derive(Default)]
pub(crate) struct Trail(Vec<u8>);

impl Trail {
    /// Becomes the trail of a copy of `stamped`, which is in `source`.
    pub fn leave(&mut self, source: TopicId, stamped: &StampedRecord<'_>) {
        self.0.clear();
        match Record::decode_with_ending(&mut stamped.as_run().encoded) {
            Some((_, Ending::Trail(earlier))) => self.0.extend_from_slice(earlier),
            _ => codec::encode_into(&mut self.0, &stamped.seq),
        }
        codec::encode_into(&mut self.0, &source);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Names the record, whichever way its copies went.
    pub fn origin(&self) -> Option<(Seq, TopicId)> {
        codec::take(&mut self.bytes()).ok()
    }

    pub fn passes_through(&self, topic: TopicId) -> bool {
        let mut rest = self.bytes();
        let _ = codec::take::<Seq>(&mut rest);
        while !rest.is_empty()
            && let Ok(left) = codec::take::<TopicId>(&mut rest)
        {
            if left == topic {
                return true;
            }
        }
        false
    }
}
