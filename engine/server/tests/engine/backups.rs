//! Backups to a directory, and restores from them.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::until;

use crate::damage::{damage, files_in};
use crate::harness::{Engine, command, outcome, pick, spawn};

/// A place for backups.
pub struct Vault {
    pub url: String,
    pub variables: Vec<(&'static str, String)>,
}

impl Vault {
    fn at(directory: &TempDir) -> Self {
        Vault { url: directory.path().display().to_string(), variables: Vec::new() }
    }

    pub fn run(&self, directory: &TempDir, words: &str) -> Result<String, String> {
        outcome(
            command(directory, words)
                .env("TOPICS_BACKUP_URL", &self.url)
                .envs(self.variables.clone()),
        )
    }

    fn list(&self) -> Vec<String> {
        self.run(&TempDir::new().unwrap(), "restore --list")
            .unwrap()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    fn restore(&self, words: &str) -> Engine {
        let directory = TempDir::new().unwrap();
        self.run(&directory, words).unwrap();
        Engine::in_directory(directory, &[])
    }
}

/// Backups under load, one on top of another, and then the loss of the volume.
pub fn back_up_lose_and_restore(vault: &Vault) {
    let mut engine = Engine::start();
    engine.put("t", json!({"durability": "fsync"}));
    // More than one part of an upload.
    engine.append("bulk", vec!["x".repeat(900_000); 11]);
    engine.append("t", [1]);
    engine.post("t/groups/g/commit", json!({"seq": 1})).ok();
    engine.restart();
    let is_done = AtomicBool::new(false);
    let (said, known) = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (2..).take_while(|_| !is_done.load(Relaxed)) {
                engine.append("t", [n]);
                // Each of these replaces the manifest and the log, and rewrites files.
                engine.post("t/delete?erase=true", json!({"match": "none"})).ok();
            }
        });
        let back_up = |_| {
            (
                engine.state("t")["head_seq"].as_u64().unwrap(),
                vault.run(&engine.directory, "backup --keep 2"),
            )
        };
        let (known, said) = [0, 1, 2].map(back_up)[2].clone();
        is_done.store(true, Relaxed);
        (said.unwrap(), known)
    });
    assert!(
        [": 9.", " MiB, of which 0.", "Pruned 1."].iter().all(|it| said.contains(it)),
        "{said}"
    );
    assert_eq!(vault.list().len(), 2);
    let cursor = engine.append("t", ["after the backup"])["last_seq"].as_u64().unwrap();
    engine.append("later", 1..=5);

    let restored = vault.restore("restore");
    let (records, tombstones) = restored.read_all("t");
    assert!(records.len() as u64 >= known && records.iter().all(|it| it["data"] == it["$seq"]));
    assert_eq!(pick(&tombstones[0], "gap_from reason"), json!([records.len() + 1, "restored"]));
    assert_eq!(restored.read_all("bulk").0.len(), 11);
    assert_eq!(pick(&restored.state("t/groups/g"), "cursor gaps"), json!([1, 1]));
    for (topic, cursor) in [("t", cursor), ("later", 5)] {
        let first = restored.append(topic, 0..1000)["first_seq"].as_u64().unwrap();
        let told = &restored.diff(topic, json!({"from_seq": cursor}))["tombstone"];
        assert_eq!(
            pick(told, "gap_from gap_to reason"),
            json!([cursor + 1, first - 1, "restored"])
        );
    }

    // It is another store now, whose backups neither prune the old one's nor pass for them.
    vault.run(&restored.directory, "backup --keep 1").unwrap();
    let (ids, blank) = (vault.list(), TempDir::new().unwrap());
    assert!(ids.len() == 3 && vault.run(&blank, "restore").unwrap_err().contains("several stores"));
    assert_eq!(
        vault.restore(&format!("restore --backup {}", ids[2])).state("later")["count"],
        1000
    );
}

#[test]
fn a_backup_in_a_directory_restores_and_readers_past_it_are_told() {
    let directory = TempDir::new().unwrap();
    back_up_lose_and_restore(&Vault::at(&directory));
}

#[test]
fn what_a_lost_store_left_on_its_volume_does_not_make_its_backup_look_damaged() {
    let (mut engine, directory) = (Engine::start(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    engine.append("t", ["backed up"]);
    vault.run(&engine.directory, "backup").unwrap();
    let witness = engine.directory.path().join("SYNCED");
    // Twice, since the first word may be only of what the backup holds.
    for _ in 0..2 {
        let before = fs::read(&witness).unwrap_or_default();
        engine.append("t", ["lost"]);
        until("the witness", || fs::read(&witness).unwrap_or_default() != before);
    }
    engine.process.stop();
    let others = files_in(engine.directory.path()).into_iter().filter(|it| *it != witness);
    others.for_each(|path| fs::remove_file(path).unwrap());

    vault.run(&engine.directory, "restore").unwrap();
    engine.start_again();
    let (records, tombstones) = engine.read_all("t");
    assert_eq!((records.len(), &tombstones[0]["reason"]), (1, &json!("restored")));
}

#[test]
fn a_backup_by_hand_prunes_only_when_asked() {
    let (engine, directory) = (Engine::start(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    // One more than a schedule keeps by default.
    for _ in 0..25 {
        vault.run(&engine.directory, "backup").unwrap();
    }
    assert_eq!(vault.list().len(), 25);
}

#[test]
fn an_interrupted_or_damaged_backup_or_restore_never_passes_for_a_whole_one() {
    let (mut engine, directory, target) =
        (Engine::start(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    engine.append("t", ["in a data file"]);
    engine.restart();
    engine.put("u", json!({"durability": "fsync"}));
    engine.append("u", ["in the log"]);
    vault.run(&engine.directory, "backup").unwrap();
    // This is all that tells a whole backup from one that was cut short.
    fs::remove_file(directory.path().join(format!("{}.json", vault.list()[0]))).unwrap();
    assert!(vault.run(&target, "restore").unwrap_err().contains("no whole backup"));
    assert!(spawn(&target, &[]).refusal().contains("did not finish"));
    vault.run(&engine.directory, "backup").unwrap();
    assert_eq!(
        files_in(directory.path()).iter().filter(|path| path.ends_with("MANIFEST")).count(),
        1
    );

    damage(directory.path(), "in a data file");
    assert!(vault.run(&target, "restore").unwrap_err().contains("is damaged"));
    assert!(spawn(&target, &[]).refusal().contains("did not finish"));
    vault.run(&target, "restore --repair").unwrap();
    assert!(vault.run(&target, "restore").unwrap_err().contains("already holds data"));
    let restored = Engine::in_directory(target, &[]);
    assert_eq!((restored.data("t"), restored.data("u")), (json!([]), json!(["in the log"])));
    assert_eq!(restored.state("t/gaps")["gaps"][0]["reason"], "corrupt");

    damage(directory.path(), "in the log");
    assert!(vault.run(&TempDir::new().unwrap(), "restore").unwrap_err().contains("choose another"));
    assert!(vault.restore("restore --repair").append("u", [1])["first_seq"].as_u64() > Some(1));
}

#[test]
fn a_damaged_source_makes_no_backup_and_a_shortened_object_is_copied_again() {
    let (mut engine, directory) = (Engine::start(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    engine.append("t", ["first"]);
    engine.restart();
    vault.run(&engine.directory, "backup").unwrap();
    let shared = files_in(directory.path())
        .into_iter()
        .find(|path| path.parent().unwrap().ends_with("data"));
    fs::write(shared.unwrap(), "short").unwrap();
    vault.run(&engine.directory, "backup --keep 1").unwrap();

    engine.put("t", json!({"durability": "fsync"}));
    for (text, is_flushed) in [("second", false), ("third", true)] {
        engine.append("t", [text]);
        engine.append("t", ["vouches for it"]);
        if is_flushed {
            engine.restart();
        }
        damage(engine.directory.path(), text);
        assert!(
            vault
                .run(&engine.directory, "backup --keep 1")
                .unwrap_err()
                .contains("no backup was made")
        );
    }
    assert_eq!(vault.restore("restore").data("t"), json!(["first"]));
}

#[test]
fn the_engine_backs_up_on_its_schedule_and_counts_failures() {
    let (data, directory) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    let start = |schedule| {
        spawn(
            &data,
            &[
                ("TOPICS_BACKUP_URL", &vault.url),
                ("TOPICS_BACKUP_SCHEDULE", schedule),
                ("TOPICS_BACKUP_KEEP", "1"),
            ],
        )
    };
    assert!(start("0 0 30 2 *").refusal().contains("never comes"));
    assert!(start("hourly").refusal().contains("--backup-schedule"));
    let mut engine = start("* * * * * *").ready();
    until("a pruned backup", || engine.output().contains("pruned=1"));
    engine.stop();

    let is_zero = |engine: &topics_testkit::Process, series: &str| {
        engine.call("GET /v0/metrics").send().text.contains(&format!("\n{series} 0\n"))
    };
    let mut engine = start("0 0 29 2 *").ready();
    until("the last backup's time", || !is_zero(&engine, "topics_backup_timestamp_seconds"));
    engine.stop();
    let engine = start("* * * * * *").ready();
    let store = directory.path();
    until("a file in its place", || {
        let _ = fs::remove_dir_all(store);
        fs::write(store, "").is_ok()
    });
    until("a failure", || !is_zero(&engine, "topics_backup_failures_total"));
    fs::remove_file(store).unwrap();
}

#[test]
fn bad_locations_are_refused_at_once() {
    let engine = Engine::start();
    for (url, cause) in [
        ("ftp://host/path", "s3://, gs://, az:// or a directory"),
        ("az://container", "AZURE_STORAGE_ACCOUNT_NAME"),
        ("gs://", "expected"),
        ("s3://bucket", "AWS_ACCESS_KEY_ID"),
        ("s3://", "expected"),
    ] {
        let said = Vault { url: url.into(), variables: Vec::new() }
            .run(&engine.directory, "backup")
            .unwrap_err();
        assert!(said.contains(cause), "{said}");
    }
    for (name, value) in [
        ("AWS_ENDPOINT_URL", "127.0.0.1:1"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1/a b"),
        ("AWS_ACCESS_KEY_ID", "a\nb"),
        ("AWS_SESSION_TOKEN", "a\nb"),
        ("AWS_REGION", "eu west"),
    ] {
        let variables = [
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("AWS_ACCESS_KEY_ID", "a"),
            ("AWS_SECRET_ACCESS_KEY", "b"),
            (name, value),
        ];
        let variables = variables.map(|(name, value)| (name, value.into())).into();
        let said = Vault { url: "s3://bucket".into(), variables }.run(&engine.directory, "backup");
        assert!(said.as_ref().unwrap_err().contains(name), "{said:?}");
    }
    let blank = TempDir::new().unwrap();
    assert!(
        outcome(&mut command(&blank, "restore --from absent")).unwrap_err().contains("\"absent\"")
    );
    outcome(&mut command(&blank, "restore --empty")).unwrap();
    assert!(
        Engine::in_directory(blank, &[]).append("t", [1])["first_seq"].as_u64() > Some(1 << 40)
    );
}

#[test]
fn a_backup_removes_the_draft_that_a_killed_one_left() {
    let (engine, directory) = (Engine::start(), TempDir::new().unwrap());
    let vault = Vault::at(&directory);
    vault.run(&engine.directory, "backup").unwrap();
    let id = vault.list()[0].split_whitespace().next().unwrap().to_owned();
    let draft = directory.path().join(id).join("piece#1");
    fs::write(&draft, "records").unwrap();
    vault.run(&engine.directory, "backup").unwrap();
    assert!(!draft.exists() && vault.list().len() == 2);
}

#[test]
fn a_restored_store_is_backed_up_without_waiting_for_the_schedule() {
    let (engine, place, volume) =
        (Engine::start(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let vault = Vault::at(&place);
    engine.append("t", [1]);
    vault.run(&engine.directory, "backup").unwrap();
    vault.run(&volume, "restore").unwrap();
    let on_leap_days =
        [("TOPICS_BACKUP_URL", &*vault.url), ("TOPICS_BACKUP_SCHEDULE", "0 0 29 2 *")];
    let _restored = spawn(&volume, &on_leap_days).ready();
    until("the new store's backup", || vault.list().len() == 2);
}
