//! Every operation of the served document, against every scope and against its own schemas. The
//! router is made from the same list, so a new route fails here until it has a row.

use std::collections::BTreeSet;

use boon::{Compiler, Schemas};
use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{Call, Events, Socket};

use crate::harness::spawn;

/// Each key is named for its scopes.
const KEYS: &str = "r:r,w:w,d:d,a:a,rw:rw,rda:r+d+a,wda:w+d+a,rwd:rw+d,rwa:rw+a,rwda";
const NO_KEY: &str = "-";
const ANY_KEY: &str = "";
/// No key has this scope.
const OPERATOR: &str = "o";

/// An operation, a path that fits it, the scopes that it needs, and a body.
type Row = (&'static str, &'static str, &'static str, Value);

fn table() -> Vec<Row> {
    [rows_of_jobs(), other_rows()].concat()
}

fn rows_of_jobs() -> Vec<Row> {
    let record = json!({"data": [1], "meta": {"k": 1}, "tag": "x", "node": "n"});
    let held = json!({"node": "n", "seqs": [1]});
    let in_group = json!({"node": "n", "seqs": [1], "group": "g"});
    let none = || Value::Null;
    vec![
        ("putTopic", "topics/q?max_drop=9", "a", json!({"type": "queue", "cap_records": 2})),
        (
            "putRouter",
            "routers/r",
            "a",
            json!({"source": "q", "dest": "t", "filter": ["tag", "Glob", "x*"]}),
        ),
        ("append", "topics/q", "w", json!({"records": [record, {"data": null}]})),
        ("claim", "topics/q/claim", "rw", json!({"node": "n"})),
        ("extend", "topics/q/extend", "w", json!({"node": "n", "seqs": [1, 7], "lease_ms": 9000})),
        ("nack", "topics/q/nack", "w", json!({"node": "n", "seqs": [1], "reason": "x"})),
        ("listQueuePending", "topics/q/pending", "r", none()),
        ("ack", "topics/q/ack", "w", held),
        ("work", "topics/q/work?node=n", "rw", none()),
        ("cancel", "topics/q/cancel", "w", json!({"seqs": [2], "reason": "x"})),
        ("putGroup", "topics/t/groups/g", "a", json!({"start": {"from_seq": 0}, "lease_ms": 9000})),
        ("claim", "topics/t/claim", "r", json!({"node": "n", "group": "g"})),
        (
            "extend",
            "topics/t/extend",
            "r",
            json!({"node": "n", "group": "g", "seqs": [1], "lease_ms": 9000}),
        ),
        ("drain", "topics/t/drain", "r", json!({"node": "w", "group": "g"})),
        ("cancel", "topics/t/cancel", "w", json!({"group": "g", "seqs": [1]})),
        ("listPending", "topics/t/groups/g/pending", "r", none()),
        ("nack", "topics/t/nack", "r", in_group.clone()),
        ("ack", "topics/t/ack", "r", in_group),
        ("work", "topics/t/work?node=n&group=g", "r", none()),
        ("commit", "topics/t/groups/g/commit", "r", json!({"seq": 1})),
        (
            "commit",
            "topics/t/groups/g/commit",
            "rw",
            json!({"seq": 1, "expect_cursor": 1, "append": [{"topic": "q", "records": [{"data": 1, "delay_ms": 1}]}]}),
        ),
        ("seek", "topics/t/groups/g/seek", "d", json!({"start": "earliest"})),
        ("getGroup", "topics/t/groups/g", "r", none()),
        ("listGroups", "topics/t/groups", "r", none()),
        ("deleteGroup", "topics/t/groups/g", "d", none()),
    ]
}

fn other_rows() -> Vec<Row> {
    let none = || Value::Null;
    vec![
        ("diff", "topics/q/diff", "r", json!({"include_tags": true})),
        ("getTopic", "topics/q", "r", none()),
        ("getActivity", "topics/q/activity", "r", none()),
        ("askForBackup", "backup", "a", none()),
        ("getBackup", "backup", "a", none()),
        ("listGaps", "topics/q/gaps", "r", none()),
        ("listTopics", "topics?page_size=1", "r", none()),
        ("getRouter", "routers/r", "r", none()),
        ("listRouters", "routers", "r", none()),
        ("createWatch", "watch", "r", json!({"topics": {"t": {"tail": true}}})),
        ("streamWatch", "watch/WID", "r", none()),
        ("watchTopic", "topics/t/watch", "r", none()),
        // Each of its messages has a scope of its own.
        ("webSocket", "ws", ANY_KEY, none()),
        ("channel", "channel", ANY_KEY, none()),
        ("directory", "directory?topic=t", ANY_KEY, none()),
        ("putPolicy", "policy", OPERATOR, json!({"namespace": "n", "engine": "e"})),
        ("getPolicy", "policy", OPERATOR, none()),
        ("deletePolicy", "policy", OPERATOR, none()),
        ("getVolume", "volume", OPERATOR, none()),
        ("startVolume", "volume", OPERATOR, json!({"was_used": true})),
        ("retireVolume", "volume/retire", OPERATOR, none()),
        ("heartbeat", "volume/heartbeat", OPERATOR, json!({"claim": "c"})),
        ("metrics", "metrics", "r", none()),
        ("deleteRecords", "topics/t/delete", "d", json!({"match": "x"})),
        ("deleteRouter", "routers/r", "d", none()),
        ("deleteTopic", "topics/t", "d", none()),
        ("health", "health", NO_KEY, none()),
        ("ready", "ready", NO_KEY, none()),
        ("healthz", "/healthz", NO_KEY, none()),
        ("readyz", "/readyz", NO_KEY, none()),
        ("openapi", "openapi.json", NO_KEY, none()),
    ]
}

struct Document(Value);

impl Document {
    /// Each operation's id, method, and pointer in the document.
    fn operations(&self) -> impl Iterator<Item = (&str, String, String)> {
        self.0["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
            methods.as_object().unwrap().iter().map(move |(method, operation)| {
                let pointer = format!("/paths/{}/{method}", path.replace('/', "~1"));
                (operation["operationId"].as_str().unwrap(), method.to_uppercase(), pointer)
            })
        })
    }

    /// Checks a body against the content at `pointer`. A field that the schema lacks fails too.
    fn check(&self, pointer: &str, body: &Value) {
        self.check_against(&format!("{pointer}/content/application~1json/schema"), body);
    }

    fn check_against(&self, pointer: &str, body: &Value) {
        let mut root = self.0.pointer(pointer).unwrap().clone();
        (root["components"], root["unevaluatedProperties"]) =
            (self.0["components"].clone(), false.into());
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.add_resource("urn:body", root).unwrap();
        let schema = compiler.compile("urn:body", &mut schemas).unwrap();
        schemas
            .validate(body, schema)
            .unwrap_or_else(|error| panic!("{pointer}: {error:#}\n{body}"));
    }

    fn check_reply(&self, operation: &str, call: Call) -> u16 {
        let reply = call.send();
        let status = if reply.status < 300 { reply.status.to_string() } else { "default".into() };
        let pointer = format!("{operation}/responses/{status}");
        let media_type = reply.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let content = &self.0.pointer(&pointer).unwrap()["content"][media_type];
        assert!(content.is_object(), "{pointer} has no {media_type}");
        if content["schema"].is_object() {
            self.check(&pointer, &reply.json);
        }
        reply.status
    }
}

#[test]
fn every_route_opens_to_its_scopes_and_no_other_and_answers_as_documented() {
    let (directory, vault) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let settings =
        [("TOPICS_API_KEYS", KEYS), ("TOPICS_BACKUP_URL", vault.path().to_str().unwrap())];
    let engine = spawn(&directory, &settings).ready();
    let document = Document(engine.call("GET /v0/openapi.json").ok());
    let documented = BTreeSet::from_iter(document.operations().map(|operation| operation.0));
    assert_eq!(documented, table().iter().map(|row| row.0).collect());

    for (id, path, needed, body) in table() {
        let (_, method, pointer) = document.operations().find(|it| it.0 == id).unwrap();
        let path = if path.starts_with('/') { path.to_owned() } else { format!("/v0/{path}") };
        let responses = &document.0.pointer(&pointer).unwrap()["responses"];
        let call = |path: &str| engine.call(&format!("{method} {path}")).json(&body);
        if !body.is_null() {
            document.check(&format!("{pointer}/requestBody"), &body);
        }
        if needed == NO_KEY {
            assert_eq!(document.check_reply(&pointer, call(&path)), 200);
            continue;
        }
        call(&path).fails(401, "unauthorized");
        assert_eq!(document.check_reply(&pointer, call(&path).key("guess")), 401);

        for key in KEYS.split(',').map(|key| key.split(':').next().unwrap()) {
            let allowed = needed.chars().all(|scope| key.contains(scope));
            let mut path = path.clone();
            if path.contains("WID") {
                let watch = engine.call("POST /v0/watch").json(json!({"topics": {"t": {}}}));
                path = watch.key(if allowed { key } else { "r" }).ok()["stream_url"]
                    .as_str()
                    .unwrap()
                    .into();
            }
            let with_token =
                format!("{path}{}token={key}", if path.contains('?') { '&' } else { '?' });
            if !allowed {
                // Another's watch is refused before any scope is looked at.
                let refusal = if id == "streamWatch" { 401 } else { 403 };
                assert_eq!(call(&path).key(key).send().status, refusal, "{id} with {key}");
            } else if id == "channel" {
                assert_eq!(
                    call(&path).key(key).header("upgrade", "topics-channel/1").send().status,
                    101
                );
            } else if responses["101"].is_object() {
                Socket::open(engine.port(), &with_token, &[]).unwrap();
            } else if responses["200"]["content"]["text/event-stream"].is_object() {
                Events::open(engine.port(), &with_token);
            } else {
                call(&with_token).fails(401, "unauthorized");
                // Alternately, so that each route is called in both versions.
                let call = if key.len() % 2 == 0 { call(&path).http2() } else { call(&path) };
                assert!(document.check_reply(&pointer, call.key(key)) < 300, "{id} with {key}");
            }
        }
    }
}

#[test]
fn the_events_of_streams_fit_their_schemas() {
    let directory = TempDir::new().unwrap();
    let engine = spawn(&directory, &[]).ready();
    let document = Document(engine.call("GET /v0/openapi.json").ok());
    let post = |path: &str, body| engine.call(&format!("POST /v0/topics/{path}")).json(body).ok();
    let expect = |id: &str, events: &mut Events, name: &str| {
        let operation = document.operations().find(|it| it.0 == id).unwrap().2;
        let schema = format!("{operation}/responses/200/content/text~1event-stream/x-itemSchema");
        let event = events.next().unwrap();
        assert_eq!(event.name, name);
        document.check_against(&schema, &json!({"event": event.name, "data": event.data}));
    };
    let record = json!({"data": 1, "meta": {"k": 1}, "tag": "x"});
    for (topic, kind) in [("t", "log"), ("q", "queue")] {
        engine
            .call(&format!("PUT /v0/topics/{topic}"))
            .json(json!({"type": kind, "cap_records": 1}))
            .ok();
        post(topic, json!({"records": [record, record]}));
    }

    let mut watch = Events::open(engine.port(), "/v0/topics/t/watch?from_seq=0&include_tags=true");
    for name in ["tombstone", "record", "caught-up"] {
        expect("watchTopic", &mut watch, name);
    }
    engine.call("DELETE /v0/topics/t").ok();
    expect("watchTopic", &mut watch, "topic-deleted");

    let mut work = Events::open(engine.port(), "/v0/topics/q/work?node=n");
    expect("work", &mut work, "tombstone");
    expect("work", &mut work, "job");
    post("q/cancel", json!({"seqs": [2]}));
    expect("work", &mut work, "cancel");
    post("q/drain", json!({"node": "n"}));
    expect("work", &mut work, "drained");
}
