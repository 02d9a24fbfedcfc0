//! The Prometheus text format, parsed for lookup.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// Lookups take a name with or without `cgflex_`, and only as many labels as it takes to choose.
#[derive(Debug)]
pub struct Metrics {
    pub samples: Vec<Sample>,
}

impl Metrics {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self { samples: lines.map(|line| sample(line).unwrap_or_else(|| panic!("not a sample: {line}"))).collect() }
    }

    pub fn all(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&Sample> {
        let named = |sample: &&Sample| sample.name == name || sample.name.strip_prefix("cgflex_") == Some(name);
        let has = |sample: &Sample, (key, value): (&str, &str)| sample.labels.get(key).is_some_and(|v| v == value);
        self.samples.iter().filter(named).filter(|sample| labels.iter().all(|label| has(sample, *label))).collect()
    }

    /// Fails if several series match.
    #[track_caller]
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let found = self.all(name, labels);
        assert!(found.len() < 2, "{name}{labels:?} is ambiguous: {found:#?}");
        found.first().map(|sample| sample.value)
    }

    /// Fails unless exactly one series matches.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let Some(value) = self.get(name, labels) else {
            panic!("there is no {name}{labels:?}; of that name there are {:#?}", self.all(name, &[]))
        };
        value
    }

    /// Fails if no series matches, since a misspelled name would pass for a count of zero.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let found = self.all(name, labels);
        assert!(!found.is_empty(), "there is no {name}{labels:?}");
        found.iter().map(|sample| sample.value).sum()
    }
}

fn sample(line: &str) -> Option<Sample> {
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    while let Some(pair) = rest.strip_prefix(['{', ',']).filter(|pair| !pair.starts_with('}')) {
        let (key, quoted) = pair.split_once("=\"")?;
        let (value, after) = unquote(quoted)?;
        labels.insert(key.to_owned(), value);
        rest = after;
    }
    let value = rest.trim_start_matches(['{', ',', '}']).split_whitespace().next()?.parse().ok()?;
    Some(Sample { name: name.to_owned(), labels, value })
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut value, mut rest) = (String::new(), text.chars());
    loop {
        match rest.next()? {
            '"' => return Some((value, rest.as_str())),
            '\\' => value.push(rest.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?),
            plain => value.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"# TYPE cgflex_probe_up gauge
cgflex_probe_up 1
cgflex_wait{cgroup="/a\\x2d \"b\",}",cause="throttled"} 0.25
cgflex_wait{cgroup="/c",cause="throttled"} 2e0
cgflex_limit{} +Inf
"#;

    #[test]
    fn series_are_found_by_name_and_some_labels() {
        let metrics = Metrics::parse(TEXT);
        assert_eq!(metrics.value("cgflex_probe_up", &[]), 1.0);
        assert_eq!(metrics.value("wait", &[("cgroup", r#"/a\x2d "b",}"#)]), 0.25);
        assert_eq!(metrics.sum("wait", &[("cause", "throttled")]), 2.25);
        assert_eq!(metrics.value("limit", &[]), f64::INFINITY);
        assert_eq!(metrics.get("wait", &[("cause", "contention")]), None);
    }

    #[test]
    #[should_panic(expected = "ambiguous")]
    fn a_lookup_must_choose_one_series() {
        Metrics::parse(TEXT).get("wait", &[]);
    }
}
