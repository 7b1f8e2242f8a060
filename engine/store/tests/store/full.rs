//! A volume that fills, by the store's own doing or by something else's.

use topics_protocol::{ApiError, Durability, ErrorCode, Seq, TopicConfig};
use topics_store::{AppendError, Disk, Remove};

use crate::queues::{ack, claim, queue};
use crate::rig::Rig;
use crate::simulated::TestDisk;

fn with_topics() -> Rig {
    let rig = Rig::on(TestDisk::of_size(1 << 20), |options| options.block_bytes = 4096);
    rig.put("t", TopicConfig::of(Durability::Fsync));
    rig.put("q", queue(Durability::Disk, |_| {}));
    rig.append("q", 50);
    rig
}

fn fill_up(rig: &Rig) -> u64 {
    loop {
        match rig.try_append("t", 20) {
            Ok(_) => rig.store.commit().unwrap(),
            Err(AppendError::Backlog { .. }) => rig.store.flush().unwrap(),
            Err(error) => {
                assert_eq!(ApiError::from(error).code, ErrorCode::StorageFull);
                return rig.store.topic("t").unwrap().count;
            }
        }
    }
}

#[test]
fn a_full_store_still_acks_restarts_and_erases_and_a_delete_makes_room() {
    let mut rig = with_topics();
    let count = fill_up(&rig);
    assert!(rig.store.statistics().is_full && rig.disk.size_bytes() > 3 << 18);
    rig.cut_power();
    assert_eq!(ack(&rig, "q", "w", &claim(&rig, "q", "w", 50).0), 50);
    assert_eq!(rig.read_all("t", 0).records.len() as u64, count);

    let mut remove = Remove::default();
    (remove.above, remove.below) = (Seq(5), Some(Seq(count / 2)));
    let _removed = rig.store.remove("t", &remove).unwrap();
    rig.erase();
    rig.append("t", 1000);
}

#[test]
fn when_something_else_takes_the_last_byte_the_spare_keeps_the_store_going() {
    let mut rig = with_topics();
    rig.disk.fill(Some(0));
    // Nothing has seen it coming.
    rig.append("t", 1);
    assert_eq!(fill_up(&rig), 1);
    rig.cut_power();
    let mut changes = 0;
    while rig.store.delete_topic(&format!("absent-{changes}"), false).is_ok() {
        let _refused_in_the_end = rig.store.remove("t", &Remove::default());
        rig.store.commit().unwrap();
        changes += 1;
    }
    assert!(changes > 100 && rig.disk.space().unwrap().free_bytes > 0);
    rig.cut_power();

    rig.disk.fill(None);
    rig.store.sweep();
    rig.append("t", 1);
    assert_eq!(rig.store.topic("q").unwrap().count, 50);
}

#[test]
fn a_delete_makes_room_even_when_there_is_none_for_a_flush() {
    let mut rig = with_topics();
    rig.store.flush().unwrap();
    for _ in 0..10 {
        rig.append("t", 300);
        rig.store.flush().unwrap();
    }
    rig.append("q", 300);
    rig.store.commit().unwrap();
    rig.disk.fill(Some(0));
    rig.store.flush().unwrap_err();
    let _deleted = rig.store.delete_topic("t", false).unwrap();
    rig.store.flush().unwrap();
    rig.append("q", 1);
    rig.store.commit().unwrap();
    rig.cut_power();
    assert_eq!(rig.read_all("q", 0).records.len(), 351);
}

#[test]
fn a_backup_does_without_a_dead_file_that_a_full_volume_gave_up_but_not_without_a_live_one() {
    let rig = with_topics();
    rig.store.flush().unwrap();
    rig.append("t", 1);
    rig.store.flush().unwrap();
    rig.append("q", 1000);
    rig.store.commit().unwrap();
    rig.disk.fill(Some(0));
    let _deleted = rig.store.delete_topic("t", false).unwrap();
    rig.store.flush().unwrap_err();
    let left = Vec::from_iter(rig.disk.files(".data").into_keys());
    let [live] = &left[..] else { panic!("the dead file has not gone") };
    assert!(rig.back_up().unwrap().iter().any(|(name, _)| name == live));
    rig.disk.remove(live).unwrap();
    assert!(rig.back_up().unwrap_err().to_string().contains(live));
}

#[test]
fn removing_a_third_of_every_file_ends_the_refusals_without_waiting_for_erasure() {
    let rig = with_topics();
    let count = fill_up(&rig);
    for above in (0..count).step_by(100) {
        let mut remove = Remove::default();
        (remove.above, remove.below) = (Seq(above), Some(Seq(above + 34)));
        let _removed = rig.store.remove("t", &remove).unwrap();
    }
    while rig.store.flush_is_due() && rig.store.flush().is_ok() | rig.store.rewrite().unwrap() {}
    rig.append("t", 100);
}

#[test]
fn leases_that_are_never_settled_cannot_fill_the_reserve() {
    let rig = with_topics();
    rig.append("q", 1000);
    fill_up(&rig);
    let held = claim(&rig, "q", "w", 1000).0;
    rig.store.flush().unwrap();
    assert!(held.len() < 1000 && ack(&rig, "q", "w", &held) == held.len());
}
