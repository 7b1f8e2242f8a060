//! `kubectl topics`.

mod commands;
mod completion;
mod dev;
mod human;
mod input;
mod manifests;
mod output;
mod reach;
mod text;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::commands::*;
use crate::output::{Format, Output, Status};
use crate::reach::{Place, Target};

/// Work with topics, a durable event log for Kubernetes.
#[derive(Parser)]
#[command(name = "kubectl-topics", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Print for programs
    #[arg(short, long, global = true, value_name = "FORMAT", help_heading = "Global options")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Topics, with their size, age and rate, and how their groups are doing
    #[command(visible_alias = "ls")]
    List(list::Everywhere),
    /// One topic in full, with its groups and recent gaps
    Describe(list::Describe),
    /// A live view, with what is nearest to a loss on top
    Top(top::Arguments),
    /// Each group's lag, time to loss and losses
    Groups(list::Selection),
    /// The ranges of seqs that are lost, and why
    Gaps(list::Selection),
    /// Print records. It moves no cursor and raises no alert
    Tail(tail::Arguments),
    /// Append records from arguments, a JSON or JSON Lines file, or standard input
    Publish(publish::Arguments),
    /// Delete records. Readers get no tombstone for them
    Purge(purge::Arguments),
    /// Move a group's cursor
    Seek(seek::Arguments),
    /// Forget a group, with its cursor
    DeleteGroup(delete_group::Arguments),
    /// Move dead letters back to the queues that they came from
    Redrive(redrive::Arguments),
    /// Check manifests, with no cluster
    Validate(manifests::Files),
    /// Say what applying manifests would destroy. The exit code is 3 if anything
    Plan(manifests::Files),
    /// Let a held change of retention through
    Approve(approve::Arguments),
    /// Topics whose records are kept though their Topic has gone
    Orphans(orphans::Arguments),
    /// Back an engine up now, and wait for that
    Backup(backup::Arguments),
    /// Hand an engine over to another node, through its archive
    Move(engine_object::EngineName),
    /// Stop an engine, check every byte that it stores, and start it again
    Verify(repair::Verify),
    /// Stop an engine, turn what it cannot read into gaps, and start it again
    Repair(repair::Repair),
    /// Show what each way on from a lost volume costs, and choose one
    Recover(recover::Arguments),
    /// Check the cluster, the installation, storage and sidecars
    Doctor(list::Everywhere),
    /// Run an engine on this machine, with the Topics in some manifests and no cluster
    Dev(Box<dev::Arguments>),
    /// Print a shell's completions for kubectl-topics
    Completion { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match completion::words_from_kubectl() {
        Some(words) => completion::answer_kubectl(&words).await,
        None => run(Arguments::parse()).await,
    };
    output::exit_code(outcome)
}

async fn run(Arguments { command, output, target }: Arguments) -> Result<Status> {
    let output = Output(output);
    let place = Place::find(&target);
    match command {
        Command::List(it) => list::list(it, &place.await?, output).await,
        Command::Describe(it) => list::describe(it, &place.await?, output).await,
        Command::Top(it) => top::run(it, &place.await?, output).await,
        Command::Groups(it) => list::groups(it, &place.await?, output).await,
        Command::Gaps(it) => list::gaps(it, &place.await?, output).await,
        Command::Tail(it) => tail::run(it, &place.await?, output).await,
        Command::Publish(it) => publish::run(it, &place.await?, output).await,
        Command::Purge(it) => purge::run(it, &place.await?, output).await,
        Command::Seek(it) => seek::run(it, &place.await?, output).await,
        Command::DeleteGroup(it) => delete_group::run(it, &place.await?, output).await,
        Command::Redrive(it) => redrive::run(it, &place.await?, output).await,
        Command::Validate(it) => validate::run(&it, target.namespace.as_deref(), output),
        Command::Plan(it) => plan::run(&it, place.await?.cluster()?, output).await,
        Command::Approve(it) => approve::run(it, place.await?.cluster()?, output).await,
        Command::Orphans(it) => orphans::run(it, &place.await?, output).await,
        Command::Backup(it) => backup::run(it, &place.await?, output).await,
        Command::Move(it) => move_engine::run(it, place.await?.cluster()?, output).await,
        Command::Verify(it) => repair::verify(it, place.await?.cluster()?, output).await,
        Command::Repair(it) => repair::repair(it, place.await?.cluster()?, output).await,
        Command::Recover(it) => recover::run(it, place.await?.cluster()?, output).await,
        Command::Doctor(it) => doctor::run(it, place.await?.cluster()?, output).await,
        Command::Dev(it) => dev::run(*it).await.map(|()| Status::Done),
        Command::Completion { shell } => completion::script(shell),
    }
}
