//! Feeds the tuner, from the probe or else from `cpu.stat`, and carries out what it proposes.

use std::time::{Duration, Instant};

use super::Agent;
use crate::{
    control::{Delay, Sample, Usage},
    probe::Reading,
};

/// Without the probe a sample reads every cgroup's `cpu.stat`.
const LEAST_BLIND_INTERVAL: Duration = Duration::from_millis(100);

impl Agent {
    pub(super) fn sample(&mut self) {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.last.sample, now);
        let mut sample = Sample { elapsed, cpus: self.loaded.policy.config.machine.cpus as f64, ..Sample::default() };
        match self.probe.as_mut().map(|probe| probe.read()) {
            Ok(reading) => self.digest(reading, &mut sample),
            Err(_) => self.sample_blindly(&mut sample),
        }
        for proposal in self.controller.step(&sample) {
            self.reconcile(proposal.id, Some(proposal));
        }
        self.send_roles();
        let least = if self.probe.is_ok() { Duration::ZERO } else { LEAST_BLIND_INTERVAL };
        self.pending.sample_at = self.controller.next_sample_within().map(|delay| now + delay.max(least));
    }

    /// Tells the probe whose waiting to call about.
    pub(super) fn send_roles(&self) {
        if let Ok(probe) = &self.probe {
            self.controller.roles().for_each(|(id, role)| probe.set_role(id, role));
        }
    }

    /// The probe counts a task for its nearest tracked cgroup. Here it is added to those above.
    fn digest(&mut self, reading: Reading, sample: &mut Sample) {
        for activity in reading.activity {
            sample.busy += activity.run_seconds;
            self.host.runqueue_wait.get_or_insert_default().add(&activity.waits);
            let own = sample.usage.entry(activity.id).or_default();
            own.own = activity.run_seconds;
            own.throttled = activity.waits.throttled.seconds();
            for id in self.groups.lineage(activity.id) {
                sample.usage.entry(id).or_default().total += activity.run_seconds;
                self.groups.get_mut(id).into_iter().for_each(|group| group.meter.add_waits(&activity.waits));
            }
        }
        reading.delays.iter().for_each(|delay| self.blame(delay, false));
        reading.waived_delays.iter().for_each(|delay| self.blame(delay, true));
        sample.delays = Some(reading.delays);

        self.squeezers.next_sample();
        for (id, usage) in sample.usage.iter().filter(|(_, usage)| usage.throttled > 0.0) {
            let Some(group) = self.groups.get(*id).filter(|group| !group.outlook.shared_quotas.is_empty()) else {
                continue;
            };
            let shared_quotas = &group.outlook.shared_quotas;
            sample.squeezes.extend(self.squeezers.squeeze(
                &self.tree,
                (*id, group.path()),
                shared_quotas,
                usage.throttled,
            ));
        }
    }

    /// Waiting inside a cgroup is neither inflicted nor suffered by it.
    fn blame(&mut self, delay: &Delay, waived: bool) {
        let (victims, culprits) = (self.groups.lineage(delay.victim), self.groups.lineage(delay.culprit));
        for id in victims.iter().filter(|id| !culprits.contains(id)) {
            self.groups.get_mut(*id).into_iter().for_each(|group| group.meter.add_delay(delay.culprit, delay.seconds));
        }
        for id in culprits.iter().filter(|id| !waived && !victims.contains(id)) {
            self.groups.get_mut(*id).into_iter().for_each(|group| group.meter.add_inflicted(delay.seconds));
        }
    }

    fn sample_blindly(&mut self, sample: &mut Sample) {
        let busy = self.tree.root.cpu_stat().ok().and_then(|stat| stat.usage_seconds);
        // If the host's use is unknown, none of it is plainly spare.
        let full = sample.cpus * sample.elapsed.as_secs_f64();
        sample.busy =
            busy.zip(std::mem::replace(&mut self.blind_busy_seconds, busy)).map_or(full, |(now, before)| now - before);
        for group in self.groups.iter_mut().filter(|group| group.rule.is_some()) {
            let Ok(stat) = group.keeper.cgroup.cpu_stat() else { continue };
            let used = stat.usage_seconds.unwrap_or(0.0);
            if group.meter.blind_totals.is_some_and(|before| before.total == used) {
                continue;
            }
            let stalled = group.keeper.cgroup.cpu_stall_seconds().ok().flatten().unwrap_or(0.0);
            let totals = Usage { total: used, own: used, throttled: stat.throttled_seconds.unwrap_or(0.0), stalled };
            if let Some(before) = group.meter.blind_totals.replace(totals) {
                let total = used - before.total;
                let throttled = (totals.throttled - before.throttled).max(0.0);
                sample
                    .usage
                    .insert(group.id(), Usage { total, own: total, throttled, stalled: stalled - before.stalled });
            }
            group.meter.wake();
        }
    }
}
