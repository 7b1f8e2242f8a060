//! Queues and groups: handing records to workers under leases.
//!
//! A *job* is a record that workers compete for. A *pool* is whose jobs are meant: those of a
//! queue, or those of one group on a log. Either kind of pool keeps its lease table and its losses
//! in a [`Queue`].
//!
//! To *settle* a job is to answer for it, with an ack, a nack or an extend. A job is *finished*
//! once it is acked or has become a dead letter; a nack or an extend only changes its lease. A
//! *tombstone* tells a worker that a range of jobs was lost before it was finished.
//!
//! A claim has three parts. `choose.rs` sets jobs aside under the lock. `claim.rs` reads them with
//! the lock free, and then logs their leases. So two claims never get one job, and neither waits
//! for the other's reads.
//!
//! Jobs go out in the order of their seqs, unless they are scheduled (`schedule.rs`) or the pool is
//! `ordered` or `fair` (`lanes.rs`).

mod backlog;
mod backoff;
mod cancel;
mod choose;
mod claim;
mod dead_letter;
mod error;
mod groups;
mod lanes;
mod leases;
mod line;
mod lookahead;
mod pending;
mod pool;
mod queue;
mod risk;
mod schedule;
mod settle;
mod step;
mod stored;
mod tombstones;
mod unconfirmed;

pub use self::claim::{Claim, Claimed, Delivery};
pub use self::error::{GroupError, QueueError};
pub(crate) use self::groups::table::Groups;
pub use self::leases::Cancel;
pub use self::pool::Pool;
pub(crate) use self::queue::{Held, LossCount, Queue};
pub(crate) use self::risk::LossRisk;
pub use self::settle::{Holding, Settle, Settled, Settlement};
pub use self::step::{Output, Written};
pub(crate) use self::stored::JobsCheckpoint;
pub use self::unconfirmed::PreviousReply;
