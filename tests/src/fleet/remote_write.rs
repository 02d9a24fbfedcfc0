//! Sends series with their past to a Prometheus, by version 1 of its protocol for remote writes.

use prost::Message;

use crate::http;

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
pub struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    millis: i64,
}

impl Series {
    /// `metric` is without `cgflex_`. Each sample is the seconds since 1970, and a value.
    pub fn new(metric: &str, labels: &[(&str, &str)], samples: impl Iterator<Item = (u64, f64)>) -> Self {
        let name = format!("cgflex_{metric}");
        let mut labels = [&[("__name__", name.as_str())], labels].concat();
        labels.sort();
        Self {
            labels: labels.into_iter().map(|(name, value)| Label { name: name.into(), value: value.into() }).collect(),
            samples: samples.map(|(seconds, value)| Sample { value, millis: seconds as i64 * 1000 }).collect(),
        }
    }
}

/// Gives the number of samples.
pub fn send(port: u16, series: Vec<Series>) -> usize {
    let count = series.iter().map(|it| it.samples.len()).sum();
    let body = snap::raw::Encoder::new().compress_vec(&WriteRequest { series }.encode_to_vec()).expect("under 4 GiB");
    let headers = ["Content-Encoding: snappy", "Content-Type: application/x-protobuf"];
    let response = http::send(port, "POST", "/api/v1/write", &headers, &body).expect("a running Prometheus");
    assert_eq!(response.status, 204, "{}", response.text());
    count
}
