//! What an ack and a commit have in common when they append.

use schemars::JsonSchema;
use serde::Serialize;
use topics_protocol::{ApiError, Seq};
use topics_store::{QueueError, Written};

use super::write::{count_refusal, wait_after, wait_to_tell};
use crate::caller::Caller;
use crate::request::Outputs;

/// Where one entry of append went.
#[derive(Serialize, JsonSchema)]
pub(super) struct OutputReply {
    topic: String,
    /// Both are null for an ephemeral topic that has restarted since.
    first_seq: Option<Seq>,
    last_seq: Option<Seq>,
}

/// Tells of what a step has written. `None` for a request with no outputs.
pub(super) fn report(
    caller: &Caller,
    outputs: &Outputs,
    written: Written,
) -> Option<Vec<OutputReply>> {
    if let Some(hook) = caller.app.on_created_by_write.get() {
        outputs.new_topics().for_each(hook);
    }
    let reply = |(topic, seqs): (&str, Option<_>)| {
        let (first_seq, last_seq) = seqs.unzip();
        OutputReply { topic: topic.into(), first_seq, last_seq }
    };
    (!written.is_empty()).then(|| outputs.topics().zip(written).map(reply).collect())
}

/// Takes a step on `source`. While the log is ahead of the disk, it waits and tries again.
pub(super) async fn take<T>(
    caller: &Caller,
    source: &str,
    mut step: impl FnMut() -> Result<T, QueueError>,
) -> Result<T, ApiError> {
    let mut deadline = None;
    loop {
        let mut failure = match step() {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        let mut refused = None;
        match &mut failure {
            QueueError::Conflict(conflict) => wait_to_tell(conflict).await?,
            QueueError::Output { topic, error } => {
                if wait_after(error, &mut deadline).await? {
                    continue;
                }
                refused = Some(topic.clone());
            }
            _ => {}
        }
        let error = caller.failure(source, failure);
        refused.iter().for_each(|topic| count_refusal(caller, topic, &error));
        return Err(error);
    }
}
