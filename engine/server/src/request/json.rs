//! Parsing JSON, with errors that name the field and the place.

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::{Value, json};
use topics_protocol::{ApiError, excerpt};

/// The body as text: without a byte order mark, and `{}` if there is nothing.
pub(super) fn text(bytes: &[u8]) -> Result<&str, ApiError> {
    let misread = match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] => {
            "is UTF-16 or UTF-32; send UTF-8"
        }
        [0x1f, 0x8b, ..] => "is gzip; send Content-Encoding: gzip with it",
        _ => "",
    };
    if !misread.is_empty() {
        return Err(ApiError::invalid(format!("the body {misread}")));
    }
    let text = simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        ApiError::invalid(format!("the body is not UTF-8, at line {line}"))
    })?;
    let text = text.trim_start_matches('\u{feff}');
    Ok(if text.trim_ascii_start().is_empty() { "{}" } else { text })
}

pub(super) fn parse<'a, S>(text: &'a str, seed: S) -> Result<S::Value, ApiError>
where
    S: DeserializeSeed<'a> + Copy,
{
    let mut input = serde_json::Deserializer::from_str(text);
    let parsed = seed.deserialize(&mut input).and_then(|value| input.end().map(|()| value));
    parsed.map_err(|error| {
        // Tracking the path is slow, so it is done only on a second, failing pass.
        let mut input = serde_json::Deserializer::from_str(text);
        let mut track = serde_path_to_error::Track::new();
        let _ = seed.deserialize(serde_path_to_error::Deserializer::new(&mut input, &mut track));
        explain(&error, &track.path().to_string())
    })
}

/// Reads a request that came in some other form, with the errors that its body would get.
pub(crate) fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value)
        .map_err(|it| explain(it.inner(), &it.path().to_string()))
}

fn explain(error: &serde_json::Error, path: &str) -> ApiError {
    let message = error.to_string();
    // Serde lists the real fields, in backticks, only in its message.
    if let Some(rest) = message.strip_prefix("unknown field `")
        && let Some((field, expected)) = rest.rsplit_once("`, expected ")
    {
        let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
        let mut error = unknown("field", field, &known);
        if let Some((parent, _)) = path.strip_suffix(field).and_then(|path| path.rsplit_once('.')) {
            error.message = format!("{}: {}", excerpt(parent), error.message);
        }
        return error;
    }
    let message = excerpt(&message);
    let path = excerpt(path);
    match error.is_data() {
        true if path != "." => ApiError::invalid(format!("{path}: {message}")),
        true => ApiError::invalid(message),
        false => ApiError::invalid(format!("the body is not valid JSON: {message}")),
    }
}

/// Refuses a name. It points to the nearest of the `known` ones if that is close, and else lists them.
pub(crate) fn unknown(what: &str, name: &str, known: &[&str]) -> ApiError {
    let name = excerpt(name);
    let nearest = nearest(&name, known);
    let hint = match nearest {
        Some(real) => format!("did you mean {real:?}?"),
        None if known.is_empty() => "this route takes none".into(),
        None => format!("the valid ones are {}", known.join(", ")),
    };
    ApiError::invalid(format!("unknown {what} {name:?}; {hint}"))
        .with_detail(json!({"field": name, "nearest": nearest, "valid": known}))
}

/// A name is close if it is a typo or two away, or if one of the two is a part of the other.
fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    const SHORTEST_PART: usize = 3;
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let name = plain(name);
    let typos_if_close = |real: &str| {
        let typos = strsim::osa_distance(&name, real);
        let shorter = name.len().min(real.len());
        let is_part = shorter >= SHORTEST_PART && (real.contains(&name) || name.contains(real));
        (is_part || typos <= (shorter / 3).min(2)).then_some(typos)
    };
    let close = known.iter().filter_map(|real| Some((typos_if_close(&plain(real))?, *real)));
    close.min().map(|(_, real)| real)
}
