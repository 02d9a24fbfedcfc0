//! Request arrivals from a CSV file.

use std::{fs::File, io::Read, path::Path, time::UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};

const FORMAT: &str = "give a CSV file whose TIMESTAMP column, or else its first, \
                      holds times like 2023-11-16 18:17:03.98 or numbers of seconds";

/// Ascending seconds from the first arrival.
#[derive(Debug)]
pub struct Trace(Vec<f64>);

impl Trace {
    pub fn read(file: &Path) -> Result<Self> {
        let trace = File::open(file).map_err(Into::into).and_then(Self::parse);
        trace.map_err(|error| anyhow::anyhow!("{}: {error:#}; {FORMAT}", file.display()))
    }

    fn parse(source: impl Read) -> Result<Self> {
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(source);
        let (mut times, mut column) = (Vec::new(), 0);
        for (index, record) in reader.records().enumerate() {
            let record = record?;
            if index == 0 && record.get(0).and_then(seconds).is_none() {
                column = record.iter().position(|name| name.eq_ignore_ascii_case("timestamp")).unwrap_or(0);
                continue;
            }
            let (line, field) = (record.position().map_or(0, csv::Position::line), record.get(column).unwrap_or(""));
            times.push(seconds(field).with_context(|| format!("line {line}: {field:.40?} is not a time"))?);
        }
        ensure!(!times.is_empty(), "it holds no arrivals");
        times.sort_by(f64::total_cmp);
        Ok(Self(times.iter().map(|time| time - times[0]).collect()))
    }

    /// The arrivals in `length` seconds from `start`, played `speed` times as fast.
    pub fn window(&self, start: f64, length: f64, speed: f64) -> Result<Vec<f64>> {
        let inside = self.0.iter().filter(|time| (start..start + length).contains(time));
        let arrivals: Vec<f64> = inside.map(|time| (time - start) / speed).collect();
        if arrivals.is_empty() {
            bail!("the trace has no arrivals from second {start} to {}; give the whole file", start + length);
        }
        Ok(arrivals)
    }

    /// The start of the window of this length that has the most arrivals.
    pub fn busiest(&self, length: f64) -> f64 {
        let count = |index: &usize| self.0.partition_point(|time| *time < self.0[*index] + length) - index;
        self.0[(0..self.0.len()).rev().max_by_key(count).expect("a trace is never empty")]
    }
}

fn seconds(text: &str) -> Option<f64> {
    let date = || Some(humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64());
    // The bound also keeps out NaN, and numbers so large that adding a window changes nothing.
    text.parse().ok().or_else(date).filter(|seconds: &f64| seconds.abs() < 1e12)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<f64>, String> {
        Trace::parse(text.as_bytes()).map(|trace| trace.0).map_err(|error| error.to_string())
    }

    #[test]
    fn dates_and_seconds_are_read_in_any_order() {
        let dates = "Tokens,TIMESTAMP\r\n1,2023-11-16 23:59:59.5000000\r\n2,2023-11-17 00:00:01.7500000\r\n";
        assert_eq!(parse(dates), Ok(vec![0.0, 2.25]));
        assert_eq!(parse("12.5\n10\n11\n"), Ok(vec![0.0, 1.0, 2.5]));
    }

    #[test]
    fn bad_files_are_refused_with_the_line() {
        assert_eq!(parse("TIMESTAMP\n1\nsoon\n"), Err("line 3: \"soon\" is not a time".into()));
        assert_eq!(parse("1\nNaN\n"), Err("line 2: \"NaN\" is not a time".into()));
        assert_eq!(parse("TIMESTAMP\n"), Err("it holds no arrivals".into()));
    }

    #[test]
    fn a_window_is_cut_out_and_sped_up() {
        let trace = Trace(vec![0.0, 10.0, 11.0, 12.0, 14.0, 30.0]);
        assert_eq!(trace.busiest(4.0), 10.0);
        assert_eq!(trace.window(10.0, 4.0, 4.0).unwrap(), [0.0, 0.25, 0.5]);
        assert!(trace.window(40.0, 4.0, 4.0).is_err());
    }
}
