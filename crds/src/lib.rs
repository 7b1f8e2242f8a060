//! The Kubernetes resources of topics, and the conversion from a spec to an engine's config.

mod access;
mod definitions;
mod engine;
mod readers;
mod status;
mod topic;
mod units;

pub use access::AccessSpec;
pub use definitions::definitions;
pub use engine::{StorageSpec, TopicEngine, TopicEngineSpec};
pub use readers::{GroupSpec, GroupStart, ROUTE_PREFIX, RouteSpec, route_cycle};
pub use status::Status;
pub use topic::{DEFAULT_ENGINE, Declaration, QueueSpec, Retention, SpecError, Topic, TopicSpec};
pub use units::{Count, Period, Size};
