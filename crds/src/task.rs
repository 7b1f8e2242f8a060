//! Work on an engine's volume that needs the engine stopped. An annotation asks for it, and the operator
//! does all of it, so that the engine starts again whatever becomes of whoever asked.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The annotation. Its value is a [`Task`]'s word, a colon, and any text that is new each time.
/// Removing it cancels the task.
pub const TASK: &str = "topics.dev/task";

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Task {
    Verify,
    Repair,
    DeleteSetAside,
}

impl Task {
    /// It is also the engine's command.
    pub fn word(self) -> &'static str {
        match self {
            Task::Verify => "verify",
            Task::Repair => "repair",
            Task::DeleteSetAside => "delete-set-aside",
        }
    }

    /// The task that a value of the annotation asks for.
    pub fn of(request: &str) -> Option<Task> {
        let word = request.split(':').next()?;
        [Task::Verify, Task::Repair, Task::DeleteSetAside]
            .into_iter()
            .find(|task| task.word() == word)
    }

    /// Why it must not be done to an engine, if it must not.
    pub fn refusal(self, has_archive: bool) -> Option<&'static str> {
        (self == Task::Repair && has_archive).then_some(
            "a repair would give up records that the engine's archive may still have. The engine mends \
             damage from there by itself; if the archive is damaged too, remove spec.archive first",
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TaskOutcome {
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskDetails {
    /// The value of the annotation topics.dev/task that asked for it.
    pub request: String,

    /// When the operator took it up.
    pub started_at: Time,

    /// Absent while it runs. A verify that finds damage has Failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Succeeded", "Failed", "Cancelled"]))]
    pub outcome: Option<TaskOutcome>,

    /// The last 100 lines that it printed or, while it runs, the last one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

impl TaskDetails {
    pub fn new(request: String, started_at: Time) -> Self {
        TaskDetails { request, started_at, outcome: None, output: Vec::new() }
    }
}
