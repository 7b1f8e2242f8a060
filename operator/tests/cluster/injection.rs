use serde_json::{Value, json};

use crate::harness::{Namespace, app_pod, container};

#[test]
#[ignore = "needs the cluster"]
fn a_run_to_completion_pod_writes_from_its_first_instruction_and_ends() {
    let shop = Namespace::new("job");
    shop.apply_topic("t", json!({}));
    let write = r#"wget -qO- --header 'Content-Type: application/json' --post-data '{"records":[{"data":1}]}' $TOPICS_URL/v0/topics/t"#;
    let mut pod = app_pod("job");
    pod["spec"]["restartPolicy"] = json!("Never");
    pod["spec"]["initContainers"] = json!([container("setup", write)]);
    pod["spec"]["containers"] = json!([container("work", write)]);
    shop.apply(pod);

    shop.kubectl("wait --for jsonpath={.status.phase}=Succeeded pod/job --timeout 2m");
    assert!(shop.kubectl("logs job -c work").contains(r#""first_seq":2"#));
    let sidecar = &shop.get("pod/job")["spec"]["initContainers"][0];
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
    assert_eq!(shop.get("secret/topics-keys"), Value::Null);

    pod["spec"]["hostNetwork"] = json!(true);
    assert!(admit(&pod).unwrap_err().contains("cannot have the topics sidecar"));
    let mut unlabelled = app_pod("app");
    unlabelled["metadata"]["labels"] = json!({});
    assert!(!admit(&unlabelled).unwrap().contains("topics-sidecar"));
}
