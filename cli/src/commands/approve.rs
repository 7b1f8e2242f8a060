//! `approve`: lets a held change through, by setting the annotation that its status asks for.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;
use topics_crds::{APPROVE, RetentionPolicy, Topic};

use crate::human;
use crate::output::{self, Consent, Output, Status};
use crate::reach::{Cluster, refusal};

#[derive(clap::Args)]
pub struct Arguments {
    /// A Topic or, with --policy, a RetentionPolicy
    #[arg(value_parser = human::parse_name, value_name = "NAME")]
    topic: String,

    /// Approve a RetentionPolicy, for every Topic that it is held on
    #[arg(long)]
    policy: bool,

    #[command(flatten)]
    consent: Consent,
}

const UNSEEN: &str = "the operator has not yet priced its last change; try again in a moment";

pub async fn run(arguments: Arguments, cluster: &Cluster, output: Output) -> Result<Status> {
    let Arguments { topic: name, policy, consent } = arguments;
    let (title, token) = if policy {
        (format!("RetentionPolicy {name}"), approve_policy(cluster, &name, &consent).await?)
    } else {
        (
            format!("Topic {}/{name}", cluster.namespace),
            approve_topic(cluster, &name, &consent).await?,
        )
    };
    output.result(
        &json!({"object": title, "token": token}),
        format!("approved {title}, with the annotation {APPROVE}: {token}"),
    )
}

async fn approve_topic(cluster: &Cluster, name: &str, consent: &Consent) -> Result<String> {
    let topic = cluster.api::<Topic>().get(name).await.map_err(refusal)?;
    let status = topic
        .status
        .filter(|it| Some(it.observed_generation) == topic.metadata.generation)
        .context(UNSEEN)?;
    let hold = status.details.hold.with_context(|| format!("Topic {name} has no held change"))?;
    let age = human::ago(Some(hold.priced_at.0.as_millisecond() as u64));
    consent
        .ask(&format!("{}/{name}: {}, as of {age} ago. Approve?", cluster.namespace, hold.cost))?;
    annotate(cluster.api::<Topic>(), name, hold.token).await
}

async fn approve_policy(cluster: &Cluster, name: &str, consent: &Consent) -> Result<String> {
    let api = Api::<RetentionPolicy>::all(cluster.client.clone());
    let policy = api.get(name).await.map_err(refusal)?;
    let status = policy
        .status
        .filter(|it| Some(it.observed_generation) == policy.metadata.generation)
        .context(UNSEEN)?;
    let mut held = 0;
    for Topic { metadata, status, .. } in cluster.list::<Topic>(true).await? {
        if let Some(hold) = status
            .and_then(|it| it.details.hold)
            .filter(|it| it.policies.iter().any(|it| it == name))
        {
            output::note(format!(
                "{}/{}: {}",
                metadata.namespace.unwrap_or_default(),
                metadata.name.unwrap_or_default(),
                hold.cost
            ));
            held += 1;
        }
    }
    ensure!(held > 0, "RetentionPolicy {name} is held on no Topic");
    consent.ask(&format!(
        "Approve it for {}, and for any that it comes to cover?",
        human::count(held, "Topic")
    ))?;
    annotate(api, name, status.details.token.context(UNSEEN)?).await
}

/// A token stands for one change, so an edit since the question makes it useless, not harmful.
async fn annotate<K: Resource + Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    name: &str,
    token: String,
) -> Result<String> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {APPROVE: token}}}));
    api.patch(name, &PatchParams::default(), &patch).await.map_err(refusal).map(|_| token)
}
