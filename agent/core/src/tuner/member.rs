//! What each tracked cgroup has been doing lately, measured against its request.

use rustc_hash::FxHashMap;

use super::{Delay, Entitlement, Id, Sample, Usage, debt::Debt, grants::Grants};

/// Use is noisy, so a cgroup counts as within its request up to this multiple of it.
pub const MARGIN: f64 = 1.15;
/// How many seconds' worth of its request a cgroup may run ahead and still count as within it.
const LEEWAY_SECONDS: f64 = 0.25;
/// In CPU seconds. A tiny request is passed at every wake-up, and a recall would cost more than it frees.
pub const LEAST_LOAN: f64 = 0.005;
/// The time constant of the running averages, in seconds. One period sets the least that means
/// anything, since a throttled cgroup runs and rests once in each.
const AVERAGE_SECONDS: f64 = 0.1;
const STEADY_SECONDS: f64 = 0.4;
/// A cgroup wants its request if it runs or waits for this share of it.
const WANTING: f64 = 0.9;
/// A cgroup at its quota can never catch up, so what it lost long ago must be forgotten.
const SLOW_SECONDS: f64 = 5.0;
/// A longer sample can hide that a cgroup has just begun to run hard.
const LONGEST_TELLING_SAMPLE: f64 = 0.2;

/// How far a cgroup has fallen behind its request since it was last level with it.
#[derive(Clone, Copy, Default)]
pub struct Shortfall {
    /// In seconds of its request.
    pub behind: f64,
    /// The seconds that [`Shortfall::share_got`] goes by, and how much it got in them, in the unit of `behind`.
    elapsed: f64,
    got: f64,
    samples: u32,
    /// How many recalls have not mended it.
    pub recalls: u8,
}

impl Shortfall {
    /// The first sample can hold a stretch in which the cgroup was still idle, so the second replaces it.
    fn after(self, elapsed: f64, got: f64) -> Self {
        let kept = if self.samples == 1 { 0.0 } else { 1.0 };
        Self {
            behind: (self.behind + elapsed - got).min(1.0),
            elapsed: self.elapsed * kept + elapsed,
            got: self.got * kept + got,
            samples: self.samples.saturating_add(1),
            recalls: self.recalls,
        }
    }

    /// What is left once something has been done about it, so that the next step needs fresh evidence, but less.
    pub fn answered(self, behind: f64) -> Self {
        Self { behind, recalls: self.recalls.saturating_add(1), ..Self::default() }
    }

    /// The share of its request that it got meanwhile.
    pub fn share_got(self) -> f64 {
        self.got / self.elapsed.max(f64::EPSILON)
    }
}

#[derive(Default)]
pub struct Member {
    pub entitlement: Entitlement,
    /// Cores in use lately, and over a little longer.
    pub rate: f64,
    pub steady_rate: f64,
    /// In the last sample alone, if that was short enough to tell.
    pub latest_rate: Option<f64>,
    /// Seconds in each second spent throttled by its own quota, over the same time as `steady_rate`.
    throttled: f64,
    /// Seconds in each second spent waiting because of others, over the same time as `rate`.
    waiting: f64,
    /// CPU seconds used past the request and its margin.
    ahead: f64,
    /// Whether its weight is lowered now.
    pub is_demoted: bool,
    /// The same, or raised for a moment so that it gets its request.
    pub is_yielding: bool,
    pub debt: Debt,
    pub shortfall: Shortfall,
    /// The same over the last few seconds, even if its own quota ran out in some of the periods.
    pub slow_shortfall: Shortfall,
    pub grants: Grants,
}

impl Member {
    fn observe(
        &mut self,
        usage: Usage,
        waited: f64,
        sample: &Sample,
        [fresh, steady_fresh]: [f64; 2],
        is_latest: bool,
    ) {
        let elapsed = sample.elapsed.as_secs_f64();
        self.latest_rate = (elapsed <= LONGEST_TELLING_SAMPLE).then(|| usage.total / elapsed);
        self.rate += (usage.total / elapsed - self.rate) * fresh;
        self.waiting += (waited / elapsed - self.waiting) * fresh;
        self.steady_rate += (usage.total / elapsed - self.steady_rate) * steady_fresh;
        self.throttled += (usage.throttled / elapsed - self.throttled) * steady_fresh;
        let throttled_cpus = if self.throttled > 0.01 { (self.steady_rate + self.throttled).ceil() } else { 0.0 };
        let observe = if is_latest { Grants::observe } else { Grants::observe_earlier };
        observe(
            &mut self.grants,
            (!self.entitlement.unseen).then_some(usage.total),
            elapsed,
            throttled_cpus.min(sample.cpus),
        );

        let Some(request) = self.entitlement.request else { return self.debt = Debt::default() };
        self.ahead = (self.ahead + usage.total - MARGIN * request * elapsed).clamp(0.0, 2.0 * leeway(request));
        self.debt.observe(usage.total, request, self.is_borrowing(), elapsed);
        // One sample in which its queue ran dry shows that it keeps up. But the waits for a parent's quota
        // end only once a period.
        let wanted = match self.entitlement.shares_quota {
            true => self.rate + self.waiting,
            false => (usage.total + waited) / elapsed,
        };
        let follow = |shortfall: Shortfall, is_owed: bool| {
            Some(shortfall.after(elapsed, usage.total / request))
                .filter(|it| is_owed && it.behind > 0.0)
                .unwrap_or_default()
        };
        let is_throttled = usage.throttled > 0.0;
        self.shortfall = follow(self.shortfall, !is_throttled && wanted >= WANTING * request);
        let is_recent = self.slow_shortfall.elapsed < SLOW_SECONDS;
        self.slow_shortfall = follow(self.slow_shortfall, is_recent && (is_throttled || wanted >= WANTING * request));
    }

    pub fn request(&self) -> f64 {
        self.entitlement.request.unwrap_or(0.0)
    }

    /// Whether it uses more than its request, or would if it were not held back.
    pub fn is_borrowing(&self) -> bool {
        self.entitlement.request.is_some_and(|request| self.ahead > leeway(request) || self.wants_more())
    }

    /// Whether it has borrowed so little that no recall is worth its writes.
    pub fn owes_a_trifle(&self) -> bool {
        self.debt.seconds < LEAST_LOAN && !self.is_borrowing()
    }

    fn wants_more(&self) -> bool {
        let is_throttled = self.throttled > 0.25 && self.steady_rate > 0.7 * self.request();
        // At a low weight its use says nothing. What tells is that it always has a task that is ready to run.
        let is_backed_up = self.waiting > 0.25 && self.rate + self.waiting > (1.5 * self.request()).max(0.8);
        is_throttled || (self.is_yielding && is_backed_up)
    }

    /// Such a cgroup gets all that it is owed, however long it waits.
    pub fn is_held_at_request(&self) -> bool {
        self.wants_more() && self.steady_rate <= MARGIN * self.request()
    }
}

fn leeway(request: f64) -> f64 {
    (LEEWAY_SECONDS * request).max(LEAST_LOAN)
}

#[derive(Default)]
pub struct Members(pub FxHashMap<Id, Member>);

impl Members {
    pub fn observe(&mut self, sample: &Sample, delays: &[Delay], is_latest: bool) {
        let elapsed = sample.elapsed.as_secs_f64();
        let freshness = [AVERAGE_SECONDS, STEADY_SECONDS].map(|seconds| 1.0 - (-elapsed / seconds).exp());
        let (mut waited, mut squeezed) = (FxHashMap::<Id, f64>::default(), FxHashMap::<Id, f64>::default());
        for delay in delays {
            for (id, _) in self.apart(delay.victim, delay.culprit) {
                *waited.entry(id).or_default() += delay.seconds;
            }
        }
        sample.squeezes.iter().for_each(|squeeze| *squeezed.entry(squeeze.victim).or_default() += squeeze.seconds);
        for (id, member) in &mut self.0 {
            let mut usage = sample.usage.get(id).copied().unwrap_or_default();
            usage.throttled = (usage.throttled - squeezed.get(id).unwrap_or(&0.0)).max(0.0);
            member.observe(usage, waited.get(id).copied().unwrap_or(0.0), sample, freshness, is_latest);
        }
    }

    pub fn rate(&self, id: Id) -> f64 {
        self.0.get(&id).map_or(0.0, |member| member.rate)
    }

    /// A cgroup, and then each tracked one above it.
    pub fn lineage(&self, id: Id) -> impl Iterator<Item = (Id, &Member)> {
        let find = |id| Some((id, self.0.get(&id)?));
        std::iter::successors(find(id), move |(_, member)| find(member.entitlement.parent?))
    }

    /// The part of a cgroup's lineage that does not hold `other`.
    pub fn apart(&self, id: Id, other: Id) -> impl Iterator<Item = (Id, &Member)> {
        self.lineage(id).take_while(move |(id, _)| self.lineage(other).all(|(above, _)| above != *id))
    }
}
