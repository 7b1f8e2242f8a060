//! Whose jobs a request means, and whether its caller may have them. A queue's jobs go when they are
//! acked, so settling them is writing. A group's stay, so it is reading.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use topics_protocol::{ApiError, TopicConfig, TopicType, check_name};
use topics_store::QueueError;

use crate::keys::Scope;
use crate::request::{Call, check_node};

pub(super) struct Target {
    pub topic: String,
    pub config: Arc<TopicConfig>,
}

impl Target {
    /// The topic in the path. The caller needs `on_queue` on a queue, and `on_log` on any other.
    pub async fn of(call: &mut Call, on_queue: &[Scope], on_log: Scope) -> Result<Self, ApiError> {
        let may_use_queue = on_queue.iter().try_for_each(|scope| call.grant.require_scope(*scope));
        // A caller that may do neither learns nothing of the topic.
        let topic = call.topic(if may_use_queue.is_ok() { on_queue[0] } else { on_log }).await?;
        let config = call.store.config(&topic).ok_or_else(|| call.missing(&topic))?;
        if config.kind == TopicType::Queue {
            may_use_queue?;
        }
        Ok(Target { topic, config })
    }

    /// Checks that there is a group if and only if the topic is no queue.
    pub fn check(&self, call: &Call, group: Option<&str>, on_log: Scope) -> Result<(), ApiError> {
        match group {
            None if self.config.kind == TopicType::Queue => Ok(()),
            None => Err(QueueError::NotAQueue.into()),
            Some(group) => call.grant.require_scope(on_log).and(check_name("group", group)),
        }
    }

    /// The wrong type of topic is reported before anything else about the body.
    pub async fn body<T: DeserializeOwned>(&self, call: &mut Call) -> Result<T, ApiError> {
        #[derive(Deserialize)]
        struct Lenient {
            group: Option<serde::de::IgnoredAny>,
        }
        let body = match call.query(&[]) {
            Ok(_) => call.body().await,
            Err(error) => Err(error),
        };
        let parsed = body.as_ref().map_err(Clone::clone).and_then(|body| body.parse());
        parsed.map_err(|error| {
            let names_group =
                body.and_then(|body| body.parse()).is_ok_and(|it: Lenient| it.group.is_some());
            if names_group || self.config.kind == TopicType::Queue {
                return error;
            }
            let mut wrong_type = ApiError::from(QueueError::NotAQueue);
            wrong_type.message += &format!(" (also: {error})");
            wrong_type
        })
    }
}

pub(super) fn check_worker(call: &Call, node: &str) -> Result<(), ApiError> {
    if node.is_empty() {
        return Err(ApiError::invalid("node must name the worker"));
    }
    check_node(Some(node), &call.app.settings.limits, || "node".into())
}
