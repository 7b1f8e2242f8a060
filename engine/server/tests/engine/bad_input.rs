//! Bad input gets the documented error, names its cause, and changes nothing.

use serde_json::{Value, json};

use crate::harness::{Engine, records};
use crate::writing::gzip;

/// Runs `attempts` against an engine with one topic, `t`, and checks that it is as it was.
fn unchanged_by(engine: Engine, attempts: impl FnOnce(&Engine)) {
    engine.put("t", json!({"cap_records": 9}));
    engine.append("t", [1]);
    let everything = || {
        (engine.call("GET /v0/topics").ok()["topics"].clone(), engine.state("t")["config"].clone())
    };
    let before = everything();
    attempts(&engine);
    assert_eq!(everything(), before);
}

#[test]
fn malformed_bodies_name_the_field() {
    let write = [
        ("", "needs records"),
        (r#"{"records": []}"#, "at least one record"),
        (r#"[{"data": 1}]"#, "expected an object"),
        (r#"{"records": {"data": 1}}"#, "records: invalid type"),
        (r#"{"records": [[1]]}"#, "records[0]: invalid type"),
        (r#"{"records": [{"data": 1}, {"tag": "x"}]}"#, "records[1]: missing field `data`"),
        (
            r#"{"records": [{"data": 1, "tags": "x"}]}"#,
            r#"records[0]: unknown field "tags"; did you mean "tag"?"#,
        ),
        (r#"{"records": [{"data": 1, "tag": 5}]}"#, "records[0].tag: invalid type"),
        (r#"{"records": [{"data": 1, "meta": [1]}]}"#, "records[0].meta must be an object"),
        (r#"{"records": [{"data": 1}], "records": [{"data": 2}]}"#, "duplicate field"),
        (
            r#"{"records": [{"data": 1}], "idempotencyKey": "k"}"#,
            r#"did you mean "idempotency_key"?"#,
        ),
        (r#"{"records": [{"data": 1}], "idempotency_key": ""}"#, "1 to 256 bytes"),
        (r#"{"records": [{"data": 1}], "config": {"ttl": 1}}"#, r#"config: unknown field "ttl""#),
        (r#"{"records": [{"data": NaN}]}"#, "not valid JSON"),
        (r#"{"records": [{"data": 1},]}"#, "line 1 column"),
        ("{\"records\": [{\"data\": 1}]}\n{\"records\": []}", "trailing characters at line 2"),
    ];
    let put = [
        (r#"{"ttl": 5}"#, r#"unknown field "ttl"; did you mean "ttl_ms"?"#),
        (r#"{"ttl_ms": -1}"#, "ttl_ms: -1 is negative"),
        (r#"{"ttl_ms": "7d"}"#, "expected a whole number"),
        (r#"{"cap_records": 1.5}"#, "cap_records: invalid value"),
        (r#"{"cap_bytes": 1e30}"#, "too large"),
        (r#"{"durability": "safe"}"#, "expected one of `ephemeral`"),
        (r#"{"dead_letter": "../x"}"#, "not a valid name"),
        ("[]", "expected a JSON object"),
    ];
    let diff = [(r#"{"fromSeq": 1}"#, r#""from_seq""#), (r#"{"node": 5}"#, "a string or a list")];
    unchanged_by(Engine::start(), |engine| {
        for (routes, cases) in [
            (&["POST /v0/topics/t", "POST /v0/topics/new"][..], &write[..]),
            (&["PUT /v0/topics/t", "PUT /v0/topics/new"], &put),
            (&["POST /v0/topics/t/diff"], &diff),
        ] {
            for (route, (body, cause)) in
                routes.iter().flat_map(|route| cases.iter().map(move |case| (route, case)))
            {
                let message = engine.call(route).json(body).fails(400, "invalid_request");
                assert!(message.contains(cause), "{route} {body}: {message}");
            }
        }
    });
}

#[test]
fn every_limit_admits_its_value_and_refuses_one_more() {
    type Body = fn(usize) -> String;
    fn one(record: Value) -> String {
        json!({"records": [{"data": 0}, record]}).to_string()
    }
    fn text(size: usize) -> String {
        "x".repeat(size)
    }
    fn nested(depth: usize) -> String {
        "[".repeat(depth) + &"]".repeat(depth)
    }
    let keys = |n| {
        one(json!({"data": 0, "meta": Value::from_iter((0..n).map(|key| (format!("{key}"), 0)))}))
    };
    let cases: [(usize, &str, Body); 10] = [
        (10_000, "batch_too_large", |n| records(vec![0; n]).to_string()),
        (1 << 20, "record_too_large", |n| one(json!({"data": text(n - 4), "meta": {}}))),
        (16 << 10, "invalid_request", |n| one(json!({"data": 0, "meta": {"k": text(n - 8)}}))),
        (64, "invalid_request", keys),
        (256, "invalid_request", |n| one(json!({"data": 0, "tag": text(n)}))),
        (128, "invalid_request", |n| one(json!({"data": 0, "node": text(n)}))),
        (128, "invalid_request", |n| {
            json!({"records": [{"data": 0}], "node": text(n)}).to_string()
        }),
        (256, "invalid_request", |n| {
            json!({"records": [{"data": 0}], "idempotency_key": text(n)}).to_string()
        }),
        (512, "invalid_request", |n| format!(r#"{{"records":[{{"data":{}}}]}}"#, nested(n))),
        (512, "invalid_request", |n| {
            format!(r#"{{"records":[{{"data":0,"meta":{{"k":{}}}}}]}}"#, nested(n - 1))
        }),
    ];
    let engine = Engine::start();
    for (max, _, body) in cases {
        engine.call("POST /v0/topics/roomy").json(body(max)).ok();
    }
    unchanged_by(engine, |engine| {
        for (max, code, body) in cases {
            let message = engine.call("POST /v0/topics/t").json(body(max + 1)).fails(400, code);
            assert!(message.contains(&max.to_string()), "{message}");
        }
        engine.call("POST /v0/topics/t").json(cases[8].2(1_000_000)).fails(400, "invalid_request");
        engine
            .call("POST /v0/topics/t/diff")
            .json(json!({"node": text(129)}))
            .fails(400, "invalid_request");
    });
}

#[test]
fn a_body_is_bounded_before_and_after_gunzip() {
    unchanged_by(Engine::with(&[("TOPICS_MAX_BODY_BYTES", "100000")]), |engine| {
        let large = records(["x".repeat(8_000_000)]).to_string();
        let write = || engine.call("POST /v0/topics/t").json(&large);
        write().fails(413, "payload_too_large");
        write().http2().fails(413, "payload_too_large");
        write().header("transfer-encoding", "chunked").fails(413, "payload_too_large");
        let bomb = gzip(large.as_bytes());
        assert!(bomb.len() < 100_000);
        write().header("content-encoding", "gzip").bytes(bomb).fails(413, "payload_too_large");
    });
}

#[test]
fn wrong_types_and_encodings_say_what_to_send() {
    unchanged_by(Engine::start(), |engine| {
        let body = records(["é"]).to_string();
        let write = || engine.call("POST /v0/topics/t").json(&body);
        let form = write().header("content-type", "application/x-www-form-urlencoded");
        assert!(form.fails(415, "unsupported_media_type").contains("curl --json"));
        engine.call("POST /v0/topics/t").bytes(&*body).fails(415, "unsupported_media_type");
        write().header("content-encoding", "br").fails(415, "unsupported_media_type");
        let cut_short = gzip(body.as_bytes())[..30].to_vec();
        assert!(
            write()
                .header("content-encoding", "gzip")
                .bytes(cut_short)
                .fails(400, "invalid_request")
                .contains("gzip")
        );

        let utf16 = Vec::from_iter(body.encode_utf16().flat_map(u16::to_le_bytes));
        let latin1 = Vec::from_iter(body.chars().map(|letter| letter as u8));
        for (bytes, cause) in
            [(utf16, "UTF-16"), (latin1, "not UTF-8"), (gzip(b"{}"), "Content-Encoding")]
        {
            assert!(write().bytes(bytes).fails(400, "invalid_request").contains(cause));
        }
    });
}

#[test]
fn routes_names_and_conflicts_use_the_envelope() {
    unchanged_by(Engine::start(), |engine| {
        engine.call("GET /v1/topics").fails(404, "not_found");
        engine.call("PATCH /v0/topics/t").fails(405, "method_not_allowed");
        engine.call("GET /v0/topics/t/diff").fails(405, "method_not_allowed");
        for name in ["-a", "a%2Fb", "a%0Ab", "%ff", &"x".repeat(256)] {
            engine.call(&format!("PUT /v0/topics/{name}")).fails(400, "invalid_request");
        }
        engine.call("GET /v0/topics?page_size=many").fails(400, "invalid_request");
        engine.call("DELETE /v0/topics/t?if_empty=maybe").fails(400, "invalid_request");
        let put =
            |topic: &str, config| engine.call(&format!("PUT /v0/topics/{topic}")).json(config);
        put("t", json!({"type": "queue"})).fails(409, "topic_exists_incompatible");
        put("t", json!({"dead_letter": "t"})).fails(400, "invalid_request");
        let never_fits =
            json!({"records": [{"data": 11}], "config": {"cap_bytes": 1, "discard": "reject"}});
        engine.call("POST /v0/topics/new").json(never_fits).fails(400, "record_too_large");
        let long_field = json!({"x".repeat(100_000): 1});
        assert!(put("t", long_field).fails(400, "invalid_request").len() < 1000);
    });
}

#[test]
fn a_missing_topic_is_reported_before_the_body() {
    unchanged_by(Engine::start(), |engine| {
        engine
            .call("POST /v0/topics/absent/diff")
            .bytes("not even JSON")
            .fails(404, "topic_not_found");
        for records in [json!([{"data": 1}]), json!("wrong")] {
            let write = json!({"records": records, "create": false});
            engine.call("POST /v0/topics/absent").json(write).fails(404, "topic_not_found");
        }
    });
    unchanged_by(Engine::with(&[("TOPICS_DECLARED_ONLY", "true")]), |engine| {
        let message =
            engine.call("POST /v0/topics/absent").json(records([1])).fails(404, "topic_not_found");
        assert!(message.contains("declare it"));
    });
}

#[test]
fn an_unknown_field_gets_a_suggestion_only_if_one_is_close() {
    let engine = Engine::start();
    let hint = |field: &str| {
        let write = engine.post("t", json!({"records": [{"data": 1, field: 1}]}));
        write.fails(400, "invalid_request").split_once("; ").unwrap().1.to_owned()
    };
    assert_eq!(hint("priority"), "the valid ones are data, meta, tag, node, delay_ms, deliver_at");
    assert_eq!(hint("key"), hint("priority"));
    assert_eq!(
        [hint("dtaa"), hint("Node")],
        [r#"did you mean "data"?"#, r#"did you mean "node"?"#]
    );
}

#[test]
fn a_404_names_what_is_missing() {
    let engine = Engine::start();
    engine.put("t", json!({}));
    let (topic, group) = (json!({"topic": "x"}), json!({"topic": "t", "group": "g"}));
    let router = json!({"source": "t", "dest": "x", "create_dest": false});
    for (line, body, detail) in [
        ("GET /v0/topics/x", json!({}), &topic),
        ("POST /v0/topics/x", json!({"records": [{"data": 1}], "create": false}), &topic),
        ("POST /v0/topics/x/diff", json!({}), &topic),
        ("POST /v0/topics/x/claim", json!({"node": "n"}), &topic),
        ("GET /v0/topics/x/groups/g", json!({}), &topic),
        ("POST /v0/watch", json!({"topics": {"t": {}, "x": {}}}), &topic),
        ("PUT /v0/routers/r", router, &topic),
        ("GET /v0/topics/t/groups/g", json!({}), &group),
        ("GET /v0/topics/t/groups/g/pending", json!({}), &group),
        ("POST /v0/topics/t/groups/g/seek", json!({"from_seq": 0}), &group),
        ("POST /v0/topics/t/ack", json!({"node": "n", "group": "g", "seqs": [1]}), &group),
        ("GET /v0/routers/r", json!({}), &json!({"router": "r"})),
    ] {
        let reply = engine.call(line).json(body).send();
        assert_eq!((reply.status, &reply.json["error"]["detail"]), (404, detail), "{line}");
    }
}
