//! Keeping one entry's handler supplied, and passing its tombstones on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use topics_protocol::client::ClientError;
use topics_protocol::push::Push;
use topics_protocol::{ApiError, ErrorCode};

use super::Pusher;
use super::delivery::{Worker, ack_together};
use super::event::Event;
use super::handler::{Answer, Handler};
use super::pool::Pool;

/// No more is claimed while the records that are being delivered take this much.
const MAX_HELD_BYTES: usize = 16 << 20;
/// With this many tombstones that the handler has yet to accept, it is given no more records.
const MAX_WAITING_GAPS: usize = 64;
const RETRY: Duration = Duration::from_secs(1);
/// How long a stop waits for jobs to be given back.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub(super) async fn run(pusher: Arc<Pusher>, entry: Push) {
    let room = Arc::new(Semaphore::new(entry.concurrency));
    let (gaps, waiting_gaps) = mpsc::channel(MAX_WAITING_GAPS);
    let work = async {
        let mut last_problem = String::new();
        while let Err(error) = supply(&pusher, &entry, &room, &gaps).await {
            let problem = error.to_string();
            if problem != last_problem {
                tracing::warn!(topic = entry.topic, ?problem, "push delivery has to wait");
            }
            last_problem = problem;
            sleep(RETRY).await;
        }
        let _all_settled = room.acquire_many(entry.concurrency as u32).await;
    };
    tokio::select! {
        () = work => {}
        () = pass_gaps_on(&pusher, &entry, waiting_gaps) => {}
        () = async { pusher.stop.requested().await; sleep(STOP_GRACE).await } => {}
    }
}

/// Returns at the stop. After an error it is begun again, since the topic may be another by then.
async fn supply(
    pusher: &Arc<Pusher>,
    entry: &Push,
    room: &Arc<Semaphore>,
    gaps: &mpsc::Sender<Event>,
) -> Result<(), ClientError> {
    if pusher.stop.is_requested() {
        return Ok(());
    }
    let pool = Arc::new(Pool::open(&pusher.api_url, entry).await?);
    let namespace = (pusher.namespaces)(entry.topic.clone()).await;
    let namespace = namespace.ok_or_else(|| {
        ApiError::new(ErrorCode::EngineUnavailable, "the topic's namespace is not known")
    })?;
    let source = format!("/namespaces/{namespace}/topics/{}", entry.topic);
    let (acks, waiting_acks) = mpsc::unbounded_channel();
    tokio::spawn(ack_together(pool.clone(), waiting_acks));
    let mut cursor = pool.events_from;
    let worker = Arc::new(Worker::new(pusher.clone(), entry.clone(), pool.clone(), acks));
    loop {
        let mut places = tokio::select! {
            biased;
            () = pusher.stop.requested() => return Ok(()),
            places = until_room(pusher, &worker, room, gaps) => places,
        };
        let Some(places) = &mut places else { return Ok(()) };
        let taken = pool.take(places.num_permits(), cursor).await?;
        cursor = taken.next_from_seq;
        // Nothing else would show that an idle handler has gone, and a tombstone must not be taken for it then.
        if taken.claimed.is_empty() {
            worker.doubt_handler();
        }
        if let Some(tombstone) = taken.tombstone {
            let (from, to, reason) =
                (tombstone.gap_from.0, tombstone.gap_to.0, tombstone.reason.as_str());
            tracing::warn!(
                topic = entry.topic,
                group = entry.group,
                from,
                to,
                reason,
                "records were lost before they were delivered"
            );
            pusher.metrics.count_gap(entry);
            let _ = gaps.send(Event::of_gap(tombstone, &source)).await;
        }
        for job in taken.claimed {
            worker.begin(job, &source, places.split(1));
        }
    }
}

/// Takes every place that is free, once there is one and the handler can be given more.
async fn until_room(
    pusher: &Pusher,
    worker: &Worker,
    room: &Arc<Semaphore>,
    gaps: &mpsc::Sender<Event>,
) -> Option<OwnedSemaphorePermit> {
    let mut places = room.clone().acquire_owned().await.ok()?;
    drop(gaps.reserve().await);
    while pusher.held_bytes.load(Relaxed) > MAX_HELD_BYTES {
        sleep(Duration::from_millis(5)).await;
    }
    worker.until_wanted().await;
    places.merge(room.clone().try_acquire_many_owned(room.available_permits() as u32).ok()?);
    Some(places)
}

/// Each is sent until the handler accepts it.
async fn pass_gaps_on(pusher: &Pusher, entry: &Push, mut gaps: mpsc::Receiver<Event>) {
    let handler = Handler::on_port(entry.port);
    while let Some(gap) = gaps.recv().await {
        let Some(path) = &entry.gap_path else { continue };
        while !matches!(
            timeout(entry.timeout, handler.post(path, gap.clone(), &pusher.large_replies)).await,
            Ok(Answer::Done(_))
        ) {
            sleep(RETRY).await;
        }
    }
}
