//! The topics engine: the store behind the `/v0` HTTP API.

mod admission;
mod app;
mod budget;
mod caller;
mod engine;
mod fairness;
mod follow;
mod keys;
mod metrics;
mod openapi;
mod origins;
mod render;
mod reply;
mod request;
mod routes;
mod settings;
mod shapes;
mod stream;
mod websocket;

pub use engine::Engine;
pub use settings::Settings;
