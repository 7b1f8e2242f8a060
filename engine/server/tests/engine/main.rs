//! The real `topics-engine` binary, over HTTP.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod archive;
mod backups;
mod bad_input;
mod browser;
mod cancel;
mod connections;
mod damage;
mod deletes;
mod durability;
mod events;
mod express;
mod groups;
mod guides;
mod harness;
mod keys;
mod lifecycle;
mod machine;
mod metrics;
mod openapi;
mod queues;
mod reading;
mod retention;
mod routers;
mod scheduling;
mod sharing;
mod short_lived;
mod socket;
mod steps;
mod tags;
mod topics;
mod watch;
mod windows;
mod work;
mod workers;
mod writing;
