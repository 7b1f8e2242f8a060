//! The manual's steps for damaged data, run as they are written.

use serde_json::json;

use crate::harness::{Namespace, inside, run};

const MANUAL: &str = include_str!("../../../docs/operating.md");

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split_once(end).unwrap().0
}

/// Runs the command in the table's row for `purpose`, and returns what it printed.
fn follow(shop: &Namespace, purpose: &str) -> String {
    let section = MANUAL.split_once("## Damaged data").unwrap().1;
    let function = between(section, "```sh", "```");
    let command = between(between(section, &format!("| {purpose}"), "\n"), "`", "`");
    let script =
        format!("kubectl() {{ command kubectl -n {} \"$@\"; }}{function}{command}", shop.0);
    inside(&["timeout", "2m", "sh", "-ec", &script], "").unwrap()
}

#[test]
#[ignore = "needs the cluster"]
fn the_manuals_repair_turns_a_damaged_block_into_a_tombstone() {
    let shop = Namespace::with_records("repair", &[("t", json!({}))]);
    let path = shop.volume_path();
    // The stop also moves the record from the log to a data file.
    assert!(follow(&shop, "See").contains("Sound: 1 topic,"));
    assert_eq!(shop.state("t")["count"], 1);
    let damage = format!("LC_ALL=C sed -i s/kept/lost/ {path}/*.data");
    inside(&["sh", "-c", &damage], "").unwrap();

    assert!(follow(&shop, "Repair").contains("seqs 1 to 1"));
    assert_eq!(shop.state("t")["count"], 0);
    let gap = shop.call("t/diff", Some(json!({"from_seq": 0}))).unwrap()["tombstone"].take();
    assert_eq!((&gap["gap_to"], &gap["reason"]), (&json!(1), &json!("corrupt")));

    let holds_the_bytes = || run(&format!("ls {path}")).unwrap().contains("set-aside-");
    assert!(holds_the_bytes());
    follow(&shop, "Delete");
    assert!(!holds_the_bytes());
    shop.until("topicengine/default", "Ready", "Serving");
}
