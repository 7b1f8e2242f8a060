//! An engine on a blank volume, which waits for the operator's order.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{eventually, until};

use crate::harness::append;
use crate::namespace::{Namespace, rule};

#[test]
fn an_engine_on_a_blank_volume_serves_nobody_until_an_order_has_been_carried_out() {
    let mut shop = Namespace::new(
        "shop",
        &[json!({"topics": {"t": [rule("shop:*", &["read", "write"])], "old": []}})],
    );
    let app = shop.pod("shop:app");
    let volume = |shop: &Namespace| shop.as_operator(0, "GET /v0/volume").ok();
    append(&app, "t", 1);
    shop.policy["engines"]["0"]["topics"].as_object_mut().unwrap().remove("old");
    shop.deliver(0);
    let lost = volume(&shop);
    assert_eq!((&lost["is_used"], &lost["orphans"]), (&json!(true), &json!(["old"])));

    shop.engines[0].crash();
    let files = fs::read_dir(&shop.engines[0].directory).unwrap().map(|it| it.unwrap().path());
    files.filter(|it| !it.ends_with("POLICY")).for_each(|it| fs::remove_file(it).unwrap());
    shop.engines[0].start_again();
    let nowhere = TempDir::new().unwrap();
    let order = |sources: Value| {
        let order = json!({"replaces": lost["store"], "was_used": true, "sources": sources});
        shop.as_operator(0, "PUT /v0/volume").json(order).ok();
    };
    order(json!([{"url": nowhere.path()}]));
    let failure = eventually("the failure", || Some(volume(&shop)["failure"].as_str()?.to_owned()));
    assert!(failure.contains("no whole backup"), "{failure}");
    app.call("GET /v0/topics/t").fails(503, "engine_unavailable");

    order(json!([]));
    until("the store", || volume(&shop)["replaces"] == lost["store"]);
    shop.directly("GET /v0/topics/t").key(&shop.token("shop:app")).fails(503, "not_ready");
    shop.as_operator(0, "PUT /v0/topics/t").ok();
    shop.deliver(0);
    assert_eq!(
        app.call("POST /v0/topics/t/diff").json(json!({"from_seq": 1})).ok()["tombstone"]["reason"],
        "restored"
    );
    shop.as_operator(0, "DELETE /v0/policy").ok();
    app.call("GET /v0/topics/t").fails(503, "engine_unavailable");
}

#[test]
fn the_operator_is_told_which_topic_is_damaged_and_who_holds_each_limit() {
    let mut shop = Namespace::new("shop", &[json!({"topics": {"sound": [], "hurt": []}})]);
    for (topic, data) in [("sound", "other".to_owned()), ("hurt", "needle".repeat(100))] {
        shop.as_operator(0, &format!("POST /v0/topics/{topic}"))
            .json(json!({"records": [{"data": data}]}))
            .ok();
    }
    shop.engines[0].stop();
    shop.engines[0].start_again();
    // Then only a read can find it, since the scrub rests for a minute.
    until("the scrub", || {
        !shop
            .as_operator(0, "GET /v0/metrics")
            .send()
            .text
            .contains("topics_scrub_timestamp_seconds 0\n")
    });
    let state = || shop.as_operator(0, "GET /v0/volume").ok();
    assert_eq!(state()["damaged_topics"], json!([]));

    let files =
        std::fs::read_dir(shop.engines[0].directory.path()).unwrap().map(|it| it.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|it| it == "data")) {
        let mut bytes = std::fs::read(&path).unwrap();
        let Some(at) = bytes.windows(6).position(|it| it == b"needle") else { continue };
        bytes[at] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    shop.as_operator(0, "POST /v0/topics/hurt/diff").json(json!({})).fails(500, "corrupt");
    assert_eq!(state()["damaged_topics"], json!(["hurt"]));
    let limits = state()["limits"].take();
    let total =
        limits.as_array().unwrap().iter().find(|it| it["limit"] == "max_total_bytes").unwrap();
    assert_eq!(total["holder"], r#"topic "hurt""#);
}
