//! A file as people save it, as text.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads UTF-8 or UTF-16, with or without a byte order mark.
pub fn read(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let (encoding, mark_bytes) = Encoding::for_bom(&bytes).unwrap_or(match bytes[..] {
        [0, _, ..] => (UTF_16BE, 0),
        [_, 0, ..] => (UTF_16LE, 0),
        _ => (UTF_8, 0),
    });
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark_bytes..]);
    if let Some(at) = text.find(|letter| letter == '\0' || malformed && letter == '\u{fffd}') {
        let line = 1 + text[..at].matches('\n').count();
        bail!("line {line} is not {} text; save the file as UTF-8", encoding.name());
    }
    // Files joined with `cat` keep each one's mark.
    Ok(text.replace("\n\u{feff}", "\n"))
}
