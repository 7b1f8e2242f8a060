//! How long a watch session lasts, and who may move it.

use topics_protocol::{Seq, WatchRequest};
use topics_store::{Cursors, SESSION_TTL_MS, SessionError};

use crate::rig::Rig;

pub fn create(rig: &Rig) -> Result<u128, SessionError> {
    let request: WatchRequest = serde_json::from_str(r#"{"topics": {}, "limit": 7}"#).unwrap();
    let cursors = Cursors::from([("t".into(), Some(Seq(1)))]);
    let (id, _) = rig.store.create_session(b"me", request.options(), cursors)?;
    rig.store.commit().unwrap();
    Ok(id)
}

#[test]
fn a_session_lapses_only_after_its_full_time_with_no_stream() {
    let mut rig = Rig::with(|options| options.max_watch_sessions = 1);
    let id = create(&rig).unwrap();
    let wait = |rig: &Rig, ms| {
        rig.clock.advance(ms as i64);
        rig.store.sweep();
        rig.store.statistics().watch_sessions
    };
    let stream = rig.store.find_session(id, b"me").unwrap().open();
    assert_eq!(wait(&rig, 2 * SESSION_TTL_MS), 1);
    drop(stream);
    assert_eq!(wait(&rig, SESSION_TTL_MS - 1), 1);
    assert!(matches!(create(&rig), Err(SessionError::TooMany { .. })));

    rig.cut_power();
    assert_eq!(
        (wait(&rig, SESSION_TTL_MS), wait(&rig, SESSION_TTL_MS - 1), wait(&rig, 1)),
        (1, 1, 0)
    );
    assert!(matches!(rig.store.find_session(id, b"me"), Err(SessionError::NotFound)));
    create(&rig).unwrap();
}

#[test]
fn only_the_latest_stream_moves_a_session_and_a_flush_keeps_where_it_is() {
    let mut rig = Rig::new();
    let id = create(&rig).unwrap();
    let [(old, _), (new, _)] = [(); 2].map(|()| rig.store.find_session(id, b"me").unwrap().open());
    new.sent("t", Some(Seq(5)));
    old.sent("t", Some(Seq(9)));
    rig.store.flush().unwrap();
    rig.cut_power();
    assert_eq!(rig.store.find_session(id, b"me").unwrap().cursors["t"], Some(Seq(5)));
    assert!(matches!(rig.store.find_session(id, b"you"), Err(SessionError::NotYours)));
}
