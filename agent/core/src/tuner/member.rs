//! What each tracked cgroup has been doing lately, and how it ranks.

use rustc_hash::FxHashMap;

use super::{
    Entitlement, Id, P, Role,
    average::{Average, Averages, Span},
    demotion::Demotion,
    grants::Grants,
    habit::{Habit, Kind},
    loan::Loan,
    window::Window,
};

/// The time constant of the debt that is reported, in seconds.
const DEBT_SECONDS: f64 = 20.0;

/// For each second of one sample.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub used: f64,
    pub rested: f64,
    pub sleeps: f64,
    /// For a CPU, or for a quota that it shares.
    pub waited: f64,
    /// By its own quota.
    pub throttled: f64,
}

impl Activity {
    /// How many of its threads were ready to run.
    pub fn demand(self) -> f64 {
        self.used + self.waited + self.throttled
    }
}

/// The lower gives way to the higher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub is_protected: bool,
    priority: i8,
    pub kind: Kind,
}

impl Rank {
    /// Whether the config ranks it higher, whatever their habits.
    pub fn is_set_above(self, other: Self) -> bool {
        Self { kind: other.kind, ..self } > other
    }
}

#[derive(Default)]
pub struct Member {
    pub entitlement: Entitlement,
    pub latest: Activity,
    pub used: Average,
    pub throttled: Average,
    pub sleeps: Average,
    pub active_at: f64,
    busy_at: f64,
    /// Its waiting by culprit, and its wake-ups by waker.
    pub behind: Averages,
    pub woken_by: Averages,
    pub habit: Habit,
    /// Until when it counts as the backend of a service that calls it.
    pub called_until: Option<f64>,
    /// Whether it ran in the sample before the last, and none of its threads stopped.
    pub was_ready: bool,
    pub wants_request: bool,
    /// At the last sample.
    pub gave_way: bool,
    /// How it keeps up with its request, while it wants that.
    pub window: Window,
    pub demotion: Option<Demotion>,
    pub loan: Option<Loan>,
    pub grants: Grants,
    pub announced_role: Option<Role>,
    /// CPU seconds used above its request, and when.
    debt: (f64, f64),
}

impl Member {
    /// `total` is its use in seconds, sub-cgroups included.
    pub fn observe(&mut self, span: Span, latest: Activity, total: f64, cpus: f64) {
        let before = std::mem::replace(&mut self.latest, latest);
        self.was_ready = before.demand() > 0.0 && before.sleeps == 0.0;
        self.used.add(span, latest.used * span.elapsed);
        self.throttled.add(span, latest.throttled * span.elapsed);
        self.sleeps.add(span, latest.sleeps * span.elapsed);
        if latest.used > 0.0 {
            self.active_at = span.now;
        }
        if latest.used > P.busy_cores {
            self.busy_at = span.now;
        }
        self.called_until.take_if(|until| *until < span.now);
        let throttled = self.throttled.at(span.now).max(latest.throttled);
        let throttled_cpus = if throttled > 0.01 { (self.cores(span.now) + throttled).ceil().min(cpus) } else { 0.0 };
        self.grants.observe((!self.entitlement.unseen).then_some(total), span.elapsed, throttled_cpus);
        if let Some(request) = self.lent_from() {
            let before = self.debt(span.now - span.elapsed).unwrap_or(0.0) * (-span.elapsed / DEBT_SECONDS).exp();
            self.debt = ((before + total - request * span.elapsed).max(0.0), span.now);
        }
        self.loan.iter_mut().for_each(|loan| loan.spend(total, span.elapsed));
    }

    /// Whether a sample that leaves it out can change nothing.
    pub fn is_settled(&self) -> bool {
        self.latest.demand() == 0.0
            && !self.entitlement.unseen
            && self.grants.are_settled()
            && self.demotion.is_none()
            && self.window.is_empty()
            && self.loan.as_ref().is_none_or(Loan::is_settled)
    }

    fn lent_from(&self) -> Option<f64> {
        self.loan.as_ref().map(Loan::request_cores).or(self.entitlement.request)
    }

    pub fn debt(&self, now: f64) -> Option<f64> {
        let (debt, at) = self.debt;
        let faded = if debt > 0.0 { debt * (-(now - at) / DEBT_SECONDS).exp() } else { 0.0 };
        self.lent_from().map(|request| (faded - request * (now - at).max(0.0)).max(0.0))
    }

    /// A rise shows at once, and a fall slowly.
    pub fn cores(&self, now: f64) -> f64 {
        self.used.at(now).max(self.latest.used)
    }

    pub fn is_busy(&self, now: f64) -> bool {
        self.cores(now) > P.busy_cores
    }

    /// Whether the kernel, whose memory is shorter than ours, still counts it as busy.
    pub fn is_running(&self, now: f64) -> bool {
        now - self.busy_at < 2.0 * P.step_seconds
    }

    pub fn request(&self) -> f64 {
        self.entitlement.request.unwrap_or(0.0)
    }

    /// The most cores that it could use.
    pub fn room(&self, cpus: f64) -> f64 {
        self.entitlement.limit.map_or(cpus, |limit| limit.min(cpus))
    }

    /// Whether it uses more than its request, or would if nothing held it back.
    pub fn presses(&self, now: f64) -> bool {
        let wanted = (self.used.at(now) + self.throttled.at(now)).max(self.latest.demand());
        wanted > (P.margin * self.request()).max(P.busy_cores)
    }

    /// Whether it wants more than its request, and its limit allows that.
    pub fn competes(&self, now: f64, cpus: f64) -> bool {
        self.presses(now) && self.room(cpus) > P.margin * self.request()
    }

    /// Whether a recall has cut its quota down to its request.
    pub fn is_cut_to_request(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| !loan.has_room())
    }

    pub fn kind(&self) -> Kind {
        match self.entitlement {
            Entitlement { protected: true, .. } => Kind::Service,
            Entitlement { is_starting: true, .. } => Kind::Starting,
            _ if self.called_until.is_some() => Kind::Service,
            _ => self.habit.kind(),
        }
    }

    pub fn rank(&self) -> Rank {
        let Entitlement { protected, priority, revocable, .. } = self.entitlement;
        match (protected, revocable) {
            (true, _) => Rank { is_protected: true, priority: 0, kind: Kind::Service },
            (_, true) => Rank { is_protected: false, priority: i8::MIN, kind: Kind::Hungry },
            _ => Rank { is_protected: false, priority, kind: self.kind() },
        }
    }

    /// Whether it is to have the CPU before `other`, when that is past its request.
    pub fn outranks(&self, other: &Self) -> bool {
        let own = &self.entitlement;
        let is_heeded = own.protected || own.request.is_some() || !other.entitlement.heeds_only_requests;
        let may_ask = other.loan.is_some() || (own.protected && other.entitlement.yields_to_protected);
        is_heeded && may_ask && self.rank() > other.rank()
    }

    /// Whether it waits for the answers of `other`, or for its lock.
    pub fn depends_on(&self, other: Id, now: f64) -> bool {
        self.woken_by.of(other, now) > P.dependence * self.sleeps.at(now)
    }
}

#[derive(Default, derive_more::Deref, derive_more::DerefMut)]
pub struct Members(FxHashMap<Id, Member>);

impl Members {
    /// A cgroup, and then each tracked one above it.
    pub fn lineage(&self, id: Id) -> impl Iterator<Item = (Id, &Member)> {
        let find = |id| Some((id, self.get(&id)?));
        std::iter::successors(find(id), move |(_, member)| find(member.entitlement.parent?))
    }

    /// The part of a cgroup's lineage that does not hold `other`.
    pub fn apart(&self, id: Id, other: Id) -> impl Iterator<Item = (Id, &Member)> {
        self.lineage(id).take_while(move |(id, _)| self.lineage(other).all(|(above, _)| above != *id))
    }

    /// Those that a cgroup's tasks count for: itself, and each above it that is judged as a whole.
    pub fn wholes(&self, id: Id) -> impl Iterator<Item = (Id, &Member)> {
        self.lineage(id).filter(move |(above, member)| *above == id || member.entitlement.is_whole())
    }

    /// Who answers for what the tasks of `culprit` do to `victim`: the nearest borrower, or else itself.
    pub fn answerable(&self, culprit: Id, victim: Id) -> Id {
        self.apart(culprit, victim).find(|(_, member)| member.loan.is_some()).map_or(culprit, |(id, _)| id)
    }
}
