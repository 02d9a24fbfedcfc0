//! What kind of workload a history shows, and what that kind needs.

use crate::{
    model::{MIB, Use},
    report::{cores, span, words::mebibytes},
};

/// The share of its busy seconds that a request is to cover.
const COVERED: f64 = 0.99;
/// A service that has been flat out for less in all was only catching up, or starting.
const RUNAWAY_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bursty,
    Steady,
    /// It takes all that it can get, so its use says nothing of its need.
    Hungry,
}

pub struct Habit {
    pub kind: Kind,
    pub total: Use,
    /// In cores. Unless it is hungry, both leave out the times at which it ran away.
    pub mean: f64,
    pub peak: f64,
}

impl Habit {
    pub fn of(total: Use) -> Self {
        let calm_seconds = (total.watched - total.flat_out).max(1.0);
        let (mean, peak) = ((total.used - total.used_flat_out) / calm_seconds, total.demand_at(COVERED));
        let overall = total.used / total.watched.max(1.0);
        // A service that only starts with a rush, and then idles, is no hog.
        let is_lasting = total.flat_out >= (0.01 * total.watched).max(10.0);
        if is_lasting && total.flat_out >= 0.6 * (total.flat_out + total.ordinary()) {
            return Self { kind: Kind::Hungry, mean: overall, peak: total.used_flat_out / total.flat_out, total };
        }
        let mean = if total.flat_out < RUNAWAY_SECONDS { mean.max(overall) } else { mean };
        let peak = peak.max(mean);
        let is_steady = total.ordinary() >= 0.8 * calm_seconds && peak <= 2.0 * mean;
        Self { kind: if is_steady { Kind::Steady } else { Kind::Bursty }, total, mean, peak }
    }

    /// The least and the most that its request should be, on a host of so many cores.
    pub fn request(&self, host: f64) -> (f64, f64) {
        let keeps_it_going = (0.05 * host).min(self.mean).max(0.05);
        let (least, most) = (1.25 * self.mean, 1.1 * self.peak);
        if self.kind == Kind::Hungry { (keeps_it_going, keeps_it_going) } else { (least, most.max(least)) }
    }

    pub fn has_run_away(&self) -> bool {
        self.kind != Kind::Hungry && self.total.flat_out >= RUNAWAY_SECONDS
    }

    /// Whether it has waited behind others for a noticeable part of its work.
    pub fn has_suffered(&self) -> bool {
        self.total.delayed >= 0.1 * self.total.used
    }

    /// Of its busy seconds.
    pub fn throttled_share(&self) -> f64 {
        (self.total.throttled / (self.total.ordinary() + self.total.flat_out).max(1.0)).min(1.0)
    }

    fn is_short_of_memory(&self) -> bool {
        self.total.memory_stall > 0.01 * self.total.watched
    }

    /// What a hog holds is no more its need than the CPU that it takes.
    pub fn memory_request(&self) -> Option<u64> {
        let usual = self.total.mean_working_set_bytes();
        let bytes = if self.is_short_of_memory() { self.total.working_set_peak_bytes } else { usual };
        Some(bytes + bytes / 10).filter(|_| usual >= 16 * MIB && self.kind != Kind::Hungry)
    }

    pub fn memory_limit(&self) -> Option<u64> {
        let Use { working_set_peak_bytes: working_set, memory_peak_bytes: with_cache, .. } = self.total;
        Some((2 * working_set).max(with_cache + with_cache / 10).max(64 * MIB).next_multiple_of(64 * MIB))
            .filter(|_| working_set > 0)
    }

    pub fn describe(&self, name: &str) -> Vec<String> {
        let (total, mean, peak) = (&self.total, cores(self.mean), cores(self.peak));
        let kind = match self.kind {
            Kind::Bursty => format!("bursty. It used {mean} cores on average, and up to {peak} in its bursts"),
            Kind::Steady => format!("steady. It used {mean} cores on average, and seldom more than {peak}"),
            Kind::Hungry => {
                format!("always hungry. While it ran, it took all that it could get, which was {peak} cores")
            }
        };
        let (delayed, throttled) = (1e3 * total.delayed / total.watched, 100.0 * self.throttled_share());
        let (usual, most) = (mebibytes(total.mean_working_set_bytes()), mebibytes(total.working_set_peak_bytes));
        let (ran_away, flat_out) = (self.has_run_away(), span(total.flat_out));
        let stalled = 100.0 * total.memory_stall / total.watched;
        let lines = [
            (true, format!("Over {}, {name} was {kind}.", span(total.watched))),
            (ran_away, format!("It also ran flat out for {flat_out}, which is not counted as need.")),
            (delayed >= 1.0, format!("It waited behind others for {delayed:.0} ms each second.")),
            (throttled >= 1.0, format!("Its quota throttled it in {throttled:.0}% of its busy seconds.")),
            (total.working_set_peak_bytes > 0, format!("Its working set was {usual} on average and {most} at most.")),
            (self.is_short_of_memory(), format!("It stalled for lack of memory {stalled:.0}% of the time.")),
        ];
        lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
    }
}
