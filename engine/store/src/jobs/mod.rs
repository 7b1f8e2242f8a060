//! Queues and groups.

mod cancel;
mod choose;
mod claim;
mod dead_letter;
mod error;
mod groups;
mod leases;
mod pool;
mod queue;
mod risk;
mod settle;
mod stored;
mod tombstones;
mod unconfirmed;

pub use self::claim::{Claim, Claimed, Delivery};
pub use self::error::{GroupError, QueueError};
pub(crate) use self::groups::table::Groups;
pub use self::leases::Cancel;
pub use self::pool::Pool;
pub(crate) use self::queue::{LossCount, Queue};
pub(crate) use self::risk::LossRisk;
pub use self::settle::{Holding, Settle, Settled};
pub use self::unconfirmed::Earlier;
