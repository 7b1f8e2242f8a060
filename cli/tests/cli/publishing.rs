//! `publish`, with input as people really give it.

use std::io::Write;

use serde_json::{Value, json};
use topics_testkit::until;

use crate::harness::{Local, utf16};

#[test]
fn arguments_and_every_ordinary_form_of_a_file_give_the_same_records() {
    let local = Local::start(&[]);
    let (lines, expected) = ("{\"a\":\"é\"}\n[2]\n-3\n", json!([{"a": "é"}, [2], -3]));
    assert_eq!(
        local.cli(r#"publish words {"a":"é"} [2] -3"#).ok(),
        "published 3 records to words, seqs 1 to 3\n"
    );
    assert_eq!(local.data("words"), expected);
    let forms = [
        lines.into(),
        lines.trim().into(),
        format!("\u{feff}\r\n{}\r\n  \r\n", lines.replace('\n', "\r\n\r\n")).into_bytes(),
        lines.replace("[2]", "\u{feff}[2]").into_bytes(),
        utf16(&format!("\u{feff}{lines}")),
        utf16(lines),
        expected.to_string().into_bytes(),
        format!("\u{feff}{expected:#}").replace('\n', "\r\n").into_bytes(),
        format!("{:#}\n{:#}\n-3", expected[0], expected[1]).into_bytes(),
    ];
    for (number, bytes) in forms.iter().enumerate() {
        local.save("in.json", bytes);
        local.cli(&format!("publish file-{number} -f in.json")).ok();
        local.cli_with(&format!("publish pipe-{number}"), bytes).ok();
        assert_eq!(
            [local.data(&format!("file-{number}")), local.data(&format!("pipe-{number}"))],
            [expected.clone(), expected.clone()]
        );
    }
    local.save("one.jsonl", "[1,2]\n");
    local.cli("publish lists -f one.jsonl").ok();
    local.cli_with("publish lists", "[3]\n[4]\n").ok();
    assert_eq!(local.data("lists"), json!([[1, 2], [3], [4]]));
    assert_eq!(local.cli("publish lists -o json").json()["count"], 0);
}

#[test]
fn what_tail_prints_can_be_published_again_byte_for_byte() {
    let local = Local::start(&[]);
    let record = r#"{"data":{"z":1.50,"n":123456789012345678901234567890},"meta":{"k":1},"tag":"own","node":"n"}"#;
    local.cli_with("publish a --records --tag rest", format!("{record}\n{{\"data\":null}}")).ok();
    local.cli_with("publish b --records", local.cli("tail a -o json").ok()).ok();
    let copy = local.cli("tail b -o json").ok();
    assert!(copy.contains(r#""$node":"n","$tag":"own","data":{"z":1.50,"n":123456789012345678901234567890},"meta":{"k":1}}"#), "{copy}");
    assert!(copy.ends_with("\"$tag\":\"rest\",\"data\":null}\n"), "{copy}");
}

#[test]
fn a_bad_line_is_named_and_a_file_with_one_publishes_nothing() {
    let local = Local::with(&[("t", json!({}))]);
    for (bytes, cause) in [
        (&b"1\n\n2\n{\"a\" 1}\n5\n"[..], "line 4, column 6"),
        (b"1\n{\"a\":\n3\n", "line 2: the value is cut short"),
        (b"{\"a\":1\n{\"a\":2}\n", "line 2, column 1, in the value from line 1"),
        (b"1\n2 3\n", "line 2, column 3"),
        (b"[\n1,\nNaN\n]", "line 3"),
        (b"1\n\"caf\xe9\"\n", "line 2 is not UTF-8"),
    ] {
        local.save("bad.json", bytes);
        let said = local.cli("publish t -f bad.json").fails(cause);
        assert!(said.contains("bad.json") && said.contains("published 0 records"), "{said}");
    }
    local.save("bad.json", "[\n{\"data\":1},\n{\"dta\":2}\n]");
    local.cli("publish t --records -f bad.json").fails("line 3: unknown field `dta`");
    local.cli("publish t 1 hello").fails("argument 2 is not JSON");
    local.cli("publish t -f absent.json").fails("absent.json");
    assert_eq!(local.get("t")["count"], 0);

    local
        .cli_with("publish t", "1\n2\noops\n4\n")
        .fails("line 3, column 1: expected value; published 2 records");
    assert_eq!(local.data("t"), json!([1, 2]));
}

#[test]
fn the_line_that_the_engine_refuses_is_named_and_all_before_it_are_stored() {
    let local = Local::start(&["--max-record-bytes", "20", "--max-batch-records", "300"]);
    let line = |n| if n == 2345 { format!("{:?}\n", "x".repeat(30)) } else { format!("{n}\n") };
    local.save("in.jsonl", String::from_iter((1..=3000).map(line)));
    local.cli("publish t -f in.jsonl").fails("line 2345: ");
    let stored = local.cli("tail t --from-seq 0 -o json").ok();
    let stored = stored
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap()["data"].as_u64().unwrap());
    assert!(stored.eq(1..2345));
}

#[test]
fn a_pipe_is_published_as_it_flows() {
    let local = Local::with(&[("t", json!({}))]);
    let mut publish = local.command("publish t").spawn().unwrap();
    for count in 1..=2 {
        writeln!(publish.stdin.as_mut().unwrap(), "{count}\n").unwrap();
        until("the record", || local.get("t")["count"] == count);
    }
    local.kill();
    local.cli("publish t 3").fails("127.0.0.1");
    // It has ended already if the kill came before the reply to its last write.
    let _ = writeln!(publish.stdin.as_mut().unwrap(), "3");
    let said = String::from_utf8(publish.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("may or may not be stored"), "{said}");
}
