//! How much memory the process may use.

use std::fs;
use std::path::Path;

/// The lowest limit on this process's cgroup and those above it.
pub(crate) fn cgroup_limit_bytes() -> Option<u64> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = own.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some(("/sys/fs/cgroup", path, "memory.max")),
        [_, "memory", path] => Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes")),
        _ => None,
    });
    // In a container, only the root of the mount may exist.
    let files = limits.flat_map(|(mount, path, file)| {
        Path::new(path).ancestors().map(move |group| format!("{mount}{}/{file}", group.display()))
    });
    // Version 2 writes "max" for no limit, and version 1 a number near 2^63.
    files
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .filter(|bytes| *bytes < 1 << 60)
        .min()
}
