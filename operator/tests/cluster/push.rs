//! A Deployment whose only code is a handler, through what happens to Deployments.

use serde_json::{Value, json};
use topics_testkit::{eventually, until};

use crate::harness::{Namespace, app_pod, container, inside, resource};

/// A CGI program, which answers with an append of what it was given. So `done` shows each ack.
const HANDLER: &str = r#"mkdir -p /tmp/site/cgi-bin; cd /tmp/site
cat >cgi-bin/work <<'END'
#!/bin/sh
input=`head -c $CONTENT_LENGTH`
sleep $TAKES
case $input in *poison*) printf 'Status: 500 Failed\r\n\r\nno such mailbox'; exit; esac
printf 'Content-Type: application/vnd.topics.append+json\r\n\r\n'
printf '[{"topic": "done", "records": [{"data": {"source": "%s", "tag": "%s", "n": %s, "deliveries": %s}}]}]' \
  "$HTTP_CE_SOURCE" "$HTTP_CE_SUBJECT" "$input" "$HTTP_CE_DELIVERIES"
END
chmod +x cgi-bin/work; trap exit TERM; httpd -f -p 127.0.0.1:8080 & wait"#;

const DELIVER: &str = "
- {topic: emails, port: 8080, path: /cgi-bin/work, concurrency: 2, timeout: 1h}
- {topic: orders, group: billing, port: 8080, path: /cgi-bin/work, concurrency: 2, timeout: 1h}";

const TAGS: u64 = 5;

/// Each job takes this many seconds.
fn deploy(shop: &Namespace, replicas: u64, takes: &str) {
    let mut pod = app_pod("worker");
    pod["metadata"]["labels"]["app"] = "worker".into();
    pod["metadata"]["annotations"] = json!({"topics.dev/deliver": DELIVER});
    pod["spec"]["containers"][0] = container("app", HANDLER);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "TAKES", "value": takes}]);
    let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "worker"}}, "template": template});
    let mut deployment = resource("Deployment", "worker", spec);
    deployment["apiVersion"] = "apps/v1".into();
    shop.apply(deployment);
    shop.kubectl("rollout status deployment/worker --timeout 2m");
    eventually("the old pods to go", || (workers(shop).len() as u64 == replicas).then_some(()));
}

fn workers(shop: &Namespace) -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&shop.kubectl("get pods -l app=worker -o json")).unwrap();
    list["items"].as_array().unwrap().clone()
}

fn produce(shop: &Namespace, numbers: std::ops::Range<u64>) {
    let records =
        Vec::from_iter(numbers.map(|n| json!({"data": n, "tag": format!("t{}", n % TAGS)})));
    for topic in ["emails", "orders"] {
        shop.call(topic, Some(json!({"records": records}))).unwrap();
    }
}

/// The queue's and the group's, as a scaler reads them.
fn backlogs(shop: &Namespace) -> Option<[u64; 2]> {
    let address = shop.get("service/topics-default")["spec"]["clusterIP"].clone();
    let read = |query: &str| {
        let url = format!("http://{}:9090/backlog?{query}", address.as_str().unwrap());
        let reply = shop.shell(&format!("wget -qO- '{url}'")).ok()?;
        serde_json::from_str::<Value>(&reply).unwrap()["backlog"].as_u64()
    };
    Some([read("topic=emails")?, read("topic=orders&group=billing")?])
}

fn until_in_flight(shop: &Namespace, count: u64) {
    until("jobs in flight", || shop.state("emails")["queue"]["in_flight"] == count);
}

/// Waits until all is done, and holds each input to one output, in order within the group's tags.
fn finish(shop: &Namespace, count: u64) -> Vec<Value> {
    eventually("an empty backlog", || backlogs(shop).filter(|it| *it == [0, 0]));
    let page = shop.call("done/diff", Some(json!({"limit": 1000}))).unwrap();
    let outputs =
        Vec::from_iter(page["records"].as_array().unwrap().iter().map(|it| it["data"].clone()));
    for (topic, tag) in
        ["emails", "orders"].into_iter().flat_map(|it| (0..TAGS).map(move |tag| (it, tag)))
    {
        let source = format!("/namespaces/{}/topics/{topic}", shop.0);
        let own =
            outputs.iter().filter(|it| it["source"] == source && it["tag"] == format!("t{tag}"));
        let mut numbers = Vec::from_iter(own.map(|it| it["n"].as_u64().unwrap()));
        if topic == "emails" {
            numbers.sort();
        }
        assert_eq!(numbers, Vec::from_iter((tag..count).step_by(TAGS as usize)), "{topic}");
    }
    outputs
}

#[test]
#[ignore = "needs the cluster"]
fn locally_a_handler_works_through_a_rollout_a_scale_to_zero_and_kills() {
    let shop = Namespace::new("push");
    shop.apply(app_pod("app"));
    shop.apply_topic("done", json!({}));
    shop.apply_topic("dead", json!({}));
    shop.apply_topic("emails", json!({"type": "queue", "queue": {"lease": "5s", "maxDeliveries": 5, "deadLetter": "dead"}}));
    shop.apply_topic(
        "orders",
        json!({"groups": [{"name": "billing", "ordered": true, "lease": "5s"}]}),
    );
    shop.kubectl("wait --for condition=Ready pod/app --timeout 2m");

    // These pods finish nothing, so each is stopped in the middle of its jobs.
    produce(&shop, 0..20);
    for (replicas, takes) in [(2, "3000"), (2, "3001"), (0, "3001")] {
        deploy(&shop, replicas, takes);
        until_in_flight(&shop, 2 * replicas);
        assert_eq!(backlogs(&shop), Some([20, 20]));
    }
    deploy(&shop, 2, "0.5");
    assert!(finish(&shop, 20).iter().all(|it| it["deliveries"] == 1));

    produce(&shop, 20..100);
    let status = &workers(&shop)[0]["status"];
    for container in [&status["initContainerStatuses"][0], &status["containerStatuses"][0]] {
        let id = container["containerID"].as_str().unwrap().replace("containerd://", "");
        inside(&["ctr", "task", "kill", "--signal", "SIGKILL", &id], "").unwrap();
    }
    shop.call("emails", Some(json!({"records": [{"data": "poison"}]}))).unwrap();
    assert_ne!(backlogs(&shop), Some([0, 0]));
    shop.kill_engine();
    finish(&shop, 100);
    let dead = shop.call("dead/diff", Some(json!({"wait_ms": 5000}))).unwrap()["records"].clone();
    assert_eq!(dead.as_array().unwrap().len(), 1, "{dead}");
    assert_eq!(dead[0]["meta"]["$dead_letter_reason"], "500: no such mailbox");
}
