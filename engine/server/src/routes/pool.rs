//! Whose jobs a request means, and whether its caller may have them. A queue's jobs go when they are
//! acked, so settling them is writing. A group's stay, so it is reading.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use topics_protocol::{ApiError, TopicConfig, TopicType, check_name};
use topics_store::QueueError;

use crate::access::{Grant, Scope};
use crate::limit::check_node;
use crate::request::{Call, JsonBody};

#[derive(Clone)]
pub(super) struct Target {
    pub topic: String,
    pub config: Arc<TopicConfig>,
    on_queue: &'static [Scope],
    on_log: Scope,
}

impl Target {
    /// The topic in the path. The caller needs `on_queue` on a queue, and `on_log` on any other.
    pub async fn of(
        call: &mut Call,
        on_queue: &'static [Scope],
        on_log: Scope,
    ) -> Result<Self, ApiError> {
        let topic: String = call.path().await?;
        let may_use_queue = on_queue.iter().try_for_each(|scope| call.check_topic(&topic, *scope));
        // A caller that may do neither learns nothing of the topic.
        may_use_queue.clone().or_else(|_| call.check_topic(&topic, on_log))?;
        let config = call.store.config(&topic).ok_or_else(|| call.missing(&topic))?;
        if config.kind == TopicType::Queue {
            may_use_queue?;
        }
        Ok(Target { topic, config, on_queue, on_log })
    }

    /// Checks that there is a group if the topic is no queue, and that the caller may have its jobs.
    pub fn check(&self, grant: &Grant, group: Option<&str>) -> Result<(), ApiError> {
        match group {
            None if self.config.kind == TopicType::Queue => {
                self.on_queue.iter().try_for_each(|scope| grant.require(*scope, &self.topic))
            }
            None => Err(QueueError::NotAQueue.into()),
            Some(name) => check_name("group", name)
                .and_then(|()| grant.require_in(self.on_log, &self.topic, group)),
        }
    }

    /// The wrong type of topic is reported before anything else about the body.
    pub async fn body<T: DeserializeOwned>(&self, call: &mut Call) -> Result<T, ApiError> {
        Ok(self.body_with_text(call).await?.0)
    }

    pub async fn body_with_text<T: DeserializeOwned>(
        &self,
        call: &mut Call,
    ) -> Result<(T, JsonBody), ApiError> {
        #[derive(Deserialize)]
        struct Lenient {
            group: Option<serde::de::IgnoredAny>,
        }
        let body = match call.query(&[]) {
            Ok(_) => call.body().await,
            Err(error) => Err(error),
        };
        let parsed = body.as_ref().map_err(Clone::clone).and_then(|body| body.parse());
        let request = parsed.map_err(|error| {
            let names_group = body
                .as_ref()
                .is_ok_and(|body| body.parse().is_ok_and(|it: Lenient| it.group.is_some()));
            if names_group || self.config.kind == TopicType::Queue {
                return error;
            }
            let mut wrong_type = ApiError::from(QueueError::NotAQueue);
            wrong_type.message += &format!(" (also: {error})");
            wrong_type
        })?;
        Ok((request, body?))
    }
}

pub(super) fn check_worker(call: &Call, node: &str) -> Result<(), ApiError> {
    if node.is_empty() {
        return Err(ApiError::invalid("node must name the worker"));
    }
    check_node(Some(node), &call.app.settings.limits, || "node".into())
}
