//! The Kubernetes resources of topics, and the conversion from a spec to an engine's config.

mod definitions;
mod engine;
mod status;
mod topic;
mod units;

pub use definitions::definitions;
pub use engine::{StorageSpec, TopicEngine, TopicEngineSpec};
pub use status::Status;
pub use topic::{DEFAULT_ENGINE, QueueSpec, Retention, SpecError, Topic, TopicSpec};
pub use units::{Count, Period, Size};
