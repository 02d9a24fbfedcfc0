//! Turns demotions and protection into weights. A weight counts only among siblings, so it is set where two branches part.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Id, Lever, P, Reason, Share, Tuner,
    habit::Kind,
    member::{Member, Rank},
};
use crate::model::{CgroupPath, DEFAULT_WEIGHT};

/// What `cpu.idle` is worth.
const IDLE_WEIGHT: f64 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub share: Share,
    pub cause: Reason,
    pub news: Reason,
    /// The cgroup that it is set for: itself, or one below it.
    pub subject: Id,
}

#[derive(Default)]
pub struct Plan {
    pub settings: BTreeMap<Id, Setting>,
    /// For each demotion that is in force, the cores that its full weights would give.
    pub in_force: BTreeMap<Id, f64>,
}

/// A cgroup that holds some of those who compete.
struct Branch<'a> {
    path: CgroupPath,
    /// Its own, and those below it.
    members: Vec<(Id, &'a Member)>,
    lever: Option<(Id, Lever)>,
    weight: f64,
}

struct Planner<'a> {
    tuner: &'a Tuner,
    now: f64,
    cpus: f64,
    competitors: &'a [(Id, &'a Member)],
    plan: Plan,
}

impl Tuner {
    pub(super) fn plan_weights(&self, now: f64, cpus: f64) -> Plan {
        if self.protected.is_empty() && self.watched().all(|(_, member)| member.demotion.is_none()) {
            return Plan::default();
        }
        let active = self.watched().filter(|(_, member)| member.demotion.is_some() || member.is_busy(now));
        let ids: BTreeSet<_> = active.map(|(id, _)| id).chain(self.protected.union(&self.daemons).copied()).collect();
        let competitors: Vec<_> = ids.into_iter().filter_map(|id| Some((id, self.members.get(&id)?))).collect();
        let mut planner = Planner { tuner: self, now, cpus, competitors: &competitors, plan: Plan::default() };
        planner.descend(&CgroupPath::root(), &competitors, cpus, false);
        planner.plan
    }

    pub(super) fn weight_of(&self, path: &CgroupPath) -> f64 {
        self.levers.get(path).map_or(DEFAULT_WEIGHT as f64, |(_, lever)| (lever.weight as f64).max(IDLE_WEIGHT))
    }

    /// Whether the culprit's branch is demoted where it parts from the victim's; with `deeply`, far below that one.
    pub(super) fn weight_can_act(&self, culprit: &Member, victim: &Member, deeply: bool) -> bool {
        let (theirs, ours) = (&culprit.entitlement.path, &victim.entitlement.path);
        let Some(branch) = theirs.lineage().into_iter().find(|branch| !branch.holds(ours)) else { return false };
        let in_force = |path: &CgroupPath| match self.levers.get(path).and_then(|(id, _)| self.settings.get(id)) {
            Some(Setting { share: Share::Idle, .. }) => IDLE_WEIGHT,
            Some(Setting { share: Share::Weight(weight), .. }) => *weight as f64,
            None => self.weight_of(path),
        };
        let rival = ours.lineage().get(branch.depth() - 1).map_or(DEFAULT_WEIGHT as f64, in_force);
        let is_lowered = in_force(&branch) < self.weight_of(&branch);
        // One that needs more weight for its own request has no more than that to give up.
        let is_eased = culprit.demotion.as_ref().is_some_and(|it| it.is_in_force && it.kept > 0.0);
        match deeply {
            true => in_force(&branch) * P.depth <= P.plainly * rival || (is_eased && self.levers.contains_key(&branch)),
            false => is_lowered,
        }
    }
}

impl<'a> Planner<'a> {
    /// `cores` is what `parent` would get if all had their full weights. It is a guess if some of those are not known.
    fn descend(&mut self, parent: &CgroupPath, members: &[(Id, &'a Member)], cores: f64, is_guess: bool) {
        let mut branches = self.branches(parent, members);
        let is_guess = is_guess || (branches.len() > 1 && branches.iter().any(|it| it.lever.is_none()));
        self.raise(parent, &mut branches);
        let own = Vec::from_iter(members.iter().filter(|(_, member)| member.entitlement.path == *parent).copied());
        self.lower(parent, &branches, branches.len() + own.len() > 1);
        // Those at ease with no request take what they use on average: this is a forecast, which one short sample must
        // not sway. The rest may take all that their weights give.
        let is_modest = |members: &[(Id, &Member)]| {
            members.iter().all(|(_, it)| !it.entitlement.is_whole() && it.demotion.is_none() && !it.habit.is_flat_out)
        };
        let (mut weights, mut spare) = (0.0, cores);
        let siblings = branches.iter().map(|it| (&it.members, it.weight));
        for (members, weight) in siblings.chain([(&own, DEFAULT_WEIGHT as f64)]) {
            match is_modest(members) {
                true => spare -= members.iter().map(|(_, member)| member.used.at(self.now)).sum::<f64>(),
                false => weights += weight,
            }
        }
        for branch in &branches {
            let cores = spare.max(0.0) * branch.weight / weights.max(branch.weight);
            for (id, member) in branch.members.iter().filter(|(_, member)| member.entitlement.path == branch.path) {
                let most = if is_guess && member.entitlement.is_outweighed { member.request() } else { cores };
                self.plan.in_force.entry(*id).and_modify(|assured| *assured = cores.min(most));
            }
            self.descend(&branch.path, &branch.members, cores, is_guess);
        }
    }

    fn branches(&self, parent: &CgroupPath, members: &[(Id, &'a Member)]) -> Vec<Branch<'a>> {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for &(id, member) in members {
            parent.child_towards(&member.entitlement.path).into_iter().for_each(|path| {
                by_path.entry(path).or_default().push((id, member));
            });
        }
        let branch = |(path, members): (&str, _)| {
            let path = CgroupPath::new(path);
            Branch { members, lever: self.tuner.levers.get(&path).copied(), weight: self.tuner.weight_of(&path), path }
        };
        by_path.into_iter().map(branch).collect()
    }

    /// Lifts the branches that hold protected work, all by one factor, as far as the requests of the rest allow.
    fn raise(&mut self, parent: &CgroupPath, branches: &mut [Branch]) {
        let keeps_weight = |it: &Member| it.demotion.is_none() && !it.entitlement.is_daemon && it.is_busy(self.now);
        let (mut lifted, mut heaviest) = (Vec::new(), 0.0_f64);
        for branch in branches {
            match self.protected_in(branch) {
                Some(subject) => lifted.push((subject, branch)),
                None if branch.members.iter().any(|(_, it)| keeps_weight(it)) => heaviest = heaviest.max(branch.weight),
                None => {}
            }
        }
        if lifted.is_empty() {
            return;
        }
        let mut requests = BTreeMap::<&str, f64>::new();
        for (path, member) in self.tuner.below(parent).filter(|(_, member)| member.entitlement.claims_request) {
            let branch = parent.child_towards(path).filter(|it| lifted.iter().all(|(_, up)| up.path.as_str() != *it));
            branch.into_iter().for_each(|branch| *requests.entry(branch).or_default() += member.request());
        }
        let per_core = requests.iter().map(|(path, cores)| self.tuner.weight_of(&CgroupPath::new(path)) / cores);
        let spare = (self.cpus - requests.values().sum::<f64>()).max(f64::EPSILON);
        let affordable =
            per_core.fold(f64::INFINITY, f64::min) * spare / lifted.iter().map(|(_, it)| it.weight).sum::<f64>();
        let ceiling = lifted.iter().filter_map(|(_, it)| it.lever).map(|(_, it)| it.most as f64 / it.weight as f64);
        let outweighed = lifted.iter().map(|(_, it)| heaviest / it.weight).fold(1.0, f64::max);
        let wanted = outweighed * (1.0 - P.reserve) / P.reserve;
        let factor = ceiling.filter(|it| *it > 1.0).fold(affordable.min(wanted), f64::min);
        let factor = factor / 2f64.powi(self.tuner.halved_lifts.into());
        for (subject, branch) in lifted {
            let Some((id, lever)) = branch.lever else { continue };
            let weight = ((lever.weight as f64 * factor).round() as u64).min(lever.most);
            if weight > lever.weight {
                branch.weight = weight as f64;
                let (cause, news) = (Reason::Protected, Reason::Protected);
                self.plan.settings.insert(id, Setting { share: Share::Weight(weight), cause, news, subject });
            }
        }
    }

    /// A parent is not lifted past services outside it for the sake of unprotected work inside.
    fn protected_in(&self, branch: &Branch) -> Option<Id> {
        let is_protected = |member: &Member| member.entitlement.protected && member.demotion.is_none();
        let &(id, _) = branch.members.iter().find(|(_, member)| is_protected(member))?;
        // The kernel divides a parent's weight by the weights of those that run in it.
        let is_lifted = branch.lever.is_some_and(|(id, _)| self.tuner.settings.contains_key(&id));
        let runs = |it: &Member| it.is_running(self.now) && (is_lifted || it.used.at(self.now) > P.noticeable);
        let is_running = branch.members.iter().any(|(_, it)| is_protected(it) && runs(it));
        let signed = |(_, it): &(Id, &Member)| match is_protected(it) {
            true => it.cores(self.now),
            false if is_running => -it.demotion.as_ref().map_or(1.0, |it| it.kept) * it.cores(self.now),
            false => -it.cores(self.now),
        };
        let is_crowded = branch.members.iter().map(signed).sum::<f64>() < -P.noticeable * self.cpus;
        (!is_crowded || !self.has_service_outside(&branch.path)).then_some(id)
    }

    fn has_service_outside(&self, parent: &CgroupPath) -> bool {
        self.tuner.services.keys().filter_map(|id| self.tuner.members.get(id)).any(|member| {
            let path = &member.entitlement.path;
            member.habit.is_proven() && !parent.holds(path) && !path.holds(parent)
        })
    }

    fn lower(&mut self, parent: &CgroupPath, branches: &[Branch<'a>], is_contested: bool) {
        if branches.iter().flat_map(|it| &it.members).all(|(_, member)| member.demotion.is_none()) {
            return;
        }
        let (best, mut lowered) = (self.best_two(parent), Vec::new());
        let above = self.best_victim_above(parent, branches);
        for branch in branches {
            let Some((id, lever)) = branch.lever.filter(|(id, _)| !self.plan.settings.contains_key(id)) else {
                continue;
            };
            let best = best.iter().find(|(_, path)| *path != branch.path.as_str()).map(|(rank, _)| *rank).max(above);
            // Under a parent that is lowered for it, it must not take what is left from its neighbours.
            let gives_way = |&&(id, member): &&(Id, &Member)| {
                (is_contested && self.plan.in_force.contains_key(&id))
                    || self.is_opposed(member, parent, &branch.path, lever, best)
            };
            let givers: Vec<_> = branch.members.iter().filter(gives_way).copied().collect();
            let latest = |it: &&(Id, &Member)| it.1.demotion.as_ref().map(|demotion| demotion.changed_at.to_bits());
            if let Some(&(subject, member)) = givers.iter().max_by_key(latest).filter(|_| lever.can_be_lowered()) {
                let rank = givers.iter().map(|(_, member)| member.rank()).fold(member.rank(), Rank::max);
                lowered.push(Lowered { id, lever, rank, kept: self.kept(branch, &givers), subject, member });
                self.plan.in_force.extend(givers.iter().map(|(id, _)| (*id, 0.0)));
            }
        }
        // The idle class misleads services under other parents, unless a sibling takes this parent's weight from it.
        let takes_weight = |it: &Member| it.demotion.is_none() && it.is_busy(self.now);
        let may_idle = !self.has_service_outside(parent)
            || branches.iter().flat_map(|it| &it.members).any(|(_, member)| takes_weight(member));
        for (it, share) in lowered.iter().zip(shares(&lowered, may_idle)) {
            let Some(demotion) = it.member.demotion.as_ref().filter(|_| share != Share::Weight(it.lever.weight)) else {
                continue;
            };
            let setting = Setting { share, cause: demotion.cause, news: demotion.news, subject: it.subject };
            self.plan.settings.insert(it.id, setting);
        }
    }

    /// The best ranks in the two best branches. Idle cgroups count too, since they may wake at any time.
    fn best_two(&self, parent: &'a CgroupPath) -> Vec<(Rank, &'a str)> {
        let mut best = Vec::<(Rank, &str)>::new();
        for (path, member) in self.tuner.below(parent) {
            let (rank, branch) = (member.rank(), parent.child_towards(path).unwrap_or_default());
            if best.len() < 2 || rank > best[1].0 {
                best.push((rank, branch));
                best.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
                let first = best[0].1;
                let second = best.iter().find(|(_, branch)| *branch != first).copied();
                best.truncate(1);
                best.extend(second);
            }
        }
        best
    }

    /// Tasks with no rule may be anywhere, so once they are harmed here they count as a sibling of all.
    fn best_victim_above(&self, parent: &CgroupPath, branches: &[Branch]) -> Option<Rank> {
        let causes = branches.iter().flat_map(|it| &it.members).filter_map(|(_, it)| Some(it.demotion.as_ref()?.cause));
        let harmed = causes.filter(|cause| matches!(cause, Reason::Harm { .. })).filter_map(Reason::victim);
        let victims = harmed.filter_map(|id| self.tuner.members.get(&id));
        victims.filter(|victim| victim.entitlement.path.holds(parent)).map(Member::rank).max()
    }

    /// Whether it gives way in `branch`, beside siblings whose best rank is `best`.
    fn is_opposed(
        &self,
        it: &Member,
        parent: &CgroupPath,
        branch: &CgroupPath,
        lever: Lever,
        best: Option<Rank>,
    ) -> bool {
        let Some(demotion) = &it.demotion else { return false };
        let victim = demotion.cause.victim().and_then(|id| self.tuner.members.get(&id)).map(|it| &it.entitlement);
        let is_for_protection = victim.is_some_and(|victim| victim.protected);
        // The tasks that count for an ancestor may be anywhere below it.
        let is_at_fork = victim.is_some_and(|victim| {
            !branch.holds(&victim.path) && (parent.holds(&victim.path) || victim.path.holds(parent))
        });
        let best = best.filter(|best| *best > it.rank() && !demotion.is_for_a_request());
        if lever.is_only_for_protection || it.loan.is_none() {
            return is_for_protection && (is_at_fork || best.is_some_and(|best| best.is_protected));
        }
        is_at_fork || (best.is_some() && (victim.is_some() || !self.has_rival(it, parent, branch)))
    }

    /// Whether its CPU would go to one that ranks no higher, and keeps its weight.
    fn has_rival(&self, member: &Member, parent: &CgroupPath, branch: &CgroupPath) -> bool {
        self.competitors.iter().any(|(_, rival)| {
            let path = &rival.entitlement.path;
            let is_beside = !branch.holds(path) && (parent.holds(path) || path.holds(parent));
            let keeps_weight = || {
                let lever = parent.child_towards(path).and_then(|it| self.tuner.levers.get(&CgroupPath::new(it)));
                let can_be_lowered = |(_, it): &(Id, Lever)| it.can_be_lowered() && rival.demotion.is_some();
                !rival.entitlement.revocable && !lever.is_some_and(|it| it.1.weight == 0 || can_be_lowered(it))
            };
            rival.rank() <= member.rank() && rival.competes(self.now, self.cpus) && is_beside && keeps_weight()
        })
    }

    /// The share of a branch's weight that belongs to those in it who do not give way, or who need some of theirs.
    fn kept(&self, branch: &Branch<'a>, givers: &[(Id, &Member)]) -> f64 {
        let kept_by = |&(id, member): &(Id, &Member)| {
            let demotion = member.demotion.as_ref().filter(|_| givers.iter().any(|(giver, _)| *giver == id));
            demotion.map_or(1.0, |demotion| demotion.kept)
        };
        let own = branch.members.iter().find(|(_, member)| member.entitlement.path == branch.path);
        if let Some(whole) = own.filter(|(_, member)| member.entitlement.is_whole()) {
            return kept_by(whole);
        }
        let below =
            self.branches(&branch.path, &branch.members).into_iter().map(|it| (it.weight, self.kept(&it, givers)));
        let parts: Vec<_> = below.chain(own.map(|own| (DEFAULT_WEIGHT as f64, kept_by(own)))).collect();
        parts.iter().map(|(weight, kept)| weight * kept).sum::<f64>()
            / parts.iter().map(|(weight, _)| weight).sum::<f64>()
    }
}

/// A branch that gives way among its siblings.
struct Lowered<'a> {
    id: Id,
    lever: Lever,
    rank: Rank,
    kept: f64,
    subject: Id,
    member: &'a Member,
}

/// The lowest rank goes as low as it can and still share by weight. The idle class knows no weights.
fn shares(lowered: &[Lowered], may_idle: bool) -> Vec<Share> {
    let lowest = lowered.iter().map(|it| it.rank).min().filter(|rank| rank.kind != Kind::Service);
    let bottom = || lowered.iter().filter(|it| Some(it.rank) == lowest);
    let lightest = bottom().map(|it| it.lever.weight).min().unwrap_or(1) as f64;
    let is_true_at = |unit: f64| {
        let exact = bottom().map(|it| unit * it.lever.weight as f64 / lightest);
        exact.into_iter().all(|weight| (weight.round() / weight - 1.0).abs() < P.noticeable / 2.0)
    };
    let least = bottom().map(|it| it.lever.least).max().unwrap_or(1);
    let unit = (least..).map(|unit| unit as f64).find(|unit| is_true_at(*unit)).unwrap_or(lightest);
    let are_alike = bottom().all(|it| it.lever.may_idle && (it.lever.weight as f64) < P.margin * lightest);
    let share = |it: &Lowered| {
        let (full, is_bottom) = (it.lever.weight as f64, Some(it.rank) == lowest);
        let cause = it.member.demotion.as_ref().map(|demotion| demotion.cause);
        let least = match cause {
            Some(Reason::Request { .. }) if it.rank.kind != Kind::Service => 0.0,
            _ if !is_bottom => full / P.depth,
            _ if may_idle && are_alike && it.kept * full < 2.0 * IDLE_WEIGHT => return Share::Idle,
            // A victim comes before fairness among hogs.
            Some(Reason::Harm { .. }) => (unit * full / lightest).min(full / P.depth),
            _ => unit * full / lightest,
        };
        // A start above it has only a part of its weight, so as small a part gives this one the same share beside that.
        let is_below_a_start = lowered.iter().any(|other| other.rank.kind == Kind::Starting && other.rank > it.rank);
        let kept = if is_below_a_start { it.kept * P.depth.powf(it.kept - 1.0) } else { it.kept };
        Share::Weight(((kept * full).max(least).round() as u64).clamp(it.lever.least, it.lever.weight))
    };
    lowered.iter().map(share).collect()
}
