//! Finding damage, and `kubectl topics verify` and `repair`.

use serde_json::json;
use topics_testkit::until;

use crate::harness::{Namespace, inside, run};

#[test]
#[ignore = "needs the cluster"]
fn locally_a_damaged_block_is_named_by_the_status_and_doctor_and_repaired_into_a_tombstone() {
    let shop = Namespace::with_records("repair", &[("t", json!({}))]);
    let path = shop.volume_path();
    // The stop also moves the record from the log to a data file.
    assert!(shop.expect("verify --yes", "", 0, "Sound: 1 topic,").contains("serves again"));
    let damage = format!("LC_ALL=C sed -i s/kept/lost/ {path}/*.data");
    inside(&["sh", "-c", &damage], "").unwrap();
    assert!(shop.expect("verify --yes", "", 1, "topic t: ").contains("kubectl topics repair"));
    until("the warning", || {
        shop.nudge();
        shop.warnings().contains("has damaged records")
    });
    shop.expect("doctor", "", 1, r#"reads of topic "t" fail"#);

    shop.expect("repair --yes", "", 0, "seqs 1 to 1");
    assert_eq!(shop.state("t")["count"], 0);
    let gap = shop.call("t/diff", Some(json!({"from_seq": 0}))).unwrap()["tombstone"].take();
    assert_eq!((&gap["gap_to"], &gap["reason"]), (&json!(1), &json!("corrupt")));
    assert!(!shop.warnings().contains("damaged"));

    let holds_the_bytes = || run(&format!("ls {path}")).unwrap().contains("set-aside-");
    assert!(holds_the_bytes());
    shop.expect("repair --delete-set-aside --yes", "", 0, "Deleted set-aside-");
    assert!(!holds_the_bytes());
}

#[test]
#[ignore = "needs the cluster"]
fn the_engine_runs_again_when_a_verify_is_interrupted_or_its_command_is_killed() {
    let shop = Namespace::with_records("interrupted", &[("t", json!({}))]);
    shop.expect("verify", "n\n", 1, "nothing was done");
    for (signal, outcome) in [("TERM", "Cancelled"), ("KILL", "Succeeded")] {
        // The finalizer keeps the engine's pod, or the task could be over before the signal came.
        let script = format!(
            r#"hold() {{ kubectl -n {namespace} patch pod topics-default-0 --type merge -p "{{\"metadata\": {{\"finalizers\": $1}}}}"; }}
            hold '["example.com/hold"]'
            {} verify --yes &
            kubectl -n {namespace} wait --for jsonpath={{.spec.replicas}}=0 statefulset/topics-default --timeout 1m
            kill -{signal} $!; wait
            hold null"#,
            shop.topics_command(),
            namespace = shop.0
        );
        inside(&["sh", "-ec", &script], "").unwrap();
        until("its end", || {
            shop.get("topicengine/default")["status"]["task"]["outcome"] == outcome
        });
        shop.until("topicengine/default", "Ready", "Serving");
        assert!(shop.get("pod/topics-task").is_null() && shop.state("t")["count"] == 1);
    }
}
