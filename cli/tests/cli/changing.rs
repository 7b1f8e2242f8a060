//! The commands that change something: purge, seek, redrive and backup.

use std::io::{Read, Write};

use serde_json::json;
use topics_testkit::until;

use crate::harness::Local;

#[test]
fn purge_asks_first_and_spares_what_is_written_meanwhile() {
    let local = Local::start(&[]);
    for (data, tag) in [(1, "a:1"), (2, "b"), (3, "a:2"), (4, "c"), (5, "c")] {
        local.cli(&format!("publish t {data} --tag {tag}")).ok();
    }
    local.cli("purge t").fails("--yes");
    local.cli_with("purge t", "n\n").fails("Delete all 5 records of t");
    assert_eq!(
        local.cli("purge t --tag-prefix a: --erase --yes").ok(),
        "deleted 2 records of t, which has 3 left\n"
    );
    local.cli_with("purge t --tag c --before-seq 5", "YES\r\n").ok();
    assert_eq!(local.data("t"), json!([2, 5]));

    let mut purge = local.command("purge t").spawn().unwrap();
    purge.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    local.append("t", [6]);
    writeln!(purge.stdin.as_mut().unwrap(), "y").unwrap();
    assert!(purge.wait().unwrap().success());
    assert_eq!((local.data("t"), local.get("t/gaps")["gaps"].take()), (json!([6]), json!([])));
}

#[test]
fn seek_moves_a_group_that_exists_and_says_where_it_was() {
    let local = Local::start(&[]);
    local.append("t", 1..=9);
    local.post("t/groups/g/commit", json!({"seq": 7}));
    assert_eq!(
        local.cli("seek t g --from-seq 2").ok(),
        "moved group g of t from seq 7 to 2; its lag is 7\n"
    );
    for (words, cursor) in
        [("--to latest", 9), ("--since 1h", 0), ("--from-seq 4", 4), ("--to earliest", 0)]
    {
        assert_eq!(local.cli(&format!("seek t g {words} -o json")).json()["cursor"], cursor);
    }
    local.cli("seek t typo --to latest").fails("typo");
    assert_eq!(local.get("t/groups")["groups"].as_array().unwrap().len(), 1);
}

#[test]
fn a_group_is_deleted_only_if_it_exists_and_after_a_yes() {
    let local = Local::start(&[]);
    local.append("t", 1..=9);
    local.post("t/groups/g/commit", json!({"seq": 7}));
    local.cli("delete-group t typo --yes").fails("typo");
    local.cli_with("delete-group t g", "n\n").fails("at seq 7 with a lag of 2");
    assert_eq!(
        local.cli_with("delete-group t g", "y\n").ok(),
        "deleted group g of t; its cursor was 7\n"
    );
    assert_eq!(local.get("t/groups")["groups"], json!([]));
}

/// Fails every job of a queue or a group once.
fn bury(local: &Local, topic: &str, group: Option<&str>, count: u64) {
    let (claim, before) = (
        json!({"node": "w", "max": 1000, "group": group}),
        local.get("dead")["count"].as_u64().unwrap(),
    );
    let jobs = local.post(&format!("{topic}/claim"), claim.clone())["claimed"].take();
    let seqs = Vec::from_iter(jobs.as_array().unwrap().iter().map(|it| &it["$seq"]));
    local.post(&format!("{topic}/nack"), json!({"node": "w", "seqs": seqs, "group": group}));
    until("the dead letters", || {
        local.post(&format!("{topic}/claim"), claim.clone());
        local.get("dead")["count"] == before + count
    });
}

#[test]
fn redrive_returns_each_job_as_it_was_and_leaves_what_is_not_for_a_queue() {
    let terms = |kind| json!({"type": kind, "max_deliveries": 1, "dead_letter": "dead"});
    let local = Local::with(&[
        ("dead", json!({})),
        ("a", terms("queue")),
        ("b", terms("queue")),
        ("log", terms("log")),
    ]);
    local.post("a", json!({"records": [{"data": 0, "meta": {"k": 1}, "tag": "x"}]}));
    local.append("a", 1..250);
    bury(&local, "a", None, 250);
    local.append("dead", [777]);
    local.append("log", [888]);
    bury(&local, "log", Some("g"), 1);
    local.append("b", [1, 2]);
    bury(&local, "b", None, 2);

    assert_eq!(
        local.cli("redrive dead --dry-run -o json").json(),
        json!({"would_move": {"a": 250, "b": 2}})
    );
    local.cli("redrive dead").fails("move 250 dead letters to a and 2 dead letters to b?");
    local.cli("redrive dead --to dead -y").fails("its own");
    local.cli("redrive dead --from b --limit 1 -y").ok();
    assert_eq!((local.data("b"), local.get("a")["count"].take()), (json!([1]), json!(0)));

    local
        .call("PUT /v0/topics/a")
        .json(json!({"type": "queue", "cap_records": 150, "discard": "reject"}))
        .ok();
    local.cli("redrive dead -y").fails("stopped after 100");
    local.call("PUT /v0/topics/a").json(json!({"type": "queue", "cap_records": 249})).ok();
    local.cli("redrive dead -y").fails("a would evict unread records to take 150 more");
    local.call("PUT /v0/topics/a").json(terms("queue")).ok();
    let ran = local.cli("redrive dead -y");
    assert!(
        ran.err.contains("Leaving 1 dead letter of groups") && ran.out.contains("moved 151"),
        "{ran:?}"
    );
    assert_eq!(
        [local.data("a"), local.data("b"), local.data("dead")],
        [(0..250).collect(), json!([1, 2]), json!([777, 888])]
    );
    let first =
        local.post("a/diff", json!({"limit": 1, "include_tags": true}))["records"][0].take();
    assert_eq!((&first["meta"], &first["$tag"]), (&json!({"k": 1}), &json!("x")));

    local.cli("redrive dead --to b -y").ok();
    assert_eq!([local.data("b"), local.data("dead")], [json!([1, 2, 888]), json!([777])]);
}

#[test]
fn tail_shows_where_dead_letters_came_from_and_redrive_picks_them_by_tag_or_seq() {
    let queue = json!({"type": "queue", "max_deliveries": 1, "dead_letter": "dead"});
    let local = Local::with(&[("dead", json!({})), ("jobs", queue)]);
    let tags = ["a:1", "b", "a:2", "b", "c", "c", "c"];
    local.post("jobs", json!({"records": Vec::from_iter((1..).zip(tags).map(|(data, tag)| json!({"data": data, "tag": tag})))}));
    bury(&local, "jobs", None, 7);
    let shown = local.cli("tail dead --last 1").ok();
    assert!(shown.ends_with("  tag=\"c\"  from=jobs seq=7 deliveries=1  7\n"), "{shown}");

    local.cli("redrive dead --tag b --limit 1 -y").ok();
    local.cli("redrive dead --seq 5,2 -y").fails("no dead letter to move at seq 2");
    local.cli("redrive dead --seq 7 --seq 5 -y").ok();
    local.cli("redrive dead --tag-prefix a: -y").ok();
    assert_eq!([local.data("jobs"), local.data("dead")], [json!([2, 5, 7, 1, 3]), json!([4, 6])]);
}

#[test]
fn backup_waits_for_a_whole_one_and_reports_a_failure() {
    Local::start(&[]).cli("backup").fails("nowhere to back up");
    let flags =
        ["--backup-url", "vault", "--backup-schedule", "0 0 1 1 *", "--api-keys", "all,some:a:x"];
    let local = Local::start(&flags);
    local.cli("--key some backup").fails("no prefixes");
    local.cli("--key all publish t 1").ok();
    let ids = [(); 2]
        .map(|()| local.cli("--key all backup -o json").json()["id"].as_str().unwrap().to_owned());
    assert!(ids[0] < ids[1]);
    let vault = local.scratch.path().join("vault");
    assert!(vault.join(&ids[0][..16]).is_dir(), "{ids:?}");

    std::fs::remove_dir_all(&vault).unwrap();
    local.save("vault", "in the way");
    local.cli("--key all backup").fails("the backup failed");
}
