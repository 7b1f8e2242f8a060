//! The engine that a Topic is on, and what its troubles mean for the Topic's own status.

use topics_crds::EngineStatus;
use topics_protocol::ErrorCode;
use topics_protocol::client::ClientError;

use super::neighbours::route_cycle_of;
use crate::engine::is_down;
use crate::verdict::{Phase, Step, Verdict, reason};

pub const ENGINE_NOT_READY: &str = "EngineNotReady";
pub const REFUSED: &str = "RefusedByEngine";

pub struct HostEngine<'a> {
    pub name: &'a str,
    pub status: EngineStatus,
}

impl HostEngine<'_> {
    pub fn check_up(&self) -> Step<()> {
        if is_down(&self.status) { Err(self.not_ready()) } else { Ok(()) }
    }

    /// For an engine that did not answer. If its own status gives a cause, that is the better one.
    pub fn unavailable(&self, cause: String) -> Verdict {
        if self.status.is("Ready") {
            Phase::Reconciling.because(reason::ENGINE_UNAVAILABLE, cause)
        } else {
            self.not_ready()
        }
    }

    /// Tells an engine that refuses from one that is only unavailable.
    pub fn verdict_for_error(&self, error: ClientError) -> Verdict {
        let ClientError::Api(error) = error else { return self.unavailable(error.to_string()) };
        let detail = error.detail.clone().unwrap_or_default();
        match error.code.status().as_u16() {
            _ if error.code == ErrorCode::RouterCycle => {
                let cycle = detail["cycle"].as_array().into_iter().flatten();
                route_cycle_of(&Vec::from_iter(cycle.filter_map(|topic| topic.as_str())))
            }
            409 if detail["would_drop"].is_object() => {
                Phase::Reconciling.because("Repricing", "the change's cost grew as it was made")
            }
            400 | 409 | 429 | 507 => Phase::Stalled.because(REFUSED, error.message),
            _ => self.unavailable(error.message),
        }
    }

    fn not_ready(&self) -> Verdict {
        let phase = if self.status.is("Stalled") { Phase::Stalled } else { Phase::Reconciling };
        let cause = self.status.summary().map_or("starting", |ready| &ready.message);
        phase.because(ENGINE_NOT_READY, format!("TopicEngine {}: {cause}", self.name))
    }
}
