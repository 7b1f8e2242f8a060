//! Counts of deliveries.

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use topics_protocol::push::Push;

#[derive(Clone)]
pub struct PushMetrics {
    deliveries: IntCounterVec,
    seconds: HistogramVec,
    gaps: IntCounterVec,
}

impl PushMetrics {
    pub fn in_registry(registry: &Registry) -> prometheus::Result<Self> {
        let counter =
            |name, help, labels: &[&str]| IntCounterVec::new(Opts::new(name, help), labels);
        let seconds =
            HistogramOpts::new("topics_sidecar_delivery_seconds", "How long the handler took.")
                .buckets(vec![0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 1800.0]);
        let metrics = PushMetrics {
            deliveries: counter(
                "topics_sidecar_deliveries_total",
                "Records sent to a handler, by what came of it.",
                &["topic", "group", "outcome"],
            )?,
            seconds: HistogramVec::new(seconds, &["topic", "group"])?,
            gaps: counter(
                "topics_sidecar_delivery_gaps_total",
                "Tombstones that push delivery was given.",
                &["topic", "group"],
            )?,
        };
        registry.register(Box::new(metrics.deliveries.clone()))?;
        registry.register(Box::new(metrics.seconds.clone()))?;
        registry.register(Box::new(metrics.gaps.clone())).map(|()| metrics)
    }

    /// For a process that serves none.
    pub fn unpublished() -> prometheus::Result<Self> {
        PushMetrics::in_registry(&Registry::new())
    }

    pub(super) fn count_delivery(&self, entry: &Push, outcome: &str, seconds: f64) {
        let [topic, group] = labels(entry);
        self.deliveries.with_label_values(&[topic, group, outcome]).inc();
        self.seconds.with_label_values(&[topic, group]).observe(seconds);
    }

    pub(super) fn count_gap(&self, entry: &Push) {
        self.gaps.with_label_values(&labels(entry)).inc();
    }
}

fn labels(entry: &Push) -> [&str; 2] {
    [&entry.topic, entry.group.as_deref().unwrap_or_default()]
}
