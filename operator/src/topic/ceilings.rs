//! The ceilings of approved policies, which bind a Topic whatever its own state.

use kube::ResourceExt;
use topics_crds::{Limit, Terms, Topic, is_stricter};
use topics_protocol::TopicType;

use super::context::Context;
use crate::verdict::Step;

/// The strictest, or 0.
pub fn approved_ceiling(policies: &[Terms], limit: Limit) -> u64 {
    let ceilings = policies.iter().filter(|it| it.is_approved).map(|it| it.ceiling(limit));
    ceilings.filter(|it| *it > 0).min().unwrap_or(0)
}

/// For a Topic that is paused or cannot be applied, which would otherwise be a veto.
pub async fn impose_ceilings(context: &Context, topic: &Topic) -> Step<()> {
    let name = topic.name_any();
    let policies = context.retention.covering(topic, None).await?;
    let client = context.trust.engine_of(topic);
    if policies.iter().any(|it| it.is_approved)
        && let Some(state) = client.topic(&name).await?.filter(|it| it.kind != TopicType::Events)
    {
        let mut config = state.config.clone();
        for limit in Limit::ALL {
            let ceiling = approved_ceiling(&policies, limit);
            if is_stricter(ceiling, limit.get(&config)) {
                limit.set(&mut config, ceiling);
            }
        }
        let ttl_ceiling = approved_ceiling(&policies, Limit::Ttl);
        if config.protect_unread && is_stricter(ttl_ceiling, config.ttl_ceiling_ms) {
            config.ttl_ceiling_ms = ttl_ceiling;
        }
        if config != state.config {
            client.put_topic(&name, &config).await?;
        }
    }
    Ok(())
}
