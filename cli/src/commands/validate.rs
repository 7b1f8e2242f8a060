use anyhow::Result;
use serde_json::json;

use crate::human;
use crate::manifests::{self, Files};
use crate::output::{self, Output, Status};

pub fn run(files: &Files, namespace: Option<&str>, output: Output) -> Result<Status> {
    let mut manifests = manifests::read(files, namespace.unwrap_or("default"));
    manifests.check_references(true);
    let (count, problems) = (manifests.objects.len() as u64, &manifests.problems);
    if output.0.is_none() {
        problems.iter().for_each(|problem| output::note(format!("error: {problem}")));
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
        &json!({"valid": problems.is_empty(), "problems": problems, "skipped": skipped}),
        || Vec::from_iter(verdict),
    )?;
    Ok(Status::failed_if(!problems.is_empty()))
}
