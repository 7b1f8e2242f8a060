//! What a scrape says.

use serde_json::json;
use topics_testkit::until;

use crate::harness::{Engine, records};

#[test]
fn metrics_start_at_zero_and_count_only_readers_that_had_a_position() {
    let mut engine = Engine::start();
    engine.put("t", json!({"cap_records": 2}));
    let told = r#"topics_tombstones_total{topic="t",reason="cap"}"#;
    let last_loss = r#"topics_last_loss_timestamp_seconds{topic="t"}"#;
    assert_eq!((engine.metric(told), engine.metric(last_loss)), (Some(0.0), Some(0.0)));

    engine.append("t", 1..=5);
    for cursor in [0, 1, 4] {
        engine.diff("t", json!({"from_seq": cursor}));
    }
    for (series, value) in [
        (told, 1.0),
        (r#"topics_evicted_records_total{topic="t",reason="cap"}"#, 3.0),
        (r#"topics_topic_head_seq{topic="t"}"#, 5.0),
        (r#"topics_topic_earliest_seq{topic="t"}"#, 4.0),
        (r#"topics_topic_records_live{topic="t"}"#, 2.0),
        (r#"topics_http_responses_total{code="201"}"#, 1.0),
        ("topics_topics", 1.0),
        ("topics_ready", 1.0),
    ] {
        assert_eq!(engine.metric(series), Some(value), "{series}");
    }
    let lost_at = engine.metric(last_loss);
    engine.restart();
    assert!(lost_at > Some(0.0) && engine.metric(last_loss) == lost_at);
}

#[test]
fn a_groups_loss_keeps_its_time_through_any_restart_and_its_tombstone_names_it() {
    let mut engine = Engine::start();
    engine.put("t", json!({"cap_records": 2, "durability": "fsync"}));
    engine.append("t", [1]);
    engine.diff("t", json!({"group": "slow"}));
    engine.append("t", 2..=5);
    engine.diff("t", json!({"group": "late"}));
    let lost_at = |engine: &Engine, group| {
        engine.metric(&format!(
            r#"topics_group_last_loss_timestamp_seconds{{topic="t",group="{group}"}}"#
        ))
    };
    let (slow, unclean) = (lost_at(&engine, "slow"), "topics_unclean_start_timestamp_seconds");
    assert!(slow > Some(0.0) && lost_at(&engine, "late") == Some(0.0));
    // Its sync takes the eviction along.
    engine.put("other", json!({}));
    engine.crash();
    assert!(lost_at(&engine, "slow") == slow && engine.metric(unclean) >= slow);
    engine.restart();
    assert_eq!((lost_at(&engine, "slow"), engine.metric(unclean)), (slow, Some(0.0)));

    let told_at = |group| {
        engine.metric(&format!(
            r#"topics_last_tombstone_timestamp_seconds{{topic="t",group="{group}",reason="cap"}}"#
        ))
    };
    assert_eq!(engine.diff("t", json!({"from_seq": 1, "quiet": true}))["tombstone"]["gap_to"], 3);
    engine.post("t/diff", json!({"group": "slow", "quiet": true})).fails(400, "invalid_request");
    engine.diff("t", json!({"group": "slow"}));
    assert!(told_at("slow") >= slow && told_at("").is_none());
    engine.diff("t", json!({"from_seq": 1}));
    assert!(told_at("") >= slow);
}

#[test]
fn one_stuck_record_counts_by_how_far_it_is_on_its_way_out() {
    let engine = Engine::start();
    engine.put("t", json!({"cap_records": 10}));
    engine.append("t", 1..=8);
    engine.post("t/claim", json!({"node": "w", "group": "g", "max": 8})).ok();
    engine.post("t/ack", json!({"node": "w", "group": "g", "seqs": [1, 3, 4, 5, 6, 7, 8]})).ok();
    let used = || engine.metric(r#"topics_group_retention_used_ratio{topic="t",group="g"}"#);
    assert_eq!(used(), Some(0.7));
    engine.put("t", json!({"ttl_ms": 600_000}));
    until("some age", || used() > Some(0.0));
    assert!(used() < Some(0.5));
}

#[test]
fn a_scrape_is_bounded_and_shows_whatever_is_in_trouble() {
    let engine = Engine::with(&[("TOPICS_MAX_SCRAPED", "2")]);
    for topic in ["a", "b", "c", "full", "gap"] {
        engine.put(
            topic,
            json!({"cap_records": 1, "discard": if topic == "gap" { "old" } else { "reject" }}),
        );
        engine.append(topic, [1]);
        engine.post(&format!("{topic}/groups/g/commit"), json!({"seq": 1})).ok();
    }
    engine.post("full", records([2])).fails(422, "topic_full");
    engine.append("gap", 2..=3);
    engine.diff("gap", json!({"from_seq": 1}));
    for (series, value) in [
        (r#"topics_scrape_omitted{kind="topic"}"#, Some(3.0)),
        (r#"topics_scrape_omitted{kind="group"}"#, Some(3.0)),
        (r#"topics_refused_writes_total{topic="full"}"#, Some(1.0)),
        (r#"topics_appended_records_total{topic="gap"}"#, Some(3.0)),
        (r#"topics_group_lost_records_total{topic="gap",group="g"}"#, Some(1.0)),
        (r#"topics_topic_head_seq{topic="a"}"#, None),
    ] {
        assert_eq!(engine.metric(series), value, "{series}");
    }
    assert!(engine.metric(r#"topics_last_refusal_timestamp_seconds{topic="full"}"#) > Some(0.0));
}

#[test]
fn each_request_is_timed_once_under_its_kind_unless_it_asked_to_wait() {
    let engine = Engine::start();
    engine.append("t", [1]);
    engine.post("t", records([2])).http2().ok();
    engine.diff("t", json!({}));
    engine.diff("t", json!({"from_seq": 2, "wait_ms": 20}));
    engine.post("t/claim", json!({"group": "g", "node": "n"})).ok();
    engine.post("t/ack", json!({"group": "g", "node": "n", "seqs": [1]})).ok();
    let figure =
        |series: String| engine.metric(&format!("topics_http_request_duration_seconds_{series}"));
    for (kind, count) in [("append", 2.0), ("read", 1.0), ("claim", 1.0), ("settle", 1.0)] {
        assert_eq!(figure(format!(r#"count{{kind="{kind}"}}"#)), Some(count), "{kind}");
        assert_eq!(figure(format!(r#"bucket{{kind="{kind}",le="+Inf"}}"#)), Some(count), "{kind}");
        assert!(figure(format!(r#"sum{{kind="{kind}"}}"#)) > Some(0.0));
    }
}
