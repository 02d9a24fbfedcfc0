//! A model of CFS bandwidth control, for simulating the tuner. A guest test compares it with the kernel.
//!
//! CPUs are shared by weight among the groups that want to run and have quota left. A group's
//! pool is filled at the start of each of its periods, and by every write of its quota.

/// Seconds.
pub const STEP: f64 = 0.002;
pub const PERIOD: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct Group {
    pub weight: f64,
    /// How many of its threads want to run.
    pub runnable: f64,
    /// In cores; infinite for none.
    quota: f64,
    pool: f64,
    next_period: f64,
    pub totals: Totals,
}

/// Seconds since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub used: f64,
    pub throttled: f64,
    /// Waiting that would not have happened on an otherwise empty host.
    pub behind_others: f64,
}

impl Group {
    /// `phase`, from 0 to 1, is where its periods begin.
    pub fn new(weight: f64, quota: f64, phase: f64) -> Self {
        Self {
            weight,
            runnable: 0.0,
            quota,
            pool: quota * PERIOD,
            next_period: phase * PERIOD,
            totals: Totals::default(),
        }
    }

    pub fn quota(&self) -> f64 {
        self.quota
    }

    pub fn write_quota(&mut self, cores: f64) {
        self.quota = cores;
        self.pool = cores * PERIOD;
    }
}

pub struct Host {
    pub cpus: f64,
    pub now: f64,
    pub groups: Vec<Group>,
}

impl Host {
    pub fn step(&mut self) {
        let mut claims = Vec::new();
        for group in &mut self.groups {
            if self.now >= group.next_period {
                group.next_period += PERIOD;
                group.pool = group.quota * PERIOD;
            }
            let wanted = group.runnable.min(self.cpus);
            let allowed = wanted.min(group.pool / STEP);
            if wanted > 0.0 {
                group.totals.throttled += group.runnable * (1.0 - allowed / wanted) * STEP;
            }
            if allowed > 0.0 {
                claims.push((allowed, group));
            }
        }
        // The most modest are served first, and what they leave goes to the rest.
        claims.sort_by(|(first, a), (second, b)| (first / a.weight).total_cmp(&(second / b.weight)));
        let (mut cpus, mut weights) = (self.cpus, claims.iter().map(|(_, group)| group.weight).sum::<f64>());
        for (allowed, group) in claims {
            let got = allowed.min(cpus * group.weight / weights);
            (cpus, weights) = (cpus - got, weights - group.weight);
            group.pool = (group.pool - got * STEP).max(0.0);
            group.totals.used += got * STEP;
            group.totals.behind_others += (allowed - got) * STEP;
        }
        self.now += STEP;
    }
}
