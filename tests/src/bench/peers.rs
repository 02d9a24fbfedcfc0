//! Reimplementations of two other tuners' rules, for comparison. They are not those projects' code.
//!
//! Both start at the request and are held between it and the limit, as an elastic group is.

use std::collections::VecDeque;

const TICKS_PER_DECISION: usize = 10;
const TICKS_REMEMBERED: usize = 50;

/// What happened in 100 ms, which is one period.
#[derive(Clone, Copy)]
pub struct Tick {
    pub cores_used: f64,
    pub throttled_periods: u64,
    /// From 0 to 1.
    pub host_busy: f64,
}

enum Rule {
    Koordinator,
    Autothrottle { margin: f64, before_cut: Option<f64> },
}

pub struct Peer {
    rule: Rule,
    request: f64,
    limit: f64,
    quota: f64,
    /// Newest first.
    history: VecDeque<Tick>,
    ticks: usize,
}

impl Peer {
    pub fn koordinator(request: f64, limit: f64) -> Self {
        Self { rule: Rule::Koordinator, request, limit, quota: request, history: VecDeque::new(), ticks: 0 }
    }

    pub fn autothrottle(request: f64, limit: f64) -> Self {
        Self { rule: Rule::Autothrottle { margin: 3.0, before_cut: None }, ..Self::koordinator(request, limit) }
    }

    /// The new quota in cores, if it changes.
    pub fn observe(&mut self, tick: Tick) -> Option<f64> {
        self.history.push_front(tick);
        self.history.truncate(TICKS_REMEMBERED);
        self.ticks += 1;
        if !self.ticks.is_multiple_of(TICKS_PER_DECISION) {
            return None;
        }
        let throttled: u64 = self.history.iter().take(TICKS_PER_DECISION).map(|tick| tick.throttled_periods).sum();
        let throttled = (throttled as f64 / TICKS_PER_DECISION as f64).min(1.0);
        let wanted = match &mut self.rule {
            Rule::Koordinator => koordinator(self.quota, throttled, &self.history),
            Rule::Autothrottle { margin, before_cut } => {
                autothrottle(self.quota, throttled, &self.history, margin, *before_cut)
            }
        };
        let (old, new) = (self.quota, wanted.clamp(self.request, self.limit));
        if let Rule::Autothrottle { before_cut, .. } = &mut self.rule {
            *before_cut = (new < old).then_some(old);
        }
        self.quota = new;
        (new != old).then_some(new)
    }
}

fn koordinator(quota: f64, throttled: f64, history: &VecDeque<Tick>) -> f64 {
    match mean(history.iter().map(|tick| tick.host_busy)) {
        0.5.. => quota * 0.8,
        ..0.45 if throttled > 0.0 => quota * 1.2,
        _ => quota,
    }
}

fn autothrottle(
    quota: f64,
    throttled: f64,
    history: &VecDeque<Tick>,
    margin: &mut f64,
    before_cut: Option<f64>,
) -> f64 {
    const TARGET: f64 = 0.02;
    *margin = (*margin + throttled - TARGET).max(0.0);
    if throttled > 3.0 * TARGET {
        return before_cut.map_or(quota * (1.0 + throttled - 3.0 * TARGET), |old| 2.0 * old - quota);
    }
    let usage = || history.iter().map(|tick| tick.cores_used);
    let average = mean(usage());
    let deviation = mean(usage().map(|cores| (cores - average).powi(2))).sqrt();
    let proposed = usage().fold(0.0, f64::max) + *margin * deviation;
    if proposed <= 0.9 * quota { proposed.max(quota / 2.0) } else { quota }
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The quota in thousandths after a second in which `throttled` of ten periods were throttled.
    fn second(peer: &mut Peer, cores_used: f64, throttled: u64, host_busy: f64) -> u64 {
        for period in 0..10 {
            let change = peer.observe(Tick { cores_used, throttled_periods: (period < throttled).into(), host_busy });
            assert!(period == 9 || change.is_none(), "it decides once a second");
        }
        (peer.quota * 1000.0).round() as u64
    }

    #[test]
    fn koordinator_raises_by_a_fifth_while_throttled_up_to_the_limit() {
        let mut peer = Peer::koordinator(1.0, 1.5);
        assert_eq!(
            [0, 1, 10, 10, 0].map(|throttled| second(&mut peer, 1.0, throttled, 0.2)),
            [1000, 1200, 1440, 1500, 1500]
        );
    }

    #[test]
    fn koordinator_holds_from_45_percent_and_cuts_from_50() {
        for (host_busy, quotas) in [(0.47, [1400, 1400]), (0.6, [1120, 1000])] {
            let mut peer = Peer { quota: 1.4, ..Peer::koordinator(1.0, 2.0) };
            assert_eq!([(); 2].map(|()| second(&mut peer, 1.0, 10, host_busy)), quotas);
        }
    }

    #[test]
    fn koordinator_judges_the_host_over_five_seconds() {
        let mut peer = Peer { quota: 2.0, ..Peer::koordinator(1.0, 2.0) };
        let quotas = [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0].map(|host_busy| second(&mut peer, 1.0, 0, host_busy));
        assert_eq!(quotas[6..], [2000, 1600]);
    }

    #[test]
    fn autothrottle_raises_by_the_share_throttled() {
        let mut peer = Peer::autothrottle(1.0, 2.5);
        assert_eq!([5, 10].map(|throttled| second(&mut peer, 1.0, throttled, 0.0)), [1440, 2500]);
    }

    #[test]
    fn autothrottle_cuts_by_half_at_most_and_rolls_a_bad_cut_back() {
        let mut peer = Peer { quota: 2.0, ..Peer::autothrottle(0.1, 4.0) };
        assert_eq!([0, 0, 1, 1].map(|throttled| second(&mut peer, 0.6, throttled, 0.0)), [1000, 600, 1400, 1456]);
    }

    #[test]
    fn autothrottle_keeps_a_margin_for_uneven_use() {
        let mut peer = Peer { quota: 2.0, ..Peer::autothrottle(0.1, 4.0) };
        assert_eq!(second(&mut peer, 0.2, 0, 0.0), 1000);
        // The most used, 0.4, plus a margin of 3 - 2 x 0.02 times a deviation of 0.1.
        assert_eq!(second(&mut peer, 0.4, 0, 0.0), 696);
    }
}
