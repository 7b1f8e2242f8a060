//! The parts of a Topic that read from it: routes and groups.

use std::collections::{BTreeMap, VecDeque};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topics_protocol::{GroupConfig, RouterConfig, Start, TagMatch, check_name, check_router_name};

use crate::topic::{at, backoff_ms, check_other_topic, lease_ms};
use crate::{Count, Period, SpecError};

/// The names of the routers that manifests own start with this.
pub const ROUTE_PREFIX: &str = "route:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteSpec {
    /// Another Topic on the same engine.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub to: String,

    /// Only records whose tag starts with this are copied. Without it, all are.
    #[schemars(length(min = 1, max = 256))]
    pub tag_prefix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum GroupStart {
    Earliest,
    Latest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupSpec {
    /// What its readers call it.
    #[schemars(length(max = 255), regex(pattern = topics_protocol::NAME_PATTERN))]
    pub name: String,

    /// Where it starts when it is made. The default is earliest. A change does not move it.
    #[schemars(with = "Option<String>", extend("enum" = ["earliest", "latest"]))]
    pub start: Option<GroupStart>,

    /// How long a worker has for a record, from 100ms to 1d. The default is 30s.
    pub lease: Option<Period>,

    /// How often a record is delivered before it goes to deadLetter. Without both, it is for ever.
    pub max_deliveries: Option<Count>,

    /// Another topic on the same engine.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub dead_letter: Option<String>,

    /// Whether each tag has one record out at a time, in the order in which they were written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordered: Option<bool>,

    /// Whether claims take turns among tenants. A tenant is a tag up to its first colon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fair: Option<bool>,

    /// The wait before a first retry, such as 1s. It doubles for each later one. The default is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Period>,

    /// The longest such wait, of a year at most. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_backoff: Option<Period>,
}

pub(crate) fn routers(
    source: &str,
    routes: &[RouteSpec],
) -> Result<BTreeMap<String, RouterConfig>, SpecError> {
    let mut routers = BTreeMap::new();
    for RouteSpec { to, tag_prefix } in routes {
        check_other_topic(to, source).map_err(at("spec.routes[].to"))?;
        let name = format!("{ROUTE_PREFIX}{source}->{to}");
        let too_long = |_| "it and the Topic's own name may have 247 characters together".into();
        check_router_name("router", &name).map_err(too_long).map_err(at("spec.routes[].to"))?;
        if tag_prefix.as_ref().is_some_and(|prefix| !(1..=256).contains(&prefix.len())) {
            return Err(at("spec.routes[].tagPrefix")("it must be 1 to 256 bytes".into()));
        }
        let mut config = RouterConfig::between(source, to);
        // A topic made with the defaults would have no limits, and perhaps the wrong type.
        config.create_dest = false;
        config.filter = tag_prefix.clone().map(TagMatch::Prefix);
        if routers.insert(name, config).is_some() {
            return Err(at("spec.routes[].to")(format!("{to} stands twice")));
        }
    }
    Ok(routers)
}

pub(crate) fn groups(
    topic: &str,
    specs: &[GroupSpec],
) -> Result<BTreeMap<String, (GroupConfig, Start)>, SpecError> {
    let mut groups = BTreeMap::new();
    for GroupSpec {
        name,
        start,
        lease,
        max_deliveries,
        dead_letter,
        ordered,
        fair,
        backoff,
        max_backoff,
    } in specs
    {
        check_name("the value", name).map_err(|error| at("spec.groups[].name")(error.message))?;
        let checked = dead_letter.iter().try_for_each(|name| check_other_topic(name, topic));
        checked.map_err(at("spec.groups[].deadLetter"))?;
        let mut config = GroupConfig::default();
        config.lease_ms =
            lease.as_ref().map(lease_ms).transpose().map_err(at("spec.groups[].lease"))?;
        config.max_deliveries = max_deliveries.map(|it| it.0);
        config.dead_letter = dead_letter.clone();
        config.ordered = *ordered;
        config.fair = *fair;
        [config.backoff_ms, config.max_backoff_ms] = backoff_ms(
            [backoff, max_backoff],
            ["spec.groups[].backoff", "spec.groups[].maxBackoff"],
        )?;
        config.declared = true;
        let start =
            if *start == Some(GroupStart::Latest) { Start::Latest } else { Start::Earliest };
        if groups.insert(name.clone(), (config, start)).is_some() {
            return Err(at("spec.groups[].name")(format!("{name} stands twice")));
        }
    }
    Ok(groups)
}

/// The shortest way along routes from `topic` back to it, if there is one, with it at both ends.
pub fn route_cycle<'a>(
    topic: &'a str,
    targets: impl Fn(&str) -> Vec<&'a str>,
) -> Option<Vec<&'a str>> {
    let mut came_from = BTreeMap::new();
    let mut frontier = VecDeque::from([topic]);
    while !came_from.contains_key(topic) {
        let source = frontier.pop_front()?;
        for target in targets(source) {
            came_from.entry(target).or_insert_with(|| {
                frontier.push_back(target);
                source
            });
        }
    }
    let mut cycle = vec![topic, came_from.get(topic)?];
    while let Some(last) = cycle.last().filter(|last| **last != topic) {
        cycle.push(came_from.get(last)?);
    }
    cycle.reverse();
    Some(cycle)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_topic_on_a_cycle_has_one() {
        let routes = [("in", "a"), ("a", "b"), ("b", "out"), ("b", "c"), ("c", "a")];
        let targets =
            |source: &str| Vec::from_iter(routes.iter().filter(|it| it.0 == source).map(|it| it.1));
        assert_eq!(route_cycle("b", targets), Some(vec!["b", "c", "a", "b"]));
        assert_eq!([route_cycle("in", targets), route_cycle("out", targets)], [None, None]);
    }
}
