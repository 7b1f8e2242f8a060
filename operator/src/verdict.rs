//! How a reconcile ends.
//!
//! Every step of a reconcile returns [`Step`]. A step that cannot go on says why with a [`Verdict`],
//! and `?` carries that to the status unchanged. Only a reconcile that gets through all of its steps
//! is [`Ready`]. A verdict is deliberately no `std::error::Error`, so that it cannot be wrapped in
//! another error and lost there.

use std::fmt;

use topics_protocol::client::ClientError;

pub type Step<T> = Result<T, Verdict>;

/// The reasons that more than one module gives, or acts on.
pub mod reason {
    pub const PAUSED: &str = "Paused";
    pub const INVALID_SPEC: &str = "InvalidSpec";
    pub const ENGINE_UNAVAILABLE: &str = "EngineUnavailable";
    pub const CHANGE_HELD: &str = "ChangeHeld";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Ready,
    /// It will get there without anyone's help.
    Reconciling,
    /// Someone has to act.
    Stalled,
    /// None of the three.
    Paused,
}

/// The state that an object is in, with the reason and the message of its conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
}

/// The end of a reconcile that left nothing to do.
pub struct Ready {
    pub reason: &'static str,
    pub message: String,
}

impl Phase {
    pub fn because(self, reason: &str, message: impl Into<String>) -> Verdict {
        Verdict { phase: self, reason: reason.into(), message: message.into() }
    }
}

impl Verdict {
    pub fn of(ending: Step<Ready>) -> Verdict {
        match ending {
            Ok(Ready { reason, message }) => Phase::Ready.because(reason, message),
            Err(verdict) => verdict,
        }
    }

    /// For a failure that nobody has to act on, as far as is known.
    pub fn unexpected(error: impl Into<anyhow::Error>) -> Verdict {
        Phase::Reconciling.because("Error", format!("{:#}", error.into()))
    }

    /// Says what could not be done because of it.
    pub fn prefixed(self, what: &str) -> Verdict {
        Verdict { message: format!("{what}: {}", self.message), ..self }
    }

    /// For work that has no status to report it in.
    pub fn into_error(self) -> anyhow::Error {
        anyhow::Error::msg(self.message)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl From<kube::Error> for Verdict {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else { return Verdict::unexpected(error) };
        // An invalid object or an exceeded quota does not mend itself.
        let phase =
            if matches!(status.code, 403 | 422) { Phase::Stalled } else { Phase::Reconciling };
        phase.because("RefusedByKubernetes", status.message)
    }
}

impl From<ClientError> for Verdict {
    fn from(error: ClientError) -> Self {
        Verdict::unexpected(error)
    }
}
