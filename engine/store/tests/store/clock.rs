//! Steps of the machine's clock.

use topics_protocol::Durability::Fsync;
use topics_store::{Append, Clock};

use crate::queues::{claim, queue};
use crate::rig::{Rig, batch, filler};

pub const YEAR_MS: i64 = 365 * 86_400_000;

fn is_repeat(rig: &Rig, key: &str) -> bool {
    let batch = batch(&filler(1));
    let mut append = Append::of(&batch);
    append.idempotency_key = Some(key.as_bytes());
    let appended = rig.store.append("q", append).unwrap();
    rig.store.commit().unwrap();
    appended.deduped
}

#[test]
fn a_brief_step_either_way_expires_nothing_early_and_leaves_nothing_behind() {
    for step_ms in [YEAR_MS, -YEAR_MS] {
        let rig = Rig::new();
        rig.put("q", queue(Fsync, |it| (it.ttl_ms, it.lease_ms) = (200_000, 1000)));
        assert!(!is_repeat(&rig, "before"));
        claim(&rig, "q", "a", 1);

        rig.clock.set_error(step_ms);
        rig.store.sweep();
        assert!(is_repeat(&rig, "before") && !is_repeat(&rig, "during"));
        assert_eq!(Vec::from_iter(claim(&rig, "q", "b", 9).0.iter().map(|it| it.seq.0)), [2]);
        rig.clock.set_error(0);

        rig.append("q", 1);
        let times = rig.read_all("q", 0).records.into_iter().map(|record| record.ts);
        assert_eq!(Vec::from_iter(times), [rig.clock.now_ms(); 3]);
        rig.clock.advance(1000);
        assert_eq!(claim(&rig, "q", "c", 9).0.len(), 3);
        rig.clock.advance(120_000);
        assert!(!is_repeat(&rig, "during"));
        rig.clock.advance(200_000);
        assert_eq!(rig.store.topic("q").unwrap().count, 0);
    }
}

#[test]
fn a_step_is_believed_once_it_has_lasted_ten_minutes_without_a_break() {
    let machine = Rig::new().clock;
    let engine = machine.of_engine();
    let error_after = |error_ms, seconds| {
        machine.set_error(error_ms);
        for _ in 0..seconds {
            engine.now_ms();
            machine.advance(1000);
        }
        engine.now_ms() as i64 - machine.now_ms() as i64
    };
    assert_eq!(error_after(5000, 590), 0);
    assert_eq!(error_after(0, 1), 0);
    assert_eq!(error_after(5000, 590), 0);
    assert_eq!(error_after(5000, 10), 5000);
}
