//! The CustomResourceDefinitions: what the derive makes, plus what it has no attribute for.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{RetentionPolicy, Topic, TopicEngine};

/// Fields whose types are Kubernetes' own. Their inner descriptions would be most of the file.
const BORROWED: [&str; 11] = [
    "/properties/spec/properties/namespaceSelector",
    "/properties/spec/properties/topicSelector",
    "/properties/spec/properties/affinity",
    "/properties/spec/properties/resources",
    "/properties/spec/properties/tolerations",
    "/properties/spec/properties/podSecurityContext",
    "/properties/spec/properties/imagePullSecrets",
    "/properties/spec/properties/env",
    "/properties/status/properties/fittedResources/properties/asked",
    "/properties/status/properties/fittedResources/properties/given",
    "/properties/status/properties/conditions",
];
const IMMUTABLE: [&str; 2] =
    ["/properties/spec/properties/type", "/properties/spec/properties/engine"];

pub fn definitions() -> Vec<Value> {
    [Topic::crd(), TopicEngine::crd(), RetentionPolicy::crd()]
        .map(|definition| complete(json!(definition)))
        .into()
}

fn complete(mut definition: Value) -> Value {
    let version = &mut definition["spec"]["versions"][0];
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    // The first condition is Ready, unless the object is paused.
    let summary = |field| format!(".status.conditions[0].{field}");
    let shared_columns = [
        json!({"name": "Ready", "type": "string", "jsonPath": ready("status")}),
        json!({"name": "Reason", "type": "string", "jsonPath": summary("reason")}),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        json!({"name": "Message", "type": "string", "jsonPath": summary("message"), "priority": 1}),
    ];
    let own_columns = version["additionalPrinterColumns"].as_array().cloned().unwrap_or_default();
    version["additionalPrinterColumns"] = own_columns.into_iter().chain(shared_columns).collect();

    let schema = &mut version["schema"]["openAPIV3Schema"];
    // Without this the API server would keep a null, and not fill in the default.
    remove_below(schema, "nullable");
    // Here a null must not pass for a field that is left out, which would open the topic.
    if let Some(access) = schema.pointer_mut("/properties/spec/properties/access") {
        access["nullable"] = json!(true);
    }
    schema.as_object_mut().and_then(|schema| schema.remove("required"));
    schema["properties"]["spec"]["default"] = json!({});
    // An object that the operator has not seen must not read as healthy.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    for path in BORROWED {
        if let Some(field) = schema.pointer_mut(path) {
            remove_below(field, "description");
        }
    }
    for selector in ["namespaceSelector", "topicSelector"] {
        let path = format!("/properties/spec/properties/{selector}/properties/matchExpressions");
        if let Some(list) = schema.pointer_mut(&path) {
            let rule =
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)";
            list["maxItems"] = json!(100);
            list["items"]["properties"]["operator"]["enum"] =
                json!(["In", "NotIn", "Exists", "DoesNotExist"]);
            list["items"]["x-kubernetes-validations"] = json!([{"rule": rule, "message": "In and NotIn need values, and the others take none"}]);
        }
    }
    for path in IMMUTABLE {
        if let Some(field) = schema.pointer_mut(path) {
            let rule = json!({"rule": "self == oldSelf", "message": "cannot be changed"});
            field["x-kubernetes-validations"] = json!([rule]);
        }
    }
    definition
}

/// Removes a keyword from every schema nested in this one.
fn remove_below(schema: &mut Value, keyword: &str) {
    for child in schema.as_object_mut().into_iter().flat_map(|fields| fields.values_mut()) {
        if let Some(fields) = child.as_object_mut() {
            fields.retain(|name, value| name != keyword || value.is_object());
        }
        remove_below(child, keyword);
    }
}
