//! What callers ask of a [`Store`](crate::Store). None of it waits for a write or a sync: where
//! the answer depends on one, it comes with a [`Ticket`](crate::Ticket).

mod append;
mod configure;
mod creator;
mod group_state;
mod groups;
mod in_transit;
mod inspect;
mod limits;
mod listen;
mod queue;
mod read;
mod remove;
mod retire;
mod risk;
mod routers;
mod sessions;
mod shares;
mod window;

pub use append::{Append, Appended};
pub use configure::{Configure, Configured, Deleted};
pub use creator::Creator;
pub use in_transit::InTransit;
pub use inspect::Statistics;
pub(crate) use limits::Addition;
pub use queue::{Claim, Claimed, Delivery, Holding, Pool, Settle, Settled};
pub use read::{Page, Read};
pub use remove::{Remove, Removed};
pub use routers::Route;
pub use sessions::{FoundSession, OpenSession, SESSION_TTL_MS};
pub use window::Bounds;
