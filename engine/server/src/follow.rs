//! Following topics, for a watch or a WebSocket. It holds only cursors: a page is read when the
//! client is ready for it, so a slow client lags in the log.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use topics_protocol::{ApiError, Consistency, Seq, WatchOptions};
use topics_store::{Listener, Page, Read, ReadError, Ticket};

use crate::caller::Caller;
use crate::piece::{Load, Packing};
use crate::render::{Parts, RecordList};

/// How soon a topic that could not be read is tried again.
const RETRY: Duration = Duration::from_secs(5);

/// How often a watch looks for a topic that it waits for.
const LOOK_FOR_TOPIC: Duration = Duration::from_millis(100);

pub(crate) enum Notice {
    /// Each of these holds a JSON object.
    Tombstone(Vec<u8>),
    Records(Vec<u8>),
    CaughtUp(Vec<u8>),
    Deleted(Vec<u8>),
    Failed(ApiError),
    /// The cursor passed records that are not to be sent.
    Moved,
}

/// What one page of a topic comes to: each notice, with the cursor after it.
pub(crate) struct Update {
    pub topic: Arc<str>,
    pub notices: Vec<(Notice, Option<Seq>)>,
    /// Of its records.
    pub load: Load,
}

struct Followed {
    cursor: Seq,
    options: Arc<WatchOptions>,
    /// Of the last page.
    life: Option<u64>,
    head_seq: Seq,
    at_head: bool,
    /// Whether the client was on a deleted topic of this name, even if only at 0.
    is_replaced: bool,
    /// For strong consistency: no seq up to here needs a sync.
    synced_through: Seq,
    waiting: Option<AbortHandle>,
    /// On an `events` topic.
    listener: Option<Listener>,
}

pub(crate) struct Follower {
    caller: Caller,
    topics: BTreeMap<Arc<str>, Followed>,
    /// Each topic is in one of these two.
    ready: VecDeque<Arc<str>>,
    waiting: FuturesUnordered<Abortable<BoxFuture<'static, Arc<str>>>>,
    unsynced: Option<(Update, Ticket)>,
}

impl Follower {
    pub fn new(caller: Caller) -> Self {
        Follower {
            caller,
            topics: Default::default(),
            ready: Default::default(),
            waiting: Default::default(),
            unsynced: None,
        }
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.keys()
    }

    /// Starts following a topic, or starts it over. An `events` topic is followed from its head, so
    /// this returns the cursor.
    pub fn add(&mut self, topic: Arc<str>, cursor: Seq, options: Arc<WatchOptions>) -> Seq {
        self.remove(&topic);
        let listener = self.caller.store.listen(&topic, Seq::ZERO);
        let cursor = listener.as_ref().map_or(cursor, Listener::cursor);
        let life = listener.as_ref().map(|listener| listener.life);
        let followed = Followed {
            cursor,
            options,
            life,
            head_seq: Default::default(),
            at_head: Default::default(),
            synced_through: Default::default(),
            waiting: Default::default(),
            listener,
            is_replaced: false,
        };
        self.ready.push_back(topic.clone());
        self.topics.insert(topic, followed);
        cursor
    }

    /// The client is told by a tombstone, or of the deletion if the successor is an `events` topic.
    pub fn mark_replaced(&mut self, topic: &str) {
        if let Some(followed) = self.topics.get_mut(topic) {
            followed.is_replaced = true;
            followed.life = followed.life.map(|life| !life);
        }
    }

    pub fn remove(&mut self, topic: &str) {
        self.unsynced.take_if(|(update, _)| *update.topic == *topic);
        if let Some(followed) = self.topics.remove(topic) {
            followed.waiting.iter().for_each(AbortHandle::abort);
            self.ready.retain(|ready| **ready != *topic);
        }
    }

    /// Waits for something to tell. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Update, ApiError> {
        loop {
            if let Some((_, ticket)) = &mut self.unsynced {
                ticket.due().await?;
            }
            if let Some((update, _)) = self.unsynced.take() {
                return Ok(update);
            }
            // Topics take turns, so that one's backlog holds up no other.
            while let Some(Some(woken)) = self.waiting.next().now_or_never() {
                self.ready.extend(woken);
            }
            tokio::task::consume_budget().await;
            match self.ready.pop_front() {
                Some(topic) => self.read(topic),
                None => match self.waiting.next().await {
                    Some(woken) => self.ready.extend(woken),
                    None => std::future::pending().await,
                },
            }
        }
    }

    fn read(&mut self, topic: Arc<str>) {
        let store = &self.caller.store;
        let Some(followed) = self.topics.get_mut(&topic) else { return };
        if followed.is_awaited() {
            followed.take_listener(store.listen(&topic, Seq::ZERO));
        }
        let options = followed.options.clone();
        let mut read = Read::above(followed.cursor);
        let mut packing = Packing::of(&self.caller, &topic);
        (read.limit, read.max_bytes) = packing.fit(options.limit, options.max_batch_bytes);
        read.skip_nodes = &options.nodes;
        read.tag = options.tag.as_ref();
        read.follow = true;
        read.had_position |= followed.is_replaced;
        let parts = Parts {
            data: options.include_data,
            meta: options.include_meta,
            tag: options.include_tags,
        };
        let mut records = RecordList::new(parts);
        let page = store
            .read(&topic, read, |seq, ts, record| records.push(seq, ts, packing.pack(seq, record)));
        let load = packing.finish(records.size_bytes());

        let mut needs_sync = false;
        let (notices, wait) = match page {
            Ok(mut page) if *followed.life.get_or_insert(page.life) == page.life => {
                let notices = followed.tell(&topic, &page, records);
                needs_sync = options.consistency == Consistency::Strong
                    && page.next_cursor > followed.synced_through;
                if needs_sync {
                    followed.synced_through = page.head_seq;
                }
                // An `events` topic must keep a record that is still to be read again. The next page,
                // which comes only after this one has been sent, lets it go.
                let is_done = !load.leaves_data_out();
                followed
                    .listener
                    .iter()
                    .filter(|_| is_done)
                    .for_each(|it| it.reach(page.next_cursor));
                let change = page.change.take().filter(|_| page.caught_up() && is_done);
                let turns = &self.caller.app.turns;
                (notices, change.map(|change| turns.clone().after(page.life, change).boxed()))
            }
            Err(ReadError::TopicNotFound) if followed.is_awaited() => {
                (Vec::new(), Some(tokio::time::sleep(LOOK_FOR_TOPIC).boxed()))
            }
            Ok(_) | Err(ReadError::TopicNotFound) => {
                let head_seq =
                    store.deleted_head(&topic).unwrap_or_default().max(followed.head_seq);
                let fields = json!({"topic": topic, "head_seq": head_seq, "reason": "deleted"});
                self.topics.remove(&topic);
                let notices = vec![(Notice::Deleted(object(&fields)), None)];
                let ticket = store.settled(&topic);
                self.unsynced = Some((Update { topic, notices, load }, ticket));
                return;
            }
            Err(error) => {
                let notices = vec![(Notice::Failed(error.into()), Some(followed.cursor))];
                (notices, Some(tokio::time::sleep(RETRY).boxed()))
            }
        };
        if !notices.is_empty() {
            let ticket = if needs_sync { store.synced() } else { Ticket::DUE };
            self.unsynced = Some((Update { topic: topic.clone(), notices, load }, ticket));
        }
        self.read_again(topic, wait);
    }

    /// Gives the topic another turn, once `wait` is over if there is one.
    fn read_again(&mut self, topic: Arc<str>, wait: Option<BoxFuture<'static, ()>>) {
        let Some((wait, followed)) = wait.zip(self.topics.get_mut(&topic)) else {
            return self.ready.push_back(topic);
        };
        let (waiting, handle) = abortable(wait.map(|()| topic).boxed());
        followed.waiting = Some(handle);
        self.waiting.push(waiting);
    }
}

fn object(fields: &Value) -> Vec<u8> {
    fields.to_string().into_bytes()
}

impl Followed {
    /// Whether it has never seen its topic, and is to wait for it.
    fn is_awaited(&self) -> bool {
        self.options.wait_for_topic && self.life.is_none() && self.cursor == Seq::ZERO
    }

    /// An awaited topic may turn out to be of `events`, and keep nothing for a reader that it does not know of.
    fn take_listener(&mut self, listener: Option<Listener>) {
        self.cursor = listener.as_ref().map_or(Seq::ZERO, Listener::cursor);
        self.listener = listener;
    }

    /// Moves the cursor over a page.
    fn tell(
        &mut self,
        topic: &str,
        page: &Page,
        records: RecordList,
    ) -> Vec<(Notice, Option<Seq>)> {
        let mut notices = Vec::new();
        let mut from_seq = self.cursor;
        let Page { next_cursor: to_seq, head_seq, .. } = *page;
        if let Some(tombstone) = page.tombstone {
            let mut fields = json!(tombstone);
            fields["topic"] = json!(topic);
            from_seq = tombstone.earliest_seq.previous();
            notices.push((Notice::Tombstone(object(&fields)), Some(from_seq)));
        }
        if page.records > 0 {
            let mut records = records.close();
            // Writing into memory cannot fail, and a topic's name needs no escapes.
            let _ = write!(
                records,
                r#","topic":"{topic}","from_seq":{from_seq},"to_seq":{to_seq},"head_seq":{head_seq}}}"#
            );
            notices.push((Notice::Records(records), Some(to_seq)));
        } else if to_seq != from_seq {
            notices.push((Notice::Moved, Some(to_seq)));
        }
        if page.caught_up() && !self.at_head {
            let fields = json!({"topic": topic, "head_seq": head_seq});
            notices.push((Notice::CaughtUp(object(&fields)), Some(to_seq)));
        }
        self.cursor = to_seq;
        self.head_seq = head_seq;
        self.at_head = page.caught_up();
        notices
    }
}
