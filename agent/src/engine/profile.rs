//! A cgroup's CPU use since the agent first saw it, in the few figures that a recommendation needs.

/// The time constant of the sustained rate.
pub const SUSTAINED_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Profile {
    pub since_uptime_seconds: f64,
    pub used_seconds: f64,
    /// Seconds in which its own quota throttled it at all.
    pub seconds_with_throttling: f64,
    /// In its busiest second, what it used plus what its quota withheld.
    pub peak_demand_cores: f64,
    /// The highest that its five-minute moving average has been.
    pub peak_sustained_cores: f64,
    sustained_cores: f64,
    updated_at: f64,
}

impl Profile {
    pub fn new(uptime: f64) -> Self {
        Self { since_uptime_seconds: uptime, updated_at: uptime, ..Self::default() }
    }

    /// Adds the `elapsed` seconds that end at `uptime`. Any that were left out were idle.
    pub fn add(&mut self, uptime: f64, elapsed: f64, used: f64, throttled: f64) {
        let gap = uptime - std::mem::replace(&mut self.updated_at, uptime);
        self.sustained_cores = self.sustained_cores * (-gap / SUSTAINED_SECONDS).exp() + used / SUSTAINED_SECONDS;
        self.peak_sustained_cores = self.peak_sustained_cores.max(self.sustained_cores);
        self.peak_demand_cores = self.peak_demand_cores.max((used + throttled) / elapsed);
        self.used_seconds += used;
        if throttled > 0.0 {
            self.seconds_with_throttling += elapsed;
        }
    }
}
