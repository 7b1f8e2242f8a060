//! Prometheus metrics. Figures are read from the store at each scrape, so a deleted topic leaves
//! no series behind. Alerts use times, since a counter's first rise can come before its first scrape.

mod archive;
mod engine;
mod topics;

use std::cmp::Reverse;
use std::sync::Arc;

use topics_protocol::{GroupState, RouterConfig};
use topics_service::metrics::{Families, label};
use topics_store::{Pool, Store};

use crate::app::App;
use crate::clock;

/// Longer than any alert looks back.
const RECENT_MS: u64 = 3_600_000;

/// The scrape, with only the topics that pass `keep`.
pub(crate) fn gather(app: &App, keep: impl Fn(&str) -> bool) -> Families {
    let mut families = Families::default();
    engine::process(&mut families, app);
    if let Some(archive) = &app.archive {
        archive::archive(&mut families, archive);
    }
    let Some(store) = app.store.get() else { return families };
    engine::store(&mut families, store);
    let kept = |name: &str, it: &RouterConfig| keep(name) && keep(&it.source) && keep(&it.dest);
    topics::routers(&mut families, &store.routers("", None, usize::MAX, kept));

    let max = app.settings.max_scraped;
    let since_ts = clock::now_ms().saturating_sub(RECENT_MS);
    let mut names = store.names("", None, usize::MAX, keep);
    let groups_of = |name: &Arc<str>| store.groups(name, "", None, usize::MAX).unwrap_or_default();
    let mut groups = Vec::from_iter(names.iter().flat_map(groups_of));
    let omitted = [
        ("group", keep_most_urgent(&mut groups, max, |it| group_urgency(it, since_ts))),
        ("topic", keep_most_urgent(&mut names, max, |it| topic_urgency(store, it, since_ts))),
    ];
    families.add(
        "topics_scrape_omitted",
        "Topics and groups that this scrape leaves out. Those in trouble go in first.",
        omitted.map(|(kind, count)| (vec![label("kind", kind)], count as f64)),
    );
    topics::groups(&mut families, &groups);
    let look = |name: &Arc<str>| store.topic(name).zip(store.counters(name));
    let figures = Vec::from_iter(names.iter().filter_map(look));
    topics::topics(&mut families, &figures);
    let queues = figures
        .iter()
        .filter(|(state, _)| state.queue.is_some())
        .map(|(state, _)| Pool::from(&*state.topic));
    let pools =
        queues.chain(groups.iter().map(|it| Pool { topic: &it.topic, group: Some(&it.group) }));
    topics::backlogs(
        &mut families,
        &Vec::from_iter(pools.filter_map(|pool| Some((pool, store.backlog_of_pool(pool).ok()?)))),
    );
    families
}

/// Returns how many went. Equals keep their order, so the choice is steady from scrape to scrape.
fn keep_most_urgent<T, K: Ord>(items: &mut Vec<T>, max: usize, urgency: impl Fn(&T) -> K) -> usize {
    let excess = items.len().saturating_sub(max);
    if excess > 0 {
        items.sort_by_cached_key(|item| Reverse(urgency(item)));
        items.truncate(max);
    }
    excess
}

fn group_urgency(group: &GroupState, since_ts: u64) -> impl Ord + use<> {
    let nearness = group.seconds_to_loss.map(|seconds| Reverse(seconds as u64));
    (group.last_loss_ts > Some(since_ts), nearness, group.dead_lettered > 0)
}

fn topic_urgency(store: &Store, name: &str, since_ts: u64) -> impl Ord + use<> {
    store.topic(name).zip(store.counters(name)).map(|(state, counters)| {
        let was_told = counters.last_tombstones.values().any(|(_, ts)| *ts > since_ts);
        let loss = state.queue_loss.unwrap_or_default();
        (
            was_told || loss.last_loss_ts > Some(since_ts),
            counters.last_refusal_ts > Some(since_ts),
            loss.seconds_to_loss.map(|seconds| Reverse(seconds as u64)),
            state.queue.is_some_and(|it| it.dead_lettered > 0),
        )
    })
}
