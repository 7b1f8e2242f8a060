//! The cluster with no operator, with a new leader, and with new keys.

use serde_json::json;
use topics_testkit::{Events, ride_out, until};

use super::{system, until_operator_has};
use crate::argo::health;
use crate::harness::{Namespace, api, app_pod, cluster, container, one_record, resource, run};

fn scale_operator(replicas: usize) {
    system(&format!("scale deployment/topics-operator --replicas={replicas}"));
    until_operator_has(replicas, "default");
}

struct OperatorAway;

impl Drop for OperatorAway {
    fn drop(&mut self) {
        scale_operator(2);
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
    scale_operator(0);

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

    shop.apply(resource("Topic", "new", json!({})));
    shop.apply(resource("Topic", "t", json!({"durability": "disk"})));
    assert_eq!(["topic/new", "topic/t"].map(|it| health(&shop.get(it))), ["Progressing"; 2]);
    shop.try_kubectl("wait --for condition=Ready topic/new topic/t --timeout 1s", "").unwrap_err();
}

#[test]
#[ignore = "needs the cluster"]
fn a_new_signing_key_of_the_cluster_is_taken_up_with_no_restart() {
    let shop = Namespace::new("signing");
    shop.apply_topic("t", json!({}));
    let (old, process) = (shop.token("default"), shop.engine_process());
    cluster("rotate-keys");

    let new = shop.token("default");
    assert_ne!(new.split('.').next(), old.split('.').next(), "both name the same key");
    assert_eq!(shop.call_with(&new, "GET", "/v0/topics/t"), "200", "it waits for the new key");
    assert_eq!(
        (shop.call_with(&old, "GET", "/v0/topics/t"), shop.engine_process()),
        ("200".into(), process)
    );
}

fn kill_the_leader_as_it_works(shop: &Namespace) {
    let leader = || system("get lease/topics-operator -o jsonpath={.spec.holderIdentity}");
    let (killed, topics) =
        (leader(), (0..100).map(|it| resource("Topic", &format!("t{it}"), json!({}))));
    let id = system(&format!(
        "get pod/{killed} -o jsonpath={{.status.containerStatuses[0].containerID}}"
    ));
    let all = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(topics)});
    std::thread::scope(|scope| {
        scope.spawn(|| shop.apply(all));
        until("some work", || shop.get("topic/t0")["status"]["observedGeneration"] == 1);
        run(&format!("ctr task kill --signal SIGKILL {}", id.replace("containerd://", "")))
            .unwrap();
        system(&format!("delete pod/{killed} --force"));
    });
    until("the rest", || shop.kubectl("get topics").matches("Applied").count() == 102);
    assert_ne!(leader(), killed);
    system("delete lease/topics-operator");
    until("a new Lease", || {
        system("get leases -o name").contains("topics-operator") && !leader().is_empty()
    });
    until_operator_has(2, "default");
}

/// Each new pod must be admitted, and reach the engine at its first try.
fn rotate_the_ca_as_pods_start(shop: &Namespace) {
    let bundle = || shop.get("configmap/topics-ca")["data"]["ca.crt"].as_str().unwrap().to_owned();
    let (old, script) = (
        bundle(),
        "wget -qO- $TOPICS_URL/v0/topics/t0 && wget -qO- 127.0.0.1:14000/metrics | grep 'retries_total 0'",
    );
    system("annotate --overwrite secret/topics-operator-ca topics.dev/renew-at=now");
    for number in 0.. {
        let is_over = !bundle().contains(&old);
        let mut pod = app_pod(&format!("p{number}"));
        (pod["spec"]["restartPolicy"], pod["spec"]["containers"]) =
            (json!("Never"), json!([container("app", script)]));
        shop.apply(pod);
        shop.apply_topic("t0", json!({"retention": {"capRecords": number + 1}}));
        shop.kubectl(&format!(
            "wait --for jsonpath={{.status.phase}}=Succeeded pod/p{number} --timeout 1m"
        ));
        assert!(number < 100, "the rotation does not end");
        if is_over {
            return assert!(number > 2 && bundle().matches("BEGIN").count() == 1);
        }
    }
}

#[test]
#[ignore = "needs the cluster"]
fn no_request_fails_and_no_engine_restarts_when_the_leader_is_killed_and_the_ca_rotates() {
    let shop = Namespace::new("rotation");
    shop.apply_topic("log", json!({}));
    shop.apply_topic("jobs", json!({"type": "queue"}));
    shop.start(app_pod("app"));
    let process = shop.engine_process();
    shop.in_pod("app", || {
        ride_out(4000, 2, |round| {
            [kill_the_leader_as_it_works, rotate_the_ca_as_pods_start][round as usize](&shop)
        });
    });
    assert_eq!(shop.engine_process(), process);
    // Its old connections prove nothing of the new certificates.
    shop.kill_engine();
    shop.in_pod("app", || api("POST /v0/topics/log").json(one_record()).ok());
}
