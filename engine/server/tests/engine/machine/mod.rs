//! Tests that need more of the machine than a directory. `scripts/test` prepares for them.

mod memory;
mod s3;
mod volume;

use std::process::Command;

use crate::harness::outcome;

#[track_caller]
fn run(words: &[&str]) {
    outcome(Command::new(words[0]).args(&words[1..])).unwrap();
}
