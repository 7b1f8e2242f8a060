//! Periods, sizes and counts as people write them. Each schema refuses at `kubectl apply` what its
//! parser would refuse later. Text is parsed on use, so a bad value cannot break a whole list.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use topics_protocol::Whole;
use topics_protocol::period::{PERIOD_ADVICE, PERIOD_DIGITS, PERIOD_UNITS, period_ms, split_while};

macro_rules! inline_schema {
    ($name:ident, $schema:tt) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// Reads a string, or a number as the text of its value.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => float.to_string(),
            None => number.to_string(),
        }),
        _ => Err(D::Error::invalid_type(Unexpected::Other("this"), &"a string or a number")),
    }
}

/// A length of time, such as `500ms`, `1h30m` or `7d`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period(#[serde(deserialize_with = "scalar")] pub String);

inline_schema!(Period, {
    "type": "string",
    "maxLength": 80,
    "x-kubernetes-validations": [{
        "rule": format!("self != '' && self.matches('^{}$')", period_pattern()),
        "message": PERIOD_ADVICE,
    }],
});

fn period_pattern() -> String {
    PERIOD_UNITS.map(|(unit, _)| format!("([0-9]{{1,{PERIOD_DIGITS}}}{unit})?")).concat()
}

impl Period {
    /// In days and less, since few think of 30d as 4w2d.
    pub fn of_ms(mut ms: u64) -> Period {
        let part = |&(unit, size): &(&str, u64)| {
            let count = ms / size;
            ms %= size;
            (count > 0).then(|| format!("{count}{unit}"))
        };
        let text = String::from_iter(PERIOD_UNITS[1..].iter().filter_map(part));
        Period(if text.is_empty() { "0s".into() } else { text })
    }

    pub fn to_ms(&self) -> Result<u64, String> {
        period_ms(&self.0)
    }
}

/// A number of bytes: an integer, or a Kubernetes quantity such as `10Gi`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size(#[serde(deserialize_with = "scalar")] pub String);

const SIZE_ADVICE: &str =
    "use bytes or a quantity below 1Ei, such as 500M or 10Gi (m means a thousandth)";
const SIZE_LIMIT: u64 = 1 << 60;

inline_schema!(Size, {
    "x-kubernetes-int-or-string": true,
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": format!(
            "type(self) == int ? self >= 0 && self < {SIZE_LIMIT} : \
             self.matches('^[0-9]+(([.][0-9]+)?([KMGTP]i|[kMGTP]|[eE][+]?[0-9][0-9]?))?$') \
             && quantity(self).isLessThan(quantity('1Ei'))"
        ),
        "message": SIZE_ADVICE,
    }],
});

impl Size {
    /// In the largest unit that is exact.
    pub fn of_bytes(bytes: u64) -> Size {
        let units = [
            ("Ti", 1 << 40),
            ("T", 1_000_000_000_000),
            ("Gi", 1 << 30),
            ("G", 1_000_000_000),
            ("Mi", 1 << 20),
            ("M", 1_000_000),
            ("Ki", 1 << 10),
        ];
        let (unit, size) = units
            .into_iter()
            .find(|&(_, size)| bytes > 0 && bytes.is_multiple_of(size))
            .unwrap_or(("", 1));
        Size(format!("{}{unit}", bytes / size))
    }

    /// Rounds a fraction of a byte up, as Kubernetes does.
    pub fn to_bytes(&self) -> Result<u64, String> {
        parse_size(&self.0).ok_or_else(|| format!("{:?} is not a size; {SIZE_ADVICE}", self.0))
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, suffix) = split_while(text, |letter| letter.is_ascii_digit() || letter == '.');
    let (whole, fraction) = match number.split_once('.') {
        Some((whole, fraction)) if !fraction.is_empty() && !suffix.is_empty() => (whole, fraction),
        Some(_) => return None,
        None => (number, ""),
    };
    let power = |names: [&str; 6], base: u128| {
        names.iter().position(|name| *name == suffix).map(|at| base.pow(at as u32))
    };
    let scale = power(["", "k", "M", "G", "T", "P"], 1000)
        .or_else(|| power(["", "Ki", "Mi", "Gi", "Ti", "Pi"], 1024))
        .or_else(|| 10u128.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?))?;
    let digits: u128 = format!("{whole}{fraction}").parse().ok().filter(|_| !whole.is_empty())?;
    let bytes = digits.checked_mul(scale)?.div_ceil(10u128.checked_pow(fraction.len() as u32)?);
    u64::try_from(bytes).ok().filter(|bytes| *bytes < SIZE_LIMIT)
}

/// A whole number, also as Helm writes a large one: `1e+06`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Count(pub u64);

inline_schema!(Count, {"type": "integer", "format": "int64", "minimum": 0});

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Whole::deserialize(deserializer).map(|Whole(count)| Count(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_need_units_in_falling_order() {
        let read = |text: &str| Period(text.into()).to_ms().ok();
        let good = [
            ("500ms", 500),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1m5ms", 60_005),
            ("2w", 1_209_600_000),
            ("0s", 0),
        ];
        for (text, ms) in good {
            assert_eq!(read(text), Some(ms), "{text}");
            assert_eq!(Period::of_ms(ms).to_ms(), Ok(ms));
        }
        for text in
            ["", "7", "d", "1.5h", "30m1h", "1s1s", "7 d", "7D", "-1s", "1h30", "99999999999w"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn sizes_are_exact_and_never_thousandths() {
        let read = |yaml| serde_yaml::from_str::<Size>(yaml).unwrap().to_bytes().ok();
        for yaml in ["10Gi", "10737418240", "1.073741824e+10", "'1.073741824e+10'", "10240Mi"] {
            assert_eq!(read(yaml), Some(10 << 30), "{yaml}");
        }
        assert_eq!(
            (read("1.5k"), read("0.1Ki"), read("500M")),
            (Some(1500), Some(103), Some(500_000_000))
        );
        for yaml in
            ["500m", "-1", "0.5", "10GB", "10 Gi", "1K", "Gi", "1.2.3Gi", "1024Pi", "'1e99'", "''"]
        {
            assert_eq!(read(yaml), None, "{yaml}");
        }
    }
}
