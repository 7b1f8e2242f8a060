//! What the chart installs, and with which rights.

use serde_json::{Value, json};

use crate::harness::{Namespace, inside, resource, run};

#[test]
#[ignore = "needs the cluster"]
fn the_definitions_are_kept_templates_that_can_be_left_out() {
    let jsonpath = r"jsonpath={.items[*].metadata.annotations.helm\.sh/resource-policy}";
    let live =
        ["kubectl", "get", "crd", "topics.topics.dev", "topicengines.topics.dev", "-o", jsonpath];
    assert_eq!(inside(&live, "").unwrap(), "keep keep");

    let definitions = |setting| {
        let render =
            ["helm", "template", "charts/topics", "--kube-version=1.34.0", "--set", setting];
        inside(&render, "").unwrap().matches("kind: CustomResourceDefinition").count()
    };
    assert_eq!((definitions("crds.install=true"), definitions("crds.install=false")), (3, 0));
    inside(&["kubectl", "apply", "--dry-run=server", "-f", "crds/"], "").unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn locally_the_images_run_as_a_user_other_than_root() {
    for component in ["engine", "operator", "sidecar"] {
        let script = format!(
            r#"archive=${{CARGO_TARGET_DIR:-target}}/images/{component}.tar
            tar -xOf "$archive" "$(tar -xOf "$archive" manifest.json | cut -d'"' -f4)""#
        );
        let image: Value =
            serde_json::from_str(&inside(&["sh", "-c", &script], "").unwrap()).unwrap();
        assert_eq!(image["config"]["User"], "65532:65532");
    }
}

#[test]
#[ignore = "needs the cluster"]
fn the_operator_can_read_no_secret_but_its_own_and_edit_no_spec() {
    let may = |verb, object| {
        let account = "--as=system:serviceaccount:topics-system:topics-operator";
        inside(&["kubectl", "auth", "can-i", "-n", "shop", account, verb, object], "").is_ok()
    };
    assert!(may("get", "secret/topics-tls"));
    assert!(
        !may("get", "secret/other") && !may("list", "secrets") && !may("patch", "topicengines")
    );

    let shop = Namespace::new("own-spec");
    shop.apply(resource("Topic", "t", json!({"engine": "absent"})));
    for patch in [
        r#"{"spec":{"durability":"disk"}}"#,
        r#"{"metadata":{"annotations":{"topics.dev/approve":"a"}}}"#,
    ] {
        let command = format!(
            "patch topic/t --type=merge -p {patch} --as=system:serviceaccount:topics-system:topics-operator"
        );
        assert!(shop.try_kubectl(&command, "").unwrap_err().contains("only a Topic's finalizers"));
    }
}

#[test]
#[ignore = "needs the cluster"]
fn the_chart_renders_the_same_twice_and_refuses_a_mistyped_value() {
    let render =
        |value| run(&format!("helm template charts/topics --kube-version=1.34.0 --set {value}"));
    let first = render("networkPolicy.enabled=true").unwrap();
    assert!(
        Ok(&first) == render("networkPolicy.enabled=true").as_ref() && !first.contains("caBundle:")
    );
    assert!(!first.contains("PodDisruptionBudget"));
    for (chart, port) in
        [(first.clone(), 10250), (render("operator.webhookPort=8443").unwrap(), 8443)]
    {
        assert!(
            chart.contains(&format!("--port={port}\n"))
                && chart.contains(&format!("containerPort: {port}}}"))
        );
    }
    for (value, field) in [
        ("engine.storage.class=x", "class"),
        ("engine.storage.size=10GB", "size"),
        ("hold.enabled=false", "hold"),
    ] {
        assert!(render(value).unwrap_err().contains(field), "{value}");
    }
}
