//! Whatever a release has offered, every later version still offers. `released.txt` lists it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::repository;
use crate::surface::Checkout;

const LIST: &str = "checks/released.txt";

/// A release described ack, nack and extend with one schema, and so listed these. No reply ever had them.
const NEVER_SENT: [(&str, &[&str]); 3] = [
    ("ack", &["nacked", "extended", "deadlines", "cancelled"]),
    ("nack", &["acked", "extended", "deadlines", "cancelled"]),
    ("extend", &["acked", "nacked"]),
];

fn released() -> BTreeSet<String> {
    let list = fs::read_to_string(repository().join(LIST)).unwrap();
    list.lines().map(str::to_owned).collect()
}

#[test]
fn everything_that_was_released_is_still_there() {
    // The test's own binary is in `deps`, beside the workspace's.
    let binaries = env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let offered = Checkout { sources: repository(), binaries }.surface();
    let mut released = released();
    for (route, fields) in NEVER_SENT {
        for field in fields {
            assert!(
                released.remove(&format!("field POST /v0/topics/{{topic}}/{route} reply .{field}"))
            );
        }
    }
    for kind in ["route", "field", "flag", "variable", "metric", "alert", "resource", "value"] {
        assert!(released.iter().any(|line| line.starts_with(kind)), "{LIST} has no {kind}");
    }
    let gone = Vec::from_iter(released.difference(&offered));
    assert!(gone.is_empty(), "these were released, and have gone: {gone:#?}");
}

#[test]
fn no_commit_has_taken_a_line_out_of_the_list() {
    let git = |arguments: &[&str]| {
        let output = Command::new("git").current_dir(repository()).args(arguments).output();
        // A source archive has no history to hold the list to.
        String::from_utf8(output.map(|output| output.stdout).unwrap_or_default()).unwrap()
    };
    let history = git(&["log", "--format=", "--patch", "--unified=0", "--", LIST]);
    let ever_added = history.lines().filter_map(|line| line.strip_prefix('+'));
    let released = released();
    let dropped = Vec::from_iter(
        ever_added.filter(|line| !line.starts_with("++") && !released.contains(*line)),
    );
    assert!(dropped.is_empty(), "{LIST} may only grow, and has lost: {dropped:#?}");
}

#[test]
#[ignore = "run at a release, with RELEASE naming its checkout, built by cargo build --workspace"]
fn add_a_release_to_the_list() {
    let sources = PathBuf::from(env::var("RELEASE").unwrap());
    let mut all = Checkout { binaries: sources.join("target/debug"), sources }.surface();
    all.extend(released());
    let text = String::from_iter(all.iter().map(|line| format!("{line}\n")));
    fs::write(repository().join(LIST), text).unwrap();
}
