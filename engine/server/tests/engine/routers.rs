//! Routers, through the API.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Engine, GAP, each, pick, records};

fn router(engine: &Engine, name: &str) -> Value {
    engine.call(&format!("GET /v0/routers/{name}")).ok()
}

#[test]
fn a_router_is_put_listed_and_deleted_and_goes_with_either_end() {
    let mut engine = Engine::start();
    let put =
        || engine.call("PUT /v0/routers/a-%3Eb").json(json!({"source": "a", "dest": "b"})).send();
    let (first, second) = (put(), put());
    assert_eq!((first.status, second.status, &second.json["created"]), (201, 200, &json!(false)));
    let fields =
        "router source dest preserve_node preserve_tag create_dest filter allow_cycle guarantee";
    assert_eq!(
        pick(&first.json, fields),
        json!(["a->b", "a", "b", true, true, true, null, false, "at_least_once"])
    );
    engine.route("a", "c", json!({"guarantee": "exactly_once", "filter": "x"}));
    engine.route("c", "b", json!({}));
    engine.crash();

    assert_eq!(
        pick(&router(&engine, "a-%3Ec"), "guarantee filter"),
        json!(["exactly_once", ["tag", "Eq", "x"]])
    );
    let list = |query: &str| engine.call(&format!("GET /v0/routers?{query}")).ok();
    let names = |query| each(&list(query)["routers"], "router");
    assert_eq!(
        [names("source=a"), names("dest=b&prefix=c")],
        [json!(["a->b", "a->c"]), json!(["c->b"])]
    );
    assert_eq!(list("page_size=2")["next_cursor"], "a->c");
    assert_eq!(
        (names("cursor=a-%3Ec"), list("cursor=a-%3Ec").get("next_cursor")),
        (json!(["c->b"]), None)
    );

    assert_eq!(engine.call("DELETE /v0/topics/c").ok()["routers_removed"], json!(["a->c", "c->b"]));
    for deleted in [true, false] {
        assert_eq!(engine.call("DELETE /v0/routers/a-%3Eb").ok()["deleted"], deleted);
    }
    engine.call("GET /v0/routers/a-%3Eb").fails(404, "router_not_found");
}

#[test]
fn a_refused_router_creates_nothing() {
    let engine = Engine::with(&[("TOPICS_MAX_ROUTERS", "3"), ("TOPICS_MAX_TOPICS", "4")]);
    engine.route("a", "b", json!({}));
    engine.route("b", "c", json!({}));
    let put = |body| engine.call("PUT /v0/routers/r").json(body);
    for bad in [
        json!({"source": "x", "dest": "x"}),
        json!({"source": "x"}),
        json!({"source": "x", "dest": "no good"}),
        json!({"source": "x", "dest": "a", "filter": ["tag", "Glob", "x"]}),
        json!({"source": "x", "dest": "a", "filter": "x".repeat(257)}),
        json!({"source": "x", "dest": "a", "guarantee": "maybe"}),
        json!({"source": "x", "dest": "a", "from_seq": 1}),
    ] {
        put(bad).fails(400, "invalid_request");
    }
    put(json!({"source": "x", "dest": "y", "create_dest": false})).fails(404, "topic_not_found");
    assert!(
        put(json!({"source": "x", "dest": "y"})).fails(429, "throttled").contains("max_topics")
    );
    let cycle = put(json!({"source": "c", "dest": "a"})).send();
    assert_eq!(
        (cycle.status, &cycle.json["error"]["detail"]["cycle"]),
        (409, &json!(["c", "a", "b", "c"]))
    );
    engine.route("a", "c", json!({}));
    assert!(
        put(json!({"source": "x", "dest": "a"})).fails(429, "throttled").contains("max_routers")
    );
    assert_eq!(
        each(&engine.call("GET /v0/topics").ok()["topics"], "topic"),
        json!(["a", "b", "c"])
    );
}

#[test]
fn copies_are_filtered_stripped_backfilled_and_there_for_the_next_read() {
    let engine = Engine::start();
    engine.append("a", ["early"]);
    engine.put("far", json!({"durability": "fsync"}));
    engine.route(
        "a",
        "public",
        json!({"filter": ["tag", "Glob", "public:*"], "preserve_node": false}),
    );
    engine.route("a", "all", json!({"from_seq": 0, "preserve_tag": false}));
    engine.route("public", "far", json!({}));
    engine.route("other", "far", json!({}));
    let written = json!([{"data": 1.50, "tag": "public:1", "meta": {"k": 1}}, {"data": 2, "tag": "x"}, {"data": 3}]);
    engine.write("a", json!({"records": written, "node": "n"}));

    let read = |topic| engine.diff(topic, json!({"include_tags": true}))["records"].clone();
    let far = read("far");
    assert_eq!(
        (pick(&far[0], "data $tag meta"), &far[0]["$node"]),
        (json!([1.5, "public:1", {"k": 1}]), &Value::Null)
    );
    assert_eq!(each(&read("all"), "data"), json!(["early", 1.5, 2, 3]));
    assert_eq!((&read("all")[1]["$tag"], &read("all")[1]["$node"]), (&Value::Null, &json!("n")));
    for count in 2..30 {
        engine.write(
            ["a", "other"][count % 2],
            json!({"records": [{"data": count, "tag": "public:"}]}),
        );
        assert_eq!(engine.data("far").as_array().unwrap().len(), count);
    }
    assert_eq!(pick(&router(&engine, "a-%3Epublic"), "forwarded_total lag"), json!([15, 0]));
    assert!(engine.state("a")["last_read_ts"].is_null());
}

#[test]
fn in_a_full_mesh_each_topic_gets_each_record_once() {
    let engine = Engine::start();
    let topics = ["a", "b", "c"];
    for (source, dest) in
        topics.iter().flat_map(|a| topics.map(|b| (*a, b))).filter(|(a, b)| a != b)
    {
        engine.route(source, dest, json!({"allow_cycle": true}));
    }
    topics.iter().for_each(|topic| _ = engine.append(topic, [*topic]));
    let lags = || each(&engine.call("GET /v0/routers").ok()["routers"], "lag");
    until("every router", || lags() == json!([0; 6].to_vec()));
    for topic in topics {
        let mut data: Vec<String> = serde_json::from_value(engine.data(topic)).unwrap();
        data.sort();
        assert_eq!(data, topics);
    }
}

#[test]
fn a_full_destination_pauses_the_router_and_what_the_source_loses_meanwhile_is_a_tombstone() {
    let mut engine = Engine::start();
    engine.put("a", json!({"cap_records": 3}));
    engine.put("b", json!({"cap_records": 2, "discard": "reject"}));
    engine.route("a", "b", json!({}));
    engine.append("a", 1..=3);
    assert_eq!(engine.data("b"), json!([1, 2]));
    engine.append("a", 4..=9);
    assert!(router(&engine, "a-%3Eb")["paused"].as_str().unwrap().contains("cap"));
    assert_eq!(engine.metric(r#"topics_router_paused{router="a->b"}"#), Some(1.0));

    engine.call("POST /v0/topics/b/delete").json(json!({"before_seq": 3})).ok();
    assert_eq!(engine.data("b"), json!([7, 8]));
    engine.restart();
    let page = engine.diff("b", json!({"from_seq": 2}));
    assert_eq!(pick(&page["tombstone"], GAP), json!([3, 3, "source_trim", 4]));
    assert_eq!(each(&page["records"], "$seq"), json!([4, 5]));
}

#[test]
fn a_job_that_is_acked_or_deleted_at_once_is_still_copied() {
    let engine = Engine::start();
    engine.put("q", json!({"type": "queue"}));
    engine.route("q", "audit", json!({}));
    let post = |route, body| engine.call(&format!("POST /v0/topics/q/{route}")).json(body).ok();
    for seq in (1..40).step_by(2) {
        engine.append("q", [seq]);
        post("claim", json!({"node": "w"}));
        post("ack", json!({"node": "w", "seqs": [seq]}));
        engine.append("q", [seq + 1]);
        post("delete", json!({"before_seq": 99}));
    }
    assert_eq!(engine.data("audit"), Value::from_iter(1..=40));
}

#[test]
fn forwarding_is_exactly_once_through_sigkill() {
    let mut engine = Engine::start();
    for (topic, class) in
        [("source", "fsync"), ("synced", "fsync"), ("lazy", "disk"), ("last", "fsync")]
    {
        engine.put(topic, json!({"durability": class}));
    }
    for (a, b) in [("source", "synced"), ("source", "lazy"), ("lazy", "last")] {
        engine.route(a, b, json!({}));
    }
    let next = AtomicU64::new(0);
    for round in 1..=4 {
        let write = || {
            let first = next.fetch_add(20, Relaxed);
            engine.call("POST /v0/topics/source").json(records(first..first + 20)).try_send()
        };
        thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| while write().is_some() {}));
            until("some writes", || next.load(Relaxed) > round * 1500);
            engine.kill();
        });
        engine.start_again();
    }
    let data = |topic| each(&engine.read_all(topic).0.into(), "data");
    let written = data("source");
    assert!(written.as_array().unwrap().len() > 5000);
    assert!(["synced", "lazy", "last"].into_iter().all(|topic| data(topic) == written));
    assert_eq!(engine.read_all("synced").1, [] as [Value; 0]);
}

#[test]
fn a_router_that_makes_a_deleted_source_anew_works_at_once() {
    let engine = Engine::start();
    for (source, more) in [("a", json!({})), ("b", json!({"from_seq": 0}))] {
        engine.append(source, [0]);
        engine.call(&format!("DELETE /v0/topics/{source}")).ok();
        engine.route(source, "d", more);
        engine.append(source, [source]);
    }
    assert_eq!(engine.data("d"), json!(["a", "b"]));
}

#[test]
fn an_archive_can_be_routed_back_into_the_topic_that_it_came_from() {
    let engine = Engine::start();
    engine.route("a", "archive", json!({}));
    engine.append("a", [7]);
    engine.call("DELETE /v0/routers/a-%3Earchive").ok();
    engine.route("archive", "a", json!({"from_seq": 0}));
    assert_eq!(engine.data("a"), json!([7, 7]));
}

#[test]
fn a_read_sees_a_copy_that_had_to_go_round_a_cycle_first() {
    let engine = Engine::start();
    for topic in 0..4 {
        engine.put(&format!("c{topic}"), json!({"durability": "fsync"}));
    }
    for topic in 0..4 {
        engine.route(
            &format!("c{topic}"),
            &format!("c{}", (topic + 1) % 4),
            json!({"allow_cycle": true}),
        );
    }
    engine.route("c1", "out", json!({"filter": "yes"}));
    engine.route("c3", "out", json!({"filter": "no"}));
    for count in 1..=40 {
        engine.write("c2", json!({"records": [{"data": 1, "tag": "yes"}]}));
        assert_eq!(engine.state("out")["count"], count);
    }
}
