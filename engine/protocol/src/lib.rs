//! Wire types, error codes and a small client for the topics HTTP API.

mod bounded;
#[cfg(feature = "client")]
pub mod client;
mod config;
mod delete;
mod error;
mod name;
mod object;
mod queue;
mod read;
mod router;
mod seq;
mod tombstone;
mod topic;
mod watch;
mod whole;

pub use config::{ConfigRequest, Discard, Durability, TopicConfig, TopicType};
pub use delete::{DeleteRequest, TagMatch};
pub use error::{ApiError, ErrorCode, ErrorEnvelope, excerpt};
pub use name::{NAME_PATTERN, ROUTER_NAME_PATTERN, check_name, check_router_name};
pub use object::Object;
pub use queue::{ClaimRequest, LEASE_RANGE_MS, LeaseId, QueueState, SettleRequest};
pub use read::DiffRequest;
pub use router::{Guarantee, RouterConfig, RouterRequest, RouterState};
pub use seq::Seq;
pub use tombstone::{Reason, Tombstone};
pub use topic::{TopicState, WouldDrop};
pub use watch::{Consistency, Start, WatchOptions, WatchRequest};
pub use whole::Whole;
