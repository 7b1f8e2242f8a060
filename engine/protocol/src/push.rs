//! Which records a sidecar is to deliver to which HTTP handler: one entry of the annotation
//! `topics.dev/deliver`, or one `--deliver`.

use std::str::FromStr;
use std::time::Duration;

use http::uri::PathAndQuery;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::period::period_ms;
use crate::{check_name, excerpt};

pub const MAX_ENTRIES: usize = 16;
const MAX_CONCURRENCY: usize = 256;
const MAX_PATH_BYTES: usize = 1024;
const DEFAULT_TIMEOUT_MS: u64 = 30_000;
const MAX_TIMEOUT_MS: u64 = 86_400_000;
const FIELDS: [&str; 8] =
    ["topic", "group", "port", "path", "gapPath", "concurrency", "timeout", "format"];

/// What the body of a request is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    #[default]
    Data,
    Record,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Push {
    pub topic: String,
    pub group: Option<String>,
    /// On the loopback address. Nothing else can be a target.
    pub port: u16,
    pub path: String,
    /// Where tombstones go, if anywhere.
    pub gap_path: Option<String>,
    pub concurrency: usize,
    pub timeout: Duration,
    pub format: Format,
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    /// `None` if it is absent or null.
    fn get<Raw: DeserializeOwned, T>(
        &self,
        name: &str,
        check: impl FnOnce(Raw) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let read = |value: &Value| {
            Raw::deserialize(value)
                .map_err(|error| excerpt(&error.to_string()).into_owned())
                .and_then(check)
        };
        let given = self.0.get(name).filter(|value| !value.is_null());
        given.map(read).transpose().map_err(|problem| format!("{name}: {problem}"))
    }
}

fn name(text: String) -> Result<String, String> {
    check_name("it", &text).map(|()| text).map_err(|error| error.message)
}

fn path(text: String) -> Result<String, String> {
    let is_whole =
        text.is_ascii() && text.parse::<PathAndQuery>().is_ok_and(|parsed| parsed == text);
    if text.starts_with('/') && is_whole && text.len() <= MAX_PATH_BYTES {
        Ok(text)
    } else {
        Err(format!("it must be the path of a URL, such as /jobs, of up to {MAX_PATH_BYTES} bytes"))
    }
}

fn within<T: PartialOrd + From<u8>>(max: T, in_words: &str) -> impl FnOnce(T) -> Result<T, String> {
    move |value| {
        if (T::from(1)..=max).contains(&value) {
            Ok(value)
        } else {
            Err(format!("it must be from {in_words}"))
        }
    }
}

impl Push {
    /// An error names the field.
    pub fn of(entry: &Value) -> Result<Push, String> {
        let fields = Fields(
            entry
                .as_object()
                .ok_or("it must be an object, such as {\"topic\": \"jobs\", \"port\": 8080}")?,
        );
        if let Some(unknown) = fields.0.keys().find(|name| !FIELDS.contains(&name.as_str())) {
            return Err(format!(
                "unknown field {:?}; the valid ones are {}",
                excerpt(unknown),
                FIELDS.join(", ")
            ));
        }
        let timeout_ms = fields.get("timeout", |text: String| {
            period_ms(&text).and_then(within(MAX_TIMEOUT_MS, "1ms to 1d"))
        })?;
        Ok(Push {
            topic: fields.get("topic", name)?.ok_or("topic: it is required")?,
            group: fields.get("group", name)?,
            port: fields
                .get("port", within(u16::MAX, "1 to 65535"))?
                .ok_or("port: it is required")?,
            path: fields.get("path", path)?.unwrap_or_else(|| "/".into()),
            gap_path: fields.get("gapPath", path)?,
            concurrency: fields
                .get("concurrency", within(MAX_CONCURRENCY, "1 to 256"))?
                .unwrap_or(1),
            timeout: Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)),
            format: fields.get("format", Ok)?.unwrap_or_default(),
        })
    }
}

impl FromStr for Push {
    type Err = String;

    fn from_str(json: &str) -> Result<Push, String> {
        Push::of(&serde_json::from_str(json).map_err(|error| format!("it is not JSON: {error}"))?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_entry_has_its_defaults_and_a_bad_one_names_its_field() {
        let with = |field: &str, value| {
            let mut entry = json!({"topic": "t", "port": 80});
            entry[field] = value;
            Push::of(&entry)
        };
        let plain = with("group", Value::Null).unwrap();
        assert_eq!(
            (&*plain.path, plain.concurrency, plain.timeout.as_secs(), plain.format),
            ("/", 1, 30, Format::Data)
        );
        assert_eq!(with("timeout", json!("5m")).unwrap().timeout.as_secs(), 300);
        for (field, value) in [
            ("topic", Value::Null),
            ("group", json!("a/b")),
            ("port", json!(0)),
            ("port", json!(65_536)),
            ("path", json!("http://elsewhere/")),
            ("path", json!("@elsewhere/")),
            ("gapPath", json!("/a b")),
            ("gapPath", json!("/a#b")),
            ("concurrency", json!(257)),
            ("timeout", json!(30)),
            ("timeout", json!("0s")),
            ("format", json!("xml")),
            ("host", json!("elsewhere")),
        ] {
            let problem = with(field, value).unwrap_err();
            assert!(
                problem.starts_with(field) || problem.starts_with("unknown field \"host"),
                "{problem}"
            );
        }
    }
}
