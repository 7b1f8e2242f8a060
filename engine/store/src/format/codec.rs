//! Postcard encodes everything on disk but the records themselves.

use serde::{Deserialize, Serialize};

#[expect(clippy::expect_used, reason = "our types always encode, and a Vec takes any write")]
pub(crate) fn encode_into(output: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, output).expect("encoding into memory");
}

/// Takes one value off the front of `input`.
pub(crate) fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T, String> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(|error| error.to_string())?;
    *input = rest;
    Ok(value)
}
