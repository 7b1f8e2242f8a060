//! Fitting a sidecar's or an engine's resources to its pod and its namespace, so that a pod which
//! would be admitted without us still is, and keeps its quality-of-service class.

pub mod quantity;
mod rules;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};

use self::quantity::{Amounts, CORE, KINDS, Kind, MIB};
pub use self::rules::Rules;
use self::rules::{Bounds, containers};

/// What one container would like of one resource.
#[derive(Clone, Copy)]
struct Wish {
    amounts: Amounts,
    /// The limit to set if one is needed and none is asked for.
    spare_limit: u64,
    /// Whether it may have less than it asks, to meet a LimitRange's maximum.
    may_be_lowered: bool,
    /// How far its limit may be lowered when a quota is short. `None` if a quota lowers nothing.
    least_limit: Option<u64>,
    /// Whether the request must equal the limit.
    is_guaranteed: bool,
}

impl Wish {
    fn fit(self, bounds: &Bounds) -> Amounts {
        let Amounts { mut request, mut limit } = self.amounts;
        if limit.is_none() && (bounds.needs_limit || self.is_guaranteed) {
            // Half of what a quota has left stays for the next pod.
            let spare = self.spare_limit.min(bounds.room_for_limit / 2).min(bounds.max);
            limit = Some(spare.max(request.unwrap_or(0)).max(self.least_limit.unwrap_or(1)));
        }
        if request.is_none() && (bounds.needs_request || limit.is_some()) {
            request = Some(0);
        }
        if let Some(least_limit) = self.least_limit {
            // A limit that forces the request up must leave room for that too.
            let ratio = if self.is_guaranteed { Some(1000) } else { bounds.max_ratio };
            let by_request =
                ratio.map_or(u64::MAX, |ratio| scale(bounds.room_for_request, ratio, 1000));
            limit = limit.map(|it| it.min(bounds.room_for_limit.min(by_request).max(least_limit)));
            request = request.map(|it| it.min(bounds.room_for_request));
        }
        if self.may_be_lowered {
            limit = limit.map(|it| it.min(bounds.max));
        }
        limit = limit.map(|it| it.max(bounds.min));
        let by_ratio =
            limit.zip(bounds.max_ratio).map_or(0, |(limit, ratio)| scale(limit, 1000, ratio));
        request = request.map(|it| it.max(bounds.min).max(by_ratio).min(limit.unwrap_or(u64::MAX)));
        Amounts { request: if self.is_guaranteed { limit } else { request }, limit }
    }
}

/// Rounds up.
fn scale(amount: u64, times: u64, divisor: u64) -> u64 {
    (u128::from(amount) * u128::from(times)).div_ceil(divisor.into()).try_into().unwrap_or(u64::MAX)
}

/// How a pod's own containers are sized.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Guaranteed,
    Burstable,
    BestEffort,
    /// It has resources of its own, which its containers share.
    Shared,
}

fn class_of(pod: &PodSpec) -> Class {
    let all = Vec::from_iter(
        containers(pod).flat_map(|it| KINDS.map(|kind| Amounts::of(it.resources.as_ref(), kind))),
    );
    if KINDS.iter().any(|kind| Amounts::of(pod.resources.as_ref(), *kind).request.is_some()) {
        Class::Shared
    } else if all.iter().all(|it| it.request.max(it.limit).unwrap_or(0) == 0) {
        Class::BestEffort
    } else if all.iter().all(|it| it.limit > Some(0) && it.request == it.limit) {
        Class::Guaranteed
    } else {
        Class::Burstable
    }
}

/// `usual` is from the chart. `asked` is from the pod's annotations, and is never lowered.
pub fn for_sidecar(
    pod: &PodSpec,
    usual: &ResourceRequirements,
    asked: impl Fn(Kind) -> Amounts,
    rules: &Rules,
) -> ResourceRequirements {
    let class = class_of(pod);
    let mut resources = usual.clone();
    for kind in KINDS {
        let asked = asked(kind);
        let usual = Amounts::of(Some(usual), kind);
        let is_asked = asked != Amounts::default();
        let (spare_limit, least_limit) = match kind {
            Kind::Cpu => (CORE / 4, CORE / 100),
            Kind::Memory => (128 * MIB, 32 * MIB),
        };
        let mut bounds = rules.bounds(kind, pod);
        let mut wish = Wish {
            amounts: usual,
            spare_limit,
            may_be_lowered: !is_asked,
            least_limit: Some(least_limit).filter(|_| !is_asked),
            is_guaranteed: class == Class::Guaranteed && asked.request.and(asked.limit).is_none(),
        };
        match class {
            _ if is_asked => {
                wish.amounts.request =
                    asked.request.or(usual.request.filter(|_| class != Class::Shared));
                let derived = if wish.is_guaranteed {
                    asked.request
                } else {
                    usual.limit.map(|it| it.max(asked.request.unwrap_or(0)))
                };
                wish.amounts.limit = asked.limit.or(derived);
            }
            Class::BestEffort => wish.amounts = Amounts::default(),
            // Any request of its own would be added to the others', and the sum may not pass the pod's.
            Class::Shared => {
                wish.amounts = Amounts::default();
                bounds.max = bounds
                    .max
                    .min(Amounts::of(pod.resources.as_ref(), kind).limit.unwrap_or(u64::MAX));
                bounds.room_for_limit = u64::MAX;
            }
            Class::Guaranteed | Class::Burstable => {}
        }
        wish.fit(&bounds).write(&mut resources, kind);
    }
    resources
}

/// What the TopicEngine itself asks for is never lowered. Nor does a quota lower anything: an engine
/// with less memory refuses more, and that is for a person to choose.
pub fn for_engine(
    asked: &ResourceRequirements,
    is_own: bool,
    rules: &Rules,
) -> ResourceRequirements {
    let mut resources = asked.clone();
    for kind in KINDS {
        let wish = Wish {
            amounts: Amounts::of(Some(asked), kind),
            spare_limit: if kind == Kind::Cpu { CORE } else { 1024 * MIB },
            may_be_lowered: !is_own,
            least_limit: None,
            is_guaranteed: false,
        };
        wish.fit(&rules.bounds(kind, &PodSpec::default())).write(&mut resources, kind);
    }
    resources
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// From four words: the request and the limit of CPU, and then of memory. A dash is none.
    fn resources(words: &str) -> ResourceRequirements {
        let mut resources = json!({});
        let places =
            [("requests", "cpu"), ("limits", "cpu"), ("requests", "memory"), ("limits", "memory")];
        for ((figure, name), word) in
            places.into_iter().zip(words.split_whitespace()).filter(|(_, word)| *word != "-")
        {
            resources[figure][name] = word.into();
        }
        from_value(resources).unwrap()
    }

    fn range(item: Value) -> Rules {
        Rules { ranges: vec![from_value(item).unwrap()], quotas: Vec::new() }
    }

    fn quota(hard: Value, used: Value) -> Rules {
        let quota = json!({"spec": {"hard": hard}, "status": {"used": used}});
        Rules { ranges: Vec::new(), quotas: vec![from_value(quota).unwrap()] }
    }

    fn sidecar(pod: Value, asked: &str, rules: &Rules) -> ResourceRequirements {
        let asked = resources(asked);
        let asked = |kind: Kind| Amounts {
            request: kind.among(&asked.requests),
            limit: kind.among(&asked.limits),
        };
        for_sidecar(&from_value(pod).unwrap(), &resources("10m - 16Mi 128Mi"), asked, rules)
    }

    fn app(words: &str) -> Value {
        json!({"containers": [{"name": "app", "resources": resources(words)}]})
    }

    #[test]
    fn a_pod_keeps_its_class_unless_it_asks_otherwise() {
        let shared =
            json!({"resources": resources("1 1 1Gi 1Gi"), "containers": [{"name": "app"}]});
        for (pod, asked, expected) in [
            (app("1 - - 1Gi"), "", "10m - 16Mi 128Mi"),
            (app("1 1000m 1Gi 1024Mi"), "", "250m 250m 128Mi 128Mi"),
            (app(""), "", ""),
            (shared.clone(), "", ""),
            (shared, "- - - 256Mi", "- - 0 256Mi"),
            (app("1 1 1Gi 1Gi"), "50m - - 256Mi", "50m 50m 256Mi 256Mi"),
            (app("1 1 1Gi 1Gi"), "50m 100m", "50m 100m 128Mi 128Mi"),
            (app("1 - - 1Gi"), "- 5m 200Mi", "5m 5m 200Mi 200Mi"),
        ] {
            assert_eq!(
                sidecar(pod.clone(), asked, &Rules::default()),
                resources(expected),
                "{pod} {asked}"
            );
        }
    }

    #[test]
    fn a_sidecar_meets_a_namespaces_rules_with_what_the_pod_has_left() {
        for (rules, expected) in [
            (quota(json!({"limits.cpu": "8"}), json!({})), "10m 250m 16Mi 128Mi"),
            (
                quota(
                    json!({"limits.cpu": "8", "cpu": "1"}),
                    json!({"limits.cpu": "6900m", "cpu": "496m"}),
                ),
                "4m 50m 16Mi 128Mi",
            ),
            (quota(json!({"limits.memory": "1100Mi"}), json!({})), "10m - 16Mi 76Mi"),
            (
                range(json!({"type": "Container", "min": {"cpu": "50m", "memory": "200Mi"}})),
                "50m - 200Mi 200Mi",
            ),
            (
                range(
                    json!({"type": "Container", "default": {"cpu": "4"}, "max": {"memory": "100Mi"}}),
                ),
                "10m 250m 16Mi 100Mi",
            ),
            (
                range(
                    json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2", "memory": "2"}}),
                ),
                "125m 250m 64Mi 128Mi",
            ),
            (range(json!({"type": "Pod", "max": {"memory": "1088Mi"}})), "10m - 16Mi 64Mi"),
        ] {
            assert_eq!(sidecar(app("500m 1 512Mi 1Gi"), "", &rules), resources(expected));
        }
    }

    #[test]
    fn an_engine_gets_what_is_missing_and_only_the_charts_figures_are_lowered() {
        let fitted = |is_own, rules| for_engine(&resources("100m - 256Mi 1Gi"), is_own, &rules);
        let small = || {
            range(json!({"type": "Container", "min": {"cpu": "200m"}, "max": {"memory": "512Mi"}}))
        };
        assert_eq!(fitted(false, small()), resources("200m - 256Mi 512Mi"));
        assert_eq!(fitted(true, small()), resources("200m - 256Mi 1Gi"));
        let short = quota(json!({"limits.cpu": "1", "limits.memory": "100Mi"}), json!({}));
        assert_eq!(fitted(false, short), resources("100m 500m 256Mi 1Gi"));
    }
}
