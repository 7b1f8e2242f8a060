//! Which pods get the sidecar, and how soon they can use it.

use serde_json::{Value, json};

use crate::harness::{Namespace, app_pod, container};

#[test]
#[ignore = "needs the cluster"]
fn a_job_writes_from_an_init_container_as_its_first_instruction_and_after_sigterm_and_completes() {
    let shop = Namespace::new("job");
    shop.apply_topic("t", json!({}));
    let write = |data| {
        format!(
            r#"wget -qO- --header 'Content-Type: application/json' --post-data '{{"records":[{{"data":"{data}"}}]}}' $TOPICS_URL/v0/topics/t"#
        )
    };
    let mut pod = app_pod("job");
    pod["spec"]["restartPolicy"] = json!("Never");
    // Kubernetes itself sends SIGTERM to this one, when the work is done.
    let script = format!(
        "last() {{ sleep 2; {}; exit; }}; trap last TERM; sleep 3600 & wait",
        write("last")
    );
    let mut helper = container("helper", &script);
    helper["restartPolicy"] = json!("Always");
    pod["spec"]["initContainers"] = json!([container("setup", &write("init")), helper]);
    pod["spec"]["containers"] = json!([container("work", &write("first"))]);
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    shop.apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"backoffLimit": 0, "template": template}}));
    shop.kubectl("wait --for condition=Complete job/job --timeout 2m");

    // And a pod that is deleted, as in a rollout.
    let mut pod = app_pod("leaving");
    pod["spec"]["containers"] = json!([container("app", &script)]);
    shop.start(pod);
    shop.kubectl("delete pod/leaving");
    shop.start(app_pod("app"));
    let records = shop.call("t/diff", Some(json!({}))).unwrap()["records"].clone();
    let data = Value::from_iter(records.as_array().unwrap().iter().map(|it| it["data"].clone()));
    assert_eq!(data, json!(["init", "first", "last", "last"]));
    let sidecar = &shop.get("pod/app")["spec"]["initContainers"][0];
    assert_eq!(
        (&sidecar["name"], &sidecar["restartPolicy"]),
        (&json!("topics-sidecar"), &json!("Always"))
    );
}

#[test]
#[ignore = "needs the cluster"]
fn only_labelled_pods_are_touched_and_a_dry_run_creates_nothing() {
    let shop = Namespace::new("labels");
    let admit =
        |pod: &Value| shop.try_kubectl("create -f - --dry-run=server -o json", &pod.to_string());
    let mut pod = app_pod("app");
    assert!(admit(&pod).unwrap().contains("topics-sidecar"));
    assert_eq!(shop.get("configmap/topics-ca"), Value::Null);

    pod["spec"]["hostNetwork"] = json!(true);
    assert!(admit(&pod).unwrap_err().contains("cannot have the topics sidecar"));
    let mut unlabelled = app_pod("app");
    unlabelled["metadata"]["labels"] = json!({});
    assert!(!admit(&unlabelled).unwrap().contains("topics-sidecar"));
}
