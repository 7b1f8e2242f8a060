//! The real `topics-sidecar` binary, in front of real engines.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod access;
mod channel;
mod exactly_once;
mod harness;
mod memory;
mod namespace;
mod one_engine;
mod push;
mod restarts;
mod several_engines;
mod tokens;
mod tombstones;
mod volumes;
mod workers;
