//! What a service account may do, through its sidecar and round it.

use std::{fs, thread};

use serde_json::{Value, json};
use topics_testkit::{Events, Socket, until};

use crate::harness::{append, data, each, record, sidecar};
use crate::namespace::{Namespace, rule};

/// A request, its body, and the accounts that may make it: the reader, writer, deleter, one that
/// is bound to the group `own`, the viewer and the admin.
fn table() -> Vec<(&'static str, Value, &'static str)> {
    let (none, held) = (Value::Null, json!({"node": "n", "seqs": [1]}));
    let in_group = |group| json!({"node": "n", "seqs": [1], "group": group});
    vec![
        ("POST topics/t", record(1), "wa"),
        ("POST topics/t", json!({"records": [{"data": 1}], "config": {}}), ""),
        ("GET topics/t", none.clone(), "rgva"),
        ("GET topics/t/gaps", none.clone(), "rgva"),
        ("POST topics/t/diff", json!({}), "rgva"),
        ("HEAD topics/t/watch", none.clone(), "rgva"),
        ("POST watch", json!({"topics": {"t": {}}}), "rgva"),
        ("POST topics/t/diff", json!({"group": "own"}), "rga"),
        ("POST topics/t/diff", json!({"group": "other"}), "ra"),
        ("POST watch", json!({"topics": {"t": {"group": "other"}}}), "ra"),
        ("HEAD topics/t/work?node=n&group=other", none.clone(), "ra"),
        ("POST topics/t/claim", json!({"node": "n", "group": "other"}), "ra"),
        ("POST topics/t/ack", in_group("own"), "rga"),
        ("POST topics/t/ack", in_group("other"), "ra"),
        ("POST topics/t/cancel", json!({"seqs": [1], "group": "other"}), "wa"),
        ("POST topics/t/groups/other/commit", json!({"seq": 1}), "ra"),
        ("GET topics/t/groups", none.clone(), "rgva"),
        ("GET topics/t/groups/other/pending", none.clone(), "rgva"),
        ("POST topics/t/groups/own/seek", json!({"start": "latest"}), "a"),
        ("DELETE topics/t/groups/own", none.clone(), "a"),
        ("PUT topics/t/groups/own", json!({}), ""),
        ("POST topics/jobs/claim", json!({"node": "n"}), "a"),
        ("HEAD topics/jobs/work?node=n", none.clone(), "a"),
        ("POST topics/jobs/ack", held, "a"),
        ("POST topics/jobs/drain", json!({"node": "n"}), "a"),
        ("POST topics/t/drain", json!({"node": "n", "group": "other"}), "ra"),
        ("POST topics/t/delete", json!({"before_seq": 2}), "da"),
        ("PUT topics/t", json!({}), ""),
        ("DELETE topics/t", none, ""),
    ]
}

#[test]
fn each_right_opens_its_routes_and_no_other_whether_or_not_through_the_sidecar() {
    let mut bound = rule("bank:g", &["read"]);
    bound["groups"] = json!(["own"]);
    let rules = json!([
        rule("shop:r", &["read"]),
        rule("shop:w", &["write"]),
        rule("shop:d", &["delete"]),
        bound
    ]);
    let shop = Namespace::new("shop", &[json!({"topics": {"t": rules, "jobs": rules}})]);
    let accounts = [
        ('r', "shop:r"),
        ('w', "shop:w"),
        ('d', "shop:d"),
        ('g', "bank:g"),
        ('v', "shop:topics-viewer"),
        ('a', "shop:topics-admin"),
        ('-', "shop:g"),
        ('-', "bank:r"),
        ('-', "bank:topics-admin"),
    ];
    let pods = accounts.map(|(letter, account)| (letter, shop.token(account), shop.pod(account)));
    for (line, body, allowed) in table() {
        let line = line.replace(' ', " /v0/");
        for ((letter, token, pod), account) in pods.iter().zip(accounts) {
            for call in [pod.call(&line), shop.directly(&line).key(token)] {
                let reply = if body.is_null() { call } else { call.json(&body) }.send();
                let expected = if allowed.contains(*letter) { 200 } else { 403 };
                assert_eq!(reply.status, expected, "{line} {body} as {account:?}: {}", reply.text);
            }
        }
    }
    let listed = pods.each_ref().map(|(_, _, pod)| {
        let has_metrics = pod.call("GET /v0/metrics").send().text.contains("jobs");
        usize::from(has_metrics)
            + pod.call("GET /v0/topics").ok()["topics"].as_array().unwrap().len()
    });
    assert_eq!(listed, [3, 0, 0, 3, 3, 3, 0, 0, 0]);
}

#[test]
fn under_an_open_prefix_anything_goes_but_nothing_reaches_a_declared_or_retained_topic() {
    let everyone = [rule("shop:*", &["read", "write", "delete"])];
    let mut shop = Namespace::new(
        "shop",
        &[json!({"open_prefixes": ["room:"], "topics": {"t": everyone, "retained": []}})],
    );
    shop.policy["engines"]["0"]["topics"] = json!({"t": everyone});
    shop.deliver(0);
    let app = shop.pod("shop:app");
    let put = |path: &str, body| app.call(&format!("PUT /v0/{path}")).json(body);
    assert_eq!(append(&app, "room:1", 1)["created"], true);
    put("topics/room:q", json!({"type": "queue", "dead_letter": "room:dead"})).ok();
    put("routers/room:r", json!({"source": "room:1", "dest": "room:2"})).ok();
    shop.as_operator(0, "PUT /v0/routers/room:theirs")
        .json(json!({"source": "t", "dest": "retained"}))
        .ok();
    for closed in ["t", "retained", "undeclared"] {
        for (path, body) in [
            ("routers/room:r", json!({"source": closed, "dest": "room:2"})),
            ("routers/room:r", json!({"source": "room:1", "dest": closed})),
            ("topics/room:q", json!({"type": "queue", "dead_letter": closed})),
            ("topics/room:1/groups/g", json!({"dead_letter": closed})),
        ] {
            put(path, body).fails(403, "forbidden");
        }
        let write =
            json!({"records": [{"data": 1}], "config": {"type": "queue", "dead_letter": closed}});
        app.call("POST /v0/topics/room:new").json(write).fails(403, "forbidden");
    }
    for name in ["room:theirs", "outside"] {
        put(&format!("routers/{name}"), json!({"source": "room:1", "dest": "room:2"}))
            .fails(403, "forbidden");
        app.call(&format!("DELETE /v0/routers/{name}")).fails(403, "forbidden");
    }
    for line in
        ["POST /v0/topics/retained", "POST /v0/topics/undeclared", "DELETE /v0/topics/retained"]
    {
        assert!(
            app.call(line).json(record(1)).fails(404, "topic_not_found").contains("declare it")
        );
    }
    let lenient =
        app.call("POST /v0/watch?lenient=true").json(json!({"topics": {"t": {}, "retained": {}}}));
    assert_eq!(Vec::from_iter(lenient.ok()["topics"].as_object().unwrap().keys()), ["t"]);
    let stranger = shop.pod("bank:app");
    stranger.call("GET /v0/topics/room:1").fails(403, "forbidden");
    stranger.call("POST /v0/watch").json("{}").fails(403, "forbidden");
    assert_eq!(Socket::open(stranger.port(), "/v0/ws", &[]).err(), Some(403));
    let leak = json!({"source": "retained", "dest": "room:2"});
    shop.pod("shop:topics-admin")
        .call("PUT /v0/routers/room:leak")
        .json(leak)
        .fails(403, "forbidden");
    assert_eq!(app.call("DELETE /v0/topics/room:1").ok()["routers_removed"], json!(["room:r"]));
    assert_eq!(data(&shop.pod("shop:topics-viewer"), "retained"), json!([]));
}

#[test]
fn a_grant_that_is_taken_back_ends_streams_and_polls_and_stays_gone_after_a_restart() {
    let granted = [rule("shop:app", &["read", "write"])];
    let mut shop = Namespace::new(
        "shop",
        &[json!({"topics": {"t": granted, "jobs": granted, "kept": granted}})],
    );
    let app = shop.pod("shop:app");
    append(&app, "jobs", 1);
    let poll = app.call("POST /v0/topics/t/diff").json(json!({"wait_ms": 30_000}));
    let poll = thread::spawn(|| poll.fails(403, "forbidden"));
    until("the poll", || app.call("GET /v0/topics/t").ok()["last_read_ts"].is_u64());
    let mut streams = ["t/watch", "jobs/work?node=n"]
        .map(|it| Events::open(app.port(), &format!("/v0/topics/{it}")));
    streams.iter_mut().for_each(|events| _ = events.next().unwrap());
    let mut socket = Socket::open(app.port(), "/v0/ws", &[]).unwrap();
    socket.ask(json!({"op": "subscribe", "topics": {"t": {}, "kept": {}}}));

    shop.policy["engines"]["0"]["topics"] =
        json!({"t": [], "jobs": [rule("shop:app", &["read"])], "kept": granted});
    shop.deliver(0);
    for mut events in streams {
        assert!(events.next().unwrap().data["code"] == 403 && events.next().is_none());
    }
    let told = socket.find(|it| it["op"] != "caught_up").unwrap();
    assert_eq!((&told["code"], &told["topic"]), (&json!("forbidden"), &json!("t")));
    shop.as_operator(0, "POST /v0/topics/t").json(record("secret")).ok();
    poll.join().unwrap();
    assert_eq!(app.call("GET /v0/topics/jobs").ok()["queue"]["ready"], 1);

    shop.engines[0].crash();
    shop.engines[0].start_again();
    app.call("GET /v0/topics/t").fails(403, "forbidden");
    append(&app, "kept", 1);
    assert_eq!(
        socket.find(|it| it["op"] == "record" || it["op"] == "error").unwrap()["topic"],
        "kept"
    );
}

#[test]
fn namespaces_are_searched_in_order_and_an_engine_that_is_down_is_never_a_404() {
    let all = [rule("shop:*", &["read", "write"])];
    let mut shop = Namespace::new(
        "shop",
        &[
            json!({"topics": {"a": all}}),
            json!({"open_prefixes": ["room:"], "topics": {"both": all}}),
        ],
    );
    let bank = Namespace::new(
        "bank",
        &[json!({"topics": {"both": all, "hidden": all, "ledger": all, "unasked": all}})],
    );
    fs::write(
        shop.path("bundle"),
        format!("{}{}", shop.authority.certificate, bank.authority.certificate),
    )
    .unwrap();
    let app = sidecar(&[
        &shop.place("shop:app"),
        &bank.place("shop:app"),
        "--ca-file",
        &shop.path("bundle"),
        "--wait-ms=500",
    ]);
    ["a", "both", "ledger", "room:1"].iter().for_each(|topic| _ = append(&app, topic, 1));
    let listed = app.call("GET /v0/topics").ok()["topics"].clone();
    assert_eq!(
        (each(&listed, "topic"), each(&listed, "count")),
        (json!(["a", "both", "hidden", "ledger", "room:1", "unasked"]), json!([1, 1, 0, 1, 1, 0]))
    );
    assert_eq!(bank.as_operator(0, "GET /v0/topics/both").ok()["count"], 0);

    // The directory has not heard of this one yet, but its own engine has.
    app.call("GET /v0/topics/new").fails(404, "topic_not_found");
    shop.policy["engines"]["1"]["topics"]["new"] = json!(all);
    shop.as_operator(1, "PUT /v0/topics/new").ok();
    shop.deliver(1);
    append(&app, "new", 1);

    // A new topic in the first namespace hides the second's, for pods that have used that one too.
    append(&app, "hidden", 1);
    shop.policy["engines"]["0"]["topics"]["hidden"] = json!(all);
    shop.as_operator(0, "PUT /v0/topics/hidden").ok();
    shop.deliver(0);
    until("the switch", || app.call("GET /v0/topics/hidden").ok()["count"] == 0);

    shop.engines[1].crash();
    app.call("GET /v0/topics/both").fails(503, "engine_unavailable");
    app.call("GET /v0/topics/room:2").fails(503, "engine_unavailable");
    append(&app, "a", 2);
    shop.engines[0].crash();
    append(&app, "ledger", 2);
    app.call("GET /v0/topics/unasked").fails(503, "engine_unavailable");
}
