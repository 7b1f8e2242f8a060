//! What objects say of each other.

use std::collections::BTreeMap;

use topics_crds::{DEFAULT_ENGINE, Declaration, route_cycle};
use topics_protocol::{Durability, TopicType};

use super::{Manifests, Object, Spec};

struct Index<'a> {
    manifests: &'a Manifests,
    /// By kind, namespace and name.
    objects: BTreeMap<[String; 3], &'a Object>,
    /// Otherwise all are on one engine.
    in_cluster: bool,
}

impl Manifests {
    pub fn check_references(&mut self, in_cluster: bool) {
        let mut index = Index { manifests: self, objects: BTreeMap::new(), in_cluster };
        let mut problems = Vec::new();
        for object in &self.objects {
            let kind = object.value["kind"].as_str().unwrap_or_default();
            if let Some(first) = index.objects.insert(index.key(kind, object, &object.name), object)
                && (in_cluster || kind == "Topic")
            {
                problems.push(format!(
                    "{}: {} is also in {}",
                    object.origin,
                    object.title(),
                    first.origin
                ));
            }
        }
        for object in &self.objects {
            if let Spec::Topic(declaration, engine) = &object.spec {
                let found = index.problems(object, declaration, engine);
                problems.extend(
                    found.iter().map(|it| format!("{}: {}: {it}", object.origin, object.title())),
                );
            }
        }
        self.problems.extend(problems);
    }
}

impl<'a> Index<'a> {
    fn key(&self, kind: &str, beside: &Object, name: &str) -> [String; 3] {
        [kind, if self.in_cluster { &beside.namespace } else { "" }, name].map(str::to_owned)
    }

    fn find(&self, kind: &str, beside: &Object, name: &str) -> Option<&'a Object> {
        self.objects.get(&self.key(kind, beside, name)).copied()
    }

    fn is_missing(&self, kind: &str, beside: &Object, name: &str) -> bool {
        self.find(kind, beside, name).is_none()
            && !self.manifests.broken.contains(&(kind.into(), name.into()))
    }

    fn problems(
        &self,
        topic: &'a Object,
        declaration: &'a Declaration,
        engine: &'a str,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        if self.in_cluster
            && engine != DEFAULT_ENGINE
            && self.is_missing("TopicEngine", topic, engine)
        {
            problems.push(format!("spec.engine: TopicEngine {engine} is not declared"));
        }
        let routes = declaration.routers.values().map(|it| ("spec.routes", &it.dest));
        let of_groups = declaration
            .groups
            .values()
            .flat_map(|it| &it.0.dead_letter)
            .map(|it| ("spec.groups[].deadLetter", it));
        let of_queue =
            declaration.config.dead_letter.iter().map(|it| ("spec.queue.deadLetter", it));
        for (field, name) in routes.chain(of_groups).chain(of_queue) {
            let problem = match self.find("Topic", topic, name).map(|it| &it.spec) {
                _ if self.is_missing("Topic", topic, name) => "is not declared".into(),
                Some(Spec::Topic(_, other)) if self.in_cluster && other != engine => {
                    format!("is on engine {other}, not {engine}")
                }
                Some(Spec::Topic(it, _))
                    if field != "spec.routes" && it.config.class() == Durability::Ephemeral =>
                {
                    let kind = if it.config.kind == TopicType::Events {
                        "an events topic"
                    } else {
                        "ephemeral"
                    };
                    format!("is {kind}, and would lose dead letters")
                }
                _ => continue,
            };
            problems.push(format!("{field}: Topic {name} {problem}"));
        }
        let targets = |name: &str| match self.find("Topic", topic, name).map(|it| &it.spec) {
            Some(Spec::Topic(it, _)) => {
                Vec::from_iter(it.routers.values().map(|it| it.dest.as_str()))
            }
            _ => Vec::new(),
        };
        // Each cycle once, under its first name.
        let cycle = route_cycle(&topic.name, targets).filter(|it| it.iter().min() == it.first());
        problems.extend(cycle.map(|it| format!("spec.routes: {} is a cycle", it.join(" -> "))));
        problems
    }
}
