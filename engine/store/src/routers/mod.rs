//! Routers, which copy the records of one topic into another.

mod cycles;
mod error;
mod forward;
mod graph;
mod in_transit;
mod requests;
mod stored;

pub use self::error::RouterError;
pub(crate) use self::graph::Routers;
pub use self::in_transit::InTransit;
pub use self::requests::Route;
