//! The product's promise from end to end: records survive their pod, and a loss is told.

use std::thread;

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Namespace, app_pod};

const CAP: u64 = 5000;

/// Writes numbered records one at a time, noting each acknowledgement, until /tmp/stop appears.
const WRITER: &str = r#"
for n in $(seq 2000); do
  [ -e /tmp/stop ] && break
  reply=$(timeout 20 wget -qO- --header 'Content-Type: application/json' \
    --post-data "{\"records\":[{\"data\":$n}]}" $TOPICS_URL/v0/topics/orders 2>/dev/null) &&
    echo "[$n,$reply]" >>/tmp/acknowledged || sleep 0.2
  sleep 0.05
done"#;

/// Also when the test fails, which would otherwise wait for the writer.
struct StopsWriter<'a>(&'a Namespace);

impl Drop for StopsWriter<'_> {
    fn drop(&mut self) {
        let _ = self.0.shell("touch /tmp/stop");
    }
}

fn until_more_writes(shop: &Namespace) {
    let acknowledged = || shop.shell("cat /tmp/acknowledged").unwrap_or_default().lines().count();
    let before = acknowledged();
    until("more writes", || acknowledged() >= before + 20);
}

#[test]
#[ignore = "needs the cluster"]
fn locally_acknowledged_records_survive_the_engine_pod_and_an_overflow_is_an_exact_gap() {
    let shop = Namespace::new("main-job");
    shop.apply_topic("orders", json!({"durability": "fsync", "retention": {"capRecords": CAP}}));
    assert_eq!(shop.get("pvc/topics-default")["spec"]["storageClassName"], "local-nvme");
    let set_by_operator = "get pvc topics-default -o jsonpath={.metadata.managedFields[?(@.manager=='topics-operator')]}";
    assert!(
        shop.kubectl(set_by_operator).contains("f:storageClassName"),
        "it is only the cluster's default"
    );
    shop.start(app_pod("app"));

    thread::scope(|scope| {
        let _stop = StopsWriter(&shop);
        scope.spawn(|| shop.shell(WRITER).unwrap());
        until_more_writes(&shop);

        shop.kill_engine();
        until_more_writes(&shop);

        shop.kubectl("delete pod topics-default-0");
        until_more_writes(&shop);
    });

    let mut stored = Vec::new();
    let head = shop.state("orders")["head_seq"].as_u64().unwrap();
    while (stored.len() as u64) < head {
        let page = shop.call("orders/diff", Some(json!({"from_seq": stored.len()}))).unwrap();
        assert_eq!(page["tombstone"], Value::Null);
        stored.extend(page["records"].as_array().unwrap().clone());
    }
    for line in shop.shell("cat /tmp/acknowledged").unwrap().lines() {
        let (data, reply): (Value, Value) = serde_json::from_str(line).unwrap();
        let record = &stored[reply["first_seq"].as_u64().unwrap() as usize - 1];
        assert_eq!((&record["$seq"], &record["data"]), (&reply["first_seq"], &data));
    }

    let overflow = json!({"records": vec![json!({"data": 0}); CAP as usize]});
    shop.call("orders?return_seqs=false", Some(overflow)).unwrap();
    let page = shop.call("orders/diff", Some(json!({"from_seq": 7}))).unwrap();
    let gap = json!({
        "gap_from": 8, "gap_to": head, "reason": "cap", "missed_estimate": head - 7,
        "earliest_seq": head + 1, "head_seq": head + CAP,
    });
    assert_eq!((&page["tombstone"], &page["records"][0]["$seq"]), (&gap, &json!(head + 1)));
    shop.until("topic/orders", "Ready", "Applied");
}
