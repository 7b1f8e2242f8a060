//! What a Topic needs of other Topics and other engines.

use kube::ResourceExt;
use topics_crds::{Topic, TopicEngine, route_cycle};

use super::context::Context;
use crate::engine::{Claims, is_down};
use crate::seen::Seen;
use crate::verdict::Step;
use crate::verdict::{Phase, Verdict, reason};

const RETAINED: &str = "RetainedElsewhere";

/// A second log of one name would give its readers the same seqs again, with no tombstone.
pub async fn check_not_retained(
    topic: &Topic,
    context: &Context,
    engines: &[Seen<TopicEngine>],
) -> Step<()> {
    let name = topic.name_any();
    let namespace = topic.namespace().unwrap_or_default();
    let mut stores = context.cluster.stores(&namespace).await?;
    stores.remove(topic.spec.engine_name());
    for other in stores.keys() {
        let Some(engine) = engines.iter().find(|it| it.name_any() == *other) else {
            let claims = Claims::find(&context.cluster, &namespace, other).await?;
            let Some(claim) = claims.current().map(ResourceExt::name_any) else { continue };
            let message = format!(
                "pvc/{claim} may hold a topic of this name; apply TopicEngine {other} again to see. Deleting the claim ends this too, but gives up every topic on it"
            );
            return Err(Phase::Stalled.because(RETAINED, message));
        };
        let is_up = !is_down(&engine.status.clone().unwrap_or_default());
        let told = if is_up {
            context.trust.engine(&namespace, other).topic(&name).await.ok()
        } else {
            None
        };
        let unknown = || {
            Phase::Reconciling.because(
                reason::ENGINE_UNAVAILABLE,
                format!("engine {other} is down, and may hold a topic of this name"),
            )
        };
        if told.ok_or_else(unknown)?.is_some() {
            let message = format!(
                "engine {other} retains a topic of this name. Apply this Topic again with engine: {other}, \
                 and keep it there or destroy its records by deleting it under deletionPolicy: Delete; or choose another name"
            );
            return Err(Phase::Stalled.because(RETAINED, message));
        }
    }
    Ok(())
}

/// Records that go to a topic with no Topic are kept, but no app can read them.
pub async fn check_targets(topic: &Topic, context: &Context) -> Step<()> {
    let namespace = topic.namespace().unwrap_or_default();
    let spec = &topic.spec;
    let engine = topic.spec.engine_name();
    let is_missing = |target: &&String| !context.access.declares(&namespace, engine, target);
    if let Some(target) = spec.routes().iter().map(|it| &it.to).find(is_missing) {
        return Err(explain_missing(topic, target, context).await);
    }
    let of_groups = spec.groups.iter().flatten().map(|it| &it.dead_letter);
    if let Some(target) =
        spec.queue.iter().map(|it| &it.dead_letter).chain(of_groups).flatten().find(is_missing)
    {
        let message = format!(
            "declare Topic {target} on engine {engine}; until then its dead letters are kept, with no limit"
        );
        return Err(Phase::Reconciling.because("DeadLetterMissing", message));
    }
    Ok(())
}

/// Why a route's target is not on the engine, as far as the manifests say.
pub async fn explain_missing(topic: &Topic, target: &str, context: &Context) -> Verdict {
    let name = topic.name_any();
    let all = match context.cluster.list::<Topic>(&topic.namespace().unwrap_or_default()).await {
        Ok(all) => all,
        Err(error) => return error.into(),
    };
    let spec = |name: &str| all.iter().find(|it| it.name_any() == name).map(|it| &it.spec);
    let targets = |name: &str| {
        Vec::from_iter(spec(name).into_iter().flat_map(|it| it.routes()).map(|it| &*it.to))
    };
    let engine = topic.spec.engine_name();
    let reason = "RouteTargetMissing";
    match (route_cycle(&name, targets), spec(target).map(|it| it.engine_name())) {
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
    }
}

pub fn route_cycle_of(cycle: &[&str]) -> Verdict {
    Phase::Stalled
        .because("RouteCycle", format!("remove one of the routes in {}", cycle.join(" -> ")))
}
