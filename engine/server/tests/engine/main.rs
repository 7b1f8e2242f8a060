//! The real `topics-engine` binary, over HTTP.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod bad_input;
mod deletes;
mod durability;
mod guides;
mod harness;
mod keys;
mod lifecycle;
mod queues;
mod reading;
mod retention;
mod topics;
mod work;
mod writing;
