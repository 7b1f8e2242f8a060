//! Our resources as the API server has them. One that cannot be read must not fail a whole list.

use std::borrow::Cow;
use std::ops::Deref;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::names::PAUSED;
use crate::verdict::{Phase, Step, reason};

/// An object, less any field of its spec that cannot be read.
#[derive(Clone, Debug)]
pub struct Seen<K> {
    object: K,
    problem: Option<String>,
}

impl<K: Resource> Seen<K> {
    /// Why the operator is to do nothing for it, if there is a reason.
    pub fn check(&self) -> Step<()> {
        match &self.problem {
            _ if self.is_paused() => Err(Phase::Paused
                .because(reason::PAUSED, format!("remove the annotation {PAUSED} to resume"))),
            Some(problem) => Err(Phase::Stalled.because(reason::INVALID_SPEC, problem)),
            None => Ok(()),
        }
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub fn is_paused(&self) -> bool {
        self.object
            .meta()
            .annotations
            .as_ref()
            .and_then(|all| all.get(PAUSED))
            .is_some_and(|it| it == "true")
    }
}

impl<K> Deref for Seen<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Seen<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut whole = Value::deserialize(deserializer)?;
        // Most of an object's size, and of no use here.
        whole["metadata"].as_object_mut().map(|it| it.remove("managedFields"));
        if let Ok(object) = K::deserialize(&whole) {
            return Ok(Seen { object, problem: None });
        }
        let alone = |spec: Value, status: &Value| {
            K::deserialize(json!({"metadata": {}, "spec": spec, "status": status}))
        };
        let mut spec = whole["spec"].as_object().cloned().unwrap_or_default();
        let mut problem = None;
        spec.retain(|field, value| {
            let Err(error) = alone(json!({field: value}), &Value::Null) else { return true };
            problem = Some(format!(
                "spec.{field}: {error}; check that the operator is as new as the CRDs"
            ));
            // To leave it out would open the topic to its whole namespace.
            *value = json!([]);
            field == "access"
        });
        whole["spec"] = spec.into();
        if alone(json!({}), &whole["status"]).is_err() {
            whole["status"] = Value::Null;
        }
        Ok(Seen { object: K::deserialize(whole).map_err(D::Error::custom)?, problem })
    }
}

impl<K: Serialize> Serialize for Seen<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.object.serialize(serializer)
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Seen<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.object.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.object.meta_mut()
    }
}

#[cfg(test)]
mod tests {
    use topics_crds::Topic;

    use super::*;

    #[test]
    fn a_field_that_cannot_be_read_stalls_its_object_and_never_widens_access() {
        let spec = json!({"engine": "big", "access": [{"serviceAccount": "a", "allow": ["fly"]}]});
        let topic: Seen<Topic> =
            serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert!(
            topic.check().unwrap_err().message.starts_with("spec.access: unknown variant `fly`")
        );
        assert_eq!((topic.spec.engine_name(), topic.spec.rules("shop")), ("big", vec![]));
    }
}
