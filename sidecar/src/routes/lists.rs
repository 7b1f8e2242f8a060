//! What spans all engines. If one of them stays down the answer is a 503, never a shorter list.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use axum::response::Response;
use futures::future::try_join_all;
use serde_json::{Value, json};
use topics_protocol::{ApiError, DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};

use super::{Outcome, anywhere, no_room, parsed, replaced};
use crate::Sidecar;
use crate::engine::{Engine, whole};
use crate::request::Request;

async fn ask_all(
    sidecar: &Sidecar,
    request: &Request,
) -> Result<Vec<(Arc<Engine>, Response)>, ApiError> {
    let ask =
        async |engine| sidecar.exchange(&engine, request).await.map(|response| (engine, response));
    try_join_all(sidecar.all_engines(request).await?.into_iter().map(ask)).await
}

/// `field` is `topics` or `routers`. Of two with one name, the one that a request would reach shows.
pub async fn list(sidecar: &Sidecar, field: &str, request: Request) -> Outcome {
    let mut items = BTreeMap::new();
    let mut more_follow = false;
    let mut first = None;
    for (_, response) in ask_all(sidecar, &request).await? {
        let mut page = parsed(&response)?;
        more_follow |= page["next_cursor"].is_string();
        for item in page[field].as_array_mut().map(std::mem::take).unwrap_or_default() {
            let name = item[field.trim_end_matches('s')].as_str().unwrap_or_default();
            items.entry(name.to_owned()).or_insert(item);
        }
        first.get_or_insert((response, page["performance"].take()));
    }
    let Some((response, performance)) = first else { return anywhere(sidecar, &request).await };
    let page_size = request.query("page_size").and_then(|it| it.parse().ok()).filter(|it| *it > 0);
    let page_size = page_size.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE) as usize;
    more_follow |= items.len() > page_size;
    let (mut names, items): (Vec<_>, Vec<Value>) = items.into_iter().take(page_size).unzip();
    let mut page = json!({field: items, "performance": performance});
    if let Some(last) = names.pop().filter(|_| more_follow) {
        page["next_cursor"] = last.into();
    }
    Ok(replaced(response, page))
}

/// With several engines, each series gets the label `engine`.
pub async fn metrics(sidecar: &Sidecar, request: Request) -> Outcome {
    let mut answers = ask_all(sidecar, &request).await?;
    let alone = answers.iter().position(|(_, it)| answers.len() == 1 || !it.status().is_success());
    if let Some(at) = alone {
        return Ok(answers.swap_remove(at).1);
    }
    // Each family's comments, then its samples: the format allows a family to stand only once.
    let mut families = BTreeMap::<&str, (Vec<&str>, String)>::new();
    for (engine, response) in &answers {
        let text =
            str::from_utf8(whole(response)).ok().filter(|it| !it.is_empty()).ok_or_else(no_room)?;
        let mut family = "";
        let engine = engine.url.authority().map_or("", |it| it.as_str());
        for line in text.lines() {
            if line.starts_with('#') {
                family = line.split(' ').nth(2).unwrap_or_default();
                let (comments, _) = families.entry(family).or_default();
                comments.extend(Some(line).filter(|line| !comments.contains(line)));
            } else if let Some(at) = line.find(['{', ' ']) {
                let (name, rest) = line.split_at(at);
                let (_, samples) = families.entry(family).or_default();
                // Writing into memory cannot fail.
                let _ = match rest.strip_prefix('{') {
                    Some(rest) => writeln!(samples, "{name}{{engine=\"{engine}\",{rest}"),
                    None => writeln!(samples, "{name}{{engine=\"{engine}\"}}{rest}"),
                };
            }
        }
    }
    let text = String::from_iter(
        families.into_values().map(|(comments, samples)| comments.join("\n") + "\n" + &samples),
    );
    match answers.pop() {
        Some((_, response)) => Ok(replaced(response, text)),
        None => anywhere(sidecar, &request).await,
    }
}
