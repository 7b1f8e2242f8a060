//! The real `topics-engine` binary, over HTTP.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod bad_input;
mod deletes;
mod durability;
mod harness;
mod keys;
mod lifecycle;
mod reading;
mod retention;
mod topics;
mod writing;
