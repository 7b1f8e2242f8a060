//! Routers, which copy one topic into another.

mod cycles;
mod forward;
mod graph;
mod in_transit;
mod requests;

pub(crate) use self::cycles::{Arrivals, Losses, Origins};
pub(crate) use self::graph::{Router, Routers};
pub use self::in_transit::InTransit;
pub use self::requests::Route;
