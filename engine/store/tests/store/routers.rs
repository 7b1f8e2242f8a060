//! Forwarding, and the requests that wait for it.

use topics_protocol::Durability::{Disk, Ephemeral, Fsync};
use topics_protocol::Reason::SourceTrim;
use topics_protocol::{Discard, Seq, TagMatch, TopicConfig};
use topics_store::{Append, Read};

use crate::rig::{Content, Rig, batch, config};

#[test]
fn a_source_trim_is_hidden_until_its_seq_is_safe() {
    let rig = Rig::new();
    rig.put("source", config(Fsync, |it| it.cap_records = 1));
    rig.put("dest", TopicConfig::of(Fsync));
    rig.route("source", "dest", |_| {});
    rig.append("source", 3);
    rig.store.forward();

    let (page, _) = rig.page("dest", Read::above(Seq(0))).unwrap();
    assert_eq!((page.tombstone, page.next_cursor, page.earliest_seq), (None, Seq(0), Seq(1)));
    assert_eq!(rig.store.gaps("dest").unwrap(), []);
    rig.store.commit().unwrap();
    let told = rig.read_all("dest", 0);
    assert_eq!((told.gaps, told.records.len()), (vec![(1, 1, SourceTrim)], 1));
}

#[test]
fn a_request_waits_for_every_hop_and_its_sync_but_not_for_a_paused_router() {
    let rig = Rig::new();
    rig.put("b", TopicConfig::of(Fsync));
    rig.put("c", config(Fsync, |it| (it.cap_records, it.discard) = (1, Discard::Reject)));
    rig.route("a", "b", |_| {});
    rig.route("b", "c", |_| {});
    rig.append("a", 2);

    let mut transit = rig.store.arrivals("c", None);
    for _hop in 0..2 {
        assert!(rig.store.still_in_transit(&mut transit).is_some());
        while rig.store.forward() {}
        assert!(rig.store.still_in_transit(&mut transit).is_some());
        rig.store.commit().unwrap();
    }
    assert!(rig.store.still_in_transit(&mut transit).is_none());
    assert_eq!((rig.store.topic("c").unwrap().count, rig.store.router("b>c").unwrap().lag), (1, 1));
}

#[test]
fn copies_into_ram_touch_no_file() {
    let rig = Rig::new();
    rig.put("a", TopicConfig::of(Ephemeral));
    rig.put("b", TopicConfig::of(Ephemeral));
    rig.route("a", "b", |_| {});
    let secret = batch(&[Content { data: "only in RAM".into(), ..Content::default() }]);
    let _appended = rig.store.append("a", Append::of(&secret)).unwrap();
    rig.forward();
    assert!(rig.read_all("b", 0).records.len() == 1 && !rig.disk.holds("only in RAM"));
}

#[test]
fn what_a_cycle_remembers_is_forgotten_once_no_copy_is_under_way() {
    let rig = Rig::new();
    rig.put("a", config(Disk, |it| it.cap_records = 20_000));
    for (source, dest) in [("a", "b"), ("b", "a")] {
        rig.route(source, dest, |it| {
            (it.allow_cycle, it.filter) = (true, Some(TagMatch::Equal("0".into())))
        });
    }
    let content =
        |n: u32| Content { data: "1".into(), tag: Some((n % 2).to_string()), ..Content::default() };
    let _appended = rig
        .store
        .append("a", Append::of(&batch(&Vec::from_iter((0..20_000).map(content)))))
        .unwrap();
    rig.forward();
    let manifest_bytes = || {
        rig.store.flush().unwrap();
        rig.disk.files("MANIFEST")["MANIFEST"].len()
    };
    let remembering = manifest_bytes();
    (0..8).for_each(|_| rig.store.sweep());
    assert!(manifest_bytes() + 8000 < remembering);
}

#[test]
fn a_router_pauses_at_the_engines_limit_and_goes_on_by_itself() {
    let rig = Rig::with(|options| options.max_total_bytes = 500);
    rig.route("a", "b", |_| {});
    rig.put("other", TopicConfig::of(Disk));
    rig.append("other", 3);
    rig.append("a", 2);
    rig.forward();
    assert!(rig.store.router("a>b").unwrap().paused.unwrap().contains("max_total_bytes"));
    let _deleted = rig.store.delete_topic("other", false).unwrap();
    rig.store.sweep();
    rig.forward();
    assert_eq!(
        (rig.store.router("a>b").unwrap().paused, rig.store.topic("b").unwrap().count),
        (None, 2)
    );
}
