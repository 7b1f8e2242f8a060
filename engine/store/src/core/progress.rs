//! How callers wait. A [`Ticket`] stands for disk work, and a [`Change`] for news on a topic.
//!
//! The work happens whether or not anybody waits for it, so dropping either one undoes nothing.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use tokio::sync::watch;

use super::error::StorageError;
use super::state::State;
use super::store::Store;
use crate::format::Position;

#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub synced: Position,
    pub flushed: Position,
    pub erased: Option<Position>,
    pub archived: Position,
    /// How often files have been offloaded.
    pub offloads: u64,
    pub failure: Option<StorageError>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Milestone {
    Synced(Position),
    Flushed(Position),
    Erased(Position),
    Archived(Position),
    FlushedAndArchived(Position, Position),
    Offloads(u64),
}

impl Milestone {
    fn outcome(self, progress: &Progress) -> Option<Result<(), StorageError>> {
        let reached = match self {
            Milestone::Synced(position) => progress.synced >= position,
            Milestone::Flushed(position) => progress.flushed >= position,
            Milestone::Erased(position) => progress.erased >= Some(position),
            Milestone::Archived(position) => progress.archived >= position,
            Milestone::FlushedAndArchived(flushed, archived) => {
                progress.flushed >= flushed && progress.archived >= archived
            }
            Milestone::Offloads(count) => progress.offloads >= count,
        };
        if reached { Some(Ok(())) } else { progress.failure.clone().map(Err) }
    }
}

/// Stands for disk work that must finish before a caller may be answered.
#[derive(Debug)]
#[must_use = "nothing may be acknowledged until its ticket is due"]
pub struct Ticket(Option<(Milestone, watch::Receiver<Progress>)>);

impl Ticket {
    /// For a change that waits for nothing.
    pub const DUE: Ticket = Ticket(None);

    pub(crate) fn new(milestone: Milestone, progress: &watch::Sender<Progress>) -> Self {
        Ticket(Some((milestone, progress.subscribe())))
    }

    /// Whether the work was still to be done when the ticket was issued.
    pub fn waits(&self) -> bool {
        self.0.is_some()
    }

    /// Whether it waits for the archive, and not only for the disk.
    pub fn waits_for_archive(&self) -> bool {
        matches!(self.0, Some((Milestone::Archived(_) | Milestone::FlushedAndArchived(..), _)))
    }

    /// How the work ended, if it has.
    pub fn outcome(&self) -> Option<Result<(), StorageError>> {
        match &self.0 {
            Some((milestone, progress)) => milestone.outcome(&progress.borrow()),
            None => Some(Ok(())),
        }
    }

    pub async fn due(&mut self) -> Result<(), StorageError> {
        let Some((milestone, progress)) = &mut self.0 else { return Ok(()) };
        let reached = progress.wait_for(|progress| milestone.outcome(progress).is_some()).await;
        let outcome = reached.ok().and_then(|progress| milestone.outcome(&progress));
        outcome.unwrap_or(Err(StorageError::Closed))
    }
}

impl Store {
    pub(crate) fn ticket(&self, milestone: Milestone) -> Ticket {
        Ticket::new(milestone, self.relayed.get().unwrap_or(&self.progress))
    }

    /// Spawn this, to have tickets woken from inside the runtime. A sync then crosses threads once,
    /// where it would cross for each waiter and, on a shared core, switch to it and back.
    pub async fn wake_tickets(self: Arc<Self>) {
        let mut progress = self.progress.subscribe();
        let relayed = self.relayed.get_or_init(Default::default);
        loop {
            relayed.send_replace(progress.borrow_and_update().clone());
            if progress.changed().await.is_err() {
                return;
            }
        }
    }

    /// A ticket for all that has been logged so far.
    pub(crate) fn sync_ticket(&self, state: &mut State) -> Ticket {
        let position = state.request_sync();
        if position > state.log.synced {
            self.ticket(Milestone::Synced(position))
        } else {
            Ticket::DUE
        }
    }

    /// Due when all that any reader has seen so far is synced.
    pub fn synced(&self) -> Ticket {
        self.sync_ticket(&mut self.lock())
    }

    pub(crate) fn ticket_at(&self, milestone: Option<Milestone>) -> Ticket {
        milestone.map_or(Ticket::DUE, |milestone| self.ticket(milestone))
    }
}

/// Resolves once a topic has something new for a reader at its head, or is deleted.
#[derive(Debug)]
pub struct Change(watch::Receiver<()>, Option<watch::Receiver<()>>);

impl Change {
    /// Resolves at whichever of the two comes first.
    pub(crate) fn or(self, other: Change) -> Change {
        Change(self.0, Some(other.0))
    }

    pub async fn happened(mut self) {
        // The signal is the sender being dropped.
        match &mut self.1 {
            Some(other) => _ = select(pin!(self.0.changed()), pin!(other.changed())).await,
            None => _ = self.0.changed().await,
        }
    }
}

/// The readers waiting on one topic. It costs a write nothing while there are none.
#[derive(Debug, Default)]
pub(crate) struct Waiters(Option<watch::Sender<()>>);

impl Waiters {
    pub fn join(&mut self) -> Change {
        Change(self.0.get_or_insert_default().subscribe(), None)
    }

    pub fn any(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| sender.receiver_count() > 0)
    }

    pub fn wake(&mut self) {
        self.0 = None;
    }
}
