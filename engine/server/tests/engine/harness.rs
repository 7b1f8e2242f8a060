//! Starts the real engine on a directory of its own.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{Call, Process, until};

pub type Variables = &'static [(&'static str, &'static str)];

pub struct Engine {
    pub process: Process,
    pub directory: TempDir,
    variables: Variables,
}

impl Deref for Engine {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

pub fn spawn(directory: &TempDir, variables: &[(&str, &str)]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_topics-engine"));
    command.env("TOPICS_PORT", "0").env("TOPICS_DATA_DIR", directory.path());
    Process::spawn(command.envs(variables.iter().copied()))
}

/// `topics-engine` with these words, on this data directory.
pub fn command(directory: &TempDir, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_topics-engine"));
    command.env_clear().env("TOPICS_DATA_DIR", directory.path()).args(words.split(' '));
    command
}

/// What a command printed: as an error if it failed.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let ended = command.output().unwrap();
    let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    if ended.status.success() { Ok(said) } else { Err(said) }
}

impl Engine {
    pub fn start() -> Self {
        Engine::with(&[])
    }

    pub fn with(variables: Variables) -> Self {
        Engine::in_directory(TempDir::new().unwrap(), variables)
    }

    pub fn in_directory(directory: TempDir, variables: Variables) -> Self {
        Engine { process: spawn(&directory, variables).ready(), directory, variables }
    }

    pub fn restart(&mut self) {
        self.process.stop();
        self.start_again();
    }

    pub fn crash(&mut self) {
        self.kill();
        self.start_again();
    }

    pub fn start_again(&mut self) {
        self.process.wait();
        self.process = spawn(&self.directory, self.variables).ready();
    }

    /// For a client that reconnects by itself.
    pub fn start_again_on_its_port(&mut self) {
        let port = self.port().to_string();
        self.process.wait();
        self.process =
            spawn(&self.directory, &[self.variables, &[("TOPICS_PORT", &port)]].concat()).ready();
    }

    #[track_caller]
    pub fn put(&self, topic: &str, config: Value) -> Value {
        self.call(&format!("PUT /v0/topics/{topic}")).json(config).ok()
    }

    #[track_caller]
    pub fn write(&self, topic: &str, body: Value) -> Value {
        self.call(&format!("POST /v0/topics/{topic}")).json(body).ok()
    }

    /// Appends one record for each value.
    #[track_caller]
    pub fn append<T: Into<Value>>(&self, topic: &str, data: impl IntoIterator<Item = T>) -> Value {
        self.write(topic, records(data))
    }

    #[track_caller]
    pub fn diff(&self, topic: &str, body: Value) -> Value {
        self.call(&format!("POST /v0/topics/{topic}/diff")).json(body).ok()
    }

    /// Posts to `/v0/topics/<path>`.
    pub fn post(&self, path: &str, body: Value) -> Call {
        self.call(&format!("POST /v0/topics/{path}")).json(body)
    }

    #[track_caller]
    pub fn state(&self, topic: &str) -> Value {
        self.call(&format!("GET /v0/topics/{topic}")).ok()
    }

    /// Makes a router named `source->dest`.
    #[track_caller]
    pub fn route(&self, source: &str, dest: &str, mut more: Value) -> Value {
        (more["source"], more["dest"]) = (source.into(), dest.into());
        self.call(&format!("PUT /v0/routers/{source}-%3E{dest}")).json(more).ok()
    }

    /// The `data` of a topic's first page.
    #[track_caller]
    pub fn data(&self, topic: &str) -> Value {
        each(&self.diff(topic, json!({}))["records"], "data")
    }

    /// Waits until some reader has asked, which for a long-poll means that it is waiting.
    pub fn until_read(&self, topic: &str) {
        until("a reader", || !self.state(topic)["last_read_ts"].is_null());
    }

    /// A topic that the engine makes by itself shows only once that is synced.
    pub fn until_exists(&self, topic: &str) {
        until("the topic", || self.call(&format!("GET /v0/topics/{topic}")).send().status == 200);
    }

    /// All the records and all the tombstones, from the start.
    pub fn read_all(&self, topic: &str) -> (Vec<Value>, Vec<Value>) {
        let (mut records, mut tombstones, mut cursor) = (Vec::new(), Vec::new(), json!(0));
        loop {
            let page = self.diff(topic, json!({"from_seq": cursor, "limit": 1000}));
            records.extend(page["records"].as_array().unwrap().clone());
            tombstones.extend(page["tombstone"].as_object().map(|_| page["tombstone"].clone()));
            if page["caught_up"] == true {
                return (records, tombstones);
            }
            cursor = page["next_from_seq"].clone();
        }
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.call("GET /v0/metrics").send().text;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn files(&self) -> Vec<Vec<u8>> {
        let entries = fs::read_dir(self.directory.path()).unwrap();
        entries.filter_map(|entry| fs::read(entry.unwrap().path()).ok()).collect()
    }
}

pub fn records<T: Into<Value>>(data: impl IntoIterator<Item = T>) -> Value {
    json!({"records": Vec::from_iter(data.into_iter().map(|data| json!({"data": data.into()})))})
}

/// The named fields of an object, as a list.
pub fn pick(object: &Value, names: &str) -> Value {
    let field = |name| object.get(name).unwrap_or_else(|| panic!("no {name} in {object}")).clone();
    names.split(' ').map(field).collect()
}

/// One field of each item.
pub fn each(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

pub const GAP: &str = "gap_from gap_to reason missed_estimate";
