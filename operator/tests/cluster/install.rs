use serde_json::Value;

use crate::harness::inside;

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
    assert_eq!((definitions("crds.install=true"), definitions("crds.install=false")), (2, 0));
    inside(&["kubectl", "apply", "--dry-run=server", "-f", "crds/"], "").unwrap();
}

#[test]
#[ignore = "needs the cluster"]
fn the_images_run_as_a_user_other_than_root() {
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
    assert!(!may("get", "secret/other") && !may("list", "secrets") && !may("patch", "topics"));
}
