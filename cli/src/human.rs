//! Figures as people read and write them.

use k8s_openapi::jiff::Timestamp;
use topics_crds::Period;

pub const NONE: &str = "-";

pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().max(0) as u64
}

pub fn bytes(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    match ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize] {
        "" => format!("{bytes}B"),
        unit => format!("{:.1}{unit}", bytes as f64 / 1024u64.pow(power) as f64).replace(".0", ""),
    }
}

/// In its two largest units.
pub fn span(ms: u64) -> String {
    let step = match ms {
        0..3_600_000 => 1000,
        3_600_000..86_400_000 => 60_000,
        _ => 3_600_000,
    };
    Period::of_ms(ms - ms % step).0
}

pub fn ago(ts: Option<u64>) -> String {
    ts.map_or(NONE.into(), |ts| span(now_ms().saturating_sub(ts)))
}

pub fn time(ts: u64) -> String {
    Timestamp::from_millisecond(ts as i64).map_or(ts.to_string(), |time| format!("{time:.3}"))
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.*}/s", usize::from(per_second > 0.0 && per_second < 10.0))
}

pub fn count(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// A period before now, such as 10m, or a time, such as 2026-01-31T08:00:00Z.
pub fn parse_moment(text: &str) -> Result<u64, String> {
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(time.as_millisecond().max(0) as u64),
        Err(_) => match Period(text.into()).to_ms() {
            Ok(ms) => Ok(now_ms().saturating_sub(ms)),
            Err(_) => {
                Err("give a period, such as 10m or 1h30m, or a time, such as 2026-01-31T08:00:00Z"
                    .into())
            }
        },
    }
}

/// A topic's or a group's, which is then safe in a URL.
pub fn parse_name(text: &str) -> Result<String, String> {
    topics_protocol::check_name("the name", text).map(|()| text.into()).map_err(|it| it.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!(
            [0, 1023, 1536, 10 << 30, u64::MAX].map(bytes),
            ["0B", "1023B", "1.5Ki", "10Gi", "16Ei"]
        );
        assert_eq!([999, 61_500, 3_725_000, 90_061_000].map(span), ["0s", "1m1s", "1h2m", "1d1h"]);
        assert_eq!(parse_moment(&time(1_500)), Ok(1_500));
        assert!(parse_moment("10").is_err());
    }
}
