//! Arithmetic on measurements.

use super::Point;

/// By nearest rank, from ascending values.
pub fn percentile(sorted: &[f64], percent: f64) -> f64 {
    let rank = (percent * sorted.len() as f64 / 100.0).ceil() as usize;
    sorted[rank.clamp(1, sorted.len()) - 1]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub mean: f64,
    pub most: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (least, most, count) = (*values.first()?, *values.last()?, values.len());
        let median = f64::midpoint(values[(count - 1) / 2], values[count / 2]);
        Some(Self { least, median, mean: values.iter().sum::<f64>() / count as f64, most })
    }
}

/// From each point, the shortest stretch of at least `span` seconds: its end, and the cores used.
pub fn windows(timeline: &[Point], span: f64) -> impl Iterator<Item = (f64, f64)> {
    timeline.iter().filter_map(move |from| {
        let to = timeline.get(timeline.partition_point(|point| point.at < from.at + span))?;
        Some((to.at, (to.used - from.used) / (to.at - from.at)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_values_that_occurred() {
        let values: Vec<f64> = (1..=200).map(f64::from).collect();
        assert_eq!([0.0, 50.0, 99.0, 100.0].map(|percent| percentile(&values, percent)), [1.0, 100.0, 198.0, 200.0]);
    }

    #[test]
    fn a_delay_that_never_ended_counts_as_the_longest() {
        assert_eq!(Spread::of([f64::INFINITY, 1.0, 3.0]).unwrap().median, 3.0);
        assert_eq!(Spread::of([f64::INFINITY, 1.0]).unwrap().median, f64::INFINITY);
        assert_eq!(Spread::of([4.0, 1.0]), Some(Spread { least: 1.0, median: 2.5, mean: 2.5, most: 4.0 }));
        assert_eq!(Spread::of([]), None);
    }

    #[test]
    fn windows_slide_and_are_never_short() {
        let timeline = [(0.0, 0.0), (0.5, 0.0), (1.0, 1.0), (1.5, 2.0), (1.75, 2.0)];
        let timeline = timeline.map(|(at, used)| Point { at, quota: None, used });
        assert_eq!(windows(&timeline, 1.0).collect::<Vec<_>>(), [(1.0, 1.0), (1.5, 2.0)]);
    }
}
