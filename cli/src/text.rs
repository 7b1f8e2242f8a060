//! A file as people save it, as text: UTF-8 or UTF-16, with or without a byte order mark.

use std::io::{ErrorKind, Read};

use anyhow::{Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

const CHUNK_BYTES: usize = 256 << 10;

/// Lines as they arrive, each with its ending.
pub struct Lines<R> {
    input: R,
    max_line_bytes: usize,
    decoder: Option<Decoder>,
    /// From `start` on, what has been decoded and not yet given out.
    text: String,
    start: usize,
    is_over: bool,
    /// Of the last line that was given out.
    pub number: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, max_line_bytes: usize) -> Self {
        Lines {
            input,
            max_line_bytes,
            decoder: Default::default(),
            text: Default::default(),
            start: Default::default(),
            is_over: Default::default(),
            number: Default::default(),
        }
    }

    /// Whether the next line that is not blank needs no wait.
    pub fn is_ready(&self) -> bool {
        self.is_over || self.text[self.start..].trim_start().contains('\n')
    }

    pub fn next(&mut self) -> Result<Option<&str>> {
        let number = self.number + 1;
        let max_mib = self.max_line_bytes >> 20;
        let mut searched = 0;
        let length = loop {
            let rest = &self.text[self.start..];
            match rest[searched..].find('\n') {
                Some(at) => break searched + at + 1,
                None if self.is_over => break rest.len(),
                None => searched = rest.len(),
            }
            ensure!(searched <= self.max_line_bytes, "line {number} is longer than {max_mib} MiB");
            self.fill()?;
        };
        let line = &self.text[self.start..][..length];
        if line.contains('\0') {
            let encoding = self.decoder.as_ref().map_or(UTF_8, Decoder::encoding).name();
            bail!("line {number} is not {encoding} text; save the file as UTF-8");
        }
        self.start += length;
        self.number += u64::from(length > 0);
        // Files joined with `cat` keep each one's mark.
        Ok((length > 0).then(|| line.trim_start_matches('\u{feff}')))
    }

    fn fill(&mut self) -> Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut filled = 0;
        // The first two bytes tell the encoding.
        while filled < if self.decoder.is_some() { 1 } else { 2 } && !self.is_over {
            match self.input.read(&mut chunk[filled..]) {
                Ok(count) => (filled, self.is_over) = (filled + count, count == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        let bytes = &chunk[..filled];
        let decoder = self
            .decoder
            .get_or_insert_with(|| encoding_of(bytes).new_decoder_without_bom_handling());
        self.text.drain(..std::mem::take(&mut self.start));
        self.text.reserve(3 * filled + 8);
        let (outcome, _) =
            decoder.decode_to_string_without_replacement(bytes, &mut self.text, self.is_over);
        if outcome != DecoderResult::InputEmpty {
            // The lines before this one are still good.
            self.text.push('\0');
            self.is_over = true;
        }
        Ok(())
    }

    /// Adds all further lines to `text`.
    pub fn finish(&mut self, mut text: String) -> Result<String> {
        let max_bytes = self.max_line_bytes;
        while let Some(line) = self.next()? {
            text += line;
            ensure!(text.len() <= max_bytes, "it is larger than {} MiB", max_bytes >> 20);
        }
        Ok(text)
    }
}

fn encoding_of(start: &[u8]) -> &'static Encoding {
    match start {
        [0xfe, 0xff, ..] | [0, _, ..] => UTF_16BE,
        [0xff, 0xfe, ..] | [_, 0, ..] => UTF_16LE,
        _ => UTF_8,
    }
}
