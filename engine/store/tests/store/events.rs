//! Topics of type `events`, and what they hold for their listeners.

use topics_protocol::{Durability, Reason, Seq, TopicType};
use topics_store::AppendError;

use crate::rig::{Rig, config};

fn with_events(rig: Rig, names: &[&str]) -> Rig {
    names
        .iter()
        .for_each(|name| rig.put(name, config(Durability::Disk, |it| it.kind = TopicType::Events)));
    rig
}

#[test]
fn a_reader_that_comes_back_too_late_for_the_rest_of_its_page_is_told() {
    let rig = with_events(Rig::new(), &["e"]);
    let listener = rig.store.listen("e", Seq::ZERO).unwrap();
    rig.append("e", 9);
    listener.reach(Seq(4));
    rig.store.expect_back("e", listener);
    rig.clock.advance(5000);
    rig.store.sweep();
    let back = rig.store.listen("e", Seq(4)).unwrap();
    assert_eq!(rig.read_all("e", back.cursor().0).gaps, [(5, 9, Reason::Cap)]);
    assert_eq!(rig.store.listen("e", Seq(4)).unwrap().cursor(), Seq(9));
}

#[test]
fn stalled_listeners_stay_within_the_budget_and_stop_no_small_write() {
    let names = ["a", "b", "c"];
    let rig = with_events(Rig::with(|options| options.event_bytes = 20_000), &names);
    let _stalled = names.map(|name| rig.store.listen(name, Seq::ZERO));
    for name in names.iter().cycle().take(3000) {
        rig.append(name, 1);
        assert!(rig.store.statistics().event_bytes < 20_000);
    }
    rig.append("a", 300);
    assert!(matches!(
        rig.try_append("b", 300),
        Err(AppendError::Throttled { limit: "max_event_bytes", .. })
    ));
    rig.append("b", 1);
}

#[test]
fn neither_idleness_nor_a_crash_makes_a_later_write_touch_the_disk() {
    let mut rig = with_events(Rig::new(), &["e"]);
    let mut last = rig.append("e", 1).last_seq;
    for stop in [|_: &mut Rig| {}, Rig::cut_power] {
        stop(&mut rig);
        rig.rest();
        rig.disk.fail_after(Some(0));
        let appended = rig.try_append("e", 100_000).unwrap();
        assert!(
            !appended.ticket.waits() && appended.first_seq > last && !rig.store.synced().waits()
        );
        last = appended.last_seq;
        rig.disk.fail_after(None);
    }
}
