//! Push delivery: each row of the table of what a handler can do, and what the sidecar then does.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use topics_testkit::{Handler, Process, until};

use crate::harness::{Engine, append, data, sidecar};

const APPENDS: &str = "200\ncontent-type: application/vnd.topics.append+json";

struct Pod {
    engine: Engine,
    handler: Handler,
    sidecar: Process,
}

fn delivering(engine: &Engine, port: u16, mut entry: Value) -> Process {
    (entry["topic"], entry["port"]) = ("t".into(), port.into());
    sidecar(&["--engine", &engine.url(), "--deliver", &entry.to_string()])
}

fn pod(config: Value, entry: Value) -> Pod {
    let (engine, handler) = (Engine::start(&[]), Handler::on_port(0));
    engine.put("t", config);
    Pod { sidecar: delivering(&engine, handler.port(), entry), engine, handler }
}

impl Pod {
    fn post(&self, path: &str, body: Value) -> Value {
        self.engine.call(&format!("POST /v0/topics/{path}")).json(body).ok()
    }

    fn get(&self, path: &str) -> Value {
        self.engine.call(&format!("GET /v0/topics/{path}")).ok()
    }

    /// Each dead letter's reason, once there are this many.
    fn reasons(&self, count: usize) -> Vec<Value> {
        until("the dead letters", || {
            self.engine.call("GET /v0/topics/dead").send().json["count"] == count
        });
        let page = self.post("dead/diff", json!({}));
        page["records"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["meta"]["$dead_letter_reason"].clone())
            .collect()
    }
}

#[test]
fn a_record_arrives_as_a_cloud_event_and_a_success_acks_it_with_any_outputs() {
    let pod = pod(json!({"type": "queue"}), json!({"path": "/jobs?a=b"}));
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let first = json!({"data": {"n": 1}, "tag": "é \"50%\"\r\n", "meta": {"traceparent": trace}});
    pod.post(
        "t",
        json!({"records": [first, {"data": 2, "meta": {"traceparent": "00-0-0-0\r\nx: y"}}]}),
    );
    let request = pod.handler.request();
    assert_eq!((&*request.path, &request.body), ("/jobs?a=b", &json!({"n": 1})));
    let names = [
        "ce-specversion",
        "ce-type",
        "ce-id",
        "ce-source",
        "ce-subject",
        "ce-deliveries",
        "traceparent",
    ];
    let expected = [
        "1.0",
        "dev.topics.record",
        "1",
        "/namespaces/default/topics/t",
        "%C3%A9%20%2250%25%22%0D%0A",
        "1",
        trace,
    ];
    assert_eq!(names.map(|name| &request.headers[name]), expected);
    assert_eq!(pod.get("t")["queue"]["in_flight"], 1, "it claims no more than it has room for");
    request.answer("204", "");

    let request = pod.handler.request();
    assert!(
        !request.headers.contains_key("traceparent") && !request.headers.contains_key("ce-subject")
    );
    request.answer(APPENDS, r#"[{"topic": "out", "records": [{"data": 20}]}]"#);
    until("the acks", || pod.get("t")["count"] == 0);
    until("the output", || pod.engine.call("GET /v0/topics/out").send().status == 200);
    assert_eq!(data(&pod.engine, "out"), json!([20]));
}

#[test]
fn each_kind_of_failure_reaches_the_dead_letter_in_its_own_words() {
    let pod = pod(
        json!({"type": "queue", "max_deliveries": 2, "dead_letter": "dead"}),
        json!({"timeout": "1s", "format": "record"}),
    );
    type Failure = fn(topics_testkit::Pushed);
    let failures: [(Failure, &str); 5] = [
        (|it| it.answer("500", "the mail server is away\n"), "500: the mail server is away"),
        (|it| it.until_closed(), "the handler did not answer within 1s"),
        (drop, "the connection to the handler broke"),
        (
            |it| it.answer(APPENDS, r#"{"append": [{"topic": "t"}]}"#),
            "the handler's append was refused",
        ),
        (|it| it.answer("404", &"é".repeat(2000)), "404: éé"),
    ];
    for (count, (fail, words)) in (1..).zip(failures) {
        append(&pod.engine, "t", count);
        fail(pod.handler.request());
        let again = pod.handler.request();
        assert!(again.body["last_error"].as_str().unwrap().starts_with(words), "{}", again.body);
        assert_eq!((&again.body["data"], &*again.headers["ce-deliveries"]), (&json!(count), "2"));
        fail(again);
        assert!(pod.reasons(count)[count - 1].as_str().unwrap().starts_with(words));
    }
    append(&pod.engine, "t", 0);
    pod.handler.request().answer("422", "no such address");
    assert_eq!(pod.reasons(6)[5], "no such address");
}

#[test]
fn a_busy_or_absent_handler_and_a_pod_that_stops_use_no_delivery() {
    let Pod { engine, handler, mut sidecar } =
        pod(json!({"type": "queue"}), json!({"concurrency": 4}));
    let port = handler.port();
    let first_delivery = |handler: &Handler| {
        let request = handler.request();
        assert_eq!(request.headers["ce-deliveries"], "1");
        request
    };
    append(&engine, "t", 1);
    let request = first_delivery(&handler);
    let since = Instant::now();
    request.answer("429\nretry-after: 2", "");
    let request = first_delivery(&handler);
    assert!(since.elapsed() >= Duration::from_secs(2));

    // As in a rollout: the app ends with the job in hand, and the sidecar is stopped after that.
    drop((handler, request));
    sleep(Duration::from_millis(500));
    sidecar.stop();
    let _successor = delivering(&engine, port, json!({}));
    sleep(Duration::from_millis(500));
    let queue = engine.call("GET /v0/topics/t").ok()["queue"].take();
    assert_eq!((&queue["ready"], &queue["in_flight"]), (&json!(1), &json!(0)));
    let handler = Handler::on_port(port);
    // With no dead letter, this is a failure like any other.
    first_delivery(&handler).answer("422", "");
    assert_eq!(handler.request().headers["ce-deliveries"], "2");
}

#[test]
fn a_lease_is_renewed_until_a_cancel_or_its_loss_closes_the_request() {
    let mut pod = pod(
        json!({"type": "queue", "durability": "fsync", "lease_ms": 900}),
        json!({"concurrency": 2, "format": "record"}),
    );
    append(&pod.engine, "t", 1);
    let request = pod.handler.request();
    sleep(Duration::from_secs(2));
    assert!(pod.handler.try_request().is_none());
    pod.post("t/cancel", json!({"seqs": [1], "reason": "too slow"}));
    request.until_closed();

    let request = pod.handler.request();
    assert_eq!(request.body["last_error"], "it was cancelled: too slow");
    pod.engine.crash();
    pod.engine.start_again();
    request.until_closed();
    pod.handler.request().answer("200", "");
    until("the ack", || pod.get("t")["count"] == 0);
}

#[test]
fn a_groups_tombstone_is_sent_until_it_is_accepted_and_its_records_go_on() {
    let (engine, handler) = (Engine::start(&[]), Handler::on_port(0));
    engine.put("t", json!({"cap_records": 1}));
    engine.call("PUT /v0/topics/t/groups/g").json(json!({"ordered": true})).ok();
    (1..=3).for_each(|data| _ = append(&engine, "t", data));
    let sidecar = delivering(&engine, handler.port(), json!({"group": "g", "gapPath": "/gaps"}));
    let mut both = [handler.request(), handler.request()];
    both.sort_by_key(|it| it.path.len());
    let [record, gap] = both;
    assert_eq!((&record.body, &*gap.headers["ce-type"]), (&json!(3), "dev.topics.gap"));
    record.answer("200", "");
    gap.answer("500", "");
    let again = handler.request();
    assert_eq!(
        (&*again.path, &again.body["gap_from"], &again.body["gap_to"]),
        ("/gaps", &json!(1), &json!(2))
    );
    until("the cursor", || engine.call("GET /v0/topics/t/groups/g").ok()["cursor"] == 3);
    assert!(sidecar.output().contains("records were lost before they were delivered"));
}

#[test]
fn an_event_is_delivered_at_most_once_and_a_log_needs_a_group() {
    let events = pod(json!({"type": "events"}), json!({}));
    until("a listener", || append(&events.engine, "t", 1)["delivered"] == 1);
    let first = events.handler.request();
    // The handler is busy, so no poll is there for this one.
    append(&events.engine, "t", 2);
    first.answer("500", "");
    assert_eq!(events.handler.request().body, 2);

    let log = pod(json!({}), json!({}));
    until("the warning", || log.sidecar.output().contains("needs a group"));
    assert!(
        sidecar(&["--engine", &log.engine.url(), "--deliver", r#"{"topic": "t", "port": 0}"#])
            .refusal()
            .contains("port: it must be")
    );
}

#[test]
fn jobs_that_were_there_when_the_handler_broke_down_are_tried_one_at_a_time() {
    let pod = pod(
        json!({"type": "queue", "max_deliveries": 2, "dead_letter": "dead"}),
        json!({"concurrency": 3}),
    );
    pod.post("t", json!({"records": [{"data": 1}, {"data": "poison"}, {"data": 3}]}));
    drop([(); 3].map(|()| pod.handler.request()));
    for _ in 0..3 {
        let request = pod.handler.request();
        sleep(Duration::from_millis(300));
        assert!(pod.handler.try_request().is_none());
        if request.body != "poison" {
            request.answer("200", "");
        }
    }
    assert_eq!(pod.reasons(1).len(), 1);
    until("the acks", || pod.get("t")["count"] == 0);
}
