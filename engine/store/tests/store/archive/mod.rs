//! The archive, on a simulated machine and a simulated object store.

mod bucket;
mod cases;
mod engine;
mod format;
mod jobs;
mod promises;
mod takeovers;
