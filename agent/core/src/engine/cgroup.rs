//! What the engine keeps for each cgroup.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cgflex_ebpf::DEEPEST_LEVEL;

use super::{
    RETRY, Time,
    fight::Fight,
    history::History,
    ledger::Ledger,
    meter::Meter,
    outbox::Outbox,
    protocol::{Effect, Generation},
    unit_plan::UnitState,
};
use crate::{
    model::{
        Id,
        container::{Container, Identity},
        knob::{Knob, Values},
        layout,
        path::CgroupPath,
        problem::Problem,
        value::Bandwidth,
    },
    spec::{
        Spec,
        shares::{Found, Outlook},
    },
    tuner::{Entitlement, Grant},
};

/// Whoever makes a cgroup sets its knobs just afterwards. Those values are the originals.
const SETUP_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tracking {
    /// It has no rule, or the probe is down.
    #[default]
    No,
    Yes,
    /// The probe works, but has no room for it.
    Refused,
}

pub struct Cgroup {
    pub id: Id,
    pub path: CgroupPath,
    /// The name of its container or unit.
    pub title: Option<String>,
    pub identity: Identity,
    /// Whether its rule depends on an identity that has yet to come. Its loan is closed meanwhile, and no more is done.
    pub is_pending: bool,
    /// Whether its quota follows that of a container; see [`super::followers`].
    pub(super) follows: bool,
    /// The table's revision when it may last have changed.
    pub revision: u64,
    /// When it appeared, if the engine saw that happen.
    pub(super) born: Option<Time>,
    /// The nearest cgroup above that has a rule.
    pub(super) parent: Option<Id>,
    pub tracking: Tracking,
    pub(super) is_watched: bool,
    /// How many CPUs its cpuset leaves it. It is known only where that matters.
    pub(super) cpus: Option<u64>,

    /// `None` for a parent that cgflex made, and for a cgroup whose values are being given back.
    pub rule: Option<usize>,
    pub spec: Arc<Spec>,
    /// Whether no pass has gone by it yet.
    pub(super) has_new_spec: bool,
    /// The weight and memory protection that its descendants need of it.
    pub(super) derived: Values,
    /// Of the spec and the derived values.
    pub(super) generation: Generation,
    pub(super) owners_quota: Option<Bandwidth>,
    pub outlook: Outlook,

    pub(super) ledger: Ledger,
    /// Its weight and quota at the last pass.
    pub in_force: Found,
    /// The weight and quota that someone else gave it, where no rule sets them.
    pub(super) unruled: Found,
    /// The lower limits of someone else that it is left with.
    pub yielded: Values,
    /// One that takes it past its hard limit.
    pub(super) realtime_task: Option<String>,
    pub(super) unit: UnitState,
    pub(super) holdups: Holdups,
    /// Empty if the last pass put everything in force, and `None` if there was nothing to put.
    verdict: Option<Vec<Problem>>,
    pub warnings: Vec<String>,

    pub meter: Meter,
    pub history: History,
}

/// What keeps some of its knobs from being written for now.
#[derive(Default)]
pub struct Holdups {
    /// Since when a new quota has waited for its turn.
    pub postponed_since: Option<Time>,
    pub fights: BTreeMap<Knob, Fight>,
    /// A controller that someone turned off stays off until then.
    pub enable_after: Option<Time>,
    /// The knobs that a job is lowering, and why the last such job failed.
    pub shrinking: Vec<Knob>,
    pub deferral: Option<Problem>,
    /// What the next pass is to write in place of a deferred limit.
    pub stopgaps: Values,
    /// Reclaiming in vain costs the workload its cache, so each try waits twice as long as the last.
    pub vain_reclaims: u32,
    pub reclaim_after: Time,
}

impl Cgroup {
    pub(super) fn new(ledger: Ledger, title: Option<String>, generation: Generation, now: Time) -> Self {
        Self {
            id: ledger.entry.inode,
            path: ledger.entry.cgroup.clone(),
            title,
            identity: Identity::Unknown,
            is_pending: false,
            follows: false,
            revision: 0,
            born: None,
            parent: None,
            tracking: Tracking::No,
            is_watched: false,
            cpus: None,
            yielded: Values::new(),
            realtime_task: None,
            rule: None,
            spec: Arc::default(),
            has_new_spec: false,
            derived: Values::new(),
            generation,
            owners_quota: None,
            outlook: Outlook::default(),
            ledger,
            in_force: Found::default(),
            unruled: Found::default(),
            unit: UnitState::default(),
            holdups: Holdups::default(),
            verdict: None,
            warnings: Vec::new(),
            meter: Meter::new(now),
            history: History::default(),
        }
    }

    /// `None` if it is only observed.
    pub fn is_enforced(&self) -> Option<bool> {
        self.verdict.as_ref().map(Vec::is_empty)
    }

    pub fn problems(&self) -> &[Problem] {
        self.verdict.as_deref().unwrap_or_default()
    }

    /// Logs only what is new.
    pub(super) fn set_problems(&mut self, problems: Vec<Problem>, out: &mut Outbox) {
        for problem in problems.iter().filter(|problem| !self.problems().contains(problem)) {
            out.warn(format!("{}: not enforced: {problem}", self.path));
        }
        let was_enforced = self.is_enforced();
        self.verdict = Some(problems).filter(|problems| !problems.is_empty() || !self.spec.settings.is_empty());
        if (was_enforced, self.is_enforced()) == (Some(false), Some(true)) {
            out.info(format!("{}: enforced now", self.path));
        }
    }

    pub(super) fn set_spec(&mut self, spec: Arc<Spec>, out: &mut Outbox) {
        if std::mem::replace(&mut self.spec, spec) != self.spec {
            self.has_new_spec = true;
            self.end_generation(out);
        }
    }

    /// To be called when what is wanted of it has changed.
    pub(super) fn end_generation(&mut self, out: &mut Outbox) {
        let ended = std::mem::replace(&mut self.generation, out.new_generation());
        if !self.holdups.shrinking.is_empty() || self.unit.is_busy {
            out.push(Effect::EndGeneration(ended));
        }
        let holdups = &mut self.holdups;
        (holdups.deferral, holdups.stopgaps, holdups.vain_reclaims, holdups.reclaim_after) = Default::default();
    }

    pub(super) fn entitlement(&self) -> Entitlement {
        Entitlement {
            path: self.path.clone(),
            parent: self.parent,
            // No recall could deliver more than its CPUs.
            request: self.spec.request.map(|request| request.min(self.cpus.map_or(request, |cpus| cpus as f64))),
            priority: self.spec.priority,
            revocable: self.spec.claim.revocable,
            assured: self.outlook.assured,
            shares_quota: !self.outlook.shared_quotas.is_empty(),
            unseen: self.tracking == Tracking::Refused,
            heeds_only_requests: self.spec.heeds_only_requests,
        }
    }

    pub(super) fn may_have_exclusive_cpus(&self) -> bool {
        self.identity.container().and_then(Container::exclusive_cpus).is_some()
    }

    /// A DaemonSet cannot tell an uninstall from an upgrade, so kubelet's values return at every stop.
    pub(super) fn goes_back_at_stop(&self) -> bool {
        let is_in_pod = self.spec.is_in_pod || (self.is_pending && layout::pod_of(&self.path).is_some());
        is_in_pod && !self.ledger.entry.knobs.is_empty()
    }

    /// What is wanted of it, before the tuner has its say.
    pub(super) fn fixed_values(&self) -> Values {
        self.derived.clone().into_iter().chain(self.spec.values()).collect()
    }

    /// The quota and the weight are shown even where they are not set.
    pub(super) fn knobs_to_read(&self) -> Vec<Knob> {
        let wanted = self.spec.settings.keys().chain(self.derived.keys()).chain(self.ledger.entry.knobs.keys());
        let mut knobs: Vec<_> =
            wanted.chain(&[Knob::CpuMax, Knob::CpuWeight]).flat_map(|knob| knob.with_partner()).collect();
        knobs.sort();
        knobs.dedup();
        knobs
    }

    /// Its tasks could hide from the probe in cgroups nested below it.
    pub(super) fn is_too_deep(&self) -> bool {
        self.spec.terms.is_some() && self.path.depth() > DEEPEST_LEVEL
    }

    /// What a write would hand out that leaves `after` in force. `None` if that has no quota.
    pub(super) fn grant(&self, after: &Values, before: &Values) -> Option<Grant> {
        let bandwidth = after.get(&Knob::CpuMax).or(before.get(&Knob::CpuMax))?.bandwidth()?;
        let quota = bandwidth.quota.amount()?;
        Some(Grant {
            before: before.get(&Knob::CpuMax).and_then(|value| value.bound().amount()),
            quota,
            limit: self.spec.highest_quota().unwrap_or(quota),
            period: bandwidth.period,
        })
    }

    pub(super) fn is_being_set_up(&self, now: Time) -> bool {
        self.born.is_some_and(|born| now < born + SETUP_TIME)
    }

    /// Gives the wanted knobs that someone else has changed since the last pass.
    pub(super) fn note_drift(&mut self, found: &Values, owner_changed: bool, now: Time, out: &mut Outbox) -> Vec<Knob> {
        let mut drifted = self.ledger.take_drift(found);
        let wanted = self.fixed_values();
        drifted.retain(|knob| wanted.contains_key(knob) && !(owner_changed && *knob == Knob::CpuMax));
        // What systemd writes from our own properties is expected.
        let entry = &self.ledger.entry;
        drifted.retain(|knob| !found.get(knob).is_some_and(|value| entry.was_told(*knob, *value)));
        self.unit.in_step.retain(|knob| !drifted.iter().any(|it| it.with_partner().any(|tied| tied == *knob)));
        for knob in &drifted {
            if self.is_being_set_up(now) && found.contains_key(knob) {
                self.ledger.entry.knobs.remove(knob);
            }
            *self.history.drift.entry(*knob).or_default() += 1;
            let fight = self.holdups.fights.entry(*knob).or_default();
            fight.note_drift(now);
            if !found.contains_key(knob) {
                self.holdups.enable_after = Some(fight.truce_until(now).unwrap_or(now + RETRY));
                out.warn(format!("{}: {knob} is gone, because someone turned its controller off", self.path));
            }
        }
        drifted
    }

    /// The knobs that are left to another writer for now.
    pub(super) fn truces(&self, now: Time) -> impl Iterator<Item = Knob> {
        self.holdups.fights.iter().filter(move |(_, fight)| fight.truce_until(now).is_some()).map(|(knob, _)| *knob)
    }

    /// When its last fight with another writer will be over, if one is on.
    pub fn contested_until(&self, now: Time) -> Option<Time> {
        self.holdups.fights.values().filter_map(Fight::ends).filter(|end| *end > now).max()
    }

    /// Tells whether they have changed. `resting` stands for what the tuner has moved.
    pub(super) fn note_unruled(&mut self, values: &Values, resting: &Values) -> bool {
        let mut unruled: Values = values.iter().chain(resting).map(|(knob, value)| (*knob, *value)).collect();
        unruled.retain(|knob, _| !self.spec.settings.contains_key(knob) && !self.derived.contains_key(knob));
        // A follower's quota makes room for whatever its leaders get.
        unruled.retain(|knob, _| !(self.follows && *knob == Knob::CpuMax));
        std::mem::replace(&mut self.unruled, Found::among(&unruled)) != self.unruled
    }
}
