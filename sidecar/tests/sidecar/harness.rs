//! Starts real engines, and a real sidecar in front of them.

use std::ops::Deref;
use std::process::Command;

use clap::{Args, FromArgMatches};
use serde_json::{Value, json};
use tempfile::TempDir;
use topics_engine::Settings;
use topics_testkit::Process;

/// Cargo builds no other package's binary for a test, so this binary runs itself as the engine.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is the other tests' engine"]
async fn engine_process() {
    topics_service::init_logging();
    let flags = std::env::args().skip_while(|word| word != "--");
    let matches = Settings::augment_args(clap::Command::default()).get_matches_from(flags);
    let engine = topics_engine::Engine::bind(Settings::from_arg_matches(&matches).unwrap()).await;
    engine.unwrap().run(|_| Ok(())).await.unwrap();
}

pub struct Engine {
    process: Process,
    pub directory: TempDir,
    flags: Vec<String>,
}

impl Deref for Engine {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn spawn(directory: &TempDir, port: u16, flags: &[String]) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "harness::engine_process", "--"]);
    command.arg(format!("--port={port}")).arg("--data-dir").arg(directory.path());
    let process = Process::spawn(command.args(flags));
    topics_testkit::until("the engine", || {
        [" ready ", "is blank"].iter().any(|it| process.output().contains(it))
    });
    process
}

impl Engine {
    pub fn start(flags: &[&str]) -> Self {
        let (directory, flags) =
            (TempDir::new().unwrap(), Vec::from_iter(flags.iter().map(ToString::to_string)));
        Engine { process: spawn(&directory, 0, &flags), directory, flags }
    }

    /// With these `fsync` logs.
    pub fn holding(topics: &[&str]) -> Self {
        let engine = Engine::start(&[]);
        topics.iter().for_each(|topic| engine.put(topic, json!({"durability": "fsync"})));
        engine
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    pub fn put(&self, topic: &str, config: Value) {
        self.call(&format!("PUT /v0/topics/{topic}")).json(config).ok();
    }

    pub fn crash(&mut self) {
        self.kill();
        self.process.wait();
    }

    pub fn stop(&mut self) {
        self.process.stop();
    }

    /// On the same port, once it has ended.
    pub fn start_again(&mut self) {
        self.process.wait();
        self.process = spawn(&self.directory, self.port(), &self.flags);
    }
}

pub fn sidecar(flags: &[&str]) -> Process {
    Process::spawn(Command::new(env!("CARGO_BIN_EXE_topics-sidecar")).arg("--port=0").args(flags))
}

pub fn record(data: impl Into<Value>) -> Value {
    json!({"records": [{"data": data.into()}]})
}

#[track_caller]
pub fn append(to: &Process, topic: &str, data: impl Into<Value>) -> Value {
    to.call(&format!("POST /v0/topics/{topic}")).json(record(data)).ok()
}

/// One field of each item.
pub fn each(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}

#[track_caller]
pub fn data(from: &Process, topic: &str) -> Value {
    each(&from.call(&format!("POST /v0/topics/{topic}/diff")).ok()["records"], "data")
}
