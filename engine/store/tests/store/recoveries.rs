//! Topics and groups that are made after a recovery, and so may be lost ones coming back.

use topics_protocol::Durability::Fsync;
use topics_protocol::{GroupConfig, Reason, Seq, Start, TopicConfig};
use topics_store::{Clock, Configure, Creator, Pool};

use crate::queues::{claim, queue};
use crate::rig::{Rig, config};
use crate::simulated::TestDisk;

fn recovered() -> Rig {
    let mut rig = Rig::new();
    rig.disk = TestDisk::default();
    rig.directory().restore_nothing().unwrap();
    rig.reopen().unwrap();
    rig
}

fn knowing() -> Creator {
    let mut creator = Creator::default();
    creator.knows_it_is_new = true;
    creator
}

/// What the first claim of a group that is put now is told, its jobs, and its count of gaps.
fn first_claim(rig: &Rig, group: &str, start: Start, by: &Creator) -> (Option<Reason>, usize, u64) {
    let _put = rig.store.put_group_by(by, "t", group, GroupConfig::default(), start).unwrap();
    let (jobs, claimed) = claim(rig, Pool { topic: "t", group: Some(group) }, "w", 99);
    (claimed.tombstone.map(|it| it.reason), jobs.len(), rig.store.group("t", group).unwrap().gaps)
}

#[test]
fn a_queue_that_comes_back_is_charged_as_of_the_recovery() {
    let mut rig = recovered();
    let recovered_ms = rig.clock.now_ms() + 1;
    rig.clock.advance(3_600_000);
    rig.put("q", queue(Fsync, |_| {}));
    rig.cut_power();
    let loss = rig.store.topic("q").unwrap().queue_loss.unwrap();
    assert_eq!((loss.gaps, loss.last_loss_ts), (1, Some(recovered_ms)));
    assert_eq!(claim(&rig, "q", "w", 1).1.tombstone.unwrap().reason, Reason::Restored);
}

#[test]
fn a_group_is_told_unless_it_is_known_to_be_new_or_asks_to_skip_records() {
    let (rig, anyone) = (recovered(), Creator::UNKNOWN);
    rig.put("t", config(Fsync, |it| it.cap_records = 3));
    let told = Some(Reason::Restored);
    assert_eq!(first_claim(&rig, "at-the-head", Start::Latest, anyone), (told, 0, 1));
    rig.append("t", 2);
    assert_eq!(first_claim(&rig, "earliest", Start::Earliest, anyone), (told, 2, 1));
    assert_eq!(first_claim(&rig, "past-records", Start::Latest, anyone), (None, 0, 0));
    assert_eq!(first_claim(&rig, "new", Start::Earliest, &knowing()), (None, 2, 0));
    rig.append("t", 2);
    let with_evictions = (Some(Reason::Mixed), 3, 1);
    assert_eq!(first_claim(&rig, "late", Start::Earliest, anyone), with_evictions);
}

#[test]
fn a_topic_that_is_known_to_be_new_tells_only_a_reader_with_an_old_cursor() {
    let mut rig = recovered();
    let mut configure = Configure::to(TopicConfig::of(Fsync));
    configure.creator = knowing();
    let _made = rig.store.configure("t", configure).unwrap();
    rig.append("t", 1);
    rig.cut_power();
    assert_eq!(rig.read_all("t", 0).gaps, []);
    assert_eq!(first_claim(&rig, "g", Start::Earliest, Creator::UNKNOWN), (None, 1, 0));
    assert_eq!(rig.read_all("t", 7).gaps.len(), 1);
    assert!(rig.store.topic("t").unwrap().earliest_seq > Seq(1 << 40));
}
