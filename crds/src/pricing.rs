//! How `kubectl topics plan` asks the warning webhook what a change would destroy. That webhook
//! fails open, so a plan needs to hear that it has answered.

/// The field manager of a plan's dry runs. The chart's webhook names it too.
pub const PLANNER: &str = "kubectl-topics-plan";

/// The first of the webhook's warnings, for that manager only.
pub const HARMLESS: &str = "topics.dev/price: nothing";
pub const DESTROYS: &str = "topics.dev/price: records";
pub const UNKNOWN: &str = "topics.dev/price: unknown";
