//! Makes the tuner's samples, from the probe or else from `cpu.stat`.

use std::time::Duration;

use super::{Meter, throttlers::Throttlers};
use crate::{
    inventory::{Cgroups, Inventory},
    model::{Delay, IoLimit, LEAST_INTERVAL, Sample, Time, Usage},
    port::{Context, Reading},
};

/// Without the probe a sample reads every cgroup's `cpu.stat`.
const LEAST_BLIND_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Sampling {
    last: Time,
    due: Option<Time>,
    /// How soon after each sample the tuner wants the next.
    pub interval: Option<Duration>,
    /// The quotas that cgroups share with borrowers.
    shared_quotas: Throttlers,
    /// Without the probe: the host's CPU time at the last sample.
    host_total: Option<f64>,
}

impl Sampling {
    /// A tick takes a sample in any case.
    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn since_last(&self, now: Time) -> Duration {
        now - self.last
    }

    /// `delay` counts from the last sample.
    pub fn sample_within(&mut self, delay: Duration) {
        let at = self.last + delay.max(LEAST_INTERVAL);
        self.due = Some(self.due.map_or(at, |earlier| earlier.min(at)));
    }

    /// To be called once a sample has been acted on.
    pub fn plan_next(&mut self, has_probe: bool) {
        let least = if has_probe { Duration::ZERO } else { LEAST_BLIND_INTERVAL };
        self.due = self.interval.map(|interval| self.last + interval.max(least));
    }

    pub(super) fn forget_shared_quotas(&mut self) {
        self.shared_quotas = Throttlers::default();
    }

    /// Adds the throttling that is due to a quota which a cgroup shares with borrowers.
    fn add_squeezes(&mut self, sample: &mut Sample, cgroups: &Cgroups, cx: &mut Context) {
        self.shared_quotas.next_sample();
        for (id, usage) in sample.usage.iter().filter(|(_, usage)| usage.throttled > 0.0) {
            let victim = cgroups.get(*id).filter(|cgroup| !cgroup.outlook.shared_quotas.is_empty());
            sample.squeezes.extend(victim.and_then(|victim| self.shared_quotas.squeeze(victim, usage.throttled, cx)));
        }
    }
}

impl Meter {
    pub fn sample(&mut self, inventory: &Inventory, cx: &mut Context) -> Sample {
        let elapsed = cx.now() - std::mem::replace(&mut self.sampling.last, cx.now());
        let mut sample = Sample { elapsed, cpus: inventory.policy().config.machine.cores(), ..Sample::default() };
        if cx.setup.has_probe {
            self.add_reading(&mut sample, cx.read_probe(), inventory.cgroups());
            self.sampling.add_squeezes(&mut sample, inventory.cgroups(), cx);
        } else {
            self.add_totals(&mut sample, inventory.cgroups(), cx);
        }
        sample
    }

    /// To be called after each sample of the CPU. Tells whether the disks have had one too.
    pub fn sample_disks(&mut self, inventory: &Inventory, cx: &mut Context) -> bool {
        if !self.disks.sample(inventory, cx) {
            return false;
        }
        let users = self.disks.loads.values().flat_map(|load| &load.users);
        for (user, sent) in users.map(|(id, user)| (*id, user.sent)).filter(|(_, sent)| sent.operations() > 0.0) {
            for id in inventory.cgroups().lineage(user) {
                let bytes = IoLimit::BYTES.map(|limit| sent.of(limit));
                self.figures.get_mut_unrevised(id).into_iter().for_each(|figures| figures.add_disk_bytes(bytes));
            }
        }
        true
    }

    /// The probe counts a task for its nearest tracked cgroup. Here it is added to those above.
    fn add_reading(&mut self, sample: &mut Sample, reading: Reading, cgroups: &Cgroups) {
        for activity in reading.activity {
            sample.busy += activity.run_seconds;
            self.host.waits.add(&activity.waits);
            let own = sample.usage.entry(activity.id).or_default();
            (own.own, own.rested, own.sleeps) = (activity.run_seconds, activity.rested_seconds, activity.sleeps);
            own.waited = activity.waits.contention.seconds();
            own.throttled = activity.waits.throttled.seconds();
            for id in cgroups.lineage(activity.id) {
                sample.usage.entry(id).or_default().total += activity.run_seconds;
                if let Some(figures) = self.figures.get_mut_unrevised(id) {
                    figures.add_activity(activity.run_seconds, activity.blocked_seconds, &activity.waits);
                }
                if activity.blocked_seconds > 0.0 {
                    *self.disks.blocked_since.entry(id).or_default() += activity.blocked_seconds;
                }
            }
        }
        reading.delays.iter().for_each(|delay| self.blame(delay, false, cgroups));
        reading.waived_delays.iter().for_each(|delay| self.blame(delay, true, cgroups));
        (sample.delays, sample.wakeups) = (Some(reading.delays), reading.wakeups);
    }

    /// Waiting inside a cgroup is neither inflicted nor suffered by it.
    fn blame(&mut self, delay: &Delay, is_waived: bool, cgroups: &Cgroups) {
        let only_above = |one, other| cgroups.lineage(one).filter(move |id| cgroups.lineage(other).all(|it| it != *id));
        for id in only_above(delay.victim, delay.culprit) {
            self.figures.get_mut_unrevised(id).into_iter().for_each(|it| it.add_delay(delay.culprit, delay.seconds));
        }
        for id in only_above(delay.culprit, delay.victim).filter(|_| !is_waived) {
            self.figures.get_mut_unrevised(id).into_iter().for_each(|it| it.add_inflicted(delay.seconds));
        }
    }

    /// Stands in for the probe.
    fn add_totals(&mut self, sample: &mut Sample, cgroups: &Cgroups, cx: &mut Context) {
        let known = cgroups.with_rules().map(|it| (it.id, self.figures[it.id].blind_totals.map(|totals| totals.total)));
        let totals = cx.read_totals(&known.collect::<Vec<_>>());
        // If the host's use is unknown, none of it is plainly spare.
        let full = sample.cpus * sample.elapsed.as_secs_f64();
        let before = std::mem::replace(&mut self.sampling.host_total, totals.host);
        sample.busy = totals.host.zip(before).map_or(full, |(now, before)| now - before);
        for (id, now) in totals.cgroups {
            let Some(figures) = self.figures.get_mut_unrevised(id) else { continue };
            if let Some(before) = figures.blind_totals.replace(now) {
                let (total, throttled) = (now.total - before.total, (now.throttled - before.throttled).max(0.0));
                let stalled = now.stalled - before.stalled;
                sample.usage.insert(id, Usage { total, own: total, throttled, stalled, ..Usage::default() });
            }
            figures.wake();
        }
    }
}
