//! The routes that ask for a backup, and say how it is going.

use axum::http::Method;
use topics_protocol::ApiError;
use topics_protocol::backup::BackupState;

use crate::openapi::Operation;
use crate::reply::Outcome;
use crate::request::Call;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/v0/backup", ask)
            .named("askForBackup", "Back up as soon as no other backup is running")
            .gives::<BackupState>(),
        Operation::new(Method::GET, "/v0/backup", state)
            .named("getBackup", "The backup that is running, and the last one")
            .gives::<BackupState>(),
    ]
}

fn admit(call: &Call) -> Result<(), ApiError> {
    call.grant.require_whole_engine()?;
    call.query(&[])?;
    if call.app.settings.backup.are_on() {
        return Ok(());
    }
    Err(ApiError::invalid(
        "this engine has nowhere to back up to; set its TopicEngine's spec.backup, or TOPICS_BACKUP_URL",
    ))
}

async fn ask(call: Call) -> Outcome {
    admit(&call)?;
    call.reply().json(&call.app.backups.ask())
}

async fn state(call: Call) -> Outcome {
    admit(&call)?;
    let state = call.app.backups.state.borrow().clone();
    call.reply().json(&state)
}
