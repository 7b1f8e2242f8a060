//! Grants, as pods with real tokens meet them.

use serde_json::{Value, json};
use topics_testkit::{Events, Socket, until};

use crate::credentials::{CLUSTER_KEY, OTHER_KEY, signed_again};
use crate::harness::{Namespace, api, app_pod, one_record, resource};

fn pod_of(shop: &Namespace, account: &str) -> Value {
    shop.kubectl(&format!("create serviceaccount {account}"));
    let mut pod = app_pod(account);
    pod["spec"]["serviceAccountName"] = json!(account);
    pod
}

#[test]
#[ignore = "needs the cluster"]
fn locally_the_engine_takes_only_the_clusters_live_tokens_and_gives_them_only_their_grants() {
    let shop = Namespace::new("tokens");
    shop.apply(resource("TopicEngine", "default", json!({"openPrefixes": ["room:"]})));
    shop.apply_topic(
        "t",
        json!({"access": [{"serviceAccount": "app", "allow": ["read", "write", "delete"]}]}),
    );
    shop.start(pod_of(&shop, "stranger"));
    shop.start(pod_of(&shop, "app"));

    let (token, get) =
        (shop.token("app"), |token: &str| shop.call_with(token, "GET", "/v0/topics/t"));
    let for_kubernetes = shop.kubectl("create token app");
    let tokens = [
        (signed_again(&token, CLUSTER_KEY, 600), "200"),
        (signed_again(&token, CLUSTER_KEY, -5), "401"),
        (signed_again(&token, OTHER_KEY, 600), "401"),
        (for_kubernetes.trim().into(), "401"),
        (shop.token("stranger"), "403"),
        (shop.token("topics-viewer"), "200"),
    ];
    assert_eq!(tokens.each_ref().map(|(token, _)| get(token)), tokens.each_ref().map(|it| it.1));
    assert_eq!(shop.call_engine("GET", "/v0/topics/t", &[]), "401");
    for (method, path) in
        [("PUT", "/v0/topics/t"), ("DELETE", "/v0/topics/t"), ("PUT", "/v0/policy")]
    {
        let statuses =
            [&token, &shop.token("topics-admin")].map(|it| shop.call_with(it, method, path));
        assert_eq!(statuses, ["403"; 2], "{method} {path}");
    }

    shop.in_pod("stranger", || {
        assert!(api("GET /v0/topics/t").fails(403, "forbidden").contains("spec.access"));
        api("POST /v0/topics/room:1").json(one_record()).ok();
        api("PUT /v0/routers/room:out")
            .json(json!({"source": "t", "dest": "room:1"}))
            .fails(403, "forbidden");
        api("PUT /v0/topics/room:q")
            .json(json!({"type": "queue", "dead_letter": "t"}))
            .fails(403, "forbidden");
        assert!(
            api("POST /v0/topics/u")
                .json(one_record())
                .fails(404, "topic_not_found")
                .contains("declare it")
        );
    });
    let address = |pod| shop.get(pod)["status"]["podIP"].as_str().unwrap().to_owned();
    let fetch = |pod, rest| shop.shell(&format!("wget -qO- http://{}:{rest}", address(pod)));
    assert!(fetch("pod/app", "4000/v0/topics/t").unwrap_err().contains("refused"));
    assert!(fetch("pod/app", "14000/v0/topics/t").unwrap_err().contains("404"));
    assert!(fetch("pod/app", "14000/metrics").unwrap().contains("topics_sidecar_retries_total"));
    assert!(fetch("pod/topics-default-0", "9090/v0/topics/t").unwrap_err().contains("404"));
    assert!(fetch("pod/topics-default-0", "9090/metrics").unwrap().contains("topics_ready 1"));
    assert!(shop.shell("ls /var/run/secrets/topics.dev").is_err(), "the app can read the token");
}

#[test]
#[ignore = "needs the cluster"]
fn locally_a_grant_to_another_namespace_comes_and_goes_with_its_manifest_on_open_streams_too() {
    let (shop, bank) = (Namespace::new("granting"), Namespace::new("granted"));
    let granted =
        json!({"access": [{"serviceAccount": "reports", "namespace": bank.0, "allow": ["read"]}]});
    shop.apply_topic("t", json!({}));
    let mut pod = pod_of(&bank, "reports");
    pod["metadata"]["annotations"] = json!({"topics.dev/namespaces": shop.0});
    bank.start(pod);
    let engine = shop.get("pod/topics-default-0")["metadata"]["uid"].clone();
    bank.in_pod("reports", || {
        api("GET /v0/topics/t").fails(403, "forbidden");
        api("GET /v0/topics/later").fails(404, "topic_not_found");
        // Ready means usable, with no wait.
        for topic in ["t", "later"] {
            shop.apply_topic(topic, granted.clone());
            api(&format!("GET /v0/topics/{topic}")).ok();
        }
        let mut events = Events::open(4000, "/v0/topics/t/watch");
        let mut socket = Socket::open(4000, "/v0/ws", &[]).unwrap();
        socket.ask(json!({"op": "subscribe", "topic": "t"}));

        shop.apply_topic("t", json!({"access": []}));
        api("GET /v0/topics/t").fails(403, "forbidden");
        assert_eq!(events.find(|it| it.name == "error").unwrap().data["code"], 403);
        assert_eq!(socket.find(|it| it["op"] == "error").unwrap()["code"], "forbidden");
        shop.kubectl("delete topic/later");
        until("the retained topic to close", || api("GET /v0/topics/later").send().status == 404);
    });
    assert_eq!(shop.get("pod/topics-default-0")["metadata"]["uid"], engine);
}

#[test]
#[ignore = "needs the cluster"]
fn a_closed_topic_opens_neither_for_a_null_nor_without_approval() {
    let shop = Namespace::new("closed");
    let (listed, null) = (
        json!({"access": [{"serviceAccount": "app", "allow": ["read"]}]}),
        json!({"access": null}),
    );
    ["app", "stranger"]
        .iter()
        .for_each(|it| _ = shop.kubectl(&format!("create serviceaccount {it}")));
    let statuses = |topic: &str| {
        ["app", "stranger"]
            .map(|it| shop.call_with(&shop.token(it), "GET", &format!("/v0/topics/{topic}")))
    };
    shop.try_kubectl("create -f -", &resource("Topic", "born", null.clone()).to_string()).unwrap();
    shop.until("topic/born", "Ready", "Applied");
    assert_eq!(statuses("born"), ["403", "403"]);

    shop.apply_topic("t", listed);
    shop.expect(
        "plan -f -",
        &resource("Topic", "t", null.clone()).to_string(),
        0,
        "spec.access is null",
    );
    shop.expect(
        "plan -f -",
        &resource("Topic", "t", json!({})).to_string(),
        3,
        "held: removing spec.access",
    );
    // kubectl apply turns the null into a removal.
    shop.apply(resource("Topic", "t", null));
    assert!(shop.until("topic/t", "Stalled", "ChangeHeld").contains("every pod"));
    assert_eq!(statuses("t"), ["200", "403"]);
    shop.expect("approve t --yes", "", 0, "approved");
    until("the approval", || statuses("t") == ["200", "200"]);
    shop.until("topic/t", "Ready", "Applied");
}
