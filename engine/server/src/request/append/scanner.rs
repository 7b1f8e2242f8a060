//! Checks JSON syntax without building anything. serde_json spends a third of a batched write
//! doing this; here it is one small loop. `None` means "not sure", and serde_json then decides.

const ONES: u64 = u64::from_le_bytes([1; 8]);

#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Whether the last value had whitespace outside its strings.
    pub was_spaced: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Scanner { text, at: 0, was_spaced: false }
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn take_if(&mut self, wanted: impl FnOnce(u8) -> bool) -> bool {
        let found = self.byte().is_some_and(wanted);
        self.at += usize::from(found);
        found
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = self.byte()?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                return Some(byte);
            }
            self.at += 1;
            self.was_spaced = true;
        }
    }

    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        let byte = self.peek()?;
        self.at += 1;
        Some(byte)
    }

    #[inline(always)]
    fn expect(&mut self, wanted: u8) -> Option<()> {
        (self.token()? == wanted).then_some(())
    }

    /// A guess for a list that starts here, which saves growing it.
    pub fn expected_items(&self) -> usize {
        ((self.text.len() - self.at) / 100).clamp(1, 256)
    }

    /// Reads a list that is not empty, with `item` for each item.
    pub fn list(&mut self, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.separated(b'[', b']', item)
    }

    /// Reads an object that is not empty, with `value` for each key.
    pub fn object(&mut self, mut value: impl FnMut(&mut Self, &str) -> Option<()>) -> Option<()> {
        self.separated(b'{', b'}', |scanner| {
            let key = scanner.plain_string()?;
            scanner.expect(b':')?;
            value(scanner, key)
        })
    }

    #[inline(always)]
    fn separated(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.expect(open)?;
        loop {
            item(self)?;
            match self.token()? {
                b',' => {}
                byte => return (byte == close).then_some(()),
            }
        }
    }

    /// The content of a string that has no escapes.
    #[inline(always)]
    pub fn plain_string(&mut self) -> Option<&'a str> {
        self.expect(b'"')?;
        let start = self.at;
        (self.string_stop()? == b'"').then(|| &self.text[start..self.at - 1])
    }

    /// The text of any value nested less than 64 deep.
    pub fn value(&mut self) -> Option<&'a str> {
        // A copy, so that the position stays in a register.
        let mut local = *self;
        let value = local.scan_value();
        *self = local;
        value
    }

    #[inline(always)]
    fn scan_value(&mut self) -> Option<&'a str> {
        self.peek()?;
        self.was_spaced = false;
        let start = self.at;
        // A 1, then a bit for each open container: 1 for an object, 0 for a list.
        let mut open = 1u64;
        loop {
            match self.token()? {
                b'"' => self.string_rest()?,
                // Each closer is its opener plus two.
                opener @ (b'{' | b'[') if self.peek()? == opener + 2 => self.at += 1,
                opener @ (b'{' | b'[') => {
                    open = open.checked_mul(2)? + u64::from(opener == b'{');
                    self.key_if_in(open)?;
                    continue;
                }
                b't' => self.literal("rue")?,
                b'f' => self.literal("alse")?,
                b'n' => self.literal("ull")?,
                first => self.number_rest(first)?,
            }
            loop {
                if open == 1 {
                    return Some(&self.text[start..self.at]);
                }
                match (self.token()?, open & 1) {
                    (b',', _) => break self.key_if_in(open)?,
                    (b'}', 1) | (b']', 0) => open >>= 1,
                    _ => return None,
                }
            }
        }
    }

    #[inline(always)]
    fn key_if_in(&mut self, open: u64) -> Option<()> {
        if open & 1 == 1 {
            self.expect(b'"')?;
            self.string_rest()?;
            self.expect(b':')?;
        }
        Some(())
    }

    #[inline(always)]
    fn literal(&mut self, rest: &str) -> Option<()> {
        self.text.get(self.at..)?.starts_with(rest).then(|| self.at += rest.len())
    }

    #[inline(always)]
    fn digits(&mut self) -> bool {
        let start = self.at;
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        self.at > start
    }

    #[inline(always)]
    fn number_rest(&mut self, first: u8) -> Option<()> {
        self.at -= usize::from(first != b'-');
        let valid = (self.take_if(|byte| byte == b'0') || self.digits())
            && (!self.take_if(|byte| byte == b'.') || self.digits())
            && (!self.take_if(|byte| matches!(byte, b'e' | b'E')) || {
                self.take_if(|byte| matches!(byte, b'+' | b'-'));
                self.digits()
            });
        valid.then_some(())
    }

    #[inline(always)]
    fn string_rest(&mut self) -> Option<()> {
        loop {
            let escape_is_valid = match self.string_stop()? {
                b'"' => return Some(()),
                b'\\' if self.take_if(|byte| byte == b'u') => {
                    (0..4).all(|_| self.take_if(|byte| byte.is_ascii_hexdigit()))
                }
                b'\\' => self.take_if(|byte| br#""\/bfnrt"#.contains(&byte)),
                _ => false,
            };
            escape_is_valid.then_some(())?;
        }
    }

    /// Moves past the next quote, backslash or control character, and returns it.
    #[inline(always)]
    fn string_stop(&mut self) -> Option<u8> {
        let bytes = self.text.as_bytes();
        // Eight bytes at a time: subtracting n sets the top bit of the first byte that is below n.
        while let Some(word) = bytes.get(self.at..)?.first_chunk().copied().map(u64::from_le_bytes)
        {
            let equal_to = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
            let found = (equal_to(b'"') | equal_to(b'\\') | word.wrapping_sub(ONES * 0x20))
                & !word
                & (ONES << 7);
            if found != 0 {
                let index = found.trailing_zeros() / 8;
                self.at += index as usize + 1;
                return Some((word >> (8 * index)) as u8);
            }
            self.at += 8;
        }
        self.at +=
            bytes[self.at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))? + 1;
        Some(bytes[self.at - 1])
    }
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    fn agree(text: &str) {
        let mut scanner = Scanner::new(text);
        let ours = scanner.value();
        let mut compact = Vec::new();
        if let Some(value) = ours {
            super::super::payload::compact(value.as_bytes(), &mut compact);
            assert_eq!(scanner.was_spaced, compact != value.as_bytes(), "{text:?}");
        }
        let ours = ours.filter(|_| scanner.peek().is_none());
        let valid = serde_json::from_str::<IgnoredAny>(text).is_ok();
        assert_eq!(ours, valid.then(|| text.trim_ascii()), "{text:?}");
    }

    #[test]
    fn every_short_text_gets_serde_jsons_verdict() {
        let pieces = [
            "{", "}", "[", "]", ",", ":", "\"", "\"k\":", "\\", "0", "1", "-", ".", "e", " ",
            "null",
        ];
        let mut texts = vec![String::new()];
        for _ in 0..5 {
            texts = texts
                .iter()
                .flat_map(|text| pieces.map(|piece| format!("{text}{piece}")))
                .collect();
            texts.iter().for_each(|text| agree(text));
        }
    }

    #[test]
    fn every_one_character_change_to_a_document_gets_serde_jsons_verdict() {
        let document = r#"{"a long key é\n": [true, false, null, -10.25E+30, {}, [[]], "\u12aF\\\/ and on"], "b": {"c": 0}}"#;
        for (at, old) in document.char_indices() {
            let before = &document[..at];
            let after = &document[at + old.len_utf8()..];
            agree(before);
            agree(&format!("{before}{after}"));
            for new in (0..=0xff).filter_map(char::from_u32) {
                agree(&format!("{before}{new}{after}"));
                agree(&format!("{before}{new}{old}{after}"));
            }
        }
    }

    #[test]
    fn a_deep_value_is_left_to_serde_json() {
        let nested = |depth| "[".repeat(depth) + "0" + &"]".repeat(depth);
        agree(&nested(63));
        assert_eq!(Scanner::new(&nested(64)).value(), None);
    }
}
