//! A model of CFS bandwidth control, for simulating the tuner. A guest test compares it with the kernel.
//!
//! CPUs are shared by weight among siblings that want to run and have quota left, level by level from
//! the root. A group's pool is filled at the start of each of its periods, and by every write of its
//! quota. A write also forgives what each throttled CPU ran past the pool.

/// Seconds.
pub const STEP: f64 = 0.002;
pub const PERIOD: f64 = 0.1;
/// Half a scheduler tick, on average.
pub const OVERRUN: f64 = 0.002;

#[derive(Clone, Debug)]
pub struct Group {
    /// An earlier group of the host. A parent has no threads of its own.
    pub parent: Option<usize>,
    pub weight: f64,
    /// How many of its threads want to run.
    pub runnable: f64,
    /// In cores; infinite for none.
    quota: f64,
    pool: f64,
    throttled_cpus: f64,
    next_period: f64,
    pub totals: Totals,
}

/// Seconds since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub used: f64,
    /// By its own quota, and by an ancestor's.
    pub throttled: f64,
    pub squeezed: f64,
    /// Waiting that would not have happened on an otherwise empty host.
    pub behind_others: f64,
}

impl Group {
    /// `phase`, from 0 to 1, is where its periods begin.
    pub fn new(weight: f64, quota: f64, phase: f64) -> Self {
        Self {
            parent: None,
            weight,
            runnable: 0.0,
            quota,
            pool: quota * PERIOD,
            throttled_cpus: 0.0,
            next_period: phase * PERIOD,
            totals: Totals::default(),
        }
    }

    pub fn quota(&self) -> f64 {
        self.quota
    }

    pub fn write_quota(&mut self, cores: f64) {
        self.quota = cores;
        self.pool = cores * PERIOD + std::mem::take(&mut self.throttled_cpus) * OVERRUN;
    }
}

pub struct Host {
    pub cpus: f64,
    pub now: f64,
    pub groups: Vec<Group>,
}

/// One group in one step, in cores.
#[derive(Clone, Copy, Default)]
struct Claim {
    wanted: f64,
    /// By its own quota.
    allowed: f64,
    /// The share of that which the quotas above it let through.
    passed: f64,
    got: f64,
}

impl Claim {
    fn share_allowed(self) -> f64 {
        if self.wanted > 0.0 { self.allowed / self.wanted } else { 1.0 }
    }
}

impl Host {
    pub fn step(&mut self) {
        let mut claims = self.claims();
        self.share_out(&mut claims);
        for (group, claim) in self.groups.iter_mut().zip(claims) {
            group.pool = (group.pool - claim.got * STEP).max(0.0);
            group.throttled_cpus = if claim.allowed < claim.wanted { claim.wanted.ceil() } else { 0.0 };
            group.totals.used += claim.got * STEP;
            group.totals.throttled += group.runnable * (1.0 - claim.share_allowed()) * STEP;
            group.totals.squeezed += group.runnable * claim.share_allowed() * (1.0 - claim.passed) * STEP;
            group.totals.behind_others += (claim.allowed * claim.passed - claim.got).max(0.0) * STEP;
        }
        self.now += STEP;
    }

    fn claims(&mut self) -> Vec<Claim> {
        let mut claims = vec![Claim::default(); self.groups.len()];
        for (index, group) in self.groups.iter_mut().enumerate().rev() {
            if self.now >= group.next_period {
                group.next_period += PERIOD;
                group.pool = group.quota * PERIOD;
            }
            let wanted = (claims[index].wanted + group.runnable).min(self.cpus);
            let allowed = wanted.min(group.pool / STEP);
            claims[index] = Claim { wanted, allowed, passed: 1.0, got: 0.0 };
            group.parent.into_iter().for_each(|parent| claims[parent].wanted += allowed);
        }
        claims
    }

    /// Among siblings the most modest are served first, and what they leave goes to the rest.
    fn share_out(&self, claims: &mut [Claim]) {
        let groups = &self.groups;
        let mut order: Vec<_> = (0..groups.len()).filter(|index| claims[*index].allowed > 0.0).collect();
        let appetite = |index: &usize| claims[*index].allowed / groups[*index].weight;
        order.sort_by(|a, b| groups[*a].parent.cmp(&groups[*b].parent).then(appetite(a).total_cmp(&appetite(b))));
        for siblings in order.chunk_by(|a, b| groups[*a].parent == groups[*b].parent) {
            let parent = groups[siblings[0]].parent.map(|parent| claims[parent]);
            let (mut cpus, passed) =
                parent.map_or((self.cpus, 1.0), |above| (above.got, above.passed * above.share_allowed()));
            let mut weights: f64 = siblings.iter().map(|index| groups[*index].weight).sum();
            for &index in siblings {
                let got = claims[index].allowed.min(cpus * groups[index].weight / weights);
                (cpus, weights) = (cpus - got, weights - groups[index].weight);
                (claims[index].got, claims[index].passed) = (got, passed);
            }
        }
    }
}
