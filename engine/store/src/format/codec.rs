//! Postcard encodes everything on disk but the records themselves.

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

#[expect(clippy::expect_used, reason = "our types always encode, and a Vec takes any write")]
pub(crate) fn encode_into(output: &mut Vec<u8>, value: &impl Serialize) {
    postcard::serialize_with_flavor(value, Appending(output)).expect("encoding into memory");
}

/// postcard's own ways into a `Vec` call `memcpy` for each small number, of which an append has dozens.
struct Appending<'a>(&'a mut Vec<u8>);

impl Flavor for Appending<'_> {
    type Output = ();

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if bytes.len() <= size_of::<u64>() {
            bytes.iter().for_each(|byte| self.0.push(*byte));
        } else {
            self.0.extend_from_slice(bytes);
        }
        Ok(())
    }

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Takes one value off the front of `input`.
pub(crate) fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T, String> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(|error| error.to_string())?;
    *input = rest;
    Ok(value)
}
