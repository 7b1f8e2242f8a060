//! From a namespace's manifests to its policy.

use kube::ResourceExt;
use topics_crds::{Topic, TopicEngine, TopicEngineSpec};
use topics_protocol::policy::{Holdings, Policy};

use crate::names;

/// All of it but the signing keys, and which engine it is for. A Topic that is gone has no grants,
/// which closes its retained records to apps.
pub fn policy(
    namespace: &str,
    engines: &[TopicEngine],
    topics: &[Topic],
    defaults: &TopicEngineSpec,
) -> Policy {
    let mut policy = Policy::default();
    policy.namespace = namespace.into();
    for engine in engines {
        let mut holdings = Holdings::default();
        holdings.url = names::engine_url(namespace, &engine.name_any());
        holdings.open_prefixes =
            engine.spec.clone().or(defaults.clone()).open_prefixes.unwrap_or_default();
        policy.engines.insert(engine.name_any(), holdings);
    }
    for topic in topics.iter().filter(|topic| topic.metadata.deletion_timestamp.is_none()) {
        if let Some(holdings) = policy.engines.get_mut(topic.spec.engine_name()) {
            holdings.topics.insert(topic.name_any(), topic.spec.rules(namespace));
        }
    }
    policy
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn no_access_means_the_namespace_an_empty_list_nobody_and_a_missing_engine_nothing() {
        let topic = |name, spec| Topic::new(name, from_value(spec).unwrap());
        let listed = json!([{"serviceAccount": "a", "allow": ["write"]}, {"serviceAccount": "b", "namespace": "bank", "allow": ["read"], "groups": ["g"]}]);
        let topics = [
            topic("open", json!({})),
            topic("closed", json!({"access": []})),
            topic("listed", json!({"access": listed})),
            topic("waiting", json!({"engine": "absent"})),
        ];
        let engines = [TopicEngine::new("default", TopicEngineSpec::default())];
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
