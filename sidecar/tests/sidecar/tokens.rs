//! Who an engine takes a caller to be.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use topics_testkit::{Authority, SigningKey, until};

use crate::harness::{append, record};
use crate::namespace::{Namespace, rule};

fn shop() -> Namespace {
    Namespace::new("shop", &[json!({"topics": {"t": [rule("shop:app", &["read", "write"])]}})])
}

#[test]
fn only_a_live_token_of_this_cluster_for_this_namespace_is_taken() {
    let shop = shop();
    let (get, audience) = (|| shop.directly("GET /v0/topics/t"), "topics.dev/shop");
    let good = shop.token("shop:app");
    get().key(&good).http2().ok();
    let (subject, later) = ("system:serviceaccount:shop:app", 1u64 << 40);
    let [header, claims, signature] = Vec::from_iter(good.split('.'))[..] else { panic!() };
    let others = shop.token("shop:other");
    for (token, cause) in [
        (shop.key.token("shop:app", audience, -1), "expired"),
        (shop.key.token("shop:app", "topics.dev/bank", 600), "audience topics.dev/shop"),
        (SigningKey::generate("first").token("shop:app", audience, 600), "not signed"),
        (SigningKey::generate("second").token("shop:app", audience, 600), "not signed"),
        (format!("{header}.{}.{signature}", others.split('.').nth(1).unwrap()), "not signed"),
        // With the algorithms none and HS256.
        (format!("eyJhbGciOiJub25lIiwia2lkIjoiZmlyc3QifQ.{claims}."), "JSON Web Token"),
        (format!("eyJhbGciOiJIUzI1NiIsImtpZCI6ImZpcnN0In0.{claims}.{signature}"), "not signed"),
        (shop.key.sign(json!({"sub": subject, "exp": later})), "has no aud"),
        (shop.key.sign(json!({"sub": subject, "aud": audience})), "the token"),
        (
            shop.key.sign(json!({"sub": subject, "aud": audience, "exp": later, "nbf": later})),
            "not valid yet",
        ),
        (
            shop.key.sign(json!({"sub": "shop:app", "aud": audience, "exp": later})),
            "service account",
        ),
    ] {
        let said = get().key(&token).fails(401, "unauthorized");
        assert!(said.contains(cause) && !said.contains(&token), "{cause}: {said}");
    }
    assert!(get().fails(401, "unauthorized").contains("sidecar"));
    let brief = shop.key.token("shop:app", audience, 3);
    get().key(&brief).ok();
    until("a token that was taken to expire", || get().key(&brief).send().status == 401);
}

#[test]
fn a_persons_stream_ends_with_their_token() {
    let shop = shop();
    let token = shop.key.token("shop:topics-viewer", "topics.dev/shop", 3);
    let stream = shop.directly("GET /v0/topics/t/watch").key(&token).send().text;
    assert!(stream.contains("caught-up") && stream.contains("has expired"), "{stream}");
}

#[test]
fn only_a_client_certificate_of_its_own_authority_makes_the_operator() {
    let shop = shop();
    let showing = |own| {
        shop.engines[0].call("GET /v0/policy").tls(shop.authority.client(Some(&own))).try_send()
    };
    assert!(showing(shop.authority.issue(true)).unwrap().json["digest"].is_string());
    assert!(showing(shop.authority.issue(false)).is_none(), "an engine's own certificate");
    assert!(showing(Authority::generate().issue(true)).is_none());
    let admin = shop.token("shop:topics-admin");
    shop.directly("PUT /v0/policy").key(&admin).json(&shop.policy).fails(403, "forbidden");
    assert!(shop.engines[0].call("GET /healthz").try_send().is_none(), "without TLS");
}

#[test]
fn new_signing_keys_tokens_and_certificates_are_taken_up_with_no_restart() {
    let mut shop = shop();
    let (app, old) = (shop.pod("shop:app"), shop.token("shop:app"));
    append(&app, "t", 1);
    shop.key = SigningKey::generate("second");
    shop.policy["signing_keys"] = json!([shop.key.public(), {"kty": "unheard-of"}]);
    shop.deliver(0);
    shop.directly("GET /v0/topics/t").key(&old).fails(401, "unauthorized");
    shop.place("shop:app");
    until("the new token", || app.call("GET /v0/topics/t").send().status == 200);

    shop.authority = Authority::generate();
    shop.certify();
    until("the new certificate", || shop.as_operator(0, "GET /v0/policy").try_send().is_some());
    shop.engines[0].crash();
    shop.engines[0].start_again();
    assert_eq!(app.call("GET /v0/topics/t").ok()["count"], 1);
}

#[test]
fn a_token_with_a_new_key_waits_for_that_key() {
    let mut shop = shop();
    shop.key = SigningKey::generate("second");
    shop.policy["signing_keys"] = json!([shop.key.public()]);
    let write = shop.directly("POST /v0/topics/t").key(&shop.token("shop:app")).json(record(1));
    let writing = thread::spawn(|| write.ok());
    // A refusal would have come by now. If the request is not even there yet, it passes all the same.
    thread::sleep(Duration::from_secs(1));
    shop.deliver(0);
    assert_eq!(writing.join().unwrap()["first_seq"], 1);
}

#[test]
fn an_engine_whose_policy_is_damaged_serves_no_pod_until_it_has_a_new_one() {
    let mut shop = shop();
    shop.engines[0].crash();
    fs::write(shop.engines[0].directory.path().join("POLICY"), "{").unwrap();
    shop.engines[0].start_again();
    let get = || shop.directly("GET /v0/topics/t").key(&shop.token("shop:app"));
    get().fails(503, "not_ready");
    assert!(shop.as_operator(0, "GET /v0/policy").ok()["digest"].is_null());
    shop.deliver(0);
    get().ok();
}
