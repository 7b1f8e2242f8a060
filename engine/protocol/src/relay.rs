//! What a sidecar adds to a request, so that it can safely send it again, and what the operator adds.

use std::fmt;
use std::str::FromStr;

use crate::ApiError;
use crate::name::is_name;

/// On an append, or on an ack or a commit that appends: an [`Attempt`]. A WebSocket's `publish` has it as the field `attempt`.
pub const ATTEMPT_HEADER: &str = "topics-attempt";
/// The most entries in the `append` of an ack or a commit. Such a request's attempt stands for this many
/// numbers, one for each entry.
pub const MAX_OUTPUTS: u64 = 16;
/// On a delete: no record above this seq goes.
pub const THROUGH_HEADER: &str = "topics-through-seq";
/// On a watch, with any value: its response has this header too, with the id that it starts from.
/// On a WebSocket: a `moved` message tells when a cursor has passed records that are not sent.
pub const START_HEADER: &str = "topics-start";

/// On a claim or a work stream, with any value: the sender confirms each tombstone that it gets, and
/// one that it does not confirm is given again. A claim's response has it too, with the `gap_to` of
/// its tombstone. On an ack: the tombstone with this `gap_to` has arrived.
pub const TOMBSTONE_HEADER: &str = "topics-tombstone";
/// On the `PUT` of a topic or a group, as `true`: none of this name existed before the last recovery.
/// It is a header so that an engine which does not know it takes the request all the same.
pub const IS_NEW_HEADER: &str = "topics-is-new";

/// If a POST to this path and query is an append with nothing unusual in it: its topic, and `return_seqs`.
pub fn plain_append(target: &str) -> Option<(&str, bool)> {
    let rest = target.strip_prefix("/v0/topics/")?;
    let (topic, return_seqs) = match rest.strip_suffix("?return_seqs=false") {
        Some(topic) => (topic, false),
        None => (rest.strip_suffix("?return_seqs=true").unwrap_or(rest), true),
    };
    // No name holds one of `/`, `?` and `%`.
    is_name(topic).then_some((topic, return_seqs))
}

/// One try at an append, written `producer/number/answered_below`, then `/again` if it is a resend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// Random, and in hexadecimal.
    pub producer: u128,
    /// The same for every try at one append.
    pub number: u64,
    /// The producer will send no lower number again.
    pub answered_below: u64,
    /// Whether an earlier try may have arrived.
    pub is_resend: bool,
}

impl fmt::Display for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attempt { producer, number, answered_below, is_resend } = *self;
        let again = if is_resend { "/again" } else { "" };
        write!(formatter, "{producer:x}/{number}/{answered_below}{again}")
    }
}

impl FromStr for Attempt {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        let parse = || {
            let first_try = text.strip_suffix("/again");
            let mut fields = first_try.unwrap_or(text).splitn(3, '/');
            let producer = u128::from_str_radix(fields.next()?, 16).ok()?;
            let number = fields.next()?.parse().ok()?;
            let answered_below = fields.next()?.parse().ok()?;
            let attempt =
                Attempt { producer, number, answered_below, is_resend: first_try.is_some() };
            (answered_below <= number).then_some(attempt)
        };
        let expected = "an attempt is producer/number/answered_below, the last at most the number";
        parse().ok_or_else(|| ApiError::invalid(expected))
    }
}
