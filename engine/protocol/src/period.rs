//! Lengths of time as people write them in manifests, such as `90s` or `1h30m`.

pub const PERIOD_ADVICE: &str =
    "use whole numbers with units, largest first: 500ms, 90s, 1h30m, 7d, 2w";
pub const PERIOD_UNITS: [(&str, u64); 6] = [
    ("w", 604_800_000),
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];
/// So few that no sum can overflow.
pub const PERIOD_DIGITS: usize = 10;

pub fn period_ms(text: &str) -> Result<u64, String> {
    let refuse = || format!("{:?} is not a period; {PERIOD_ADVICE}", text);
    let mut rest = text;
    let mut units = PERIOD_UNITS.iter();
    let mut total = 0;
    loop {
        let (digits, after) = split_while(rest, |letter| letter.is_ascii_digit());
        let (unit, after) = split_while(after, |letter| !letter.is_ascii_digit());
        let count = digits.parse::<u64>().ok().filter(|_| digits.len() <= PERIOD_DIGITS);
        let unit = units.find(|(name, _)| *name == unit);
        total += count.zip(unit).map(|(count, (_, ms))| count * ms).ok_or_else(refuse)?;
        if after.is_empty() {
            return Ok(total);
        }
        rest = after;
    }
}

/// The longest start of `text` whose letters all pass `keep`, and the rest.
pub fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !keep(letter)).unwrap_or(text.len()))
}
