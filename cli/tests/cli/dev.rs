//! The local engine of `dev`, and the examples that run on it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::{Process, follow_blocks, shell_blocks};

use crate::harness::{BINARY, utf16};

const TOPIC: &str = "apiVersion: topics.dev/v1alpha1\nkind: Topic\nmetadata:\n  name: orders\n";

fn dev(scratch: &TempDir, manifests: &Path) -> Process {
    let mut command = Command::new(BINARY);
    command.env("TOPICS_PORT", "0").env("TOPICS_DATA_DIR", scratch.path().join("data"));
    Process::spawn(command.args(["dev", "-f"]).arg(manifests))
}

fn dev_with(scratch: &TempDir, manifest: impl AsRef<[u8]>) -> Process {
    fs::write(scratch.path().join("topics.yaml"), manifest).unwrap();
    dev(scratch, scratch.path())
}

fn config(process: &Process, topic: &str) -> Value {
    let config = &process.call(&format!("GET /v0/topics/{topic}")).ok()["config"];
    ["durability", "ttl_ms", "cap_records", "cap_bytes"].map(|field| config[field].clone()).into()
}

#[test]
fn the_tutorial_works_as_written() {
    let scratch = TempDir::new().unwrap();
    let blocks = shell_blocks(include_str!("../../../docs/tutorial.md"));
    let arguments = blocks[0].trim().strip_prefix("cargo run -p topics-cli -- ").unwrap();
    let mut command = Command::new("sh");
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command.env("TOPICS_PORT", "0").env("TOPICS_DATA_DIR", scratch.path());
    let mut process =
        Process::spawn(command.args(["-c", &format!(r#"exec "$0" {arguments} "$@""#), BINARY]))
            .ready();
    follow_blocks(&blocks[1..], process.port());
    process.stop();
}

#[test]
fn the_example_runs_and_the_printed_commands_work() {
    let scratch = TempDir::new().unwrap();
    let shop = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/shop");
    let mut process = dev(&scratch, &shop).ready();
    assert_eq!(config(&process, "orders"), json!(["fsync", 604_800_000, 100, 0]));
    assert_eq!(config(&process, "page-views"), json!(["disk", 5_400_000, 0, 1 << 30]));

    let output = process.output();
    assert!(output.contains("skipped: Deployment, Namespace"), "{output}");
    let run =
        |line| Command::new("sh").args(["-c", line]).env("no_proxy", "*").output().unwrap().stdout;
    let commands = output.lines().filter(|line| line.trim_start().starts_with("curl"));
    let replies: Vec<Value> =
        commands.map(|line| serde_json::from_slice(&run(line)).unwrap()).collect();
    assert_eq!(replies[1]["records"][0]["data"], json!({"hello": "world"}));
    assert_eq!(replies[2]["count"], 1);
    process.stop();
}

#[test]
fn the_game_round_resumes_its_feed_stores_no_ticks_and_cancels_its_worker() {
    let scratch = TempDir::new().unwrap();
    let game = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/game");
    let process = dev(&scratch, &game).ready();
    let url = format!("http://127.0.0.1:{}", process.port());
    let ran = Command::new(game.join("round")).env("TOPICS_URL", url).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let output = String::from_utf8(ran.stdout).unwrap();
    let lines = output.lines().map(|line| line.split(" tick ").next().unwrap());
    let expected = [
        "feed: red scores 10",
        "feed: blue scores 20",
        "round: the feed was killed",
        "feed: red scores 30",
        "round: the feed was killed",
        "spectator: joined at",
        "worker: stopping, because the round is closed",
        "round: 0 ticks are stored, and 0 jobs are left",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
}

#[test]
fn routes_and_groups_follow_the_manifest_and_other_groups_are_left_alone() {
    let scratch = TempDir::new().unwrap();
    let both = |orders: &str, audit: &str| {
        format!("{TOPIC}spec: {orders}\n---\n{}spec: {audit}", TOPIC.replace("orders", "audit"))
    };
    let spec = "{groups: [{name: billing}], routes: [{to: audit, tagPrefix: 'public:'}]}";
    let mut first = dev_with(&scratch, both(spec, "{}")).ready();
    let records = json!([{"data": 1, "tag": "public:a"}, {"data": 2, "tag": "secret"}]);
    first.call("POST /v0/topics/orders").json(json!({"records": records})).ok();
    first.call("POST /v0/topics/orders/diff").json(json!({"group": "own"})).ok();
    assert_eq!(first.call("GET /v0/topics/audit").ok()["count"], 1);
    assert_eq!(first.call("GET /v0/topics/orders/groups/billing").ok()["lag"], 2);
    first.stop();

    let second = dev_with(&scratch, both("{}", "{routes: [{to: orders}]}")).ready();
    let only = |path, list: &str, field: &str| {
        let items = second.call(path).ok()[list].as_array().unwrap().clone();
        Value::from_iter(items.iter().map(|item| item[field].clone()))
    };
    assert_eq!(only("GET /v0/topics/orders/groups", "groups", "group"), json!(["own"]));
    assert_eq!(only("GET /v0/routers", "routers", "dest"), json!(["orders"]));
    let cycle = dev_with(&scratch, both(spec, "{routes: [{to: orders}]}")).refusal();
    assert!(cycle.contains("audit -> orders -> audit is a cycle"), "{cycle}");
}

#[test]
fn a_rerun_keeps_the_records_and_a_removed_line_removes_its_setting() {
    let scratch = TempDir::new().unwrap();
    let mut first = dev_with(&scratch, format!("{TOPIC}spec: {{retention: {{ttl: 1h}}}}")).ready();
    first.call("POST /v0/topics/orders").json(json!({"records": [{"data": 1}]})).ok();
    first.stop();
    let second = dev_with(&scratch, TOPIC).ready();
    assert_eq!(config(&second, "orders"), json!(["fsync", 0, 0, 0]));
    assert_eq!(second.call("GET /v0/topics/orders").ok()["count"], 1);
}

#[test]
fn a_manifest_as_people_save_it_reads_like_a_clean_one() {
    let clean = format!("{TOPIC}spec:\n  retention:\n    capRecords: 1000000\n    capBytes: 1Gi\n");
    let object = json!({
        "apiVersion": "topics.dev/v1alpha1", "kind": "Topic", "metadata": {"name": "orders", "uid": "u"},
        "spec": {"retention": {"capRecords": 1_000_000, "capBytes": 1 << 30}}, "status": {"conditions": []},
    });
    let foreign = "apiVersion: pubsub.example/v1\nkind: Topic\nspec: {other: 1}\n";
    for manifest in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        utf16(&format!("\u{feff}# é\r\n{clean}")),
        format!("---\n# nothing\n---\n{foreign}---\n\u{feff}{clean}---\n").into_bytes(),
        clean.replace("1000000", "1e+06").replace("1Gi", "1.073741824e+09").into_bytes(),
        clean.replace("capBytes: 1Gi", "<<: {capBytes: 1Gi}\n    ttl:").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string().into_bytes(),
        object.to_string().replace(r#""u""#, r#""\ud83d\ude00""#).into_bytes(),
    ] {
        let scratch = TempDir::new().unwrap();
        let process = dev_with(&scratch, &manifest).ready();
        assert_eq!(config(&process, "orders"), json!(["fsync", 0, 1_000_000, 1 << 30]));
    }
}

#[test]
fn a_bad_manifest_names_file_and_cause_and_touches_no_data() {
    let with = |rest: &str| format!("{TOPIC}{rest}").into_bytes();
    for (manifest, cause) in [
        (with("spec: {retention: {ttl: 7}}"), "spec.retention.ttl: \"7\" is not a period"),
        (with("spec: {retention: {capBytes: 500m}}"), "spec.retention.capBytes"),
        (with("spec: {retention: {capRecords: -1}}"), "spec.retention.capRecords"),
        (with("spec: {retention: {cap: 5}}"), "unknown field \"spec.retention.cap\""),
        (with("retention: {ttl: 7d}"), "unknown field \"retention\""),
        (with("spec: {durability: safe}"), "spec.durability"),
        (with("spec: {routes: [{to: absent}]}"), "Topic absent is not declared"),
        (with("spec: {groups: [{name: g, from: 0}]}"), "unknown field \"spec.groups.0.from\""),
        (with("spec:\n\tdurability: disk"), "line 6"),
        (with(&format!("---\n{TOPIC}")), "Topic orders is also in"),
        ([&with("# caf")[..], b"\xe9"].concat(), "line 5 is not UTF-8"),
        (TOPIC.replace("orders", "Orders").into_bytes(), "lowercase"),
        (TOPIC.replace("Topic", "Topics").into_bytes(), "no kind \"Topics\""),
        (b"just: values".to_vec(), "needs apiVersion and kind"),
    ] {
        let scratch = TempDir::new().unwrap();
        let said = dev_with(&scratch, manifest).refusal();
        assert!(said.contains("topics.yaml") && said.contains(cause), "{said}");
        assert!(!scratch.path().join("data").exists());
    }
    let empty = TempDir::new().unwrap();
    assert!(dev(&empty, empty.path()).refusal().contains("there is no"));
    assert!(dev(&empty, Path::new("absent")).refusal().contains("cannot read \"absent\""));
}

#[test]
fn a_write_that_a_cluster_would_refuse_is_warned_of_with_the_flag_that_refuses_it_here() {
    let scratch = TempDir::new().unwrap();
    let engine = "apiVersion: topics.dev/v1alpha1\nkind: TopicEngine\nmetadata: {name: default}\nspec: {openPrefixes: ['room:']}";
    let process = dev_with(&scratch, format!("{TOPIC}---\n{engine}")).ready();
    assert!(process.output().contains("add --declared-only"));
    for topic in ["orders", "room:1", "ordrs", "ordrs", "last"] {
        process
            .call(&format!("POST /v0/topics/{topic}"))
            .json(json!({"records": [{"data": 1}]}))
            .send();
    }
    topics_testkit::until("the last warning", || process.output().contains("\"last\""));
    let output = process.output();
    let warnings = Vec::from_iter(output.lines().filter(|line| line.contains("would give 404")));
    assert!(warnings.len() == 2 && warnings[0].contains("ordrs"), "{output}");
}

#[test]
fn the_engine_starts_with_every_limit_that_a_topic_engine_may_set() {
    let definition = topics_crds::definitions()
        .into_iter()
        .find(|it| it["spec"]["names"]["kind"] == "TopicEngine")
        .unwrap();
    let schema =
        &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let fields = schema["properties"]["limits"]["properties"].as_object().unwrap();
    let engine =
        <topics_engine::Settings as clap::Args>::augment_args(clap::Command::new("engine"));
    for (field, value) in fields.keys().flat_map(|field| {
        [0u64, 1, 1000, 1001, 1024, 1025, 1 << 16, 1_000_000, 1 << 30, 1 << 31]
            .map(|value| (field, value))
    }) {
        let limits = |value| {
            serde_json::from_value::<topics_crds::EngineLimits>(json!({field: value}))
                .unwrap()
                .variables()
        };
        let variable = limits(1).unwrap().remove(0).0;
        let setting = engine
            .get_arguments()
            .find(|it| it.get_env().is_some_and(|it| *it == *variable))
            .unwrap();
        let flag = format!("--{}={value}", setting.get_long().unwrap());
        assert_eq!(
            engine.clone().try_get_matches_from(["engine", &flag]).is_ok(),
            limits(value).is_ok(),
            "{flag}"
        );
    }
}
