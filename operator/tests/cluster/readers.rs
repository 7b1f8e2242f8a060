//! The groups and routes that a Topic declares.

use serde_json::{Value, json};

use crate::harness::{Namespace, app_pod, resource};

#[test]
#[ignore = "needs the cluster"]
fn groups_and_routes_follow_the_manifest() {
    let shop = Namespace::new("readers");
    let groups = json!([{"name": "billing"}, {"name": "late", "start": "latest", "lease": "1m"}]);
    let spec = json!({"groups": groups, "routes": [{"to": "audit", "tagPrefix": "public:"}]});
    shop.apply(resource("Topic", "orders", spec));
    shop.start(app_pod("app"));
    assert!(
        shop.until("topic/orders", "Reconciling", "RouteTargetMissing")
            .contains("declare Topic audit")
    );
    assert!(shop.call("orders", None).unwrap_err().contains("404"));
    shop.apply_topic("audit", json!({"type": "queue"}));
    shop.apply_topic("ticks", json!({"type": "events"}));
    shop.until("topic/orders", "Ready", "Applied");

    let post = |path, body| shop.call(path, Some(body)).unwrap();
    let records = json!({"records": [{"data": 1, "tag": "public:a"}, {"data": 2}]});
    post("orders", records.clone());
    assert_eq!(
        (post("ticks", records.clone())["delivered"].clone(), shop.state("audit")["count"].clone()),
        (json!(0), json!(1))
    );
    post("orders/diff", json!({"group": "billing", "from_seq": 1, "commit": true}));
    post("orders/diff", json!({"group": "own", "from_seq": 2, "commit": true}));
    let cursors = || {
        let groups = shop.state("orders/groups")["groups"].as_array().unwrap().clone();
        Value::from_iter(
            groups
                .iter()
                .map(|it| (it["group"].as_str().unwrap().to_owned(), it["cursor"].clone())),
        )
    };
    assert_eq!(cursors(), json!({"billing": 1, "late": 0, "own": 2}));

    shop.apply(resource("Topic", "audit", json!({"type": "queue", "routes": [{"to": "orders"}]})));
    assert!(
        shop.until("topic/audit", "Stalled", "RouteCycle").contains("audit -> orders -> audit")
    );
    shop.apply_topic("audit", json!({"type": "queue"}));

    shop.apply_topic("orders", json!({"groups": [{"name": "billing", "start": "latest"}, {"name": "new", "start": "latest"}]}));
    assert_eq!(cursors(), json!({"billing": 1, "new": 2, "own": 2}));
    post("orders", records);
    assert_eq!(shop.state("audit")["count"], 1);
    assert!(!shop.kubectl("get events").contains("DriftRepaired"));
}
