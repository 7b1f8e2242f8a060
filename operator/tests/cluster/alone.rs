//! These disturb the whole cluster, so `scripts/test` runs them one at a time, after the others.

use serde_json::json;
use topics_testkit::{Events, until};

use crate::harness::{Namespace, api, app_pod, cluster, inside, one_record};

fn scale_operator(replicas: &str) {
    let kubectl = |words: &str| {
        inside(&Vec::from_iter("kubectl -n topics-system".split(' ').chain(words.split(' '))), "")
    };
    kubectl(&format!("scale deployment/topics-operator --replicas={replicas}")).unwrap();
    until("the operator", || {
        kubectl("get pods -o name").unwrap().lines().count().to_string() == replicas
    });
}

struct OperatorAway;

impl Drop for OperatorAway {
    fn drop(&mut self) {
        scale_operator("1");
        let probe =
            "kubectl run probe --image=none --labels=topics.dev/inject=true --dry-run=server";
        until("the webhook", || inside(&Vec::from_iter(probe.split(' ')), "").is_ok());
    }
}

#[test]
#[ignore = "needs the cluster"]
fn with_no_operator_apps_carry_on_through_a_restart_and_only_labelled_pods_are_refused() {
    let shop = Namespace::new("no-operator");
    shop.apply_topic("t", json!({}));
    shop.apply_topic("closed", json!({"access": []}));
    shop.start(app_pod("app"));
    let _away = OperatorAway;
    scale_operator("0");

    shop.in_pod("app", || {
        let mut events = Events::open(4000, "/v0/topics/t/watch");
        shop.kubectl("delete pod topics-default-0");
        api("POST /v0/topics/t").json(one_record()).ok();
        assert_eq!(events.find(|it| it.name != "caught-up").unwrap().data["to_seq"], 1);
        api("GET /v0/topics/closed").fails(403, "forbidden");
    });
    assert!(shop.try_apply(app_pod("second")).unwrap_err().contains("inject.topics.dev"));
    let mut other = app_pod("other");
    other["metadata"]["labels"] = json!({});
    shop.start(other);
}

#[test]
#[ignore = "needs the cluster"]
fn a_new_signing_key_of_the_cluster_and_a_renewed_certificate_are_taken_up_with_no_restart() {
    let shop = Namespace::new("rotation");
    shop.apply_topic("t", json!({}));
    let engine = || {
        shop.get("pod/topics-default-0")["status"]["containerStatuses"][0]["containerID"].clone()
    };
    let (old, before, certificate) =
        (shop.token("default"), engine(), shop.secret("topics-tls", "tls.crt"));
    shop.kubectl("annotate --overwrite secret/topics-tls topics.dev/renew-at=1");
    cluster("rotate-keys");

    let new = shop.token("default");
    assert_ne!(new.split('.').next(), old.split('.').next(), "both name the same key");
    until("the new key", || shop.call_with(&new, "GET", "/v0/topics/t") == "200");
    assert_eq!(shop.call_with(&old, "GET", "/v0/topics/t"), "200");
    until("the renewal", || shop.secret("topics-tls", "tls.crt") != certificate);
    let address =
        shop.get("service/topics-default")["spec"]["clusterIP"].as_str().unwrap().to_owned();
    until("the engine to serve it", || {
        let shown = inside(&["openssl", "s_client", "-connect", &format!("{address}:4000")], "");
        shown.unwrap_or_default().contains(shop.secret("topics-tls", "tls.crt").trim())
    });
    assert_eq!(engine(), before);
}
