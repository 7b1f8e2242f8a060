//! The routes as data. The router and the OpenAPI document are both made from this one list, so
//! neither can have a route that the other lacks.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, ReplaceBoolSchemas};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use topics_protocol::{ErrorEnvelope, NAME_PATTERN, ROUTER_NAME_PATTERN};

use crate::app::App;
use crate::request::Parameter;
use crate::shapes::Timed;

type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub(crate) enum Gives {
    Json(SchemaOf),
    /// Server-sent events, each of which fits the schema.
    Events(SchemaOf),
    /// Any other body, by its media type.
    Media(&'static str),
    /// A 101, and then another protocol.
    Upgrade,
}

pub(crate) struct Operation {
    method: Method,
    path: &'static str,
    id: &'static str,
    summary: &'static str,
    handler: MethodRouter<Arc<App>>,
    query: Vec<Parameter>,
    header: Option<&'static str>,
    takes: Option<SchemaOf>,
    /// What the body must meet beyond its type.
    narrowed: Option<Value>,
    needs_body: bool,
    gives: Gives,
    creates: bool,
    is_probe: bool,
}

impl Operation {
    pub fn new<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let mut filter = MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET);
        if path.ends_with("/ws") {
            // How HTTP/2 opens a WebSocket.
            filter = filter.or(MethodFilter::CONNECT);
        }
        let handler = on(filter, handler);
        let gives = Gives::Media("application/json");
        Operation {
            method,
            path,
            id: Default::default(),
            summary: Default::default(),
            handler,
            query: Default::default(),
            header: Default::default(),
            takes: Default::default(),
            narrowed: None,
            needs_body: true,
            gives,
            creates: Default::default(),
            is_probe: Default::default(),
        }
    }

    pub fn named(self, id: &'static str, summary: &'static str) -> Self {
        Operation { id, summary, ..self }
    }

    pub fn query(mut self, parameters: &[Parameter]) -> Self {
        self.query.extend(parameters);
        self
    }

    pub fn header(self, name: &'static str) -> Self {
        Operation { header: Some(name), ..self }
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Operation { takes: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn narrowed(self, schema: Value) -> Self {
        Operation { narrowed: Some(schema), ..self }
    }

    pub fn or_no_body(self) -> Self {
        Operation { needs_body: false, ..self }
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_other(Gives::Json(SchemaGenerator::subschema_for::<T>))
    }

    pub fn gives_other(self, gives: Gives) -> Self {
        Operation { gives, ..self }
    }

    pub fn streams<Event: JsonSchema>(self) -> Self {
        self.gives_other(Gives::Events(SchemaGenerator::subschema_for::<Event>))
    }

    /// It answers 201 for something new.
    pub fn creates(self) -> Self {
        Operation { creates: true, ..self }
    }

    /// It needs no key, unless the engine is told otherwise.
    pub fn probe(self) -> Self {
        Operation { is_probe: true, ..self }
    }

    fn parameters(&self) -> Vec<Value> {
        let parameter = |place, name, required, schema: Value| json!({"in": place, "name": name, "required": required, "schema": schema});
        let in_path = self.path.split('/').filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
        let in_path = in_path.map(|name| {
            let pattern = if name == "router" { ROUTER_NAME_PATTERN } else { NAME_PATTERN };
            parameter("path", name, true, json!({"type": "string", "pattern": pattern}))
        });
        let in_query = self.query.iter().map(|it| {
            let schema = match it {
                Parameter::Flag(_) => json!({"type": "boolean"}),
                Parameter::Number(_) => {
                    json!({"type": "integer", "minimum": 0, "maximum": u64::MAX})
                }
                Parameter::Text(_) => json!({"type": "string"}),
                Parameter::Name(_) => {
                    json!({"type": "string", "pattern": format!("^$|{ROUTER_NAME_PATTERN}")})
                }
                Parameter::Required(_) => json!({"type": "string", "minLength": 1}),
            };
            parameter("query", it.name(), matches!(it, Parameter::Required(_)), schema)
        });
        let header = self.header.map(|name| {
            parameter("header", name, false, json!({"type": "string", "minLength": 1}))
        });
        in_path.chain(in_query).chain(header).collect()
    }

    fn describe(&self, requests: &mut SchemaGenerator, replies: &mut SchemaGenerator) -> Value {
        let content = |schema: Value| json!({"application/json": {"schema": schema}});
        let failure = content(replies.subschema_for::<ErrorEnvelope>().into());
        let mut responses = json!({"default": {"description": "A failure", "content": failure}});
        let (status, content_given) = match self.gives {
            Gives::Json(schema) => (
                "200",
                content(json!({"allOf": [schema(replies), replies.subschema_for::<Timed>()]})),
            ),
            // OpenAPI has `itemSchema` from 3.2 on, which generators do not read yet.
            Gives::Events(schema) => {
                ("200", json!({"text/event-stream": {"x-itemSchema": schema(replies)}}))
            }
            Gives::Media(media_type) => ("200", json!({media_type: {}})),
            Gives::Upgrade => ("101", json!({})),
        };
        if self.creates {
            responses["201"] = json!({"description": "Created", "content": content_given});
        }
        responses[status] = json!({"description": "Success", "content": content_given});

        let mut operation = json!({
            "operationId": self.id, "summary": self.summary,
            "parameters": self.parameters(), "responses": responses,
        });
        if let Some(schema) = self.takes {
            let mut schema = Value::from(schema(requests));
            if let Some(narrowed) = &self.narrowed {
                // Validators apply what stands beside a `$ref`. Generators, which can make no type of it, pass it over.
                schema["allOf"] = json!([narrowed]);
            }
            operation["requestBody"] =
                json!({"required": self.needs_body, "content": content(schema)});
        }
        if self.is_probe {
            operation["security"] = json!([{}, {"key": []}]);
        }
        operation
    }
}

/// A schema for bodies that have each of `given`, and none of `absent`. Null counts as absent.
pub(crate) fn having(given: &[&str], absent: &[&str]) -> Value {
    let is_null = json!({"type": "null"});
    let rules = given.iter().map(|name| (*name, json!({"not": is_null})));
    let properties =
        Value::from_iter(rules.chain(absent.iter().map(|name| (*name, is_null.clone()))));
    json!({"required": given, "properties": properties})
}

/// An enum whose variants have descriptions comes as a choice of constants, which a generated Python client cannot read.
/// This makes it one list of words, and moves the descriptions to the whole.
fn join_words(schema: &mut Schema) {
    let Some(choices) = schema.get("oneOf").and_then(Value::as_array) else { return };
    let (mut words, mut lines) =
        (Vec::new(), Vec::from_iter(description_of(schema.as_value()).map(str::to_owned)));
    for choice in choices {
        match (&choice["const"], &choice["enum"]) {
            (Value::String(word), _) => {
                words.push(json!(word));
                lines.extend(description_of(choice).map(|text| format!("`{word}`: {text}")));
            }
            (_, Value::Array(more)) if more.iter().all(Value::is_string) => {
                words.extend_from_slice(more)
            }
            _ => return,
        }
    }
    *schema = json_schema!({"type": "string", "enum": words, "description": lines.join("\n\n")});
}

fn description_of(schema: &Value) -> Option<&str> {
    schema["description"].as_str()
}

pub(crate) fn router(operations: Vec<Operation>) -> Router<Arc<App>> {
    operations.into_iter().fold(Router::new(), |router, it| router.route(it.path, it.handler))
}

pub(crate) fn document(operations: &[Operation]) -> Value {
    // Generators fail at `true` as the schema of any value, and understand `{}`.
    let mut without_booleans = ReplaceBoolSchemas::default();
    without_booleans.skip_additional_properties = true;
    let settings = SchemaSettings::draft2020_12()
        .with_transform(without_booleans)
        .with_transform(RecursiveTransform(join_words))
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut requests = settings.clone().for_deserialize().into_generator();
    let mut replies = settings.for_serialize().into_generator();
    let mut paths = json!({});
    for operation in operations {
        let method = operation.method.as_str().to_lowercase();
        paths[operation.path][method] = operation.describe(&mut requests, &mut replies);
    }
    // A type that goes both ways is described as it is read, which requires the fewest fields.
    let schemas =
        Map::from_iter([replies, requests].iter_mut().flat_map(|it| it.take_definitions(true)));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "topics", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    })
}
