//! Feeds the tuner, from the probe or else from `cpu.stat`, and turns what it proposes into passes.

use std::time::Duration;

use super::{
    Engine, Task, Time,
    order::Purpose,
    protocol::{Effect, Question, Reading, Totals},
    throttlers::Throttlers,
};
use crate::{
    model::counters::CpuStat,
    tuner::{Delay, LEAST_INTERVAL, Sample, Usage},
};

/// Without the probe a sample reads every cgroup's `cpu.stat`.
const LEAST_BLIND_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Sampling {
    last: Time,
    /// A tick takes a sample in any case.
    pub due: Option<Time>,
    /// How soon after each the tuner wants the next.
    wanted_within: Option<Duration>,
    /// Whose quotas above a cgroup throttle it.
    pub squeezers: Throttlers,
    /// Without the probe: the host's CPU time at the last sample.
    host_total: Option<f64>,
}

impl Sampling {
    /// `delay` counts from the last sample.
    pub fn sample_within(&mut self, delay: Duration) {
        let at = self.last + delay.max(LEAST_INTERVAL);
        self.due = Some(self.due.map_or(at, |earlier| earlier.min(at)));
    }
}

impl Engine {
    pub(super) fn since_sample(&self) -> Duration {
        self.now - self.sampling.last
    }

    pub(super) fn sample(&mut self) {
        let elapsed = self.now - std::mem::replace(&mut self.sampling.last, self.now);
        let sample = Sample { elapsed, cpus: self.policy.config.machine.cores(), ..Sample::default() };
        if self.setup.has_probe {
            return self.ask(Question::ReadProbe, |engine, reading| engine.digest(reading, sample));
        }
        let with_rules = self.cgroups.iter().filter(|cgroup| cgroup.rule.is_some());
        let known = with_rules.map(|cgroup| (cgroup.id, cgroup.meter.blind_totals.map(|totals| totals.total)));
        self.ask(Question::ReadTotals(known.collect()), |engine, totals| engine.digest_blindly(totals, sample));
    }

    /// The probe counts a task for its nearest tracked cgroup. Here it is added to those above.
    fn digest(&mut self, reading: Reading, mut sample: Sample) {
        for activity in reading.activity {
            sample.busy += activity.run_seconds;
            self.host.waits.add(&activity.waits);
            let own = sample.usage.entry(activity.id).or_default();
            own.own = activity.run_seconds;
            own.throttled = activity.waits.throttled.seconds();
            for id in self.cgroups.lineage(activity.id) {
                sample.usage.entry(id).or_default().total += activity.run_seconds;
                self.cgroups
                    .meter(id)
                    .into_iter()
                    .for_each(|meter| meter.add_activity(activity.run_seconds, &activity.waits));
            }
        }
        reading.delays.iter().for_each(|delay| self.blame(delay, false));
        reading.waived_delays.iter().for_each(|delay| self.blame(delay, true));
        sample.delays = Some(reading.delays);
        self.find_squeezes(sample);
    }

    /// Waiting inside a cgroup is neither inflicted nor suffered by it.
    fn blame(&mut self, delay: &Delay, waived: bool) {
        let (victims, culprits) = (self.cgroups.lineage(delay.victim), self.cgroups.lineage(delay.culprit));
        for id in victims.iter().filter(|id| !culprits.contains(id)) {
            self.cgroups.meter(*id).into_iter().for_each(|meter| meter.add_delay(delay.culprit, delay.seconds));
        }
        for id in culprits.iter().filter(|id| !waived && !victims.contains(id)) {
            self.cgroups.meter(*id).into_iter().for_each(|meter| meter.add_inflicted(delay.seconds));
        }
    }

    /// Adds the throttling that is due to a quota which a cgroup shares with borrowers.
    fn find_squeezes(&mut self, mut sample: Sample) {
        self.sampling.squeezers.next_sample();
        let throttled = sample.usage.iter().filter(|(_, usage)| usage.throttled > 0.0);
        let sharing =
            throttled.filter_map(|(id, _)| self.cgroups.get(*id)).filter(|it| !it.outlook.shared_quotas.is_empty());
        let victims: Vec<_> = sharing.clone().map(|cgroup| cgroup.id).collect();
        if victims.is_empty() {
            return self.tune(&sample);
        }
        let paths = sharing.flat_map(|cgroup| cgroup.outlook.shared_quotas.iter().chain([&cgroup.path]));
        let paths = self.sampling.squeezers.unread(paths.cloned());
        self.ask(Question::ReadCpuStats(paths.clone()), move |engine, stats: Vec<CpuStat>| {
            let squeezers = &mut engine.sampling.squeezers;
            squeezers.learn(paths, stats);
            for victim in victims.into_iter().filter_map(|id| engine.cgroups.get(id)) {
                let throttled = sample.usage[&victim.id].throttled;
                let squeeze = squeezers.squeeze((victim.id, &victim.path), &victim.outlook.shared_quotas, throttled);
                sample.squeezes.extend(squeeze);
            }
            engine.tune(&sample);
        });
    }

    fn digest_blindly(&mut self, totals: Totals, mut sample: Sample) {
        // If the host's use is unknown, none of it is plainly spare.
        let full = sample.cpus * sample.elapsed.as_secs_f64();
        let before = std::mem::replace(&mut self.sampling.host_total, totals.host);
        sample.busy = totals.host.zip(before).map_or(full, |(now, before)| now - before);
        for (id, now) in totals.cgroups {
            let Some(meter) = self.cgroups.meter(id) else { continue };
            if let Some(before) = meter.blind_totals.replace(now) {
                let (total, throttled) = (now.total - before.total, (now.throttled - before.throttled).max(0.0));
                sample.usage.insert(id, Usage { total, own: total, throttled, stalled: now.stalled - before.stalled });
            }
            meter.wake();
        }
        self.tune(&sample);
    }

    fn tune(&mut self, sample: &Sample) {
        let proposals = self.tuner.step(sample);
        let passes = proposals.into_iter().map(|proposal| Task::Pass(proposal.id, Purpose::Tuning(proposal)));
        self.do_next(passes.chain([Task::FinishSample]));
    }

    pub(super) fn finish_sample(&mut self) {
        if !self.tuner.is_in_a_lull() {
            self.send_roles();
            self.sampling.wanted_within = self.tuner.next_sample_within();
        }
        let least = if self.setup.has_probe { Duration::ZERO } else { LEAST_BLIND_INTERVAL };
        self.sampling.due = self.sampling.wanted_within.map(|delay| self.sampling.last + delay.max(least));
    }

    /// Tells the probe whose waiting to call about.
    pub(super) fn send_roles(&mut self) {
        if self.setup.has_probe {
            self.out.push(Effect::SetRoles(self.tuner.roles().collect()));
        }
    }
}
