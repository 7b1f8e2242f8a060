//! A real memory limit to run a process under.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A memory limit, as a container has. Making one needs root.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// It also lets this process open as many connections as the machine allows.
    pub fn of_mib(mib: u64) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let (mount, limit, swap) = if Path::new("/sys/fs/cgroup/memory").exists() {
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.swappiness")
        } else {
            ("/sys/fs/cgroup", "memory.max", "memory.swap.max")
        };
        let name = format!("topics-test-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let group = Cgroup(Path::new(mount).join(name));
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(limit), (mib << 20).to_string()).unwrap();
        // There is no such file on a machine without swap.
        let _ = fs::write(group.0.join(swap), "0");
        group
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
            .arg(&self.0)
            .arg(program);
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
