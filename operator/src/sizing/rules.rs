//! What a namespace's LimitRanges and ResourceQuotas allow one more container of a pod.

use k8s_openapi::api::core::v1::{Container, LimitRange, LimitRangeItem, PodSpec, ResourceQuota};
use kube::api::ListParams;

use super::quantity::{Amounts, Kind, amount_named};
use crate::cluster::Cluster;

#[derive(Default)]
pub struct Rules {
    pub ranges: Vec<LimitRangeItem>,
    pub quotas: Vec<ResourceQuota>,
}

/// The rules for one resource.
#[derive(Debug)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
    /// The most that a limit may be for each thousand that is requested.
    pub max_ratio: Option<u64>,
    /// Whether it would be refused without one, or be given the namespace's default, which may be far too large.
    pub needs_request: bool,
    pub needs_limit: bool,
    /// What is left once the pod's other containers have theirs.
    pub room_for_request: u64,
    pub room_for_limit: u64,
}

pub fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.init_containers.iter().flatten().chain(&pod.containers)
}

/// The most that the pod's containers have at one time.
fn total(pod: &PodSpec, amount: impl Fn(&Container) -> Option<u64>) -> u64 {
    let sum =
        |all: &[&Container]| all.iter().filter_map(|it| amount(it)).fold(0, u64::saturating_add);
    let (sidecars, one_at_a_time): (Vec<_>, Vec<_>) = pod
        .init_containers
        .iter()
        .flatten()
        .partition(|it| it.restart_policy.as_deref() == Some("Always"));
    let largest = one_at_a_time.into_iter().filter_map(&amount).max().unwrap_or(0);
    sum(&sidecars).saturating_add(sum(&Vec::from_iter(&pod.containers)).max(largest))
}

/// A quota with any scope that is not known here is taken not to count the pod.
fn surely_counts(quota: &ResourceQuota, pod: &PodSpec) -> bool {
    let Some(spec) = &quota.spec else { return false };
    let is_in_scope = |scope: &String| match scope.as_str() {
        "NotBestEffort" => true,
        "Terminating" => pod.active_deadline_seconds.is_some(),
        "NotTerminating" => pod.active_deadline_seconds.is_none(),
        _ => false,
    };
    spec.scope_selector.is_none() && spec.scopes.iter().flatten().all(is_in_scope)
}

impl Rules {
    pub async fn read(cluster: &Cluster, namespace: &str) -> kube::Result<Rules> {
        let all = ListParams::default();
        let ranges = cluster.api::<LimitRange>(namespace);
        let quotas = cluster.api::<ResourceQuota>(namespace);
        let (ranges, quotas) = tokio::try_join!(ranges.list(&all), quotas.list(&all))?;
        let ranges = ranges.into_iter().filter_map(|it| it.spec).flat_map(|it| it.limits).collect();
        Ok(Rules { ranges, quotas: quotas.items })
    }

    /// For a container that is to join `others`.
    pub fn bounds(&self, kind: Kind, others: &PodSpec) -> Bounds {
        let of_type = |name| self.ranges.iter().filter(move |range| range.type_ == name);
        let ratios = of_type("Container")
            .chain(of_type("Pod"))
            .filter_map(|it| kind.among(&it.max_limit_request_ratio));
        let max_ratio = ratios.min().filter(|ratio| *ratio > 0);
        let pod_max = of_type("Pod").filter_map(|it| kind.among(&it.max)).min().unwrap_or(u64::MAX);

        // Whether a quota asks for this figure, and the room that is left for it.
        let quota_on = |names: &[String], figure: fn(Amounts) -> Option<u64>| {
            let amount =
                |container: &Container| figure(Amounts::of(container.resources.as_ref(), kind));
            let mut is_named = false;
            let mut room = pod_max;
            for (quota, name) in
                self.quotas.iter().flat_map(|quota| names.iter().map(move |name| (quota, name)))
            {
                let Some(hard) = quota.spec.as_ref().and_then(|it| amount_named(&it.hard, name))
                else {
                    continue;
                };
                let used = quota.status.as_ref().and_then(|it| amount_named(&it.used, name));
                is_named = true;
                if surely_counts(quota, others) {
                    room = room.min(hard.saturating_sub(used.unwrap_or(0)));
                }
            }
            // A quota that counts the pod would refuse it anyway if another container lacked the figure.
            (
                is_named && containers(others).all(|it| amount(it).is_some()),
                room.saturating_sub(total(others, amount)),
            )
        };
        let name = kind.name();
        let (request_is_counted, room_for_request) =
            quota_on(&[name.into(), format!("requests.{name}")], |it| it.request);
        let (limit_is_counted, room_for_limit) =
            quota_on(&[format!("limits.{name}")], |it| it.limit);
        Bounds {
            min: of_type("Container").filter_map(|it| kind.among(&it.min)).max().unwrap_or(0),
            max: of_type("Container")
                .filter_map(|it| kind.among(&it.max))
                .min()
                .unwrap_or(u64::MAX),
            max_ratio,
            needs_request: request_is_counted
                || of_type("Container").any(|it| kind.among(&it.default_request).is_some()),
            needs_limit: limit_is_counted
                || max_ratio.is_some()
                || of_type("Container").any(|it| kind.among(&it.default).is_some()),
            room_for_request,
            room_for_limit,
        }
    }
}
