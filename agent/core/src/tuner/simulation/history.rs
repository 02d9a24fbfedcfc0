//! What a simulation tells.

use cgflex_tests::cfs::{LOG_GAP, Requests, Totals};

/// What happened to one cgroup.
#[derive(Clone, Default)]
pub struct History {
    /// At every [`History::GAP`].
    pub totals: Vec<Totals>,
    /// When, and to how many cores.
    pub writes: Vec<(f64, f64)>,
    /// When, and to what weight. The idle class is 0.
    pub weights: Vec<(f64, u64)>,
    /// The most CPU seconds of work that it ever had waiting.
    pub worst_backlog: f64,
    pub requests: Requests,
}

impl History {
    pub const GAP: f64 = LOG_GAP;

    pub fn at(&self, time: f64) -> Totals {
        self.totals[((time / Self::GAP).round() as usize).min(self.totals.len() - 1)]
    }

    pub fn cores(&self, from: f64, to: f64) -> f64 {
        (self.at(to).used - self.at(from).used) / (to - from)
    }

    /// The `percentile`, from 0 to 100, of the requests that came in this time. An unanswered one counts until the end.
    pub fn latency(&self, percentile: f64, from: f64, to: f64) -> f64 {
        self.requests.latency(percentile, from, to, self.totals.len() as f64 * Self::GAP)
    }

    pub fn cuts(&self, from: f64, to: f64) -> usize {
        self.writes.windows(2).filter(|pair| pair[1].1 < pair[0].1 && (from..to).contains(&pair[1].0)).count()
    }

    fn spans(&self, from: f64, span: f64) -> impl Iterator<Item = f64> {
        let windows =
            self.totals[(from / Self::GAP).ceil() as usize..].windows((span / Self::GAP).round() as usize + 1);
        windows.map(move |window| (window[window.len() - 1].used - window[0].used) / span)
    }

    pub fn peak_cores(&self, span: f64) -> f64 {
        self.spans(0.0, span).reduce(f64::max).expect("a run that is longer than the span")
    }

    pub fn least_cores(&self, from: f64, span: f64) -> f64 {
        self.spans(from, span).reduce(f64::min).expect("a run that is longer than the span")
    }
}
