//! Prometheus metrics. Figures are read from the store at each scrape, so a deleted topic leaves
//! no series behind and a write pays for none.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::http::StatusCode;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use topics_protocol::{GroupState, QueueState, Reason, RouterConfig, RouterState, TopicState};
use topics_store::{Counters, Store};

use crate::app::App;

/// Responses by status code.
pub(crate) struct Responses([AtomicU64; 600]);

impl Default for Responses {
    fn default() -> Self {
        Responses([const { AtomicU64::new(0) }; 600])
    }
}

impl Responses {
    pub fn count(&self, status: StatusCode) {
        if let Some(counter) = self.0.get(usize::from(status.as_u16())) {
            counter.fetch_add(1, Relaxed);
        }
    }
}

/// The scrape, with only the topics that pass `keep`.
pub(crate) fn render(app: &App, keep: impl Fn(&str) -> bool) -> prometheus::Result<String> {
    let mut families = Families(Ok(String::new()));
    let ready = u64::from(app.ready().is_ok());
    families.add("topics_ready", "1 if the engine is serving requests.", [unlabelled(ready)]);
    families.add(
        "topics_streams",
        "Open streams and WebSockets.",
        [unlabelled(app.streams.open())],
    );
    let responses = app.responses.0.iter().map(|counter| counter.load(Relaxed)).enumerate();
    families.add(
        "topics_http_responses_total",
        "Responses of the API, by status code.",
        responses
            .filter(|(_, count)| *count > 0)
            .map(|(code, count)| (vec![label("code", &code.to_string())], count as f64)),
    );
    if app.settings.backup.are_on() {
        let taken = (Vec::new(), app.backups.last_taken_ms.load(Relaxed) as f64 / 1000.0);
        families.add(
            "topics_backup_timestamp_seconds",
            "When the newest whole backup was taken, or 0.",
            [taken],
        );
        families.add(
            "topics_backup_failures_total",
            "Scheduled backups that failed.",
            [unlabelled(app.backups.failures.load(Relaxed))],
        );
    }
    if let Some(store) = app.store.get() {
        engine_figures(&mut families, store);
        let kept = |name: &str, it: &RouterConfig| keep(name) && keep(&it.source) && keep(&it.dest);
        router_figures(&mut families, &store.routers("", None, usize::MAX, kept));
        let names = store.names("", None, usize::MAX, keep);
        let groups = names
            .iter()
            .flat_map(|name| store.groups(name, "", None, usize::MAX).unwrap_or_default());
        group_figures(&mut families, &Vec::from_iter(groups));
        let look = |name: &str| store.topic(name).zip(store.counters(name));
        topic_figures(&mut families, &Vec::from_iter(names.iter().filter_map(|name| look(name))));
    }
    families.0
}

fn engine_figures(families: &mut Families, store: &Store) {
    let engine = store.statistics();
    for (name, help, value) in [
        ("topics_topics", "Topics on this engine.", engine.topics),
        ("topics_routers", "Routers on this engine.", engine.routers),
        ("topics_groups", "Groups on this engine.", engine.groups),
        (
            "topics_receipts",
            "Appends remembered in case a sidecar sends them again.",
            engine.receipts,
        ),
        ("topics_watch_sessions", "Watch sessions, with a stream or not.", engine.watch_sessions),
        ("topics_wal_fsyncs_total", "Syncs of the log.", engine.syncs),
        ("topics_volume_bytes", "Size of the volume.", engine.volume_bytes),
        ("topics_volume_free_bytes", "Free space on the volume.", engine.free_bytes),
        (
            "topics_storage_full",
            "1 while writes are refused for lack of space.",
            engine.is_full.into(),
        ),
        (
            "topics_corrupt_extents",
            "Damaged extents that the scrub has found.",
            engine.corrupt_extents,
        ),
        ("topics_scrub_bytes_total", "Data that the scrub has checked.", engine.scrubbed_bytes),
        (
            "topics_scrub_timestamp_seconds",
            "When the scrub last got through all data, or 0.",
            engine.scrubbed_ts / 1000,
        ),
        ("topics_wal_bytes", "Log that a restart would replay.", engine.log_bytes),
        ("topics_data_bytes", "Size of the data files.", engine.data_bytes),
        ("topics_ephemeral_bytes", "Memory held by ephemeral topics.", engine.ephemeral_bytes),
        ("topics_event_bytes", "Memory that events topics hold for readers.", engine.event_bytes),
    ] {
        families.add(name, help, [unlabelled(value)]);
    }
}

fn router_figures(families: &mut Families, routers: &[RouterState]) {
    let mut per_router = |name, help, value: fn(&RouterState) -> u64| {
        let sample = |it: &RouterState| (vec![label("router", &it.router)], value(it) as f64);
        families.add(name, help, routers.iter().map(sample));
    };
    per_router("topics_router_forwarded_total", "Records copied.", |it| it.forwarded_total);
    per_router("topics_router_lag_records", "Records of the source still to do.", |it| it.lag);
    per_router("topics_router_paused", "1 while it cannot go on.", |it| it.paused.is_some().into());
}

fn group_figures(families: &mut Families, groups: &[GroupState]) {
    let mut per_group = |name, help, value: fn(&GroupState) -> Option<f64>| {
        let sample = |it: &GroupState| {
            Some((vec![label("topic", &it.topic), label("group", &it.group)], value(it)?))
        };
        families.add(name, help, groups.iter().filter_map(sample));
    };
    per_group(
        "topics_group_lost_records_total",
        "Records that went before the group had settled them.",
        |it| Some(it.lost_records as f64),
    );
    per_group("topics_group_gaps_total", "Times that the group began to lose.", |it| {
        Some(it.gaps as f64)
    });
    per_group("topics_group_dead_letters_total", "Jobs copied to the dead letter.", |it| {
        Some(it.dead_lettered as f64)
    });
    per_group("topics_group_lag_records", "Live records not yet settled.", |it| {
        Some(it.lag as f64)
    });
    per_group("topics_group_pending_records", "Records claimed and not acked.", |it| {
        Some(it.pending as f64)
    });
    per_group(
        "topics_group_seconds_to_loss",
        "Until its oldest unsettled record goes, if one is at risk.",
        |it| it.seconds_to_loss,
    );
}

type Figures = (TopicState, Counters);

fn topic_figures(families: &mut Families, topics: &[Figures]) {
    let mut per_topic = |name, help, value: fn(&Figures) -> f64| {
        let sample = |topic: &Figures| (vec![label("topic", &topic.0.topic)], value(topic));
        families.add(name, help, topics.iter().map(sample));
    };
    per_topic("topics_topic_head_seq", "The last seq issued.", |it| it.0.head_seq.0 as f64);
    per_topic("topics_topic_earliest_seq", "The first live seq.", |it| it.0.earliest_seq.0 as f64);
    per_topic("topics_topic_records_live", "Live records.", |it| it.0.count as f64);
    per_topic("topics_topic_bytes_live", "Data plus meta of live records.", |it| it.0.bytes as f64);
    per_topic(
        "topics_last_loss_timestamp_seconds",
        "When a gap last opened or grew, or 0. Kept across restarts.",
        |it| it.1.last_loss_ts as f64 / 1000.0,
    );

    let mut per_queue = |name, help, value: fn(QueueState) -> u64| {
        let sample = |(state, _): &Figures| {
            Some((vec![label("topic", &state.topic)], value(state.queue?) as f64))
        };
        families.add(name, help, topics.iter().filter_map(sample));
    };
    per_queue("topics_topic_queue_ready", "Jobs that a claim could get now.", |it| it.ready);
    per_queue("topics_topic_queue_in_flight", "Jobs under a lease.", |it| it.in_flight);
    per_queue("topics_dead_letters_total", "Jobs moved to the dead letter.", |it| it.dead_lettered);

    // Every series starts at 0, so that its first increase can be seen.
    let mut per_reason = |name, help, reasons: &[Reason], value: fn(&Counters, Reason) -> u64| {
        let samples = topics.iter().flat_map(|(state, counters)| {
            reasons.iter().map(move |reason| {
                let labels = vec![label("topic", &state.topic), label("reason", reason.as_str())];
                (labels, value(counters, *reason) as f64)
            })
        });
        families.add(name, help, samples);
    };
    per_reason(
        "topics_evicted_records_total",
        "Records evicted by a cap or the TTL.",
        &[Reason::Cap, Reason::Ttl],
        |counters, reason| counters.evicted_records.get(&reason).copied().unwrap_or(0),
    );
    per_reason(
        "topics_tombstones_total",
        "Tombstones given to readers that had a position.",
        Reason::ALL,
        |counters, reason| counters.tombstones.get(&reason).copied().unwrap_or(0),
    );
}

type Sample = (Vec<LabelPair>, f64);

fn unlabelled(value: u64) -> Sample {
    (Vec::new(), value as f64)
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

/// The text so far.
struct Families(prometheus::Result<String>);

/// Samples are far larger as objects than as text, so only this many are objects at a time.
const SAMPLES_PER_PIECE: usize = 1000;

impl Families {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let is_counter = name.ends_with("_total");
        let metric = |(labels, value): Sample| {
            let (mut metric, mut counter, mut gauge) =
                (Metric::default(), Counter::default(), Gauge::default());
            metric.set_label(labels);
            if is_counter {
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });

        let mut metrics = samples.into_iter().map(metric).peekable();
        let mut repeated_lines = 0;
        while let (Some(_), Ok(text)) = (metrics.peek(), &mut self.0) {
            family.set_metric(metrics.by_ref().take(SAMPLES_PER_PIECE).collect());
            match TextEncoder::new().encode_to_string(std::slice::from_ref(&family)) {
                Ok(piece) => text.extend(piece.split_inclusive('\n').skip(repeated_lines)),
                Err(error) => self.0 = Err(error),
            }
            // HELP and TYPE stand once.
            repeated_lines = 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_family_has_every_sample_under_one_heading() {
        let mut families = Families(Ok(String::new()));
        families.add("x", "Help.", (0..2500).map(|n| (vec![label("n", &n.to_string())], 1.0)));
        let text = families.0.unwrap();
        let comments = text.lines().filter(|line| line.starts_with('#')).count();
        assert_eq!((comments, text.lines().count()), (2, 2502));
    }
}
