//! The commands that only look.

use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{BINARY, Local, command, run, serve};

/// Records 1 to 30 under a cap of 10, with a group that has read 5 and one that has read all.
fn overflowed() -> Local {
    let local = Local::with(&[
        ("calm", json!({})),
        ("orders", json!({"cap_records": 10, "ttl_ms": 86_400_000})),
    ]);
    local.append("orders", 1..=10);
    local.post("orders/groups/slow/commit", json!({"seq": 5}));
    for head in [10, 20, 30] {
        local.post("orders/groups/fast/commit", json!({"seq": head}));
        (head < 30).then(|| local.append("orders", head + 1..=head + 10));
    }
    local
}

/// The cells of the first row that holds `name`, under these headings.
fn cells<const N: usize>(table: &str, name: &str, headings: [&str; N]) -> [String; N] {
    let row = |word| {
        Vec::from_iter(
            table.lines().find(|it| it.split(' ').any(|it| it == word)).unwrap().split_whitespace(),
        )
    };
    headings
        .map(|heading| row(name)[row(heading).iter().position(|it| *it == heading).unwrap()].into())
}

#[test]
fn every_view_shows_the_loss_and_none_leaves_a_trace() {
    let local = overflowed();
    let traces = || {
        let scrape = local.call("GET /v0/metrics").send().text;
        let told =
            Vec::from_iter(scrape.lines().filter(|it| it.contains("tombstone")).map(str::to_owned));
        let groups = ["slow", "fast"].map(|it| local.get(&format!("orders/groups/{it}")));
        (
            told,
            local.get("orders")["last_read_ts"].take(),
            groups.map(|it| json!([it["cursor"], it["last_seen_ts"]])),
        )
    };
    let before = traces();
    let list = local.cli("list").ok();
    assert_eq!(
        cells(&list, "orders", ["RECORDS", "SIZE", "LAG", "TO-LOSS", "LOST"]),
        ["10/10", "20B", "10", "0s", "15"]
    );
    assert!(
        cells(&list, "orders", ["OLDEST"])[0].ends_with("s/1d")
            && cells(&list, "orders", ["WRITES"]) != ["0/s"]
    );
    assert_eq!(cells(&list, "calm", ["OLDEST", "WRITES", "LAG"]), ["-", "0/s", "-"]);
    let groups = local.cli("groups orders").ok();
    assert_eq!(cells(&groups, "slow", ["CURSOR", "LAG", "LOST", "GAPS"]), ["5", "10", "15", "1"]);
    assert_eq!(cells(&groups, "fast", ["LAG", "TO-LOSS", "LOST"]), ["0", "-", "0"]);
    assert_eq!(
        cells(&local.cli("gaps").ok(), "orders", ["FROM", "TO", "REASON"]),
        ["1", "20", "cap"]
    );
    let described = local.cli("describe orders").ok();
    assert!(
        ["21 to 30", "Groups:", "slow", "Gaps:"].iter().all(|it| described.contains(it)),
        "{described}"
    );
    let top = local.cli("top --count 1").ok();
    assert!(top.find("orders") < top.find("calm") && top.find("slow") < top.find("fast"), "{top}");

    let items = local.cli("list -o json").json()["items"].take();
    assert_eq!(
        (&items[1]["count"], &items[1]["groups"][1]["lost_records"]),
        (&json!(10), &json!(15))
    );
    let yaml: Value = serde_yaml::from_str(&local.cli("-o yaml describe orders").ok()).unwrap();
    assert_eq!(yaml["gaps"][0]["gap_to"], 20);
    let tail = local.cli("tail orders --from-seq 5");
    assert_eq!(
        (tail.err.trim(), tail.out.lines().count()),
        ("gap: seqs 6 to 20 are lost (cap): 15 records", 10)
    );
    assert_eq!(traces(), before);
}

#[test]
fn tail_starts_where_it_is_told_pages_and_prints_text_as_text() {
    let local = Local::with(&[("t", json!({}))]);
    local.append("t", 1..=2500);
    let seqs = |words: &str| {
        let lines = local.cli(&format!("tail t -o json{words}")).ok();
        Vec::from_iter(
            lines
                .lines()
                .map(|it| serde_json::from_str::<Value>(it).unwrap()["$seq"].as_u64().unwrap()),
        )
    };
    for (words, first) in [
        ("", 2491),
        (" --last 1500", 1001),
        (" --from-seq 0", 1),
        (" --since 1h", 1),
        (" --last 0", 2501),
    ] {
        assert_eq!(seqs(words), Vec::from_iter(first..=2500), "{words}");
    }
    assert_eq!(seqs(" --from-seq 5 --to-seq 1200"), Vec::from_iter(6..=1200));
    local.cli("tail t --from-seq 2501").fails("last seq, 2500");
    assert_eq!(seqs(" --since 2999-01-01T00:00:00Z"), [0; 0]);

    let body = "{\"records\":[{\"tag\":\"\\u001b[2J\\n\",\"data\":{\n\"a\":\"\u{9b}2J\u{202e}\",\"n\":1e400}}]}";
    local.call("POST /v0/topics/t").json(body).ok();
    for format in ["", " -o json", " -o yaml"] {
        let out = local.cli(&format!("tail t --last 1{format}")).ok();
        assert!(
            out.is_ascii()
                && !out.contains('\x1b')
                && out.contains(r#""a":"\u009b2J\u202e","n":1e400"#),
            "{out:?}"
        );
    }
}

#[test]
fn following_goes_on_through_a_restart_and_tells_of_its_gap() {
    let mut local = Local::with(&[("t", json!({"durability": "ephemeral"}))]);
    local.append("t", [1]);
    let mut tail = local.command("tail t -f").spawn().unwrap();
    let mut out = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut err = BufReader::new(tail.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(out.next().unwrap().ends_with("  1"));
    let port = local.port();
    local.kill();
    local.process.wait();
    assert!(err.next().unwrap().contains("trying again"));
    local.process = serve(&local.scratch, port, &[]);
    local.append("t", [7]);
    assert!(out.next().unwrap().ends_with("  7"));
    assert!(err.next().unwrap().starts_with("gap: seqs 2 to "));
    tail.kill().unwrap();
    tail.wait().unwrap();
}

#[test]
fn a_mistake_gets_its_cause_and_kubectls_exit_codes() {
    let local = Local::start(&["--api-keys", "secret"]);
    local.cli("list").fails("send a key");
    let none = run(local.command("list").env("TOPICS_KEY", "secret"), "");
    assert_eq!((none.code, &*none.out, none.err.trim()), (0, "", "No topics found."));
    local.cli("--key secret describe absent").fails("\"absent\" does not exist");
    local.cli("-n shop list").fails("--url uses no cluster");
    local.cli("doctor").fails("takes no --url");
    for words in [
        "tail t --since 10",
        "tail ../health",
        "seek t g",
        "list -o table",
        "tail t --last 1 --since 1m",
    ] {
        assert_eq!(local.cli(words).code, 2, "{words}");
    }
    run(&mut command("list"), "").fails("cannot use the kubeconfig");
    run(&mut command("list --url 127.0.0.1:1"), "").fails("--url must be like");
    run(&mut command("list --url http://127.0.0.1:1"), "").fails("refused");
}

#[test]
fn kubectl_and_shells_get_completions() {
    let (local, folder) = (overflowed(), TempDir::new().unwrap());
    let completer = folder.path().join("kubectl_complete-topics");
    std::os::unix::fs::symlink(BINARY, &completer).unwrap();
    let offers = |words: &str| {
        String::from_utf8(Command::new(&completer).args(words.split(' ')).output().unwrap().stdout)
            .unwrap()
    };
    assert_eq!(offers("p"), "publish\npurge\nplan\n:4\n");
    assert_eq!(offers("tail --fo"), "--follow\n:4\n");
    assert_eq!(offers("list -o "), "json\nyaml\n:4\n");
    assert_eq!(offers("validate -f "), ":0\n");
    assert_eq!(offers(&format!("--url http://127.0.0.1:{} seek o", local.port())), "orders\n:4\n");
    let script = run(&mut command("completion bash"), "").ok() + "\ncomplete -p kubectl-topics";
    assert!(Command::new("bash").arg("-c").arg(script).output().unwrap().status.success());
}

#[test]
fn a_queue_shows_its_loss_before_any_worker_has_claimed() {
    let local =
        Local::with(&[("calm", json!({})), ("jobs", json!({"type": "queue", "cap_records": 10}))]);
    local.append("calm", 1..=900);
    local.append("jobs", 1..=25);
    assert_eq!(
        cells(&local.cli("list").ok(), "jobs", ["LAG", "TO-LOSS", "LOST"]),
        ["10", "0s", "15"]
    );
    let described = local.cli("describe jobs").ok();
    assert!(
        described.lines().any(|it| it.starts_with("Lost jobs:") && it.ends_with(" 15")),
        "{described}"
    );
    let top = local.cli("top --count 1").ok();
    assert!(top.find("jobs") < top.find("calm"), "{top}");
}

#[test]
fn tail_keeps_to_a_tag_or_a_prefix() {
    let local = Local::with(&[("t", json!({}))]);
    let records =
        (1..).zip(["a:1", "a:2", "a:1", "b"]).map(|(data, tag)| json!({"data": data, "tag": tag}));
    local.post("t", json!({"records": Vec::from_iter(records)}));
    let data = |words: &str| {
        let lines = local.cli(&format!("tail t {words}")).ok();
        String::from_iter(lines.lines().filter_map(|line| line.chars().last()))
    };
    assert_eq!(["--match a:1", "--match a:* --last 2", "--match a"].map(data), ["13", "23", ""]);
}
