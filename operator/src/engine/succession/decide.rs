//! Whether to start a successor, and on what terms. All of it is pure.
//!
//! No record depends on getting this right: the archive's fence sees to that. A wrong decision costs
//! an outage, or a gap that readers are told of.

use topics_protocol::archive::TakeOver;

use super::nodes::NodeState;

/// What is known of one claim's volume.
#[derive(Clone, Debug, PartialEq)]
pub enum Volume {
    /// Its engine answers, or Kubernetes can attach it to another node, or it is not bound yet.
    Reachable,
    /// Only this node can use it.
    On { node: String, state: NodeState },
    /// The claim or its volume has gone.
    Gone,
    /// Another volume has continued its store.
    Behind,
}

impl Volume {
    /// Why its engine will never stop cleanly, if it will not.
    pub fn loss(&self) -> Option<String> {
        match self {
            Volume::On { node, state: NodeState::Gone(why) } => Some(format!("node {node} {why}")),
            Volume::Gone => Some("the volume has gone".into()),
            Volume::Behind => Some("another engine has continued the store in its archive".into()),
            _ => None,
        }
    }

    fn is_usable(&self) -> bool {
        matches!(self, Volume::Reachable | Volume::On { state: NodeState::Usable, .. })
    }

    fn node(&self) -> Option<String> {
        if let Volume::On { node, .. } = self { Some(node.clone()) } else { None }
    }
}

/// A successor that has been started, and does not serve yet.
#[derive(Clone, Debug)]
pub struct Pending {
    pub condition: TakeOver,
    pub volume: Volume,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    /// It has no volume yet, so it has fenced nobody.
    Unplaced,
    /// The same, and it has had long enough.
    Overdue,
    /// It may have put its fence, so there is no going back.
    Placed,
    /// Its engine has looked at the archive, and may not go on as it was told.
    Refused,
}

/// The archive, when the engine last answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Archive {
    Current,
    /// Incomplete, or far behind.
    Lagging,
    /// The engine had none, or another.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Sight {
    /// The last volume whose engine served.
    pub established: Volume,
    pub pending: Option<Pending>,
    /// Whether no node takes the pod.
    pub is_unschedulable: bool,
    /// Why a person wants the engine moved, and the node that it must then leave.
    pub wish: Option<(String, Option<String>)>,
    pub archive: Archive,
    pub is_automatic: bool,
    /// Whether a person has said to go on, whatever it costs.
    pub is_approved: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Stay,
    Start {
        condition: TakeOver,
        cause: String,
        leaves_node: Option<String>,
    },
    /// Let the pending successor do more.
    Allow(TakeOver),
    /// Give the pending successor up, and go back to the established volume.
    GoBack,
}

impl Sight {
    /// The most that a successor may do, given that the established volume is lost. `None` if nothing is
    /// safe: an archive that the engine was not seen to use may be stale, even though it ends in a clean stop.
    pub fn condition_after_loss(&self) -> Option<TakeOver> {
        match self.archive {
            Archive::Unknown => self.is_approved.then_some(TakeOver::Salvage),
            _ if self.is_approved => Some(TakeOver::Seize),
            // Whoever has continued the store may be serving it, perhaps in another cluster.
            _ if self.established == Volume::Behind => None,
            Archive::Current if self.is_automatic => Some(TakeOver::Force),
            // It is still worth a try, since the engine may have stopped cleanly.
            _ => Some(TakeOver::Closed),
        }
    }

    pub fn decide(&self) -> Action {
        let loss = self.established.loss();
        let Some(pending) = &self.pending else {
            let start =
                |condition, (cause, leaves_node)| Action::Start { condition, cause, leaves_node };
            return match loss {
                Some(cause) => self.condition_after_loss().map_or(Action::Stay, |condition| {
                    start(condition, (cause, self.established.node()))
                }),
                None if self.archive != Archive::Current => Action::Stay,
                None => self
                    .wish
                    .clone()
                    .or(self.stranded(&self.established))
                    .map_or(Action::Stay, |why| start(TakeOver::Closed, why)),
            };
        };
        let Pending { condition, progress, .. } = *pending;
        let is_fruitless = matches!(progress, Progress::Overdue | Progress::Refused)
            || progress == Progress::Unplaced && condition > TakeOver::Closed;
        let may_escalate = loss.is_some() || self.is_approved && progress == Progress::Refused;
        let is_drained = matches!(pending.volume, Volume::On { state: NodeState::Cordoned, .. });
        let own_loss = pending.volume.loss().map(|cause| (cause, pending.volume.node()));
        if is_fruitless && self.established.is_usable() {
            Action::GoBack
        } else if let Some(more) =
            self.condition_after_loss().filter(|more| may_escalate && *more > condition)
        {
            Action::Allow(more)
        } else if let Some((cause, leaves_node)) =
            own_loss.or(self.stranded(&pending.volume).filter(|_| is_drained))
        {
            Action::Start { condition, cause, leaves_node }
        } else {
            Action::Stay
        }
    }

    /// A drain, or a new node selector, leaves a pod that only its volume's node could take.
    fn stranded(&self, volume: &Volume) -> Option<(String, Option<String>)> {
        let Volume::On { node, state } = volume else { return None };
        let why = if *state == NodeState::Cordoned {
            "is being drained"
        } else {
            "no longer takes the pod"
        };
        self.is_unschedulable.then(|| (format!("node {node} {why}"), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEAD: NodeState = NodeState::Gone("is dead");

    fn on(state: NodeState) -> Volume {
        Volume::On { node: "a".into(), state }
    }

    fn decided(established: Volume, change: impl FnOnce(&mut Sight)) -> String {
        let mut sight = Sight {
            established,
            pending: None,
            is_unschedulable: false,
            wish: None,
            archive: Archive::Current,
            is_automatic: true,
            is_approved: false,
        };
        change(&mut sight);
        match sight.decide() {
            Action::Start { condition, .. } => format!("Start {condition:?}"),
            other => format!("{other:?}"),
        }
    }

    fn pending(condition: TakeOver, progress: Progress) -> impl FnOnce(&mut Sight) {
        move |sight| {
            sight.pending = Some(Pending { condition, volume: Volume::Reachable, progress })
        }
    }

    #[test]
    fn a_failover_needs_a_lost_node_a_current_archive_and_leave() {
        assert_eq!(decided(on(DEAD), |_| {}), "Start Force");
        assert_eq!(decided(Volume::Gone, |_| {}), "Start Force");
        assert_eq!(decided(on(NodeState::Usable), |_| {}), "Stay", "a crash on a healthy node");
        assert_eq!(decided(on(NodeState::Cordoned), |_| {}), "Stay", "a cordon evicts nothing");
        assert_eq!(decided(on(DEAD), |it| it.archive = Archive::Lagging), "Start Closed");
        assert_eq!(decided(on(DEAD), |it| it.is_automatic = false), "Start Closed");
        let approved = |it: &mut Sight| {
            it.archive = Archive::Lagging;
            it.is_approved = true;
        };
        assert_eq!(decided(on(DEAD), approved), "Start Seize");
        assert_eq!(
            decided(on(NodeState::Usable), approved),
            "Stay",
            "an approval harms no healthy engine"
        );
    }

    #[test]
    fn a_store_that_someone_else_has_continued_is_taken_back_only_by_a_person() {
        assert_eq!(decided(Volume::Behind, |_| {}), "Stay");
        assert_eq!(decided(Volume::Behind, |it| it.is_approved = true), "Start Seize");
    }

    #[test]
    fn a_handover_needs_a_current_archive_and_a_volume_that_cannot_follow() {
        assert_eq!(
            decided(on(NodeState::Cordoned), |it| it.is_unschedulable = true),
            "Start Closed"
        );
        assert_eq!(decided(Volume::Reachable, |it| it.is_unschedulable = true), "Stay");
        assert_eq!(
            decided(Volume::Reachable, |it| it.wish = Some(Default::default())),
            "Start Closed"
        );
        let lagging = |it: &mut Sight| {
            it.wish = Some(Default::default());
            it.archive = Archive::Lagging;
        };
        assert_eq!(decided(Volume::Reachable, lagging), "Stay");
    }

    #[test]
    fn a_successor_is_given_up_only_before_its_fence_and_forced_only_once_the_node_is_lost() {
        use Progress::{Overdue, Placed, Refused, Unplaced};
        use TakeOver::{Closed, Force};
        for (state, condition, progress, expected) in [
            (NodeState::Usable, Closed, Unplaced, "Stay"),
            (NodeState::Usable, Closed, Overdue, "GoBack"),
            (NodeState::Usable, Closed, Refused, "GoBack"),
            (NodeState::Usable, Closed, Placed, "Stay"),
            (NodeState::Cordoned, Closed, Refused, "Stay"),
            (DEAD, Closed, Placed, "Allow(Force)"),
            (NodeState::Usable, Force, Unplaced, "GoBack"),
            (NodeState::Unsure, Force, Unplaced, "Stay"),
            (NodeState::Usable, Force, Placed, "Stay"),
        ] {
            assert_eq!(
                decided(on(state), pending(condition, progress)),
                expected,
                "{state:?} {condition:?} {progress:?}"
            );
        }
    }

    #[test]
    fn an_archive_that_was_not_seen_in_use_is_only_ever_salvaged() {
        assert_eq!(decided(on(DEAD), |it| it.archive = Archive::Unknown), "Stay");
        let approved = |it: &mut Sight| {
            it.archive = Archive::Unknown;
            it.is_approved = true;
        };
        assert_eq!(decided(on(DEAD), approved), "Start Salvage");
    }

    #[test]
    fn an_approval_that_was_never_needed_forces_no_drain() {
        let drained = |it: &mut Sight| {
            it.is_unschedulable = true;
            it.is_approved = true;
        };
        assert_eq!(decided(on(NodeState::Cordoned), drained), "Start Closed");
    }
}
