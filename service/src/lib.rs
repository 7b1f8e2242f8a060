//! What every topics process shares: logging, signals, an accept loop and the error envelope.

mod body;
mod connection;
mod failure;
mod process;
mod serve;

pub use body::discard;
pub use connection::Slot;
pub use failure::{Failure, with_fallbacks};
pub use process::{Stop, describe, exit_code, init_logging};
pub use serve::{Server, announce_port, bind, serve};
