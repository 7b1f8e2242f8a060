//! Prometheus text, from figures that are read at each scrape.

use prometheus::core::Metric as _;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{HistogramOpts, TextEncoder};

pub use prometheus::{Histogram, TEXT_FORMAT};

pub type Sample = (Vec<LabelPair>, f64);

pub fn unlabelled(value: u64) -> Sample {
    (Vec::new(), value as f64)
}

pub fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
}

pub fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

/// A histogram of seconds, from a write that waits for nothing to one that waits for an archive.
pub fn durations() -> prometheus::Result<Histogram> {
    let bounds = [
        0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
        10.0,
    ];
    // It gets its real name when it is added to a scrape.
    Histogram::with_opts(HistogramOpts::new("durations", "Durations.").buckets(bounds.into()))
}

/// The text so far.
pub struct Families(prometheus::Result<String>);

impl Default for Families {
    fn default() -> Self {
        Families(Ok(String::new()))
    }
}

/// Samples are far larger as objects than as text, so only this many are objects at a time.
const SAMPLES_PER_PIECE: usize = 1000;

impl Families {
    pub fn finish(self) -> prometheus::Result<String> {
        self.0
    }

    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) {
        let is_counter = name.ends_with("_total");
        let metric = |(labels, value): Sample| {
            let mut metric = Metric::default();
            let mut counter = Counter::default();
            let mut gauge = Gauge::default();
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
        let kind = if is_counter { MetricType::COUNTER } else { MetricType::GAUGE };
        self.add_family(name, help, kind, samples.into_iter().map(metric));
    }

    pub fn add_histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        histograms: impl Iterator<Item = (Vec<LabelPair>, &'a Histogram)>,
    ) {
        let metrics = histograms.map(|(labels, histogram)| {
            let mut metric = histogram.metric();
            metric.set_label(labels);
            metric
        });
        self.add_family(name, help, MetricType::HISTOGRAM, metrics);
    }

    fn add_family(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        metrics: impl Iterator<Item = Metric>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);

        let mut metrics = metrics.peekable();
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
        let mut families = Families::default();
        families.add("x", "Help.", (0..2500).map(|n| (vec![label("n", &n.to_string())], 1.0)));
        let text = families.finish().unwrap();
        let comments = text.lines().filter(|line| line.starts_with('#')).count();
        assert_eq!((comments, text.lines().count()), (2, 2502));
    }
}
