//! The JSON values of an input: JSON Lines as they arrive, or a JSON file whole.

use std::collections::VecDeque;
use std::io::Read;

use anyhow::{Context, Result, anyhow};
use serde_json::value::RawValue;

use crate::text::Lines;

/// Of a line, and of a file that is not JSON Lines.
const MAX_BYTES: usize = 64 << 20;

/// A value as it was written, with the line that it starts on.
pub type Numbered = (u64, Box<RawValue>);

pub struct Values<R> {
    lines: Lines<R>,
    /// Until this is known, the input may be one array, or hold values of several lines.
    is_json_lines: bool,
    ahead: VecDeque<Result<Numbered>>,
}

impl<R: Read> Values<R> {
    pub fn new(input: R, is_json_lines: bool) -> Self {
        Values { lines: Lines::new(input, MAX_BYTES), is_json_lines, ahead: VecDeque::new() }
    }

    /// Whether the next value is likely to need no wait.
    pub fn is_ready(&self) -> bool {
        !self.ahead.is_empty() || self.lines.is_ready()
    }

    pub fn next(&mut self) -> Result<Option<Numbered>> {
        if let Some(value) = self.ahead.pop_front() {
            return value.map(Some);
        }
        let Some(line) = self.next_line()? else { return Ok(None) };
        let number = self.lines.number;
        let is_first = !std::mem::replace(&mut self.is_json_lines, true);
        match serde_json::from_str::<Box<RawValue>>(&line) {
            Ok(array) if is_first && array.get().starts_with('[') => {
                match self.next().transpose() {
                    Some(second) => self.ahead = [Ok((number, array)), second].into(),
                    None => self.ahead = document(&line, number)?,
                }
            }
            Ok(value) => return Ok(Some((number, value))),
            Err(error) if is_first && error.is_eof() => {
                let whole = || {
                    format!("the value on line {number} spans lines, so the input is read whole")
                };
                self.ahead = document(&self.lines.finish(line).with_context(whole)?, number)?;
            }
            Err(error) => return Err(not_json(&error, number, number)),
        }
        self.next()
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        while let Some(line) = self.lines.next()? {
            if !line.trim().is_empty() {
                return Ok(Some(line.to_owned()));
            }
        }
        Ok(None)
    }
}

/// The items of `text` if it is one array, and otherwise each value in it.
fn document(text: &str, first_line: u64) -> Result<VecDeque<Result<Numbered>>> {
    let mut counted = 0;
    let mut number = first_line;
    let mut line_at = |offset: usize| {
        number +=
            text[std::mem::replace(&mut counted, offset)..offset].matches('\n').count() as u64;
        number
    };
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut values = Vec::new();
    while let Some(value) = stream.next() {
        values.push(value.map_err(|error| {
            let wrong_line = first_line + error.line().saturating_sub(1) as u64;
            not_json(&error, line_at(stream.byte_offset()), wrong_line)
        })?);
    }
    if let [array] = values[..]
        && array.get().starts_with('[')
    {
        values = serde_json::from_str(array.get())?;
    }
    let numbered = |value: &RawValue| {
        Ok((line_at(value.get().as_ptr().addr() - text.as_ptr().addr()), value.to_owned()))
    };
    Ok(values.into_iter().map(numbered).collect())
}

fn not_json(error: &serde_json::Error, start_line: u64, line: u64) -> anyhow::Error {
    let within = if start_line == line {
        String::new()
    } else {
        format!(", in the value from line {start_line}")
    };
    if error.is_eof() {
        anyhow!(
            "line {start_line}: the value is cut short, or spans lines where each should have one"
        )
    } else {
        anyhow!("line {line}, column {}{within}: {}", error.column(), cause(error))
    }
}

/// Without the parser's own position, which counts from the start of the value.
pub fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}
