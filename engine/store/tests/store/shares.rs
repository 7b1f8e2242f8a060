//! Whoever is alone gets all of a limit, and nobody takes the last of it from the others.

use topics_protocol::relay::Attempt;
use topics_protocol::sharing::Holder;
use topics_protocol::{Durability, GroupConfig, RouterConfig, Start, TopicConfig, WatchRequest};
use topics_store::{
    Append, AppendError, Claim, Configure, Creator, Cursors, Options, Pool, Route, Settle,
};

use crate::groups::join;
use crate::queues::{claim, queue};
use crate::rig::{Rig, batch, config, filler};
use crate::simulated::TestDisk;

/// How often `take` succeeds before it is refused.
fn until_refused(mut take: impl FnMut(u64) -> bool) -> u64 {
    (0..100_000).find(|number| !take(*number)).unwrap()
}

fn holder(rig: &Rig, limit: &str) -> Holder {
    rig.store.usages().into_iter().find(|it| it.limit == limit).unwrap().largest.unwrap().0
}

fn caller(name: &str) -> Creator {
    let mut creator = Creator::default();
    creator.name = Some(name.into());
    creator
}

type Limit = (&'static str, fn(&mut Options));

#[test]
fn a_caller_that_has_used_up_a_limit_leaves_some_for_the_next_even_across_a_restart() {
    type Make = fn(&Rig, Creator, &str) -> bool;
    let session: Make = |rig, creator, _| {
        let options = serde_json::from_str::<WatchRequest>(r#"{"topics": {}}"#).unwrap().options();
        rig.store.create_session_by(&creator, b"", options, Cursors::new()).is_ok()
    };
    let limits: [(Limit, Make); 5] = [
        (("max_topics", |it| it.max_topics = 2 + 90), |rig, creator, name| {
            let mut create = Configure::to(TopicConfig::default());
            create.creator = creator;
            rig.store.configure(name, create).is_ok()
        }),
        (("max_groups", |it| it.max_groups = 90), |rig, creator, name| {
            rig.store
                .put_group_by(&creator, "a", name, GroupConfig::default(), Start::Earliest)
                .is_ok()
        }),
        (("max_routers", |it| it.max_routers = 90), |rig, creator, name| {
            let mut route = Route::to(RouterConfig::between("a", "b"));
            route.creator = creator;
            rig.store.put_router(name, route, |_| true).is_ok()
        }),
        (("max_watch_sessions", |it| it.max_watch_sessions = 90), session),
        (("max_watch_session_bytes", |it| it.watch_session_bytes = 90 << 10), session),
    ];
    for ((limit, set), make) in limits {
        let mut rig = Rig::with(set);
        ["a", "b"].iter().for_each(|name| rig.put(name, TopicConfig::default()));
        let take = |rig: &Rig, who: &str, round| {
            until_refused(|number| make(rig, caller(who), &format!("{who}-{round}-{number}")))
        };
        assert_eq!(take(&rig, "hog", 0), 90, "{limit}");
        for round in 1..=2 {
            rig.store.commit().unwrap();
            rig.reopen().unwrap();
            assert_eq!(take(&rig, "hog", round), 0, "{limit}");
            rig.store.flush().unwrap();
        }
        assert_eq!(
            (take(&rig, "other", 0), holder(&rig, limit)),
            (10, Holder::Caller("hog".into()))
        );

        rig.clock.advance(600_000);
        rig.store.sweep();
        rig.clock.advance(600_000);
        rig.store.sweep();
        for name in rig.store.names("", None, 1000, |_| true) {
            let _deleted = rig.store.delete_topic(&name, false).unwrap();
        }
        assert!(rig.store.usages().iter().all(|it| it.largest.is_none()), "{limit}");
    }
}

#[test]
fn a_topic_that_has_used_up_a_limit_leaves_some_for_the_next() {
    let limits: [(Limit, Durability, [u64; 2]); 3] = [
        (("max_idempotency_keys", |it| it.max_idempotency_keys = 90), Durability::Disk, [90, 10]),
        (("max_total_bytes", |it| it.max_total_bytes = 9000), Durability::Disk, [90, 10]),
        (
            ("max_ephemeral_bytes", |it| it.ephemeral_bytes = 90_000),
            Durability::Ephemeral,
            [700, 70],
        ),
    ];
    for ((limit, set), class, least) in limits {
        let (rig, record) = (Rig::with(set), batch(&filler(1)));
        let taken = ["hog", "other"].map(|name| {
            rig.put(name, TopicConfig::of(class));
            until_refused(|number| {
                let (mut append, key) = (Append::of(&record), number.to_le_bytes());
                append.idempotency_key = Some(&key);
                rig.store.append(name, append).is_ok()
            })
        });
        assert!(
            taken[0] >= least[0] && (least[1]..taken[0] / 8).contains(&taken[1]),
            "{limit}: {taken:?}"
        );
        assert_eq!(holder(&rig, limit), Holder::Topic("hog".into()));
    }
}

#[test]
fn one_callers_sidecars_leave_receipts_for_anothers() {
    let (rig, record) = (Rig::with(|it| it.max_receipts = 90), batch(&filler(1)));
    rig.put("t", TopicConfig::default());
    let taken = [("hog", 0), ("other", 1000)].map(|(name, first)| {
        until_refused(|number| {
            let (mut append, creator) = (Append::of(&record), caller(name));
            let producer = u128::from(first + number);
            append.attempt =
                Some(Attempt { producer, number: 1, answered_below: 1, is_resend: false });
            append.creator = &creator;
            rig.store.append("t", append).is_ok()
        })
    });
    assert_eq!((taken, holder(&rig, "max_receipts")), ([90, 10], Holder::Caller("hog".into())));
}

#[test]
fn jobs_that_one_queue_has_put_off_leave_leases_for_other_queues_and_groups() {
    let mut rig = Rig::with(|it| it.max_leases = 1800);
    ["hog", "other"].iter().for_each(|name| rig.put(name, queue(Durability::Fsync, |_| {})));
    rig.put("log", TopicConfig::of(Durability::Fsync));
    ["hog", "other", "log"].iter().for_each(|name| _ = rig.append(name, 2000));
    let put_off = Vec::from_iter(claim(&rig, "hog", "w", 2000).0.iter().map(|job| (job.seq, None)));
    let nacked =
        rig.store.settle("hog", "w", &put_off, Settle::Nack { delay_ms: 3_600_000 }).unwrap();
    assert_eq!(nacked.done.len(), 1800);
    rig.store.commit().unwrap();
    rig.reopen().unwrap();

    assert!(rig.store.claim("hog", Claim::by("w"), |_, _| {}).is_err());
    let taken = ["abandoned", "live"].map(|group| {
        join(&rig, "log", group);
        claim(&rig, Pool { topic: "log", group: Some(group) }, "w", 2000).0.len()
    });
    assert_eq!((taken, claim(&rig, "other", "w", 50).0.len()), ([100, 11], 50));
    assert_eq!(holder(&rig, "max_leases"), Holder::Topic("hog".into()));
}

#[test]
fn a_topic_that_fills_the_volume_leaves_room_for_a_capped_neighbour() {
    for comes_first in [true, false] {
        let rig = Rig::on(TestDisk::of_size(8 << 20), |it| it.block_bytes = 4000);
        let add_neighbour =
            || rig.put("capped", config(Durability::Disk, |it| it.cap_records = 100));
        rig.put("hog", TopicConfig::of(Durability::Disk));
        comes_first.then(add_neighbour);
        let write = |name, count| loop {
            match rig.try_append(name, count) {
                Err(AppendError::Backlog { .. }) => rig.rest(),
                outcome => break outcome.is_ok(),
            }
        };
        until_refused(|_| write("hog", 20));
        (!comes_first).then(add_neighbour);
        for _ in 0..3000 {
            write("hog", 10);
            assert!(write("capped", 10), "{:?}", rig.store.statistics());
        }
        assert!(rig.store.statistics().is_full);
        assert_eq!(holder(&rig, "volume_bytes"), Holder::Topic("hog".into()));
    }
}

#[test]
fn only_the_topics_that_caused_a_backlog_wait_for_its_flush() {
    let rig = Rig::with(|it| it.flush_bytes = 100_000);
    ["source", "a", "b", "c", "other"]
        .iter()
        .for_each(|name| rig.put(name, TopicConfig::default()));
    rig.append("source", 1000);
    rig.store.flush().unwrap();
    rig.store.flush().unwrap();
    for dest in ["a", "b", "c"] {
        let mut route = Route::to(RouterConfig::between("source", dest));
        route.backfill_above = Some(topics_protocol::Seq::ZERO);
        let _routed = rig.store.put_router(dest, route, |_| true).unwrap();
    }
    rig.forward();
    assert!(matches!(rig.try_append("source", 1), Err(AppendError::Backlog { .. })));
    let taken = until_refused(|_| rig.try_append("other", 1).is_ok());
    assert!((150..250).contains(&taken), "{taken}");
}
