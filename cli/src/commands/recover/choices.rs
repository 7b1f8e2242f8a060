//! The ways on for an engine that has lost its volume, and what each costs. All of it is pure.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::Serialize;
use topics_crds::{ArchiveDetails, EngineDetails, Topic, TopicEngine};

use crate::human;

const MAX_NAMED_TOPICS: usize = 10;
const TOLD: &str = "Their readers get a restored tombstone";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    /// Go on from the archive
    Archive,
    /// Restore a backup
    Restore,
    /// Give every record up
    Empty,
    /// Accept another store that is on the volume
    Keep,
}

impl Way {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Serialize)]
pub struct Choice {
    pub choice: Way,
    /// The value of the annotation that makes it.
    pub annotation: String,
    pub cost: String,
}

fn name_all<'a>(topics: impl Iterator<Item = &'a Topic>) -> String {
    let mut names = Vec::from_iter(topics.map(Topic::name_any));
    let more = names.split_off(names.len().min(MAX_NAMED_TOPICS)).len();
    names.extend((more > 0).then(|| format!("{more} more")));
    if names.is_empty() { "any undeclared topics".into() } else { names.join(", ") }
}

fn moment(time: &Time) -> String {
    format!("{} ({} ago)", time.0, human::ago(time.0.as_millisecond().try_into().ok()))
}

/// The cheapest first. `topics` are those that are declared on this engine.
pub fn of(engine: &TopicEngine, details: &EngineDetails, topics: &[Topic]) -> Vec<Choice> {
    let choose = |token: &str, choice: Way, cost| Choice {
        choice,
        annotation: format!("{token}:{}", choice.word()),
        cost,
    };
    let Some(token) = details.recovery_token() else {
        let cost = |store| {
            format!(
                "Continues store {store}, which is in the archive. Any engine that still serves it is stopped, and what that has not shipped is lost"
            )
        };
        return Vec::from_iter(
            details
                .found_store
                .iter()
                .map(|store| choose(&engine.adoption_token(store), Way::Archive, cost(store))),
        );
    };
    let all = name_all(topics.iter());
    if let Some(found) = &details.found_store {
        // The other choices never touch a volume that holds data.
        let cost = format!(
            "Serves store {found}, which is on the volume, for {all}. Readers are told of a gap only if that store was restored"
        );
        return vec![choose(&token, Way::Keep, cost)];
    }
    let mut choices = Vec::new();
    choices.extend(
        details
            .archive
            .as_ref()
            .map(|archive| choose(&token, Way::Archive, cost_of_archive(archive, topics))),
    );
    choices.extend(
        cost_of_restore(engine, details, &all).map(|cost| choose(&token, Way::Restore, cost)),
    );
    choices.push(choose(
        &token,
        Way::Empty,
        format!("Loses every record, job and cursor of {all}. {TOLD}"),
    ));
    choices
}

fn cost_of_archive(archive: &ArchiveDetails, topics: &[Topic]) -> String {
    let awaits = |topic: &&Topic| topic.spec.await_archive == Some(true);
    let what = match (archive.is_complete, &archive.behind_since) {
        (false, _) => {
            return format!(
                "The archive was not known to be whole, so this may lose any part of {}. {TOLD}",
                name_all(topics.iter())
            );
        }
        (true, Some(since)) => format!("what was written since {}", moment(since)),
        (true, None) => "the last moments' writes, which were not yet shipped".into(),
    };
    let spared = topics
        .iter()
        .any(|it| awaits(&it))
        .then(|| format!(". Nothing is lost of {}", name_all(topics.iter().filter(awaits))));
    format!(
        "Loses {what}, of {}. {TOLD}{}",
        name_all(topics.iter().filter(|it| !awaits(it))),
        spared.unwrap_or_default()
    )
}

/// In the order in which the operator looks for something to restore.
fn cost_of_restore(engine: &TopicEngine, details: &EngineDetails, all: &str) -> Option<String> {
    let spec = &engine.spec;
    let time = spec
        .restore_from
        .as_ref()
        .and_then(|it| it.time.as_ref())
        .or(details.last_backup_at.as_ref());
    let since = match time {
        Some(time) => moment(time),
        None if details.is_backed_up => "the newest backup".into(),
        None if spec.backup.is_some() || spec.restore_from.is_some() => {
            "its newest backup, if it has one (the operator has seen none)".into()
        }
        None => return None,
    };
    Some(format!(
        "Loses what was written to {all} since {since}. {TOLD}. Jobs that were acked and records that were deleted since then come back"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn choices(details: Value) -> Vec<Choice> {
        let topic = |name, awaits| {
            from_value(json!({"metadata": {"name": name}, "spec": {"awaitArchive": awaits}}))
                .unwrap()
        };
        let engine = from_value(json!({"metadata": {"uid": "12-34"}, "spec": {}})).unwrap();
        of(
            &engine,
            &from_value(details).unwrap(),
            &[topic("clicks", false), topic("payments", true)],
        )
    }

    #[test]
    fn only_what_can_work_is_offered() {
        let annotations =
            |details| Vec::from_iter(choices(details).into_iter().map(|it| it.annotation));
        assert_eq!(annotations(json!({})), [] as [&str; 0]);
        assert_eq!(annotations(json!({"storeId": "a"})), ["a:empty"]);
        assert_eq!(annotations(json!({"storeId": "a", "foundStore": "b"})), ["a:keep"]);
        assert_eq!(annotations(json!({"foundStore": "b"})), ["b@12:archive"]);
    }

    #[test]
    fn each_cost_names_its_moment_and_its_topics() {
        let archive = json!({"state": "", "inForce": {"url": ""}, "isComplete": true, "behindSince": "2026-03-02T00:00:00Z"});
        let offered = choices(
            json!({"storeId": "a", "archive": archive, "lastBackupAt": "2026-03-01T00:00:00Z"}),
        );
        let [archive, restore, _] = &offered[..] else { panic!() };
        assert!(
            archive.cost.contains("since 2026-03-02T00:00:00Z")
                && archive.cost.ends_with("Nothing is lost of payments")
        );
        assert!(restore.cost.contains("clicks, payments since 2026-03-01T00:00:00Z"));
    }
}
