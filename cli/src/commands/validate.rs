//! `validate`: checks manifests with no cluster.

use anyhow::Result;
use serde_json::json;

use crate::human;
use crate::manifests::{self, Files, NULL_ACCESS, Object, Spec};
use crate::output::{self, Output, Status};

const MAX_NAMED_TOPICS: usize = 10;

/// Files cannot say what the cluster has now, so this names every Topic that may have lost its list.
fn describe_open(topics: &[String]) -> String {
    let (named, rest) = topics.split_at(topics.len().min(MAX_NAMED_TOPICS));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!(
        "note: with no spec.access, every pod of the namespace may use {}{more}. If one has a list of \
         grants in the cluster, removing it is held for approval, as plan would show",
        named.join(", ")
    )
}

pub fn run(files: &Files, namespace: Option<&str>, output: Output) -> Result<Status> {
    let mut manifests = manifests::read(files, namespace.unwrap_or("default"));
    manifests.check_references(true);
    let with_null = manifests.objects.iter().filter(|it| it.has_null_access);
    let nulls = with_null.map(|it| format!("{}: {}: {NULL_ACCESS}", it.origin, it.title()));
    manifests.problems.extend(Vec::from_iter(nulls));
    let is_open =
        |it: &&Object| matches!(it.spec, Spec::Topic(..)) && it.value["spec"]["access"].is_null();
    let open = manifests.objects.iter().filter(is_open);
    let open = Vec::from_iter(open.map(|it| format!("{}/{}", it.namespace, it.name)));
    let count = manifests.objects.len() as u64;
    let problems = &manifests.problems;
    let warnings = Vec::from_iter(manifests.objects.iter().flat_map(|object| {
        object
            .warnings
            .iter()
            .map(|warning| format!("{}: {}: {warning}", object.origin, object.title()))
    }));
    if output.0.is_none() {
        problems.iter().for_each(|problem| output::note(format!("error: {problem}")));
        warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        if problems.is_empty() && !open.is_empty() {
            output::note(describe_open(&open));
        }
    }
    let skipped = Vec::from_iter(manifests.skipped.iter().map(String::as_str));
    let aside = if skipped.is_empty() {
        String::new()
    } else {
        format!(" (skipped: {})", skipped.join(", "))
    };
    let verdict =
        problems.is_empty().then(|| format!("{}: valid{aside}", human::count(count, "object")));
    output.show(
        &json!({"valid": problems.is_empty(), "problems": problems, "warnings": warnings, "skipped": skipped, "open": open}),
        || Vec::from_iter(verdict),
    )?;
    Ok(Status::failed_if(!problems.is_empty()))
}
