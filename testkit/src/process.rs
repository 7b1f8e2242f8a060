//! A server under test, as a child process.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Call, eventually, until};

/// A server under test. It is killed when dropped.
pub struct Process {
    child: Child,
    scratch: TempDir,
}

pub struct Ended {
    pub success: bool,
    /// Standard output and standard error together.
    pub output: String,
}

impl Process {
    /// Starts a binary that takes `--port-file`, with none of the caller's own settings.
    pub fn spawn(command: &mut Command) -> Self {
        let scratch = TempDir::new().unwrap();
        let output = File::create(scratch.path().join("output")).unwrap();
        for (name, _) in std::env::vars_os() {
            let set_by_test = command.get_envs().any(|(set, _)| set == name);
            if name.to_string_lossy().starts_with("TOPICS_") && !set_by_test {
                command.env_remove(name);
            }
        }
        command.arg("--port-file").arg(scratch.path().join("port"));
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Process { child: command.spawn().unwrap(), scratch }
    }

    pub fn port(&self) -> u16 {
        eventually("the port file", || {
            let failed = self.output().lines().any(|line| line.starts_with("error: "));
            assert!(!failed, "it did not start: {}", self.output());
            fs::read_to_string(self.scratch.path().join("port")).ok()?.trim().parse().ok()
        })
    }

    pub fn call(&self, line: &str) -> Call {
        Call::new(self.port(), line)
    }

    /// Waits until recovery is over.
    pub fn ready(self) -> Self {
        until("readiness", || self.call("GET /readyz").send().status != 503);
        self
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.scratch.path().join("output")).unwrap()
    }

    /// The most resident memory that it has had.
    pub fn peak_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<u64>().unwrap() >> 10
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    /// It runs no more of its own code, though a system call that is under way goes on.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    pub fn kill(&self) {
        kill_process(Pid::from_child(&self.child), Signal::KILL).unwrap();
    }

    pub fn wait(&mut self) -> Ended {
        let status = eventually("the process to end", || self.child.try_wait().unwrap());
        Ended { success: status.success(), output: self.output() }
    }

    /// Sends SIGTERM, and expects a clean end.
    #[track_caller]
    pub fn stop(&mut self) {
        self.terminate();
        let Ended { success, output } = self.wait();
        assert!(success, "{output}");
    }

    /// Expects it to refuse to start, and returns what it said.
    #[track_caller]
    pub fn refusal(mut self) -> String {
        let Ended { success, output } = self.wait();
        assert!(!success && !output.contains("panicked"), "{output}");
        output
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
