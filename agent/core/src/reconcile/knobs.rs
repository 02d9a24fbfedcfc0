//! What is known of one cgroup's knobs from one pass to the next.

use std::{collections::BTreeMap, time::Duration};

use super::{Ledger, fight::Fight, shrinking::Shrinks, steps::WriteLog};
use crate::{
    inventory::Cgroup,
    model::{Entry, Knob, Problem, Time, Values, layout},
    port::{Action, Context, Generation},
    spec::shares::Found,
};

/// Whoever makes a cgroup sets its knobs just afterwards. Those values are the originals.
const SETUP_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Knobs {
    pub ledger: Ledger,
    /// Of what is wanted of it.
    pub generation: Generation,
    /// When it appeared, if the engine saw that happen.
    pub born: Option<Time>,
    /// Its weight and quota at the last pass.
    pub in_force: Found,
    /// The lower limits of someone else that it is left with.
    pub yielded: Values,
    pub log: WriteLog,
    /// Whether no pass has gone by its spec yet.
    pub(super) has_new_spec: bool,
    /// Empty if the last pass put everything in force, and `None` if there was nothing to put.
    verdict: Option<Vec<Problem>>,

    /// Since when a new quota has waited for its turn.
    pub(super) postponed_since: Option<Time>,
    pub(super) fights: BTreeMap<Knob, Fight>,
    /// A controller that someone turned off stays off until then.
    pub(super) enable_after: Option<Time>,
    pub(super) shrinks: Shrinks,
}

impl Knobs {
    pub(super) fn new(entry: Entry, cx: &mut Context) -> Self {
        Self { ledger: Ledger::new(entry), generation: cx.new_generation(), ..Self::default() }
    }

    /// `None` if it is only observed.
    pub fn is_enforced(&self) -> Option<bool> {
        self.verdict.as_ref().map(Vec::is_empty)
    }

    pub fn problems(&self) -> &[Problem] {
        self.verdict.as_deref().unwrap_or_default()
    }

    /// Logs only what is new.
    pub(super) fn set_problems(&mut self, cgroup: &Cgroup, problems: Vec<Problem>, cx: &mut Context) {
        for problem in problems.iter().filter(|problem| !self.problems().contains(problem)) {
            cx.warn(format!("{}: not enforced: {problem}", cgroup.path));
        }
        let was_enforced = self.is_enforced();
        let is_ruled =
            !cgroup.spec.settings.is_empty() || cgroup.spec.is_protected || !cgroup.spec.obstacles.is_empty();
        self.verdict = Some(problems).filter(|problems| !problems.is_empty() || is_ruled);
        if (was_enforced, self.is_enforced()) == (Some(false), Some(true)) {
            cx.info(format!("{}: enforced now", cgroup.path));
        }
    }

    /// To be called when what is wanted of it has changed.
    pub(super) fn end_generation(&mut self, cx: &mut Context) {
        let ended = std::mem::replace(&mut self.generation, cx.new_generation());
        cx.act(Action::EndGeneration(ended));
        self.shrinks.start_afresh();
    }

    /// A DaemonSet cannot tell an uninstall from an upgrade, so kubelet's values return at every stop.
    pub fn goes_back_at_stop(&self, cgroup: &Cgroup) -> bool {
        let is_in_pod = cgroup.spec.is_in_pod || (cgroup.is_pending && layout::pod_of(&cgroup.path).is_some());
        is_in_pod && !self.ledger.entry.knobs.is_empty()
    }

    /// Whether nothing is wanted of it, and nothing is left to give back.
    pub fn is_done_with(&self, cgroup: &Cgroup) -> bool {
        let matters = cgroup.rule.is_some() || cgroup.follows || cgroup.is_parent || cgroup.is_pending;
        !matters && !cgroup.may_yet_be_named() && self.problems().is_empty() && self.ledger.entry.is_empty()
    }

    /// All that a pass could write or forget.
    pub(super) fn every_knob<'a>(&'a self, found: &'a Values) -> impl Iterator<Item = Knob> + 'a {
        Knob::plain()
            .chain(found.keys().chain(self.ledger.entry.knobs.keys()).copied().filter(|it| it.disk().is_some()))
    }

    pub(super) fn is_being_set_up(&self, now: Time) -> bool {
        self.born.is_some_and(|born| now < born + SETUP_TIME)
    }

    /// The knobs that are left to another writer for now.
    pub(super) fn truces(&self, now: Time) -> impl Iterator<Item = Knob> {
        self.fights.iter().filter(move |(_, fight)| fight.truce_until(now).is_some()).map(|(knob, _)| *knob)
    }

    /// When its last fight with another writer will be over, if one is on.
    pub fn contested_until(&self, now: Time) -> Option<Time> {
        self.fights.values().filter_map(Fight::ends).filter(|end| *end > now).max()
    }
}
