//! Upgrading, rolling back and uninstalling the chart.

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::until;

use super::{system, until_operator_has};
use crate::harness::{Namespace, one_record, resource, run};

const VALUES: &str =
    "--values operator/tests/cluster/values.yaml --set engine.storage.className=local-nvme";

fn helm(words: &str) {
    run(&format!("helm -n topics-system {words} --timeout 3m")).unwrap();
}

fn install(chart: &str, more: &str) {
    helm(&format!("upgrade --install topics {chart} {VALUES}{more} --wait"));
}

/// AKS adds to the namespaceSelector of each webhook that has not opted out, and so comes to own it.
fn do_as_aks_does() {
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        if system(&format!(
            r"get {kind}/topics-operator -o jsonpath={{.metadata.annotations.admissions\.enforcer/disabled}}"
        )) != "true"
        {
            let rule = json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
            let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": rule}]);
            system(&format!(
                "patch {kind}/topics-operator --field-manager admissionsenforcer --type json -p {patch}"
            ));
        }
    }
}

#[test]
#[ignore = "needs the cluster"]
fn every_record_outlives_an_upgrade_a_rollback_an_uninstall_and_the_definitions() {
    let topics = [("kept", json!({})), ("deleting", json!({"deletionPolicy": "Delete"}))];
    let shop = Namespace::with_records("release", &topics);
    let has_all =
        || assert_eq!(topics.each_ref().map(|(name, _)| shop.state(name)["count"].take()), [1, 1]);
    let (process, newer) = (shop.engine_process(), TempDir::new().unwrap());

    // A chart whose CRD has a class that this operator has never heard of.
    let chart = newer.path().display();
    run(&format!("cp -r charts/topics/. {chart}")).unwrap();
    run(&format!("sed -i s/-.memory$/-\\x20tape/ {chart}/templates/crds/topics.yaml")).unwrap();
    let tape = resource("Topic", "tape", json!({"durability": "tape"}));
    install(&chart.to_string(), " --set operator.logLevel=warn");
    until("the new schema", || shop.try_apply(&tape).is_ok());
    assert!(shop.until("topic/tape", "Stalled", "InvalidSpec").starts_with("spec.durability"));
    shop.apply_topic("beside", json!({}));
    shop.kubectl("delete topic/tape");
    helm("rollback topics --wait");
    until("the old schema", || {
        shop.try_kubectl("create --dry-run=server -f -", &tape.to_string()).is_err()
    });
    has_all();

    let authority = || system(r"get secret/topics-operator-ca -o jsonpath={.data.ca\.crt}");
    let before = authority();
    helm("uninstall topics --wait");
    has_all();
    shop.expect(
        "plan -f -",
        &resource("Topic", "kept", json!({})).to_string(),
        1,
        "its cost is not known",
    );
    shop.expect("doctor", "", 1, "gets no sidecar");
    install("charts/topics", "");
    shop.apply_topic("after", json!({}));
    assert_eq!((authority(), shop.engine_process()), (before, process));

    run("kubectl delete -f crds/topics.yaml -f crds/topicengines.yaml -f crds/retentionpolicies.yaml --timeout 2m").unwrap();
    until("the engine to go", || shop.get("pod/topics-default-0").is_null());
    install("charts/topics", "");
    topics.iter().for_each(|(name, spec)| shop.apply_topic(name, spec.clone()));
    has_all();
}

#[test]
#[ignore = "needs the cluster"]
fn limited_to_one_namespace_and_with_no_holds_it_passes_its_own_test_and_touches_no_other() {
    let (shop, other) =
        (Namespace::with_records("listed", &[("t", json!({}))]), Namespace::new("unlisted"));
    shop.call("t", Some(json!({"records": [{"data": 2}, {"data": 3}]}))).unwrap();
    let limited = format!(" --set watchNamespaces={{{}}} --set holds.enabled=false", shop.0);
    install("charts/topics", &limited);
    do_as_aks_does();
    install("charts/topics", &limited);
    until_operator_has(2, &shop.0);
    other.apply(resource("Topic", "t", json!({})));
    helm("test topics");
    until("its claim to go", || shop.get("pvc/topics-helm-test").is_null());

    shop.apply_topic("t", json!({"retention": {"capRecords": 1}}));
    shop.call("t", Some(one_record())).unwrap();
    assert_eq!(shop.state("t")["count"], 1);
    assert_eq!(other.get("topic/t")["status"], json!({"observedGeneration": -1}));
    let may =
        "auth can-i create statefulsets --as=system:serviceaccount:topics-system:topics-operator";
    assert!(shop.try_kubectl(may, "").is_ok() && other.try_kubectl(may, "").is_err());
    shop.apply_topic("t", json!({"deletionPolicy": "Delete"}));
    run(&format!("kubectl delete namespace {} --timeout 2m", shop.0)).unwrap();
    install("charts/topics", "");
    until_operator_has(2, "default");
}
