//! Topics: making them, appending to them and reading them.

mod append;
mod ceiling;
mod configure;
mod counters;
mod deleted;
mod gaps;
mod history;
mod idempotency;
mod inspect;
mod liveness;
mod read;
mod receipts;
mod reservation;
mod state;
mod window;
mod write_rate;

pub use self::append::{Append, Appended};
pub(crate) use self::ceiling::seq_ceiling;
pub use self::configure::{Configure, Configured, Deleted};
pub use self::counters::Counters;
pub(crate) use self::deleted::{DeletedTopic, DeletedTopics};
pub use self::gaps::Gap;
pub(crate) use self::idempotency::{KeyHash, KeyedWrite};
pub use self::inspect::Statistics;
pub(crate) use self::inspect::page_start;
pub use self::read::{Page, Read};
pub(crate) use self::receipts::{Receipt, Receipts};
pub(crate) use self::state::{Marks, Pending, Topic, TopicId};
pub use self::window::Bounds;
