use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use topics_engine::{Engine, Settings};
use topics_protocol::TopicConfig;
use topics_store::{Configure, Store};

use crate::manifests::{self, Declared, Manifests};

#[derive(clap::Args)]
pub struct Arguments {
    /// A manifest, a directory of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    // Read first, so that a mistake in a manifest touches no data.
    let manifests = manifests::read(&arguments.paths)?;
    let engine = Engine::bind(arguments.settings).await?;
    let (address, needs_key) = (engine.address(), engine.needs_key());
    let prepare = |store: &Store| {
        apply(store, &manifests.topics)?;
        // A closed pipe is no reason to stop serving.
        let _ = std::io::stdout().write_all(welcome(&manifests, address, needs_key).as_bytes());
        Ok(())
    };
    engine.run(prepare).await
}

fn apply(store: &Store, topics: &[Declared]) -> Result<()> {
    for Declared { name, config, origin } in topics {
        let done = store.configure(name, Configure::to(config.clone()));
        let dropped = done.with_context(|| format!("{origin}: Topic {name}"))?.would_drop.records;
        if dropped > 0 {
            eprintln!("{name}: the new retention evicted {dropped} records");
        }
    }
    // Covers every ticket above.
    Ok(store.flush()?)
}

fn welcome(manifests: &Manifests, mut address: SocketAddr, needs_key: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let mut lines = vec![format!("topics is running at http://{address}; Ctrl-C stops it.\n")];
    let width = manifests.topics.iter().map(|topic| topic.name.len()).max().unwrap_or(0);
    for Declared { name, config, .. } in &manifests.topics {
        lines.push(format!("  {name:width$}  {}", describe(config)));
    }
    if !manifests.skipped.is_empty() {
        let kinds =
            Vec::from_iter(manifests.skipped.iter().map(|kind| kind.escape_debug().to_string()));
        lines.push(format!("  (skipped: {})", kinds.join(", ")));
    }
    let topic = manifests.topics.first().map_or("demo", |topic| &topic.name);
    let key = if needs_key { r#" -H "Authorization: Bearer $KEY""# } else { "" };
    let curl = format!("  curl{key} http://{address}/v0/topics/{topic}");
    // Not `--json`, which curl has had only since 7.82.
    let json = "-H 'Content-Type: application/json' -d";
    lines.push("\nWrite, read, and look:".into());
    lines.push(format!(r#"{curl} {json} '{{"records": [{{"data": {{"hello": "world"}}}}]}}'"#));
    lines.push(format!(r#"{curl}/diff {json} '{{"from_seq": 0}}'"#));
    lines.push(format!("{curl}\n"));
    lines.join("\n")
}

fn describe(config: &TopicConfig) -> String {
    let mut parts = vec![format!("{:?}", config.durability).to_lowercase()];
    if config.kind == topics_protocol::TopicType::Queue {
        parts.insert(0, "queue".into());
    }
    let limits = [
        ("ttl_ms", config.ttl_ms),
        ("cap_records", config.cap_records),
        ("cap_bytes", config.cap_bytes),
    ];
    parts.extend(
        limits
            .iter()
            .filter(|(_, value)| *value > 0)
            .map(|(name, value)| format!("{name} {value}")),
    );
    if config.discard == topics_protocol::Discard::Reject {
        parts.push("rejects when full".into());
    }
    parts.join(", ")
}
