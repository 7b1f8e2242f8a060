//! Routers, which copy one topic into another.

mod cycles;
mod forward;
mod graph;
mod in_transit;
mod requests;
mod stored;

pub(crate) use self::graph::Routers;
pub use self::in_transit::InTransit;
pub use self::requests::Route;
