//! An engine with an archive, and its successors.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use topics_testkit::until;

use crate::harness::{Engine, Variables, command, each, outcome, records, spawn};

/// A place for an archive, as the variables that lead an engine to it.
pub struct Place(pub Vec<(&'static str, String)>);

impl Place {
    fn in_directory(directory: &TempDir) -> Self {
        Place(vec![("TOPICS_ARCHIVE_URL", directory.path().display().to_string())])
    }

    fn variables(&self, more: &[(&'static str, &'static str)]) -> Variables {
        let own = self.0.iter().map(|(name, value)| (*name, &*value.clone().leak()));
        Vec::from_iter(own.chain(more.iter().copied())).leak()
    }

    fn start(&self, more: &[(&'static str, &'static str)]) -> Engine {
        Engine::with(self.variables(more))
    }

    /// What an engine on an empty directory says as it refuses to start.
    pub fn refusal(&self, more: &[(&'static str, &'static str)]) -> String {
        spawn(&TempDir::new().unwrap(), self.variables(more)).refusal()
    }
}

const CLOSED: (&str, &str) = ("TOPICS_TAKE_OVER", "closed");
const FORCE: (&str, &str) = ("TOPICS_TAKE_OVER", "force");
const SHIP_SELDOM: (&str, &str) = ("TOPICS_ARCHIVE_SHIP_EVERY_MS", "3600000");

fn awaited() -> Value {
    json!({"durability": "fsync", "await_archive": true})
}

fn data_files(engine: &Engine) -> usize {
    let names = fs::read_dir(engine.directory.path()).unwrap().map(|it| it.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().ends_with(".data")).count()
}

/// A handover, then a failover, and then the return of both old engines.
pub fn hand_over_and_fail_over(place: &Place) {
    let mut first = place.start(&[]);
    // A server that has only just started is slow to take its first objects.
    until("a complete archive", || first.metric("topics_archive_complete") == Some(1.0));
    first.put("paid", awaited());
    first.put("quick", json!({"durability": "disk"}));
    first.append("paid", [1]);
    first.append("quick", [1]);
    assert!(place.refusal(&[]).contains("add --take-over closed"));
    assert!(place.refusal(&[CLOSED]).contains("did not stop cleanly"));
    first.process.stop();

    let mut second = place.start(&[CLOSED, SHIP_SELDOM]);
    assert_eq!(second.append("quick", [2])["first_seq"], 2);
    let keyed = json!({"records": [{"data": 2}], "idempotency_key": "k"});
    second.write("paid", keyed.clone());
    second.write("quick", records([3]));

    second.kill();
    second.process.wait();

    let third = place.start(&[FORCE]);
    assert_eq!(third.write("paid", keyed)["deduped"], true);
    assert_eq!(third.append("paid", [3])["first_seq"], 3);
    let (kept, gaps) = third.read_all("quick");
    // The last record may have gone along with an awaited shipment.
    assert_eq!(each(&kept[..2].into(), "data"), json!([1, 2]));
    assert_eq!(each(&gaps.clone().into(), "gap_from"), json!([kept.len() + 1]));
    assert_eq!(gaps[0]["reason"], "restored");
    assert!(
        third.read_all("paid").1.is_empty()
            && third.metric("topics_failover_timestamp_seconds") > Some(0.0)
    );

    for old in [&first, &second] {
        assert!(
            spawn(&old.directory, place.variables(&[])).refusal().contains("behind its archive")
        );
    }
    third.append("paid", [4]);
}

#[test]
fn a_directory_serves_as_the_archive() {
    let directory = TempDir::new().unwrap();
    let place = Place::in_directory(&directory);
    assert!(place.refusal(&[FORCE]).contains("no whole copy"), "a mistyped place is no new store");
    hand_over_and_fail_over(&place);
}

#[test]
fn the_tail_that_was_never_shipped_can_be_exported() {
    let directory = TempDir::new().unwrap();
    let mut engine = Place::in_directory(&directory).start(&[SHIP_SELDOM]);
    engine.put("t", json!({"durability": "fsync"}));
    engine.write(
        "t",
        json!({"records": [{"data": 1}, {"data": "two\n", "tag": "a\"", "meta": {"k": "v"}}]}),
    );
    let export = |engine: &Engine, words| outcome(&mut command(&engine.directory, words));
    assert!(export(&engine, "export t").is_err(), "the engine is running");
    engine.kill();
    engine.process.wait();
    assert_eq!(export(&engine, "export").unwrap(), "t\n");
    let record: Value =
        serde_json::from_str(&export(&engine, "export t --from-seq 1").unwrap()).unwrap();
    assert_eq!(
        record,
        json!({"$seq": 2, "$ts": record["$ts"], "$tag": "a\"", "data": "two\n", "meta": {"k": "v"}})
    );
    assert!(export(&engine, "export other").unwrap_err().contains("no topic"));
}

#[test]
fn an_engine_that_was_frozen_for_longer_than_the_history_acknowledges_nothing_more() {
    let directory = TempDir::new().unwrap();
    let place = Place::in_directory(&directory);
    let mut old = place.start(&[]);
    old.put("paid", awaited());
    old.append("paid", [1]);
    old.freeze();
    let mut new = place.start(&[FORCE, ("TOPICS_ARCHIVE_HISTORY_MS", "1000")]);
    new.append("paid", [2]);
    new.restart();
    until("the cleaner", || {
        new.metric(r#"topics_archive_requests_total{kind="delete"}"#) > Some(3.0)
    });
    old.thaw();
    let reply = old.post("paid", records(["late"])).try_send();
    assert!(reply.is_none_or(|reply| reply.status == 503));
    assert!(!old.process.wait().success);
    assert_eq!(new.data("paid"), json!([1, 2]));
}

#[test]
fn offloaded_records_are_read_deleted_and_backed_up_as_before() {
    let directories = [(); 3].map(|()| TempDir::new().unwrap());
    let [archive, backups, restored] = &directories;
    let place = Place::in_directory(archive);
    let mut engine = place.start(&[("TOPICS_ARCHIVE_OFFLOAD_AFTER_MS", "0")]);
    let records = Vec::from_iter(
        (0..5000).map(|n| json!({"data": format!("{n:0500}"), "tag": (n % 2).to_string()})),
    );
    engine.write("t", json!({"records": records}));
    engine.restart();
    until("offloading", || data_files(&engine) == 0);
    assert!(engine.metric("topics_archive_offloaded_bytes") > Some(2.5e6));
    assert_eq!(engine.read_all("t").0.len(), 5000);
    engine.process.stop();
    assert!(spawn(&engine.directory, &[]).refusal().contains("only in its archive"));

    let to = backups.path().display();
    outcome(command(&engine.directory, &format!("backup --to {to}")).envs(place.0.clone()))
        .unwrap();
    outcome(&mut command(restored, &format!("restore --from {to}"))).unwrap();
    assert!(outcome(&mut command(restored, "export t --from-seq 4999")).unwrap().contains("4999"));
    engine.start_again();
    assert_eq!(engine.post("t/delete?erase=true", json!({"match": "1"})).ok()["deleted"], 2500);
    assert_eq!(engine.read_all("t").0.len(), 2500);
}

#[test]
fn a_damaged_manifest_is_recovered_from_the_archive() {
    let directory = TempDir::new().unwrap();
    let mut engine = Place::in_directory(&directory).start(&[]);
    engine.put("paid", awaited());
    engine.append("paid", [1, 2]);
    engine.process.stop();
    fs::write(engine.directory.path().join("MANIFEST"), "not a manifest at all").unwrap();
    engine.start_again();
    assert_eq!(engine.data("paid"), json!([1, 2]));
    assert_eq!(engine.append("paid", [3])["first_seq"], 3);
}

#[test]
fn a_restore_picks_its_moment() {
    let directory = TempDir::new().unwrap();
    let engine = Place::in_directory(&directory).start(&[]);
    engine.put("paid", awaited());
    engine.append("paid", [1]);
    let moment = chrono::Utc::now().to_rfc3339();
    std::thread::sleep(Duration::from_millis(50));
    engine.append("paid", [2]);
    let restore = |words: &str| {
        let restored = TempDir::new().unwrap();
        outcome(&mut command(
            &restored,
            &format!("restore --from {}{words}", directory.path().display()),
        ))?;
        Ok::<_, String>(Engine::in_directory(restored, &[]).data("paid"))
    };
    assert_eq!(restore(&format!(" --time {moment}")), Ok(json!([1])));
    assert_eq!(restore(""), Ok(json!([1, 2])));
    assert!(restore(" --time 2020-01-01T00:00:00Z").unwrap_err().contains("reaches back only to"));
}

#[test]
fn awaiting_needs_fsync_and_an_archive() {
    let engine = Engine::start();
    let refusal =
        |config: Value| engine.call("PUT /v0/topics/t").json(config).fails(400, "invalid_request");
    assert!(refusal(awaited()).contains("needs an engine with an archive"));
    assert!(
        refusal(json!({"durability": "disk", "await_archive": true}))
            .contains("needs durability fsync")
    );
}

#[test]
fn an_engine_with_an_archive_keeps_fewer_keys_so_that_its_checkpoints_ship_quickly() {
    const BUDGET: (&str, &str) = ("TOPICS_MEMORY_BYTES", "805306368");
    let directory = TempDir::new().unwrap();
    let engines = [Engine::with(&[BUDGET]), Place::in_directory(&directory).start(&[BUDGET])];
    let most = engines.map(|it| it.metric(r#"topics_limit_max{limit="max_idempotency_keys"}"#));
    assert_eq!(most.map(|keys| keys.unwrap() as u64), [3_145_728, 786_432]);
}
