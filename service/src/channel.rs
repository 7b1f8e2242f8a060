//! The append channel: one connection on which a sidecar sends an engine all of its pod's small appends.
//!
//! It begins as an HTTP upgrade. Each side then sends frames: a length (u32, little-endian), and that
//! many bytes of postcard. Whatever is waiting goes in one write, so a busy pod pays for one system call
//! and one lock where it would pay for dozens.
//!
//! The channel is only ever a quicker way. An engine declines any append that it cannot carry out at
//! once, and the sidecar then sends that one as a request. So errors, waits and retries have one
//! implementation, and an engine that has no channel simply refuses the upgrade.

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

pub const PATH: &str = "/v0/channel";
/// The `Upgrade` header's value. Frames are read by position, so any change to them needs a new one.
pub const PROTOCOL: &str = "topics-channel/1";
/// The most appends that one channel has unanswered.
pub const MAX_UNANSWERED: usize = 1024;
/// Enough for the largest append that is sent this way, and for a reply that lists its seqs.
const MAX_FRAME_BYTES: usize = 80 << 10;
/// No append that is sent this way has more records, so only a repeat's reply could list more seqs.
pub const MAX_LISTED_SEQS: u64 = 3000;
const LENGTH_BYTES: usize = 4;

/// From the sidecar.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Call<'a> {
    /// The `Authorization` header of the appends that follow.
    Authorization(#[serde(borrow, with = "serde_bytes")] Option<&'a [u8]>),
    Append(Append<'a>),
}

/// The first try at an append. A second one is always a request.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Append<'a> {
    /// Its answer has the same.
    pub id: u32,
    /// The request's path and query.
    pub target: &'a str,
    #[serde(with = "serde_bytes")]
    pub idempotency_key: Option<&'a [u8]>,
    /// These three are as in [`topics_protocol::relay::Attempt`].
    #[serde(with = "postcard::fixint::le")]
    pub producer: u128,
    pub number: u64,
    pub answered_below: u64,
    #[serde(with = "serde_bytes")]
    pub body: &'a [u8],
}

/// From the engine, in any order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer<'a> {
    /// What the response to a request would have been.
    Response {
        id: u32,
        status: u16,
        #[serde(with = "serde_bytes")]
        json: &'a [u8],
    },
    /// Nothing was done.
    Declined { id: u32 },
    /// The last frame. Nothing was done about any append that is still unanswered.
    Closing,
}

/// The other side does not speak this protocol.
#[derive(Debug)]
pub struct Garbled;

/// Adds one frame to `output`.
pub fn put(output: &mut Vec<u8>, frame: &impl Serialize) {
    let start = output.len();
    output.extend_from_slice(&[0; LENGTH_BYTES]);
    // Writing into memory cannot fail.
    let _ = postcard::to_io(frame, &mut *output);
    let length = (output.len() - start - LENGTH_BYTES) as u32;
    output[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Takes all whole frames off the front of `input`, for [`frames`] to read.
pub fn take_whole(input: &mut BytesMut) -> Result<Bytes, Garbled> {
    let mut rest = &input[..];
    while split_frame(&mut rest)?.is_some() {}
    Ok(input.split_to(input.len() - rest.len()).freeze())
}

pub fn frames<'a, Frame: Deserialize<'a>>(
    mut whole: &'a [u8],
) -> impl Iterator<Item = Result<Frame, Garbled>> {
    let bodies = std::iter::from_fn(move || split_frame(&mut whole).ok()?);
    bodies.map(|body| postcard::from_bytes(body).map_err(|_| Garbled))
}

fn split_frame<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Garbled> {
    let mut rest = *input;
    let Ok(length) = rest.try_get_u32_le() else { return Ok(None) };
    if length as usize > MAX_FRAME_BYTES {
        return Err(Garbled);
    }
    Ok(rest.split_off(..length as usize).inspect(|_| *input = rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_read_back_wherever_their_bytes_are_cut() {
        let append = Append {
            id: 7,
            target: "/v0/topics/t",
            idempotency_key: Some(b"k"),
            producer: u128::MAX,
            number: 300,
            answered_below: 2,
            body: b"{}",
        };
        let sent = [Call::Authorization(None), Call::Append(append)];
        let mut bytes = Vec::new();
        sent.iter().for_each(|call| put(&mut bytes, call));
        for cut in 0..bytes.len() {
            let mut input = BytesMut::from(&bytes[..cut]);
            let first = take_whole(&mut input).unwrap();
            input.extend_from_slice(&bytes[cut..]);
            let second = take_whole(&mut input).unwrap();
            let read = frames::<Call<'_>>(&first).chain(frames(&second)).map(Result::unwrap);
            assert_eq!(Vec::from_iter(read), sent);
        }
        assert!(take_whole(&mut BytesMut::from(&b"HTTP/1.1"[..])).is_err());
    }
}
