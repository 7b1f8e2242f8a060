//! The whole product on a real cluster. These need what `scripts/demo` leaves running, so they are
//! ignored until `scripts/test` asks for them. Each works in a new namespace.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod access;
mod alone;
mod argo;
mod bucket;
mod command_line;
mod credentials;
mod deletion;
mod engines;
mod harness;
mod holds;
mod injection;
mod install;
mod main_job;
mod monitoring;
mod nodes;
mod prometheus;
mod readers;
mod repair;
mod restarts;
mod topics;
mod volumes;
