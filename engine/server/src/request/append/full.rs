//! The full reader of an append's body. The outer object is read by hand, because a derived list
//! would hold millions of tiny records before any limit could be checked.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use topics_protocol::Object;

use super::{AppendBody, Records, Text, Transport};

#[rustfmt::skip]
const NAMES: [&str; 12] = [
    "records", "node", "idempotency_key", "create", "config", "disable_backpressure", "expect",
    "op", "request_id", "topic", "return_seqs", "attempt",
];
/// Those after this many belong to a WebSocket message, which reads them itself.
const BODY_NAMES: usize = 7;
const OUTPUT_NAMES: [&str; 4] = ["topic", "records", "node", "expect"];

#[derive(Clone, Copy)]
pub(super) struct BodySeed {
    pub max_records: u64,
    pub transport: Transport,
}

impl<'de> DeserializeSeed<'de> for BodySeed {
    type Value = AppendBody<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for BodySeed {
    type Value = AppendBody<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"an object such as {"records": [{"data": 1}]}"#)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = AppendBody::default();
        let mut seen = [false; NAMES.len()];
        let names: &'static [&str] = match self.transport {
            Transport::Http => &NAMES[..BODY_NAMES],
            Transport::WebSocket => &NAMES,
            Transport::Step => &OUTPUT_NAMES,
        };
        while let Some(Text(name)) = map.next_key()? {
            let index = names.iter().position(|known| *known == name);
            let index = index.ok_or_else(|| A::Error::unknown_field(&name, names))?;
            if std::mem::replace(&mut seen[index], true) {
                return Err(A::Error::duplicate_field(names[index]));
            }
            match names[index] {
                "records" => {
                    fields.records = Some(map.next_value_seed(RecordsSeed(self.max_records))?)
                }
                "node" => fields.node = map.next_value()?,
                "idempotency_key" => fields.idempotency_key = map.next_value()?,
                "create" => fields.create = map.next_value()?,
                "config" => fields.config = map.next_value()?,
                "expect" => fields.expect = map.next_value()?,
                "topic" if self.transport == Transport::Step => fields.topic = map.next_value()?,
                // It has no effect, since no write may outrun the engine's memory.
                "disable_backpressure" => fields.disable_backpressure = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(fields)
    }
}

struct RecordsSeed(u64);

impl<'de> DeserializeSeed<'de> for RecordsSeed {
    type Value = Records<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for RecordsSeed {
    type Value = Records<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut records = Vec::new();
        while (records.len() as u64) < self.0 {
            let Some(Object(record)) = list.next_element()? else {
                let count = records.len() as u64;
                return Ok(Records { kept: records, count });
            };
            records.push(record);
        }
        let mut count = self.0;
        while list.next_element::<IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok(Records { kept: records, count })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_takes_the_fields_that_the_schema_has() {
        let schema = schemars::schema_for!(AppendBody<'_>).to_value();
        let in_schema = schema["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(
            BTreeSet::from_iter(in_schema),
            BTreeSet::from_iter(NAMES[..BODY_NAMES].to_vec())
        );
    }
}
