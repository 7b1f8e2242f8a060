//! Damaged files, as readers and the engine's own commands see them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;
use topics_testkit::until;

use crate::harness::{Engine, GAP, command, outcome, pick};

pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Flips a bit where `text` stands, and returns the name of that file.
pub fn damage(directory: &Path, text: &str) -> String {
    let flip = |path: PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        let at = bytes.windows(text.len()).position(|it| it == text.as_bytes())?;
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
        Some(path.file_name()?.to_str()?.to_owned())
    };
    files_in(directory).into_iter().find_map(flip).unwrap()
}

#[test]
fn a_bad_block_is_named_by_a_read_the_scrub_and_verify_and_repaired_into_a_gap() {
    let mut engine = Engine::start();
    engine.append(
        "t",
        ["first", "second", "third"].map(|name| format!("{name}{}", "x".repeat(70_000))),
    );
    engine.append("other", [1]);
    let run = |engine: &Engine, words| outcome(&mut command(&engine.directory, words));
    assert!(run(&engine, "verify").unwrap_err().contains("another engine is using it"));
    engine.process.stop();
    assert!(run(&engine, "verify").unwrap().contains("Sound: 2 topics"));
    assert!(run(&engine, "repair").unwrap().contains("nothing to repair"));

    let file = damage(engine.directory.path(), "second");
    let names_it =
        |said: String| assert!(said.contains(&file) && said.contains("seqs 2 to 2"), "{said}");
    names_it(run(&engine, "verify").unwrap_err());
    engine.start_again();
    names_it(engine.post("t/diff", json!({"from_seq": 1})).fails(500, "corrupt"));
    assert_eq!(engine.data("other"), json!([1]));
    until("the scrub", || engine.metric("topics_corrupt_extents") == Some(1.0));

    engine.process.stop();
    assert!(run(&engine, "repair").unwrap().contains("Erasure does not reach"));
    assert!(run(&engine, "delete-set-aside").unwrap().contains("Deleted set-aside-"));
    assert!(
        files_in(engine.directory.path())
            .iter()
            .all(|it| !it.to_string_lossy().contains("set-aside"))
    );
    run(&engine, "verify").unwrap();
    engine.start_again();
    let (records, tombstones) = engine.read_all("t");
    assert_eq!((records.len(), pick(&tombstones[0], GAP)), (2, json!([2, 2, "corrupt", 1])));
}

#[test]
fn a_path_that_is_no_data_directory_is_refused_and_left_alone() {
    let empty = TempDir::new().unwrap();
    for words in ["verify", "repair", "delete-set-aside", "backup --url unused"] {
        assert!(outcome(&mut command(&empty, words)).unwrap_err().contains("not a data directory"));
    }
    assert!(files_in(empty.path()).is_empty());
}
