//! The topics engine: the store behind the `/v0` HTTP API.

mod admission;
mod app;
mod budget;
mod engine;
mod fairness;
mod keys;
mod metrics;
mod render;
mod reply;
mod request;
mod routes;
mod settings;
mod stream;

pub use engine::Engine;
pub use settings::Settings;
