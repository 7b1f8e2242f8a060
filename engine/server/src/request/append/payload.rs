//! A payload is JSON text that is already known to be valid. It is measured and stripped of
//! whitespace, and never parsed into values, so everything else comes back byte for byte.

pub(super) const MAX_DEPTH: u64 = 512;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Shape {
    pub depth: u64,
    /// The keys of the outermost object.
    pub keys: u64,
}

/// Whether `json` is sure to pass as it is: free of whitespace, and too flat to be too deep.
/// The loops have no branches, so they compile to vector code.
pub(super) fn is_plain(json: &[u8]) -> bool {
    let spaced = json.iter().fold(false, |spaced, byte| spaced | (*byte <= b' '));
    let openers = || json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() as u64;
    !spaced && (json.len() as u64 <= 2 * MAX_DEPTH || openers() <= MAX_DEPTH)
}

/// Replaces `output` with `json` less its whitespace outside strings.
pub(super) fn compact(json: &[u8], output: &mut Vec<u8>) -> Shape {
    output.clear();
    let mut shape = Shape::default();
    let mut depth = 0;
    let mut at = 0;
    let mut copied = 0;
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'"' => at = past_string(json, at),
            b'[' | b'{' => {
                depth += 1;
                shape.depth = shape.depth.max(depth);
            }
            b']' | b'}' => depth -= 1,
            b':' if depth == 1 => shape.keys += 1,
            b' ' | b'\t' | b'\n' | b'\r' => {
                output.extend_from_slice(&json[copied..at - 1]);
                copied = at;
            }
            _ => {}
        }
    }
    output.extend_from_slice(&json[copied..]);
    shape
}

/// The index after the quote that ends the string which `at` lies in.
fn past_string(json: &[u8], mut at: usize) -> usize {
    loop {
        match json.get(at) {
            Some(b'\\') => at += 2,
            Some(b'"') | None => return at + 1,
            Some(_) => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whitespace_outside_strings_goes() {
        let json = br#"{ "b: [" : [ 1.50 ,
            {"a": "x \" \\"} ] , "\u00e9" : 1E3 }"#;
        let mut output = Vec::new();
        assert_eq!(compact(json, &mut output), Shape { depth: 3, keys: 2 });
        assert_eq!(output, br#"{"b: [":[1.50,{"a":"x \" \\"}],"\u00e9":1E3}"#);
    }

    #[test]
    fn the_shortest_value_that_is_too_deep_is_not_plain() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(is_plain(nested(512).as_bytes()));
        assert!(!is_plain(nested(513).as_bytes()));
    }
}
