//! The store, stepped by hand on a simulated disk and clock.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod against_model;
mod archive;
mod attempts;
mod bounds;
mod clock;
mod commits;
mod compression;
mod damage;
mod deletes;
mod events;
mod format;
mod full;
mod group_model;
mod groups;
mod invariants;
mod model;
mod neighbours;
mod order_model;
mod queue_model;
mod queues;
mod recoveries;
mod repair;
mod rig;
mod router_graphs;
mod routers;
mod sessions;
mod shares;
mod simulated;
mod simulation;
mod space;
mod steps;
mod tags;
mod windows;
