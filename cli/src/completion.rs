//! Completions: a script for the plain binary, and answers for kubectl, which asks a plugin through
//! a program named `kubectl_complete-topics`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use topics_crds::Topic;

use crate::Arguments;
use crate::output::{self, Status};
use crate::reach::{Place, Target};

const PATIENCE: Duration = Duration::from_secs(3);
/// The last line tells kubectl whether to offer files.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kubectl-topics", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Status::Done)
}

pub fn words_from_kubectl() -> Option<Vec<String>> {
    let mut words = std::env::args_os().map(|it| it.to_string_lossy().into_owned());
    words.next()?.ends_with("kubectl_complete-topics").then(|| words.collect())
}

/// The last word is the one being typed.
pub async fn answer_kubectl(words: &[String]) -> Result<Status> {
    let (typed, before) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let mut root = Arguments::command();
    root.build();
    let (command, wanted) = follow(&root, before);
    let mut offers = Vec::from_iter(
        wanted.iter().flat_map(|it| it.get_possible_values()).map(|it| it.get_name().to_owned()),
    );
    let id = wanted.map_or("", |it| it.get_id().as_str());
    if typed.starts_with('-') {
        offers = command
            .get_arguments()
            .filter_map(|it| Some(format!("--{}", it.get_long()?)))
            .collect();
    } else if wanted.is_none() {
        offers = command.get_subcommands().map(|it| it.get_name().to_owned()).collect();
    } else if ["topic", "namespace"].contains(&id) {
        let found = tokio::time::timeout(PATIENCE, names(id, before)).await;
        offers = found.ok().and_then(Result::ok).unwrap_or_default();
    }
    offers.retain(|it| it.starts_with(typed));
    let is_path = ["paths", "file", "kubeconfig", "ca_file"].contains(&id);
    offers.push(if is_path { FILES } else { NO_FILES }.into());
    output::print(offers).map(|()| Status::Done)
}

/// The subcommand that these words are in, and the argument that the next word would be.
fn follow<'a>(mut command: &'a Command, words: &[String]) -> (&'a Command, Option<&'a Arg>) {
    let mut open_flag = None;
    let mut positionals = 0;
    for word in words {
        let is_named = |it: &&Arg| {
            it.get_long().is_some_and(|it| *word == format!("--{it}"))
                || it.get_short().is_some_and(|it| *word == format!("-{it}"))
        };
        match (open_flag.take(), command.find_subcommand(word)) {
            (Some(_), _) => {}
            _ if word.starts_with('-') => {
                open_flag = command
                    .get_arguments()
                    .find(is_named)
                    .filter(|it| it.get_action().takes_values())
            }
            (_, Some(inner)) => command = inner,
            _ => positionals += 1,
        }
    }
    (command, open_flag.or_else(|| command.get_positionals().nth(positionals)))
}

async fn names(id: &str, words: &[String]) -> Result<Vec<String>> {
    let line = [String::new()].into_iter().chain(words.iter().cloned());
    let matches = Arguments::command().ignore_errors(true).try_get_matches_from(line)?;
    Ok(match Place::find(&Target::from_arg_matches(&matches)?).await? {
        Place::Url(engine) => engine.topics().await?,
        Place::Cluster(cluster) if id == "topic" => {
            cluster.list::<Topic>(false).await?.iter().map(Topic::name_any).collect()
        }
        Place::Cluster(cluster) => Api::<Namespace>::all(cluster.client)
            .list(&Default::default())
            .await?
            .iter()
            .map(Namespace::name_any)
            .collect(),
    })
}
