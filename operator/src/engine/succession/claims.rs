//! An engine's claims, one for each volume that it has had.
//!
//! They are also the record of a takeover. Making a successor's claim is the decision to start it,
//! and its annotations say on what terms. So a new leader finds every step that was taken.

use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use topics_protocol::archive::TakeOver;

use crate::cluster::Cluster;
use crate::names::{self, ENGINE_LABEL, MANAGED_BY, MANAGER};
use crate::verdict::{Step, Verdict};

/// A [`TakeOver`], on a successor's claim until its engine serves.
pub const TAKES_OVER: &str = "topics.dev/takes-over";
/// Why the successor was started.
pub const CAUSE: &str = "topics.dev/cause";
/// The node that the engine must keep off while it is on this claim.
pub const LEAVES_NODE: &str = "topics.dev/leaves-node";
/// The move from this claim that was given up, and is not tried again.
pub const FAILED_MOVE: &str = "topics.dev/failed-move";
/// On a claim that is never used again: [`SPENT`] or [`KEPT`].
pub const RETIRED: &str = "topics.dev/retired";
/// It holds nothing that the archive lacks, and is deleted.
pub const SPENT: &str = "spent";
/// It may hold records that were never shipped, so only a person deletes it.
pub const KEPT: &str = "kept";

pub struct Claims {
    api: Api<Claim>,
    first_name: String,
    /// Oldest first.
    all: Vec<(u32, Claim)>,
}

pub fn annotation<'a>(claim: &'a Claim, key: &str) -> Option<&'a str> {
    claim.annotations().get(key).map(String::as_str)
}

/// On what condition the claim's engine is still to take over, if it is.
pub fn pending_takeover(claim: &Claim) -> Option<TakeOver> {
    annotation(claim, TAKES_OVER)
        .map(|how| serde_json::from_value(how.into()).unwrap_or(TakeOver::Closed))
}

impl Claims {
    pub async fn find(cluster: &Cluster, namespace: &str, engine: &str) -> Step<Self> {
        let api = cluster.api::<Claim>(namespace);
        let first_name = names::of_engine(engine);
        let ours = ListParams::default()
            .labels(&format!("{MANAGED_BY}={MANAGER},{ENGINE_LABEL}={engine}"));
        let mut found = api.list(&ours).await?.items;
        // Someone else may have made the first, for a volume that already exists.
        if !found.iter().any(|claim| claim.name_any() == first_name) {
            found.extend(api.get_opt(&first_name).await?);
        }
        let number = |claim: &Claim| match claim.name_any().strip_prefix(&first_name)? {
            "" => Some(0),
            rest => rest.strip_prefix('.')?.parse().ok(),
        };
        let mut all =
            Vec::from_iter(found.into_iter().filter_map(|claim| Some((number(&claim)?, claim))));
        all.sort_by_key(|(number, _)| *number);
        Ok(Claims { api, first_name, all })
    }

    /// Those that are not retired, oldest first.
    pub fn in_use(&self) -> impl DoubleEndedIterator<Item = &Claim> {
        self.all.iter().map(|(_, claim)| claim).filter(|claim| annotation(claim, RETIRED).is_none())
    }

    /// The one that the pod is to run on.
    pub fn current(&self) -> Option<&Claim> {
        self.in_use().next_back()
    }

    /// The newest whose engine has served.
    pub fn established(&self) -> Option<&Claim> {
        self.in_use().rfind(|claim| pending_takeover(claim).is_none())
    }

    pub fn retired_as(&self, how: &str) -> impl Iterator<Item = &Claim> {
        let is_staying = |claim: &&Claim| claim.metadata.deletion_timestamp.is_none();
        self.all
            .iter()
            .map(|(_, claim)| claim)
            .filter(is_staying)
            .filter(move |claim| annotation(claim, RETIRED) == Some(how))
    }

    /// The current claim's name, or the one that the next claim will have.
    pub fn current_name(&self) -> String {
        self.current().map_or_else(
            || self.name_of(self.all.last().map_or(0, |(last, _)| last + 1)),
            Claim::name_any,
        )
    }

    fn name_of(&self, number: u32) -> String {
        if number == 0 { self.first_name.clone() } else { format!("{}.{number}", self.first_name) }
    }

    /// Adds a claim, which becomes the current one. `last_name` is the one that the pod last ran on,
    /// which may have gone. A pod that still has that name must not pass for the successor.
    pub async fn add(&mut self, mut claim: Value, last_name: Option<&str>) -> Step<()> {
        let last_used = last_name.and_then(|name| name.rsplit_once('.')?.1.parse().ok());
        let number = self.all.last().map(|(last, _)| *last).max(last_used).unwrap_or(0) + 1;
        claim["metadata"]["name"] = self.name_of(number).into();
        let claim = serde_json::from_value(claim).map_err(Verdict::unexpected)?;
        let parameters = PostParams { field_manager: Some(MANAGER.into()), dry_run: false };
        self.all.push((number, self.api.create(&parameters, &claim).await?));
        Ok(())
    }

    /// Sets an annotation, or removes it. It fails if the claim has changed since it was read.
    pub async fn annotate(&mut self, name: &str, key: &str, value: Option<&str>) -> Step<()> {
        for (_, claim) in self.all.iter_mut().filter(|(_, claim)| claim.name_any() == name) {
            let patch = json!({"metadata": {"resourceVersion": claim.resource_version(), "annotations": {key: value}}});
            *claim = self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    }

    pub async fn delete_spent(&self) -> Step<()> {
        for claim in self.retired_as(SPENT) {
            self.api.delete(&claim.name_any(), &DeleteParams::default()).await?;
        }
        Ok(())
    }
}
