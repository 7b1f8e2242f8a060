//! Runs the command, and an engine for it to call.

use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::Process;

pub const BINARY: &str = env!("CARGO_BIN_EXE_kubectl-topics");

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// With no kubeconfig to find.
pub fn command(words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().env("KUBECONFIG", "/nonexistent").args(words.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.spawn().unwrap();
    // A command that does not read its input is judged by what it says.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let (ended, text) = (child.wait_with_output().unwrap(), |it| String::from_utf8(it).unwrap());
    Ran { code: ended.status.code().unwrap(), out: text(ended.stdout), err: text(ended.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, cause: &str) -> String {
        assert!(self.code == 1 && self.err.contains(cause), "no {cause:?} in {self:?}");
        self.err
    }
}

pub struct Local {
    pub process: Process,
    pub scratch: TempDir,
}

impl Deref for Local {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

pub fn serve(scratch: &TempDir, port: u16, flags: &[&str]) -> Process {
    let mut command = Command::new(BINARY);
    command.current_dir(scratch).args(["dev", "--port", &port.to_string()]).args(flags);
    Process::spawn(&mut command).ready()
}

impl Local {
    pub fn start(flags: &[&str]) -> Local {
        let scratch = TempDir::new().unwrap();
        Local { process: serve(&scratch, 0, flags), scratch }
    }

    pub fn with(topics: &[(&str, Value)]) -> Local {
        let local = Local::start(&[]);
        topics.iter().for_each(|(name, config)| {
            _ = local.call(&format!("PUT /v0/topics/{name}")).json(config).ok()
        });
        local
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = command(&format!("--url http://127.0.0.1:{} {words}", self.port()));
        command.current_dir(&self.scratch);
        command
    }

    pub fn cli(&self, words: &str) -> Ran {
        self.cli_with(words, "")
    }

    pub fn cli_with(&self, words: &str, input: impl AsRef<[u8]>) -> Ran {
        run(&mut self.command(words), input)
    }

    pub fn save(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.scratch.path().join(name), bytes).unwrap();
        self.scratch.path().join(name)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call(&format!("POST /v0/topics/{path}")).json(body).ok()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET /v0/topics/{path}")).ok()
    }

    pub fn append(&self, topic: &str, data: impl IntoIterator<Item = u64>) {
        self.post(
            topic,
            json!({"records": Vec::from_iter(data.into_iter().map(|it| json!({"data": it})))}),
        );
    }

    pub fn data(&self, topic: &str) -> Value {
        let page = self.post(&format!("{topic}/diff"), json!({"limit": 1000}));
        page["records"].as_array().unwrap().iter().map(|it| it["data"].clone()).collect()
    }
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
