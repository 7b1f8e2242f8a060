//! What `helm test` runs, in a pod with the sidecar: the whole way from a Topic to a tombstone.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::Method;
use clap::Parser;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use topics_crds::{Topic, TopicEngine};
use topics_service::tls;

use crate::cluster::Object;
use crate::controller::RETRY;
use crate::names;
use crate::owned::get_or_create;
use crate::verdict::Verdict;

const NAME: &str = "helm-test";
/// Inside Helm's own five minutes.
const PATIENCE: Duration = Duration::from_secs(240);

/// Makes an engine and a Topic named helm-test, uses them, and removes them with their claim.
#[derive(Parser)]
pub struct SelfTest {
    /// The sidecar
    #[arg(long, env = "TOPICS_URL")]
    url: String,
}

impl SelfTest {
    pub async fn run(self) -> Result<()> {
        let client = Client::try_default().await.context("cannot find the Kubernetes API")?;
        forget_store(&client).await?;
        let outcome = self.check(&client).await;
        let removed = [
            remove::<Topic>(&client, NAME).await,
            remove::<TopicEngine>(&client, NAME).await,
            remove::<PersistentVolumeClaim>(&client, &names::of_engine(NAME)).await,
            forget_store(&client).await,
        ];
        outcome
            .and(Result::from_iter(removed))
            .inspect(|()| println!("a Topic took records, and a reader got its tombstone"))
    }

    async fn check(&self, client: &Client) -> Result<()> {
        let topics = Api::<Topic>::default_namespaced(client.clone());
        let object = |spec| Ok(json!({"metadata": {"name": NAME}, "spec": spec}));
        get_or_create::<TopicEngine>(&Api::default_namespaced(client.clone()), NAME, || {
            // An archive would outlive the test, and the next one would find another store there.
            let metadata =
                json!({"name": NAME, "annotations": {topics_crds::DEFAULT_ARCHIVE: "false"}});
            Ok(json!({"metadata": metadata, "spec": {"storage": {"size": "1Gi"}}}))
        })
        .await
        .map_err(Verdict::into_error)?;
        get_or_create(&topics, NAME, || {
            object(json!({"engine": NAME, "retention": {"capRecords": 1}}))
        })
        .await
        .map_err(Verdict::into_error)?;
        let is_ready = |topic: Option<&Topic>| {
            topic.and_then(|it| it.status.as_ref()).is_some_and(|it| it.is("Ready"))
        };
        let ready = async {
            // It gives up at the first error of its watch.
            while await_condition(topics.clone(), NAME, is_ready).await.is_err() {
                sleep(RETRY).await;
            }
        };
        if timeout(PATIENCE, ready).await.is_err() {
            let status = topics.get(NAME).await?.status.unwrap_or_default();
            bail!(
                "the Topic is not Ready: {}",
                status.condition("Ready").map_or("the operator has not seen it", |it| &it.message)
            );
        }
        let api = topics_protocol::client::Client::new(&self.url, tls::client(None, None)?);
        let path = format!("/v0/topics/{NAME}");
        let written: Value = api
            .call(Method::POST, &path, Some(&json!({"records": [{"data": 1}, {"data": 2}]})))
            .await?;
        let page: Value = api.call(Method::POST, &format!("{path}/diff"), Some(&json!({}))).await?;
        ensure!(
            page["tombstone"]["gap_to"] == written["first_seq"] && page["records"][0]["data"] == 2,
            "a wrong page: {page}"
        );
        Ok(())
    }
}

async fn remove<K: Object>(client: &Client, name: &str) -> Result<()> {
    match Api::<K>::default_namespaced(client.clone()).delete(name, &DeleteParams::default()).await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => {
            deleted.map(drop).with_context(|| format!("cannot delete {} {name}", K::kind(&())))
        }
    }
}

/// Or the next run's blank volume would be taken for a loss.
async fn forget_store(client: &Client) -> Result<()> {
    let api = Api::<ConfigMap>::default_namespaced(client.clone());
    let patch = Patch::Merge(json!({"data": {NAME: null}}));
    match api.patch(names::STORES, &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        patched => patched.map(drop).context("cannot forget the test's store"),
    }
}
