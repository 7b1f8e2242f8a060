//! The figures that workers are scaled by.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::Call;

use crate::harness::spawn;

#[test]
fn one_job_counts_from_its_time_until_its_ack_on_the_metrics_port() {
    let (directory, port) = (
        TempDir::new().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
    );
    let engine = spawn(&directory, &[("TOPICS_METRICS_PORT", &port.to_string())]).ready();
    let post = |path: &str, body| engine.call(&format!("POST /v0/topics/{path}")).json(body).ok();
    let ask = |query: &str| Call::new(port, &format!("GET /backlog?{query}"));
    let backlog = |query| ask(query).ok()["backlog"].take();
    post("q", json!({"config": {"type": "queue"}, "records": [{"data": 1, "delay_ms": 600_000}]}));
    assert_eq!(backlog("topic=q"), 0);
    post("q", json!({"records": [{"data": 2}]}));
    let held = json!({"node": "w", "seqs": [2]});
    for (action, body) in
        [("claim", json!({"node": "w"})), ("nack", held.clone()), ("claim", json!({"node": "w"}))]
    {
        assert_eq!(backlog("topic=q"), 1);
        post(&format!("q/{action}"), body);
    }
    sleep(Duration::from_millis(100));
    assert!((0.1..500.0).contains(&ask("topic=q").ok()["oldest_age_seconds"].as_f64().unwrap()));
    assert!(
        Call::new(port, "GET /metrics")
            .send()
            .text
            .contains("topics_backlog_records{topic=\"q\"} 1\n")
    );
    post("q/ack", held);
    assert_eq!(
        (backlog("topic=q"), ask("topic=q").ok()["oldest_age_seconds"].take()),
        (json!(0), json!(0.0))
    );

    post("log", json!({"records": [{"data": 1}, {"data": 2}]}));
    assert_eq!(backlog("topic=log&group=g"), 2);
    post("log/groups/g/commit", json!({"seq": 1}));
    assert_eq!(backlog("topic=log&group=g"), 1);
    ask("topic=log").fails(409, "not_a_queue");
    ask("topic=none").fails(404, "topic_not_found");
}
