//! The real `kubectl-topics`, with no cluster. What needs one is among the operator's tests.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking too")]

mod changing;
mod dev;
mod harness;
mod looking;
mod publishing;
mod validating;
