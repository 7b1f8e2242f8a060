//! An engine on this machine, with no cluster.

mod apply;

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::ready;
use topics_crds::Declaration;
use topics_engine::{Engine, Settings};
use topics_protocol::TopicType;
use topics_protocol::push::{MAX_ENTRIES, Push};
use topics_service::Stop;
use topics_service::push::{PushMetrics, Pusher};
use topics_store::Store;

use self::apply::{Declared, apply};
use crate::manifests::{self, Files, Manifests, Spec};
use crate::output;

const CREATES_TOPICS: &str = "\nA write to any other name creates that topic. To get 404 as in a cluster, add --declared-only.\n";

#[derive(clap::Args)]
pub struct Arguments {
    /// A manifest, a directory of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Look in the directories' directories too
    #[arg(short = 'R', long)]
    recursive: bool,

    /// Deliver a topic's records to an HTTP handler on 127.0.0.1, as in {"topic": "jobs", "port": 8080}; may be repeated
    #[arg(long, value_name = "JSON")]
    deliver: Vec<Push>,

    #[command(flatten)]
    settings: Settings,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    // Read first, so that a mistake in a manifest touches no data.
    let mut manifests = manifests::read(
        &Files { paths: arguments.paths, recursive: arguments.recursive },
        "default",
    );
    manifests.check_references(false);
    let Manifests { objects, mut skipped, .. } = manifests.or_fail()?;
    let mut topics = Vec::new();
    let mut open_prefixes = Vec::new();
    for object in objects {
        object
            .warnings
            .iter()
            .for_each(|it| output::note(format!("warning: {}: {it}", object.title())));
        let prefixes = object.value["spec"]["openPrefixes"].as_array().into_iter().flatten();
        open_prefixes.extend(prefixes.filter_map(|prefix| prefix.as_str().map(str::to_owned)));
        match object.spec {
            Spec::Topic(declaration, _) => topics.push(Declared {
                name: object.name,
                declaration: *declaration,
                origin: object.origin,
            }),
            _ => skipped.extend(object.value["kind"].as_str().map(str::to_owned)),
        }
    }
    topics_service::init_logging();
    ensure!(
        arguments.deliver.len() <= MAX_ENTRIES,
        "--deliver may be given {MAX_ENTRIES} times at most"
    );
    let engine = Engine::bind(arguments.settings).await?;
    let address = engine.address();
    let needs_key = engine.needs_key();
    ensure!(
        arguments.deliver.is_empty() || !needs_key,
        "--deliver has no key to present, so it does not go with --api-keys"
    );
    let in_default = Box::new(|_| ready(Some("default".to_owned())).boxed());
    let pusher = Pusher::new(
        format!("http://{}", reachable(address)),
        in_default,
        PushMetrics::unpublished()?,
        Stop::on_signal()?,
    );
    let advice = if engine.lets_writes_create() { CREATES_TOPICS } else { "" };
    engine.on_created_by_write(move |topic| {
        if !open_prefixes.iter().any(|prefix| topic.starts_with(prefix)) {
            tracing::warn!(topic, "a write created a topic that no manifest declares. A cluster would give 404, as dev does with --declared-only");
        }
    });
    let runtime = tokio::runtime::Handle::current();
    let prepare = |store: &Store| {
        apply(store, &topics)?;
        // A closed pipe is no reason to stop serving.
        let _ = std::io::stdout()
            .write_all((welcome(&topics, &skipped, address, needs_key) + advice).as_bytes());
        runtime.spawn(pusher.run(arguments.deliver));
        Ok(())
    };
    engine.run(prepare).await
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

fn welcome(
    topics: &[Declared],
    skipped: &BTreeSet<String>,
    address: SocketAddr,
    needs_key: bool,
) -> String {
    let address = reachable(address);
    let mut lines = vec![format!("topics is running at http://{address}; Ctrl-C stops it.\n")];
    let width = topics.iter().map(|topic| topic.name.len()).max().unwrap_or(0);
    for Declared { name, declaration, .. } in topics {
        lines.push(format!("  {name:width$}  {}", describe(declaration)));
    }
    if !skipped.is_empty() {
        let kinds = Vec::from_iter(skipped.iter().map(|kind| kind.escape_debug().to_string()));
        lines.push(format!("  (skipped: {})", kinds.join(", ")));
    }
    let mut kept = topics.iter().filter(|it| it.declaration.config.kind != TopicType::Events);
    let topic = kept.next().or(topics.first()).map_or("demo", |topic| &topic.name);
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

fn describe(Declaration { config, groups, routers, .. }: &Declaration) -> String {
    if config.kind == TopicType::Events {
        return "events".into();
    }
    let mut parts = vec![format!("{:?}", config.durability).to_lowercase()];
    if config.kind == TopicType::Queue {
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
    parts.extend(groups.keys().map(|group| format!("group {group}")));
    parts.extend(routers.values().map(|router| format!("routed to {}", router.dest)));
    parts.join(", ")
}
