//! A whole number in a request.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

/// Up to here a float holds every whole number exactly.
const MAX_EXACT_FLOAT: f64 = 9_007_199_254_740_992.0;

/// A whole number in any JSON spelling: many encoders write 60000 as `60000.0` or `6e4`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Whole<T>(pub T);

impl<'de, T: TryFrom<i128>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = deserializer.deserialize_any(WholeVisitor)?;
        T::try_from(value).map(Whole).map_err(|_| match value {
            ..0 => D::Error::custom(format_args!("{value} is negative")),
            _ => D::Error::custom(format_args!("{value} is too large")),
        })
    }
}

impl<T: JsonSchema + TryFrom<i128>> JsonSchema for Whole<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Whole".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        let (min, max) =
            if T::try_from(-1).is_ok() { (i64::MIN, i64::MAX as u64) } else { (0, u64::MAX) };
        schema.insert("minimum".into(), min.into());
        schema.insert("maximum".into(), max.into());
        schema
    }
}

struct WholeVisitor;

impl Visitor<'_> for WholeVisitor {
    type Value = i128;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a whole number")
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<i128, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<i128, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<i128, E> {
        if value.abs() > MAX_EXACT_FLOAT {
            Err(E::custom(format_args!("{value:e} is too large")))
        } else if value.fract() == 0.0 {
            Ok(value as i128)
        } else {
            Err(E::invalid_value(Unexpected::Float(value), &self))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_exact_spelling_is_read_and_nothing_is_rounded() {
        let read = |text| serde_json::from_str::<Whole<u64>>(text).map(|whole| whole.0).ok();
        for text in ["60000", "60000.0", "6e4", "6.0E+4"] {
            assert_eq!(read(text), Some(60_000), "{text}");
        }
        for text in ["0.5", "-1", "1e30", "18446744073709551616", "\"7\""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
