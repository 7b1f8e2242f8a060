//! The WebSocket.

use serde_json::{Value, json};
use topics_testkit::Socket;

use crate::harness::{Engine, GAP, each, pick};

fn open(engine: &Engine, query: &str) -> Socket {
    Socket::open(engine.port(), &format!("/v0/ws{query}"), &[]).unwrap()
}

fn publish(topic: &str, id: u64) -> Value {
    json!({"op": "publish", "request_id": id, "topic": topic, "records": [{"data": id}]})
}

#[test]
fn a_socket_subscribes_publishes_and_is_told_of_gaps_and_deletes() {
    let engine = Engine::start();
    engine.put("a", json!({"cap_records": 1}));
    engine.append("a", [1, 2]);
    engine.put("b", json!({}));
    let mut socket = open(&engine, "");
    assert_eq!(
        socket.ask(json!({"op": "ping", "request_id": "p"})),
        json!({"op": "pong", "request_id": "p"})
    );

    let subscribed =
        socket.ask(json!({"op": "subscribe", "request_id": 1, "topic": "a", "from_seq": 0}));
    let position = json!({"a": {"from_seq": 0, "head_seq": 2, "earliest_seq": 2}});
    assert_eq!(subscribed, json!({"op": "subscribed", "request_id": 1, "topics": position}));
    let [lost, page, caught_up] = [(); 3].map(|()| socket.next().unwrap());
    assert_eq!((&lost["op"], pick(&lost, GAP)), (&json!("tombstone"), json!([1, 1, "cap", 1])));
    assert_eq!(
        (pick(&page, "op topic to_seq"), each(&page["records"], "data")),
        (json!(["record", "a", 2]), json!([2]))
    );
    assert_eq!(caught_up, json!({"op": "caught_up", "topic": "a", "head_seq": 2}));

    socket.ask(json!({"op": "subscribe", "topics": {"b": {"tail": true}}, "node": "me"}));
    assert_eq!(socket.next().unwrap()["op"], "caught_up");
    let own = json!({"op": "publish", "topic": "b", "node": "me", "records": [{"data": 1}], "return_seqs": false});
    let ack = socket.ask(own);
    assert_eq!((pick(&ack, "op first_seq count"), ack.get("seqs")), (json!(["ack", 1, 1]), None));

    assert_eq!(socket.ask(json!({"op": "unsubscribe", "topic": "a"}))["op"], "unsubscribed");
    engine.append("a", ["unheard"]);
    engine.call("DELETE /v0/topics/b").ok();
    assert_eq!(
        socket.next().unwrap(),
        json!({"op": "topic_deleted", "topic": "b", "head_seq": 1, "reason": "deleted"})
    );
}

#[test]
fn publishes_share_syncs_keep_their_order_and_a_stop_closes_the_socket() {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    let mut socket = open(&engine, "");
    (1..=500).for_each(|id| socket.send(publish("t", id)));
    for id in 1..=500 {
        assert_eq!(pick(&socket.next().unwrap(), "op request_id seqs"), json!(["ack", id, [id]]));
    }
    engine.process.stop();
    assert_eq!((socket.next(), socket.close_code), (None, Some(1001)));
    engine.start_again();
    assert_eq!(engine.state("t")["count"], 500);
}

#[test]
fn each_message_is_authorised_and_a_bad_one_is_an_error_that_ends_nothing() {
    let engine = Engine::with(&[
        ("TOPICS_API_KEYS", "all,reader:r,writer:w:own"),
        ("TOPICS_MAX_WATCH_TOPICS", "1"),
        ("TOPICS_MAX_BODY_BYTES", "1000"),
    ]);
    for topic in ["a", "b"] {
        engine.call(&format!("PUT /v0/topics/{topic}")).key("all").ok();
    }
    let subscribe = |topic| json!({"op": "subscribe", "request_id": 7, "topic": topic});
    let with = |mut message: Value, field: &str, value| {
        message[field] = value;
        message
    };
    for (key, message, code) in [
        ("reader", publish("a", 7), "forbidden"),
        ("writer", publish("a", 7), "forbidden"),
        ("writer", with(publish("own", 7), "config", json!({})), "forbidden"),
        ("writer", subscribe("own"), "forbidden"),
        ("all", subscribe("missing"), "topic_not_found"),
        ("all", with(publish("missing", 7), "create", json!(false)), "topic_not_found"),
        ("all", with(publish("a", 7), "records", json!([])), "invalid_request"),
        ("all", with(publish("a", 7), "recods", json!([])), "invalid_request"),
        ("all", with(subscribe("a"), "from", json!(1)), "invalid_request"),
        ("all", json!({"op": "subscribed", "request_id": 7}), "invalid_request"),
        ("all", json!({"request_id": 7}), "invalid_request"),
    ] {
        let mut socket = open(&engine, &format!("?token={key}"));
        assert_eq!(
            pick(&socket.ask(&message), "op request_id code"),
            json!(["error", 7, code]),
            "{message}"
        );
        assert_eq!(socket.ask(r#"{"op": "ping"}"#)["op"], "pong");
    }

    let mut socket = open(&engine, "?token=all");
    assert!(socket.ask("{not json")["message"].as_str().unwrap().contains("not valid JSON"));
    socket.ask(subscribe("a"));
    socket.next();
    assert_eq!(socket.ask(subscribe("b"))["detail"]["limit"], "max_watch_topics");
    socket.send(" ".repeat(1001));
    assert_eq!((socket.next(), socket.close_code), (None, Some(1008)));
    engine.call("GET /v0/ws").key("all").fails(400, "invalid_request");
}

#[test]
fn large_messages_arrive_whole_and_sockets_that_sent_them_are_held_to_a_budget() {
    let engine = Engine::with(&[("TOPICS_MEMORY_BYTES", "134217728")]);
    let large = "é".repeat(450_000);
    let publish =
        json!({"op": "publish", "topic": "t", "records": vec![json!({"data": large}); 7]});
    let mut sockets = [(); 3].map(|()| open(&engine, ""));
    assert_eq!([0, 1].map(|at| sockets[at].ask(&publish)["op"].clone()), ["ack", "ack"]);
    sockets[2].send(&publish);
    assert_eq!((sockets[2].next(), sockets[2].close_code), (None, Some(1013)));
    sockets[0].ask(json!({"op": "subscribe", "topic": "t"}));
    assert_eq!(sockets[0].next().unwrap()["records"][0]["data"], large);
}
