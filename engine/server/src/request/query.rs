//! A request's query string, checked against the parameters that its route takes.

use serde_json::{Map, Value};
use topics_protocol::{ApiError, excerpt};

use super::json::unknown;

/// A parameter that a route takes.
#[derive(Clone, Copy)]
pub(crate) enum Parameter {
    Flag(&'static str),
    Number(&'static str),
    Text(&'static str),
    /// Text that is a name, or empty.
    Name(&'static str),
    /// Text that must be there.
    Required(&'static str),
}

impl Parameter {
    pub fn name(self) -> &'static str {
        let (Self::Flag(name)
        | Self::Number(name)
        | Self::Text(name)
        | Self::Name(name)
        | Self::Required(name)) = self;
        name
    }
}

/// A query string. A mistyped parameter is refused, since `?dryrun=true` must not be a real run.
pub(crate) struct Query(Vec<(&'static str, String)>);

impl Query {
    pub fn parse(query: &str, known: &[Parameter]) -> Result<Self, ApiError> {
        let mut pairs = Vec::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let names = || known.iter().map(|known| known.name());
            let Some(name) = names().find(|known| *known == name) else {
                return Err(unknown("query parameter", &name, &Vec::from_iter(names())));
            };
            if pairs.iter().any(|(earlier, _)| *earlier == name) {
                return Err(ApiError::invalid(format!("query parameter {name} is given twice")));
            }
            pairs.push((name, value.into_owned()));
        }
        Ok(Query(pairs))
    }

    /// Those of `wanted` that are there, as the fields of a body.
    pub fn fields(&self, wanted: &[Parameter]) -> Result<Map<String, Value>, ApiError> {
        let mut fields = Map::new();
        for &parameter in wanted {
            let value = match parameter {
                Parameter::Flag(name) => self.flag(name)?.map(Value::from),
                Parameter::Number(name) => self.number(name)?.map(Value::from),
                Parameter::Text(name) | Parameter::Name(name) | Parameter::Required(name) => {
                    self.text(name).map(Value::from)
                }
            };
            fields.extend(value.map(|value| (parameter.name().to_owned(), value)));
        }
        Ok(fields)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, ApiError> {
        self.parsed(name, "true or false", |value| match &*value.to_ascii_lowercase() {
            "true" | "1" | "" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, ApiError> {
        self.parsed(name, "a whole number", |value| value.parse().ok())
    }

    fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let Some(value) = self.text(name) else { return Ok(None) };
        let refuse =
            || format!("query parameter {name} must be {expected}, not {:?}", excerpt(value));
        parse(value).map(Some).ok_or_else(|| ApiError::invalid(refuse()))
    }
}
