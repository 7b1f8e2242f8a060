//! Runs the commands in the guides. A comment in a block is a part of that block's output.

use std::process::Command;

use crate::harness::Engine;

/// Older versions of curl have no `--json`.
const CURL: &str = r#"curl() {
  for word; do shift; [ "$word" = --json ] && set -- "$@" -H 'Content-Type: application/json' -d || set -- "$@" "$word"; done
  command curl -sS --fail --noproxy '*' "$@"
}"#;

fn follow(guide: &str) {
    let engine = Engine::start();
    let blocks = Vec::from_iter(
        guide.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0),
    );
    assert!(blocks.len() > 1);
    for block in blocks {
        let mut shell = Command::new("sh");
        shell.env("TOPICS_URL", format!("http://127.0.0.1:{}", engine.port()));
        let ran = shell.args(["-ec", &format!("{CURL}\n{block}")]).output().unwrap();
        assert!(ran.status.success(), "{block}{}", String::from_utf8_lossy(&ran.stderr));
        let output = String::from_utf8(ran.stdout).unwrap();
        for promised in block.lines().filter_map(|line| line.strip_prefix("# ")) {
            assert!(output.contains(promised), "{promised} is not in {output}");
        }
    }
}

#[test]
fn the_job_queue_guide_works_as_written() {
    follow(include_str!("../../../../docs/queues.md"));
}

#[test]
fn the_purging_guide_works_as_written() {
    let page = include_str!("../../../../docs/retention.md");
    follow(page.split_once("\n## Purging a tenant\n").unwrap().1);
}

#[test]
fn the_fan_out_guide_works_as_written() {
    follow(include_str!("../../../../docs/routers.md"));
}

#[test]
fn the_groups_guide_works_as_written() {
    follow(include_str!("../../../../docs/groups.md"));
}

#[test]
fn the_event_sourcing_guide_works_as_written() {
    follow(include_str!("../../../../docs/event-sourcing.md"));
}

#[test]
fn the_background_jobs_guide_works_as_written() {
    follow(include_str!("../../../../docs/background-jobs.md"));
}

#[test]
fn the_pipeline_guide_works_as_written() {
    follow(include_str!("../../../../docs/pipelines.md"));
}
