//! From a namespace's manifests to its policy.

use kube::ResourceExt;
use topics_crds::{DEFAULT_ENGINE, Topic, TopicEngine, TopicEngineSpec};
use topics_protocol::policy::{Holdings, Policy};

use crate::names;
use crate::seen::Seen;

/// Those that an engine serves, and those that another has. A name that moved would start again as
/// an empty log, so whoever serves one keeps it. The chart's are for the default engine alone.
pub fn open_prefixes(
    engine: &TopicEngine,
    all: &[Seen<TopicEngine>],
    defaults: &TopicEngineSpec,
) -> (Vec<String>, Vec<String>) {
    let listed = |it: &TopicEngine| {
        let default = defaults.open_prefixes.as_ref().filter(|_| it.name_any() == DEFAULT_ENGINE);
        it.spec.open_prefixes.as_ref().or(default).cloned().unwrap_or_default()
    };
    let rank = |it: &TopicEngine, prefix: &String| {
        let serves =
            it.status.as_ref().is_some_and(|status| status.details.open_prefixes.contains(prefix));
        (!serves, it.creation_timestamp(), it.name_any())
    };
    let others = all.iter().filter(|it| it.name_any() != engine.name_any());
    let rivals = Vec::from_iter(
        others.flat_map(|it| listed(it).into_iter().map(move |prefix| (rank(it, &prefix), prefix))),
    );
    listed(engine).into_iter().partition(|own| {
        !rivals.iter().any(|(theirs, it)| {
            (it.starts_with(own) || own.starts_with(it)) && *theirs < rank(engine, own)
        })
    })
}

/// All of it but the signing keys, and which engine it is for. A Topic that is gone has no grants,
/// which closes its retained records to apps.
pub fn policy(
    namespace: &str,
    engines: &[Seen<TopicEngine>],
    topics: &[Seen<Topic>],
    defaults: &TopicEngineSpec,
) -> Policy {
    let mut policy = Policy::default();
    policy.namespace = namespace.into();
    for engine in engines {
        let mut holdings = Holdings::default();
        holdings.url = names::engine_url(namespace, &engine.name_any());
        holdings.open_prefixes = open_prefixes(engine, engines, defaults).0;
        policy.engines.insert(engine.name_any(), holdings);
    }
    for topic in topics.iter().filter(|topic| topic.metadata.deletion_timestamp.is_none()) {
        if let Some(holdings) = policy.engines.get_mut(topic.spec.engine_name()) {
            holdings.topics.insert(topic.name_any(), topic.rules_in_force(namespace));
        }
    }
    policy
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn seen<K: serde::de::DeserializeOwned>(
        name: &str,
        day: &str,
        spec: serde_json::Value,
    ) -> Seen<K> {
        let metadata =
            json!({"name": name, "creationTimestamp": format!("2026-01-{day}T00:00:00Z")});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn no_engine_takes_a_name_from_another() {
        let engines = [
            seen("default", "01", json!({})),
            seen("big", "02", json!({"openPrefixes": ["r:big:", "s:"]})),
            seen("plain", "03", json!({})),
        ];
        let defaults = from_value(json!({"openPrefixes": ["r:"]})).unwrap();
        let all = engines
            .each_ref()
            .map(|it: &Seen<TopicEngine>| json!(open_prefixes(it, &engines, &defaults)));
        assert_eq!(all, [json!([["r:"], []]), json!([["s:"], ["r:big:"]]), json!([[], []])]);

        let mut serving = json!(engines[1]);
        serving["status"] = json!({"openPrefixes": ["r:big:"]});
        let engines = [engines[0].clone(), from_value(serving).unwrap()];
        assert_eq!(open_prefixes(&engines[0], &engines, &defaults), (vec![], vec!["r:".into()]));
    }

    #[test]
    fn no_access_means_the_namespace_an_empty_list_nobody_and_a_missing_engine_nothing() {
        let topic = |name, spec| seen(name, "01", spec);
        let listed = json!([{"serviceAccount": "a", "allow": ["write"]}, {"serviceAccount": "b", "namespace": "bank", "allow": ["read"], "groups": ["g"]}]);
        let topics = [
            topic("open", json!({})),
            topic("closed", json!({"access": []})),
            topic("listed", json!({"access": listed})),
            topic("waiting", json!({"engine": "absent"})),
        ];
        let engines = [seen("default", "01", json!({}))];
        let policy = policy(
            "shop",
            &engines,
            &topics,
            &from_value(json!({"openPrefixes": ["r:"]})).unwrap(),
        );
        let expected = json!({"default": {
            "url": "https://topics-default.shop.svc:4000",
            "open_prefixes": ["r:"],
            "topics": {
                "open": [{"namespace": "shop", "allow": ["read", "write"]}],
                "closed": [],
                "listed": [
                    {"namespace": "shop", "service_account": "a", "allow": ["write"]},
                    {"namespace": "bank", "service_account": "b", "allow": ["read"], "groups": ["g"]},
                ],
            },
        }});
        assert_eq!(policy.engines, from_value(expected).unwrap());
    }
}
