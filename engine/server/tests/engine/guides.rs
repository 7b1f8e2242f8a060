//! Runs the commands in the guides.

use topics_testkit::{follow_blocks, shell_blocks};

use crate::harness::Engine;

fn follow(guide: &str) {
    let engine = Engine::start();
    follow_blocks(&shell_blocks(guide), engine.port());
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
