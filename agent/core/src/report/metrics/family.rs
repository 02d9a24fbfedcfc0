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

/// A table of families, with a row `KIND name "help" => figure;` for each.
macro_rules! families {
    (|$subject:ident| $($kind:ident $name:ident $help:literal => $figure:expr;)*) => {
        &[$(Family {
            kind: prometheus::proto::MetricType::$kind,
            name: stringify!($name),
            help: $help,
            fill: |$subject, out| super::family::Figure::put($figure, &[], out),
        }),*]
    };
}
pub(super) use families;

type Labels<'a> = &'a [(&'a str, &'a str)];

/// What a family's samples are made from.
pub trait Figure {
    fn put(self, labels: Labels, out: &mut Samples);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(impl Figure for $type {
        fn put(self, labels: Labels, out: &mut Samples) { (self.to_owned() as i128 as f64).put(labels, out) }
    })*};
}
numbers!(bool, usize, i64, u64, &u64);

impl Figure for &f64 {
    fn put(self, labels: Labels, out: &mut Samples) {
        (*self).put(labels, out);
    }
}

/// One that is absent is left out.
impl<F: Figure> Figure for Option<F> {
    fn put(self, labels: Labels, out: &mut Samples) {
        self.into_iter().for_each(|figure| figure.put(labels, out));
    }
}

/// Figures, each with labels of its own.
pub struct Labelled<I>(pub I);

impl<'a, V: AsRef<str>, F: Figure, L: IntoIterator<Item = (&'a str, V)>, I: IntoIterator<Item = (L, F)>> Figure
    for Labelled<I>
{
    fn put(self, _: Labels, out: &mut Samples) {
        for (labels, figure) in self.0 {
            let labels = Vec::from_iter(labels);
            figure.put(&Vec::from_iter(labels.iter().map(|(name, value)| (*name, value.as_ref()))), out);
        }
    }
}

pub fn by(label: &str, figures: impl IntoIterator<Item = (impl AsRef<str>, impl Figure)>) -> impl Figure {
    Labelled(figures.into_iter().map(move |(key, figure)| ([(label, key)], figure)))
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
    pub fn set_common_labels(&mut self, labels: Labels) {
        self.common_labels = labels.iter().map(|(name, value)| label(name, value)).collect();
    }

    fn metric(&self, labels: Labels) -> Metric {
        Metric::from_label(
            self.common_labels.iter().cloned().chain(labels.iter().map(|(name, value)| label(name, value))).collect(),
        )
    }
}

impl Figure for f64 {
    fn put(self, labels: Labels, out: &mut Samples) {
        let mut metric = out.metric(labels);
        if out.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(self);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(self);
            metric.set_gauge(gauge);
        }
        out.metrics.push(metric);
    }
}

impl Figure for Waits {
    fn put(self, _: Labels, out: &mut Samples) {
        for (cause, waits) in [("throttled", self.throttled), ("contention", self.contention)] {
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
            let mut metric = out.metric(&[("cause", cause)]);
            metric.set_histogram(histogram);
            out.metrics.push(metric);
        }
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
