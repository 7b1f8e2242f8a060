//! Lease queues. A claim sets jobs aside under the lock, reads them outside it, and then confirms
//! the leases; so claims do not contend for one job, and none waits for another's disk reads.

mod claim;
mod dead_letter;
mod settle;
mod take;

pub use claim::{Claim, Claimed, Delivery};
pub use settle::{Settle, Settled};
use topics_protocol::{Durability, TopicConfig};

use crate::log::{Op, Urgency};
use crate::state::{State, Topic};
use crate::{QueueError, Store, Ticket};

impl State {
    fn queue(&self, name: &str) -> Result<&Topic, QueueError> {
        let topic = self.visible(name).ok_or(QueueError::TopicNotFound)?;
        topic.is_queue().then_some(topic).ok_or(QueueError::NotAQueue)
    }
}

impl Store {
    /// Logs and applies `op`, with a ticket if its urgency is one that a reply waits for.
    fn record_with_ticket(&self, state: &mut State, op: Op<'_>, urgency: Urgency) -> Ticket {
        state.record(&[op], urgency);
        if urgency == Urgency::Now { self.sync_ticket(state) } else { Ticket::DUE }
    }
}

/// Leases are always logged, for their delivery counts, but hurried only if they are to last.
fn lease_urgency(config: &TopicConfig) -> Urgency {
    Urgency::of(if config.leases_durable { config.durability } else { Durability::Memory })
}
