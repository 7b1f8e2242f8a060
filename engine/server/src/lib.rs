//! The topics engine: the store behind the `/v0` HTTP API.

mod app;
mod budget;
mod engine;
mod keys;
mod metrics;
mod reply;
mod request;
mod routes;
mod settings;

pub use engine::Engine;
pub use settings::Settings;
