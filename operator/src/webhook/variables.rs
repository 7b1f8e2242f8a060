//! The variables by which an app's container finds the sidecar, and goes round a proxy to reach it.

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVar};
use serde_json::{Value, json};

const URL_VARIABLE: &str = "TOPICS_URL";
const LOOPBACK: &str = "127.0.0.1";
/// Programs differ in which they read, and in which comes first.
const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// The operations on the list of variables at `path`. A container that has it all needs none.
pub fn patch(container: &Container, path: &str, port: u16, may_edit_no_proxy: bool) -> Vec<Value> {
    let variables = container.env.as_deref().unwrap_or_default();
    let mut patch = Vec::from_iter(
        variables.is_empty().then(|| json!({"op": "add", "path": path, "value": []})),
    );
    if may_edit_no_proxy && may_use_a_proxy(container) {
        patch.extend(exempt_loopback(container, path));
    }
    if !variables.iter().any(|variable| variable.name == URL_VARIABLE) {
        // First, so that the container's own variables can refer to it.
        patch.push(add(format!("{path}/0"), URL_VARIABLE, &format!("http://{LOOPBACK}:{port}")));
    }
    patch
}

fn add(path: String, name: &str, value: &str) -> Value {
    json!({"op": "add", "path": path, "value": {"name": name, "value": value}})
}

/// What `envFrom` brings cannot be seen from here, and is the usual way to set a proxy.
fn has_unseen_variables(container: &Container) -> bool {
    container.env_from.iter().flatten().next().is_some()
}

/// Other containers are left alone, since our `no_proxy` would hide one that their image sets.
fn may_use_a_proxy(container: &Container) -> bool {
    let names_one = |variable: &EnvVar| {
        ["http_proxy", "https_proxy", "all_proxy", "no_proxy"]
            .contains(&&*variable.name.to_lowercase())
    };
    has_unseen_variables(container) || container.env.iter().flatten().any(names_one)
}

/// A list that is just `*` already covers every host, and would not if it had more in it.
fn with_loopback(list: &str) -> String {
    match list.trim() {
        "" => format!("{LOOPBACK},localhost"),
        "*" => list.into(),
        _ if list.split(',').any(|host| host.trim() == LOOPBACK) => list.into(),
        _ => format!("{list},{LOOPBACK},localhost"),
    }
}

/// The variable that stands for what a container's `name` would have been without us.
fn given(name: &str) -> String {
    format!("TOPICS_GIVEN_{name}")
}

/// Defines [`given`] as what `envFrom` brings for `name`. A reference to `name` itself would stay as it is
/// where there is none, and some clients refuse such a list. So a harmless host comes first, and each
/// source that has the key takes its place.
fn copy_from_sources(container: &Container, name: &str) -> Vec<Value> {
    let copy = |source: &EnvFromSource| {
        let key = name.strip_prefix(source.prefix.as_deref().unwrap_or_default())?;
        let (kind, object) = match (&source.config_map_ref, &source.secret_ref) {
            (Some(config_map), _) => ("configMapKeyRef", &config_map.name),
            (None, secret) => ("secretKeyRef", &secret.as_ref()?.name),
        };
        let reference = json!({"name": object, "key": key, "optional": true});
        Some(json!({"name": given(name), "valueFrom": {kind: reference}}))
    };
    let copies = container.env_from.iter().flatten().filter_map(copy);
    [json!({"name": given(name), "value": "localhost"})].into_iter().chain(copies).collect()
}

/// Keeps every host that is exempt already. Kubernetes fills `$(NAME)` in from the variables before it.
fn exempt_loopback(container: &Container, path: &str) -> Vec<Value> {
    let variables = container.env.as_deref().unwrap_or_default();
    let mut patch = Vec::new();
    let mut list_that_is_set = None;
    // From the end, so that what is inserted moves nothing that is still to come.
    for (at, variable) in
        variables.iter().enumerate().rev().filter(|(_, it)| NO_PROXY.contains(&&*it.name))
    {
        let mut list = with_loopback(variable.value.as_deref().unwrap_or_default());
        if variable.value_from.is_some() {
            let given = given(&variable.name);
            list = with_loopback(&format!("$({given})"));
            patch.push(
                json!({"op": "replace", "path": format!("{path}/{at}/name"), "value": given}),
            );
            patch.push(add(format!("{path}/{}", at + 1), &variable.name, &list));
        } else if variable.value.as_ref() != Some(&list) {
            patch.push(json!({"op": "add", "path": format!("{path}/{at}/value"), "value": list}));
        }
        list_that_is_set.get_or_insert(list);
    }
    let missing = NO_PROXY.into_iter().filter(|name| variables.iter().all(|it| it.name != *name));
    let missing = Vec::from_iter(missing);
    // A spelling that was not set must say what the other does, since it may now be read in its place.
    let mut list = list_that_is_set.unwrap_or_else(|| with_loopback(""));
    if has_unseen_variables(container) && list != "*" {
        for name in &missing {
            let copies = copy_from_sources(container, name).into_iter();
            patch.extend(
                copies.map(|copy| json!({"op": "add", "path": format!("{path}/-"), "value": copy})),
            );
            list += &format!(",$({})", given(name));
        }
    }
    patch.extend(missing.iter().map(|name| add(format!("{path}/-"), name, &list)));
    patch
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// The container's variables after the patch, which must add nothing a second time.
    fn patched(mut container: Value) -> Vec<String> {
        let patch_of =
            |container: &Value| patch(&from_value(container.clone()).unwrap(), "/env", 4000, true);
        let operations: json_patch::Patch = from_value(patch_of(&container).into()).unwrap();
        json_patch::patch(&mut container, &operations).unwrap();
        assert_eq!(patch_of(&container), [] as [Value; 0]);
        let variables: Vec<EnvVar> = from_value(container["env"].take()).unwrap();
        variables
            .into_iter()
            .skip(1)
            .map(|it| format!("{}={}", it.name, it.value.unwrap_or_default()))
            .collect()
    }

    #[test]
    fn both_spellings_get_the_loopback_address_and_lose_no_host() {
        let with = |name, value| patched(json!({"env": [{"name": name, "value": value}]}));
        assert_eq!(with("A", "b"), ["A=b"]);
        assert_eq!(
            with("http_proxy", "p"),
            ["http_proxy=p", "no_proxy=127.0.0.1,localhost", "NO_PROXY=127.0.0.1,localhost"]
        );
        assert_eq!(
            with("NO_PROXY", ".corp"),
            ["NO_PROXY=.corp,127.0.0.1,localhost", "no_proxy=.corp,127.0.0.1,localhost"]
        );
        assert_eq!(with("no_proxy", "*"), ["no_proxy=*", "NO_PROXY=*"]);
    }

    #[test]
    fn a_list_that_cannot_be_seen_is_referred_to() {
        let source = json!({"configMapKeyRef": {"name": "c", "key": "k"}});
        let list = "$(TOPICS_GIVEN_no_proxy),127.0.0.1,localhost";
        assert_eq!(
            patched(json!({"env": [{"name": "no_proxy", "valueFrom": source}, {"name": "A"}]})),
            [
                "TOPICS_GIVEN_no_proxy=",
                &format!("no_proxy={list}"),
                "A=",
                &format!("NO_PROXY={list}")
            ]
        );
        let unseen = patched(json!({"envFrom": [{"configMapRef": {"name": "c"}}]}));
        let list = "127.0.0.1,localhost,$(TOPICS_GIVEN_no_proxy),$(TOPICS_GIVEN_NO_PROXY)";
        let copies = NO_PROXY
            .map(|name| ["localhost", ""].map(|value| format!("TOPICS_GIVEN_{name}={value}")));
        assert_eq!(
            unseen,
            [copies.concat(), NO_PROXY.map(|name| format!("{name}={list}")).into()].concat()
        );
    }
}
