//! Finding engines: in a cluster, through the user's kubeconfig, or at a URL.

mod cluster;
mod engine;
mod port_forward;
mod tunnel;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

pub use self::cluster::{Cluster, refusal};
pub use self::engine::{Engine, Record, Role, patiently};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = crate::human::parse_name)]
    pub namespace: Option<String>,

    /// The kubeconfig context
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Use the engine or sidecar at this URL, and no cluster
    #[arg(long, global = true)]
    url: Option<String>,

    /// The API key for --url
    #[arg(long, global = true, env = "TOPICS_KEY", hide_env_values = true)]
    key: Option<String>,

    /// The certificate authority for an https --url
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub enum Place {
    Cluster(Cluster),
    Url(Engine),
}

impl Place {
    pub async fn find(target: &Target) -> Result<Place> {
        let Some(url) = &target.url else { return Cluster::find(target).await.map(Place::Cluster) };
        if target.namespace.is_some() || target.context.is_some() || target.kubeconfig.is_some() {
            bail!(
                "--url uses no cluster, so it goes with neither --namespace, --context nor --kubeconfig"
            );
        }
        let read = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
        let authority = target.ca_file.as_ref().map(read).transpose()?;
        Engine::at(url, target.key.as_deref(), authority.as_deref()).map(Place::Url)
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        match self {
            Place::Cluster(cluster) => Ok(cluster),
            Place::Url(_) => bail!("this command is about a cluster, so it takes no --url"),
        }
    }

    pub async fn engines(&self, everywhere: bool, role: Role) -> Result<Vec<Engine>> {
        match self {
            Place::Cluster(cluster) => cluster.engines(everywhere, role).await,
            Place::Url(engine) => Ok(vec![engine.clone()]),
        }
    }

    pub async fn holder(&self, topic: &str, role: Role) -> Result<Engine> {
        match self {
            Place::Cluster(cluster) => cluster.holder(topic, role).await,
            Place::Url(engine) => Ok(engine.clone()),
        }
    }
}
