//! Lists what a version offers to programs, one line for each thing that they can rely on.
//!
//! It asks the real binaries wherever it can. Names that show only in a cluster, or only when something
//! is wrong, are taken from the string literals of the source.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::Process;

use crate::files_under;

const PROGRAMS: [&str; 4] =
    ["topics-engine", "topics-sidecar", "topics-operator", "kubectl-topics"];
const SOURCE_FOLDERS: [&str; 6] = [
    "cli/src",
    "crds/src",
    "engine/protocol/src",
    "engine/server/src",
    "operator/src",
    "sidecar/src",
];

type Lines = BTreeSet<String>;

pub struct Checkout {
    pub sources: PathBuf,
    pub binaries: PathBuf,
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The first group of each match.
fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

impl Checkout {
    pub fn surface(&self) -> Lines {
        let mut lines = Lines::new();
        self.add_api_and_metrics(&mut lines);
        for program in PROGRAMS {
            self.add_command(&[program], &mut lines);
        }
        self.add_names_in_source(&mut lines);
        self.add_resources_and_chart(&mut lines);
        lines
    }

    fn add_api_and_metrics(&self, lines: &mut Lines) {
        let data = TempDir::new().unwrap();
        let mut command = Command::new(self.binaries.join("topics-engine"));
        let engine =
            Process::spawn(command.args(["--port", "0", "--data-dir"]).arg(data.path())).ready();
        add_routes(&engine.call("GET /v0/openapi.json").ok(), lines);

        // Enough for most series to be there, with their labels.
        for (line, body) in [
            ("PUT /v0/topics/jobs", json!({"type": "queue"})),
            ("PUT /v0/topics/log", json!({"cap_records": 1})),
            ("PUT /v0/topics/log/groups/g", json!({})),
            ("PUT /v0/routers/r", json!({"source": "log", "dest": "jobs"})),
            ("POST /v0/topics/log", json!({"records": [{"data": 1}, {"data": 2}, {"data": 3}]})),
            ("POST /v0/topics/log/diff", json!({"from_seq": 1})),
        ] {
            engine.call(line).json(body).ok();
        }
        let scrape = engine.call("GET /v0/metrics").header("accept", "text/plain").send();
        for sample in scrape.text.lines().filter(|line| !line.starts_with('#')) {
            let name = sample.split(['{', ' ']).next().unwrap();
            lines.insert(format!("metric {name}"));
            lines.extend(
                captures(r#"(\w+)=""#, sample)
                    .iter()
                    .map(|label| format!("metric {name} label {label}")),
            );
        }
    }

    /// Adds the flags and variables of a command, and then of each of its subcommands.
    fn add_command(&self, words: &[&str], lines: &mut Lines) {
        let help =
            Command::new(self.binaries.join(words[0])).args(&words[1..]).arg("--help").output();
        let help = String::from_utf8(help.unwrap().stdout).unwrap();
        let command = words.join(" ");
        lines.insert(format!("command {command}"));
        for (kind, pattern) in [
            ("flag", r"(?m)^ +(?:-\w, )?(--[\w-]+)"),
            ("flag", r"(?m)^ +(-\w),"),
            ("variable", r"\[env: (\w+)"),
        ] {
            lines.extend(
                captures(pattern, &help).iter().map(|name| format!("{kind} {command} {name}")),
            );
        }
        let subcommands = captures(r"(?s)Commands:\n(.*?)\n\n", &help).concat();
        for subcommand in
            captures(r"(?m)^  (\S+)", &subcommands).iter().filter(|name| *name != "help")
        {
            self.add_command(&[words, &[subcommand]].concat(), lines);
        }
    }

    fn add_names_in_source(&self, lines: &mut Lines) {
        let files =
            SOURCE_FOLDERS.iter().flat_map(|folder| files_under(&self.sources.join(folder), ".rs"));
        for (_, text) in files {
            let product = text.split("#[cfg(test)]").next().unwrap();
            for (kind, pattern) in [
                ("metric", r#""(topics_[a-z_]+)""#),
                ("variable", r#""(TOPICS_[A-Z_]+)""#),
                ("annotation or label", r#""(topics\.dev/[a-z-]+)""#),
                ("header", r#"_HEADER: &str = "([a-z-]+)""#),
            ] {
                lines
                    .extend(captures(pattern, product).iter().map(|name| format!("{kind} {name}")));
            }
        }
    }

    fn add_resources_and_chart(&self, lines: &mut Lines) {
        for (_, text) in files_under(&self.sources.join("crds"), ".yaml") {
            let definition: Value = serde_yaml::from_str(&text).unwrap();
            let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
            for version in items(&definition["spec"]["versions"]) {
                let path = format!("resource {kind}/{} ", version["name"].as_str().unwrap());
                add_fields(&Value::Null, &version["schema"]["openAPIV3Schema"], &path, lines);
            }
        }
        let read =
            |file: &str| fs::read_to_string(self.sources.join("charts/topics").join(file)).unwrap();
        let schema: Value = serde_json::from_str(&read("values.schema.json")).unwrap();
        add_fields(&schema, &schema, "value ", lines);
        add_keys(&serde_yaml::from_str(&read("values.yaml")).unwrap(), "value ", lines);
        let rules = read("monitoring/rules.yaml");
        lines
            .extend(captures(r"- alert: (\w+)", &rules).iter().map(|name| format!("alert {name}")));
        lines.extend(
            captures(r"- record: (\S+)", &rules).iter().map(|name| format!("metric {name}")),
        );
    }
}

fn add_routes(document: &Value, lines: &mut Lines) {
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            let route = format!("{} {path}", method.to_uppercase());
            lines
                .insert(format!("route {route} as {}", operation["operationId"].as_str().unwrap()));
            for parameter in items(&operation["parameters"]) {
                lines
                    .insert(format!("route {route} takes {}", parameter["name"].as_str().unwrap()));
            }
            let success = &operation["responses"]["200"];
            for (part, body) in [("request", &operation["requestBody"]), ("reply", success)] {
                let schema = &body["content"]["application/json"]["schema"];
                add_fields(document, schema, &format!("field {route} {part} "), lines);
            }
        }
    }
    add_fields(
        document,
        &document["components"]["schemas"]["ErrorEnvelope"],
        "field any failure ",
        lines,
    );
}

/// Adds the path of each field that a JSON schema allows, and each of its named values.
fn add_fields(document: &Value, schema: &Value, path: &str, lines: &mut Lines) {
    if let Some(reference) = schema["$ref"].as_str() {
        add_fields(document, document.pointer(&reference[1..]).unwrap(), path, lines);
    }
    for (name, field) in entries(&schema["properties"]) {
        let path = format!("{path}.{name}");
        add_fields(document, field, &path, lines);
        lines.insert(path);
    }
    for inner in [&schema["items"], &schema["additionalProperties"]] {
        if inner.is_object() {
            add_fields(document, inner, &format!("{path}[]"), lines);
        }
    }
    for alternative in ["allOf", "anyOf", "oneOf"].iter().flat_map(|key| items(&schema[key])) {
        add_fields(document, alternative, path, lines);
    }
    let named = items(&schema["enum"]).chain([&schema["const"]]).filter_map(Value::as_str);
    lines.extend(named.map(|value| format!("{path} = {value:?}")));
}

fn add_keys(value: &Value, path: &str, lines: &mut Lines) {
    for (name, inner) in entries(value) {
        let path = format!("{path}.{name}");
        add_keys(inner, &path, lines);
        lines.insert(path);
    }
}
