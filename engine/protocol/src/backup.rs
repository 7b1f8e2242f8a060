//! Backups, as `/v0/backup` shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BackupState {
    /// When a backup was last asked for, until one begins.
    pub asked_ts: Option<u64>,
    pub running: Option<Run>,
    /// The last that ended, since the engine started.
    pub last: Option<Run>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Run {
    pub began_ts: u64,
    pub size_bytes: u64,
    pub copied_bytes: u64,
    /// Set once the backup is whole, even if removing old ones then fails.
    pub id: Option<String>,
    pub failure: Option<String>,
}
