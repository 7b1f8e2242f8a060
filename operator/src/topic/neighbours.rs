//! What a Topic needs of other Topics and other engines.

use anyhow::{Result, bail};
use kube::ResourceExt;
use topics_crds::{Topic, TopicEngine, route_cycle};

use crate::context::Context;
use crate::engine::is_down;
use crate::seen::Seen;
use crate::status::{Phase, Verdict};

/// A second log of one name would give its readers the same seqs again, with no tombstone.
pub async fn check_not_retained(
    topic: &Topic,
    context: &Context,
    engines: &[Seen<TopicEngine>],
) -> Result<()> {
    let (name, namespace) = (topic.name_any(), topic.namespace().unwrap_or_default());
    for other in engines.iter().filter(|it| it.name_any() != topic.spec.engine_name()) {
        let (status, other) = (other.status.clone().unwrap_or_default(), other.name_any());
        let told = if is_down(&status) {
            None
        } else {
            context.engine(&namespace, &other).topic(&name).await.ok()
        };
        let last_known = || {
            status.details.orphans.contains(&name)
                || context.policies.declares(&namespace, &other, &name)
        };
        if told.map_or_else(last_known, |state| state.is_some()) {
            let message = format!(
                "engine {other} retains a topic of this name. Apply this Topic again with engine: {other}, \
                 and keep it there or delete it under deletionPolicy: Delete; or choose another name"
            );
            bail!(Phase::Stalled.because("RetainedElsewhere", message));
        }
    }
    Ok(())
}

/// Records that go to a topic with no Topic are kept, but no app can read them.
pub async fn check_targets(topic: &Topic, context: &Context) -> Result<()> {
    let (namespace, spec, engine) =
        (topic.namespace().unwrap_or_default(), &topic.spec, topic.spec.engine_name());
    let is_missing = |target: &&String| !context.policies.declares(&namespace, engine, target);
    if let Some(target) = spec.routes().iter().map(|it| &it.to).find(is_missing) {
        bail!(explain_missing(topic, target, context).await?);
    }
    let of_groups = spec.groups.iter().flatten().map(|it| &it.dead_letter);
    if let Some(target) =
        spec.queue.iter().map(|it| &it.dead_letter).chain(of_groups).flatten().find(is_missing)
    {
        let message = format!(
            "declare Topic {target} on engine {engine}; until then its dead letters are kept, with no limit"
        );
        bail!(Phase::Reconciling.because("DeadLetterMissing", message));
    }
    Ok(())
}

/// Why a route's target is not on the engine, as far as the manifests say.
pub async fn explain_missing(topic: &Topic, target: &str, context: &Context) -> Result<Verdict> {
    let (name, all) =
        (topic.name_any(), context.list::<Topic>(&topic.namespace().unwrap_or_default()).await?);
    let spec = |name: &str| all.iter().find(|it| it.name_any() == name).map(|it| &it.spec);
    let targets = |name: &str| {
        Vec::from_iter(spec(name).into_iter().flat_map(|it| it.routes()).map(|it| &*it.to))
    };
    let (engine, reason) = (topic.spec.engine_name(), "RouteTargetMissing");
    Ok(match (route_cycle(&name, targets), spec(target).map(|it| it.engine_name())) {
        (Some(cycle), _) => route_cycle_of(&cycle),
        (_, None) => Phase::Reconciling.because(
            reason,
            format!("declare Topic {target} on engine {engine}, or remove the route"),
        ),
        (_, Some(other)) if other != engine => Phase::Stalled.because(
            reason,
            format!("Topic {target} is on engine {other}, and a route stays on its engine"),
        ),
        _ => Phase::Reconciling.because(reason, format!("waiting for Topic {target}")),
    })
}

pub fn route_cycle_of(cycle: &[&str]) -> Verdict {
    Phase::Stalled
        .because("RouteCycle", format!("remove one of the routes in {}", cycle.join(" -> ")))
}
