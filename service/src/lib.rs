//! What every topics process shares: logging, signals, an accept loop, TLS and the error envelope.

mod body;
mod connection;
pub mod express;
mod failure;
mod files;
pub mod metrics;
mod process;
mod serve;
pub mod sse;
pub mod tls;
pub mod websocket;

pub use body::discard;
pub use connection::Slot;
pub use failure::{Failure, with_fallbacks};
pub use files::follow;
pub use process::{Stop, describe, exit_code, init_logging};
pub use serve::{Server, announce_port, bind, serve};
