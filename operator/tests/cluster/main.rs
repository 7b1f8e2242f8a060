//! The whole product on a real cluster. These need what `scripts/demo` leaves running, so they are
//! ignored until `scripts/test` asks for them. Each works in a new namespace.
//!
//! `scripts/test-cluster` runs them on any cluster, less `alone`, `nodes`, and those whose names start
//! with `locally_`, which reach into the local cluster's node or need its feature gates.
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
mod platforms;
mod prometheus;
mod push;
mod readers;
mod repair;
mod restarts;
mod settings;
mod sizing;
mod topics;
mod volumes;
