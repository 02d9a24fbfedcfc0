//! A cgroup's CPU use since the agent first saw it, in a few figures, and whether it is running flat out.

use serde::{Deserialize, Serialize};

/// The time constant of the sustained rate.
const SUSTAINED_SECONDS: f64 = 300.0;
/// A burst can fill every thread for a few seconds too.
const FLAT_OUT_SECONDS: f64 = 5.0;
/// Waits are counted when they end, so even a constant number of threads shows some noise.
const NOISE: f64 = 0.15;

/// The field names are public.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub since_uptime_seconds: f64,
    pub used_seconds: f64,
    /// Seconds in which its own quota throttled it at all.
    pub seconds_with_throttling: f64,
    /// In its busiest second, what it used plus what its quota withheld.
    pub peak_demand_cores: f64,
    /// The highest that its five-minute moving average has been.
    pub peak_sustained_cores: f64,
    #[serde(skip)]
    sustained_cores: f64,
    #[serde(skip)]
    updated_at: f64,
}

impl Profile {
    pub fn new(uptime: f64) -> Self {
        Self { since_uptime_seconds: uptime, updated_at: uptime, ..Self::default() }
    }

    /// Adds the `elapsed` seconds that end at `uptime`. Any that were left out were idle. Gives all the seconds.
    pub fn add(&mut self, uptime: f64, elapsed: f64, used: f64, throttled: f64) -> f64 {
        let gap = uptime - std::mem::replace(&mut self.updated_at, uptime);
        self.sustained_cores = self.sustained_cores * (-gap / SUSTAINED_SECONDS).exp() + used / SUSTAINED_SECONDS;
        self.peak_sustained_cores = self.peak_sustained_cores.max(self.sustained_cores);
        self.peak_demand_cores = self.peak_demand_cores.max((used + throttled) / elapsed);
        self.used_seconds += used;
        if throttled > 0.0 {
            self.seconds_with_throttling += elapsed;
        }
        gap
    }
}

/// Stands in for the tuner where the probe is down.
///
/// Tells work that never runs out from work that comes by request. The first keeps the same number of threads running
/// or waiting, however much CPU it gets. A large, even service may show a steady mean too, but that is no whole number,
/// and its threads do not stand in line behind each other.
#[derive(Default)]
pub struct FlatOut {
    threads: f64,
    spell: f64,
}

impl FlatOut {
    /// Tells whether the cgroup is running flat out. The figures are in threads:
    /// running, waiting behind its own threads or quota, and waiting behind others.
    pub fn judge(&mut self, elapsed: f64, [running, queued, delayed]: [f64; 3]) -> bool {
        let threads = running + queued + delayed;
        let is_whole = (threads - threads.round()).abs() < 0.05;
        let is_endless = threads > 0.9 && (is_whole || queued > 0.5 * running);
        let is_constant = (threads - std::mem::replace(&mut self.threads, threads)).abs() < NOISE * threads;
        // One odd second does not end a long spell.
        let change = if is_endless && is_constant { elapsed } else { -2.0 * elapsed };
        self.spell = (self.spell + change).clamp(0.0, 2.0 * FLAT_OUT_SECONDS);
        self.spell >= FLAT_OUT_SECONDS && threads > 0.9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spinning_is_flat_out_and_serving_is_not_however_large_or_starved() {
        let share = |second: &dyn Fn(f64) -> [f64; 3]| {
            let (mut flat_out, mut random) =
                (FlatOut::default(), fastrand::Rng::with_seed(crate::model::testing::seed()));
            (0..1000).filter(|_| flat_out.judge(1.0, second(2.0 * random.f64() - 1.0))).count() as f64 / 1e3
        };
        assert!(share(&|noise| [0.7 + 0.2 * noise, 0.0, 0.3 - 0.19 * noise]) > 0.95, "one thread, with neighbours");
        assert!(share(&|noise| [1.8, 5.0 + 0.4 * noise, 1.2]) > 0.95, "eight threads on two CPUs");
        assert!(share(&|noise| [0.3, 3.7 + 0.2 * noise, 0.0]) > 0.95, "four threads under a quota");
        assert!(share(&|noise| [12.0 + 0.3 * noise, 1.0, 0.2]) < 0.05, "a large service");
        assert!(share(&|noise| [0.7, 0.6 + 0.5 * noise, 1.0 + 0.4 * noise]) < 0.05, "a service beside a hog");
    }
}
