//! The topics engine: the store behind the `/v0` HTTP API.

mod access;
mod admission;
mod app;
mod archive;
mod backups;
mod budget;
mod caller;
mod clock;
mod commands;
mod engine;
mod fairness;
mod files;
mod follow;
#[cfg(any(fuzzing, test))]
pub use request::fuzzing;
mod limit;
mod memory;
mod metrics;
mod openapi;
mod origins;
mod piece;
mod render;
mod reply;
mod request;
mod responses;
mod routes;
mod settings;
mod shapes;
mod start;
mod stream;
mod supply;
mod tls;
mod turns;
mod volume;
mod websocket;
mod workers;

pub use commands::Command;
pub use engine::Engine;
pub use settings::Settings;
