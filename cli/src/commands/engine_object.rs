//! One TopicEngine, for the commands that ask the operator for something with an annotation.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use topics_crds::names::PAUSED;
use topics_crds::{DEFAULT_ENGINE, EngineStatus, TopicEngine};

use crate::human;
use crate::reach::{Cluster, refusal};

/// How often a command that waits looks at the status.
pub const LOOK_EVERY: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct EngineName {
    /// The TopicEngine
    #[arg(value_parser = human::parse_name, default_value = DEFAULT_ENGINE)]
    engine: String,
}

pub struct EngineObject {
    api: Api<TopicEngine>,
    pub name: String,
}

impl EngineName {
    pub fn within(self, cluster: &Cluster) -> EngineObject {
        EngineObject { api: cluster.api(), name: self.engine }
    }
}

impl EngineObject {
    pub async fn get(&self) -> Result<TopicEngine> {
        self.api.get(&self.name).await.map_err(refusal)
    }

    pub async fn status(&self) -> Result<EngineStatus> {
        Ok(self.get().await?.status.unwrap_or_default())
    }

    /// Sets an annotation, which the operator would not look at on a paused engine.
    pub async fn ask(&self, key: &str, value: &str) -> Result<()> {
        let is_paused = self.get().await?.annotations().get(PAUSED).is_some_and(|it| it == "true");
        ensure!(
            !is_paused,
            "TopicEngine {} is paused; remove its annotation {PAUSED} first",
            self.name
        );
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.api
            .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .map(drop)
            .map_err(refusal)
    }

    /// Removes the annotation, unless someone else has changed it since.
    pub async fn withdraw(&self, key: &str, value: &str) -> Result<()> {
        if self.get().await?.annotations().get(key).is_some_and(|it| it == value) {
            let patch = json!({"metadata": {"annotations": {key: null}}});
            self.api
                .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))
                .await
                .map_err(refusal)?;
        }
        Ok(())
    }
}

/// As in "VolumeLost: claim topics-default has gone".
pub fn describe(status: &EngineStatus) -> String {
    status.summary().map_or("not yet seen by the operator".into(), |it| {
        format!("{}: {}", it.reason, it.message)
    })
}
