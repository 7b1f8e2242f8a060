//! Each operation's failures.

use std::io;
use std::sync::Arc;

use topics_protocol::{Seq, WouldDrop};

use super::progress::Ticket;
use crate::platform::is_lost_sector;

const NEEDS_A_LOG: &str = "a reader who must catch up needs a log";

/// The disk failed, or holds something that it should not.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: Arc<io::Error> },
    #[error("{file} is corrupt: {problem}")]
    Corrupt { file: String, problem: String },
    #[error("the data is in format {found}, and this version reads up to {supported}: upgrade it")]
    NewerFormat { found: u32, supported: u32 },
    #[error(
        "the volume has {free_bytes} bytes free, and {needed_bytes} are needed: delete records, lower retention or grow it"
    )]
    Full { free_bytes: u64, needed_bytes: u64 },
    #[error(
        "a restore into this directory did not finish: run it again, with --empty if there is no backup"
    )]
    Restoring,
    #[error("{0}")]
    Refused(String),
    #[error("the store is closed")]
    Closed,
}

impl StorageError {
    pub(crate) fn corrupt(file: &str, problem: impl Into<String>) -> Self {
        StorageError::Corrupt { file: file.to_owned(), problem: problem.into() }
    }
}

pub(crate) trait During<T> {
    /// Says what was being done, and to which file.
    fn during(self, action: &'static str, file: &str) -> Result<T, StorageError>;

    /// As for a read, except that a sector which the drive has lost is corruption.
    fn reading(self, file: &str) -> Result<T, StorageError>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, file: file.into(), cause: cause.into() })
    }

    fn reading(self, file: &str) -> Result<T, StorageError> {
        match self {
            Err(error) if is_lost_sector(&error) => {
                Err(StorageError::corrupt(file, "the drive cannot read it"))
            }
            read => read.during("read", file),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AppendError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("a write needs at least one record")]
    Empty,
    #[error("the topic is at its {limit} of {max}, and its discard policy is reject")]
    Full { limit: &'static str, max: u64 },
    #[error("this write alone exceeds the topic's {limit} of {max}")]
    NeverFits { limit: &'static str, max: u64 },
    #[error("the engine is at its {limit} of {max}")]
    Throttled { limit: &'static str, max: u64 },
    #[error("the producer of this attempt has stopped waiting for it")]
    Abandoned,
    #[error(
        "the engine went away while it may have had these events, and they are never sent twice"
    )]
    MaybeDelivered,
    /// Writes are ahead of the disk. Try again once the ticket is due.
    #[error("writes are arriving faster than the disk takes them")]
    Backlog { flushed: Ticket, max: u64 },
    #[error(transparent)]
    Create(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigureError {
    #[error("a topic's type cannot be changed; delete it first")]
    TypeChanged,
    #[error("an events topic keeps nothing, so it takes no {0}: {NEEDS_A_LOG}")]
    NotForEvents(&'static str),
    #[error("dead_letter names an ephemeral or events topic, which would not keep its records")]
    EphemeralDeadLetter,
    #[error("the change would drop {} records, more than max_drop", .0.records)]
    DropsTooMuch(WouldDrop),
    #[error("the engine is at its max_topics of {max}")]
    TooManyTopics { max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeleteError {
    #[error("the topic holds {count} records")]
    NotEmpty { count: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error(
        "the topic is not a queue: name a group to work on a log, or use a topic of type queue"
    )]
    NotAQueue,
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error("the engine is at its max_leases of {max}: ack some jobs first")]
    TooManyLeases { max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    #[error("the topic does not exist")]
    TopicNotFound,
    #[error("group {0:?} does not exist")]
    NotFound(String),
    #[error("a queue has no groups, since an ack removes the job for everyone: use a log")]
    OnQueue,
    #[error("seq {seq} is above the topic's head of {head}")]
    AboveHead { seq: Seq, head: Seq },
    #[error("the engine is at its max_groups of {max}")]
    TooMany { max: u64 },
    #[error(transparent)]
    Config(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<ReadError> for GroupError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TopicNotFound => GroupError::TopicNotFound,
            ReadError::Storage(error) => error.into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RouterError {
    #[error("source and dest must be different topics")]
    SameEnds,
    #[error("topic {0:?} does not exist, and create_dest is false")]
    DestNotFound(String),
    /// The topics on the way round, beginning and ending with the source.
    #[error("the router would close a cycle; set allow_cycle if that is meant")]
    Cycle(Vec<String>),
    #[error("from_seq is above the source's head of {head}")]
    AboveHead { head: Seq },
    #[error("the router of this name has an end that this key does not cover")]
    Forbidden,
    #[error("the engine is at its max_routers of {max}")]
    TooMany { max: u64 },
    #[error(transparent)]
    Create(#[from] ConfigureError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    #[error("there is no such watch, or it has lapsed; make a new one")]
    NotFound,
    #[error("a watch opens only for the key that made it")]
    NotYours,
    #[error("the engine is at its {limit} of {max}")]
    TooMany { limit: &'static str, max: u64 },
    #[error(transparent)]
    Storage(#[from] StorageError),
}
