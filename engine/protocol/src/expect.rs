//! The condition of an append, which lets writers race without a lock.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ApiError, Seq, Whole};

/// Nothing is written unless this holds. It has head_seq, or else tag and last_seq.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpectRequest {
    /// The topic's head.
    head_seq: Option<Whole<u64>>,
    tag: Option<String>,
    /// The newest live record with that tag, or 0 for none.
    last_seq: Option<Whole<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expect {
    Head(Seq),
    /// The seq of the tag's newest live record, or zero for none.
    Newest(String, Seq),
}

impl ExpectRequest {
    pub fn resolve(self) -> Result<Expect, ApiError> {
        match (self.head_seq, self.tag, self.last_seq) {
            (Some(head), None, None) => Ok(Expect::Head(Seq(head.0))),
            (None, Some(tag), Some(last)) => Ok(Expect::Newest(tag, Seq(last.0))),
            _ => Err(ApiError::invalid("expect takes head_seq, or else both tag and last_seq")),
        }
    }
}
