//! One family of series, and its text in Prometheus's format.

use cgflex_ebpf::BUCKET_BOUNDS_NS;
use prometheus::{
    Encoder, TextEncoder,
    proto::{self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::model::Waits;

pub struct Family<T> {
    pub kind: MetricType,
    /// After `cgflex_`.
    pub name: &'static str,
    pub help: &'static str,
    pub fill: fn(&T, &mut Samples),
}

/// Gathers the samples of one family.
pub struct Samples {
    kind: MetricType,
    common_labels: Vec<LabelPair>,
    metrics: Vec<Metric>,
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

impl Samples {
    /// Every sample from here on gets these labels.
    pub fn set_common_labels(&mut self, labels: &[(&str, &str)]) {
        self.common_labels = labels.iter().map(|(name, value)| label(name, value)).collect();
    }

    /// A figure that is absent is left out.
    pub fn put(&mut self, value: impl Into<Option<f64>>) {
        value.into().into_iter().for_each(|value| self.put_labelled(&[], value));
    }

    pub fn put_count(&mut self, count: impl Into<Option<u64>>) {
        self.put(count.into().map(|count| count as f64));
    }

    pub fn put_flag(&mut self, flag: impl Into<Option<bool>>) {
        self.put(flag.into().map(f64::from));
    }

    pub fn put_labelled(&mut self, labels: &[(&str, &str)], value: f64) {
        let mut metric = self.metric(labels);
        if self.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.metrics.push(metric);
    }

    pub fn put_waits(&mut self, waits: &Option<Waits>) {
        for (cause, waits) in
            waits.iter().flat_map(|waits| [("throttled", &waits.throttled), ("contention", &waits.contention)])
        {
            let buckets = BUCKET_BOUNDS_NS.iter().zip(waits.counts).scan(0, |so_far, (bound, count)| {
                *so_far += count;
                let mut bucket = Bucket::default();
                bucket.set_upper_bound(*bound as f64 / 1e9);
                bucket.set_cumulative_count(*so_far);
                Some(bucket)
            });
            let mut histogram = proto::Histogram::default();
            histogram.set_bucket(buckets.collect());
            histogram.set_sample_count(waits.counts.iter().sum());
            histogram.set_sample_sum(waits.seconds());
            let mut metric = self.metric(&[("cause", cause)]);
            metric.set_histogram(histogram);
            self.metrics.push(metric);
        }
    }

    fn metric(&self, labels: &[(&str, &str)]) -> Metric {
        Metric::from_label(
            self.common_labels.iter().cloned().chain(labels.iter().map(|(name, value)| label(name, value))).collect(),
        )
    }
}

/// `began` tells whether the family's HELP and TYPE lines have been sent.
pub fn encode<T>(family: &Family<T>, began: &mut bool, fill: impl FnOnce(&mut Samples)) -> prometheus::Result<Vec<u8>> {
    let mut samples = Samples { kind: family.kind, common_labels: Vec::new(), metrics: Vec::new() };
    fill(&mut samples);
    let mut text = Vec::new();
    if samples.metrics.is_empty() {
        return Ok(text);
    }
    let mut encoded = MetricFamily::default();
    encoded.set_name(format!("cgflex_{}", family.name));
    encoded.set_help(family.help.to_owned());
    encoded.set_field_type(family.kind);
    encoded.set_metric(samples.metrics);
    TextEncoder::new().encode(&[encoded], &mut text)?;
    if std::mem::replace(began, true) {
        let heading: usize = text.split_inclusive(|byte| *byte == b'\n').take(2).map(<[u8]>::len).sum();
        text.drain(..heading);
    }
    Ok(text)
}
