//! What depends on all the cgroups together: the host's allocation, what parents need for the cgroups below them,
//! and whether the weights in the tree deliver each request.

use std::{collections::BTreeMap, sync::Arc};

use cgflex_ebpf::DEEPEST_LEVEL;
use rustc_hash::FxHashMap;

use super::{Cgroup, Change, Inventory};
use crate::{
    model::{CgroupPath, Id, Knob, Value, Values, layout, show_bytes},
    port::{Chore, Context, Mission, Setup},
    spec::{
        Spec,
        allocation::{self, Allocation, PROTECTING_KNOBS, Specs, protection_needs, weight_needs},
        protection,
        shares::{self, Found, Outlook},
    },
};

type ValuesByPath = BTreeMap<CgroupPath, Values>;
/// A parent whose memory protection falls short, and the warning for the cgroups below it.
type Shortfall = (CgroupPath, Knob, String);

#[derive(smart_default::SmartDefault)]
pub struct Totals {
    pub allocation: Allocation,
    #[default(Chore::TOTALS)]
    pub chore: Chore,
    pub(super) are_stale: bool,
}

impl Inventory {
    /// `values` are those that a cgroup has while the tuner moves none.
    pub fn learn_values(&mut self, id: Id, mut values: Values) {
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        values.retain(|knob, _| !cgroup.spec.settings.contains_key(knob) && !cgroup.derived.contains_key(knob));
        // A follower's quota makes room for whatever its leaders get.
        values.retain(|knob, _| !(cgroup.follows && *knob == Knob::CpuMax));
        self.totals.are_stale |= std::mem::replace(&mut cgroup.unruled, Found::among(&values)) != cgroup.unruled;
    }

    pub fn add_up_if_affordable(&mut self, cx: &mut Context) {
        if !self.totals.are_stale || cx.now() < self.totals.chore.free_at() {
            self.totals.chore.shed += u64::from(self.totals.are_stale);
            return;
        }
        let used = cx.cpu_time();
        self.add_up(cx);
        self.totals.chore.charge(used, cx);
    }

    pub fn add_up(&mut self, cx: &mut Context) {
        if !std::mem::take(&mut self.totals.are_stale) {
            return;
        }
        let read = |(path, knobs): (CgroupPath, Vec<Knob>)| (path.clone(), cx.read_knobs(&path, &knobs));
        let ancestors: ValuesByPath = self.knobs_of_ancestors().into_iter().map(read).collect();
        let specs = self.specs(cx.setup);
        let allocation = allocation::of_host(&self.policy.config.host, &specs);
        let (derived, shortfalls) = self.needs_of_parents(&specs, &ancestors, cx.setup);
        let outlooks = shares::outlooks(self.policy.config.machine.cores(), &specs, |path| {
            let among = |values: &ValuesByPath| values.get(path).map(Found::among).unwrap_or_default();
            let found = self.cgroups.at(path).map_or_else(|| among(&ancestors), |cgroup| cgroup.unruled);
            Found { weight: among(&derived).weight.or(found.weight), ..found }
        });
        self.set_allocation(allocation, cx);
        self.hand_out(derived, &shortfalls, outlooks, cx);
        self.changes.push_back(Change::Summed);
    }

    /// In a preview: the cgroups that would be created, and what their knobs would get.
    pub fn planned_values(&self, setup: &Setup) -> ValuesByPath {
        let (mut derived, _) = self.needs_of_parents(&self.specs(setup), &BTreeMap::new(), setup);
        let values = |(path, spec): (&CgroupPath, &Arc<Spec>)| {
            let mut values = derived.remove(path).unwrap_or_default();
            values.extend(spec.values().into_iter().map(|(knob, value)| (knob, spec.ceiling(knob).unwrap_or(value))));
            (path.clone(), values)
        };
        self.creations.planned.iter().map(values).collect()
    }

    /// Weights and quotas above a cgroup matter if any has a request, and protection above one that has some.
    fn knobs_of_ancestors(&self) -> BTreeMap<CgroupPath, Vec<Knob>> {
        let has_requests = self.cgroups.iter().any(|cgroup| cgroup.spec.request.is_some());
        let mut wanted = BTreeMap::<CgroupPath, Vec<Knob>>::new();
        for cgroup in self.cgroups.iter() {
            let shares = [Knob::CpuWeight, Knob::CpuMax].into_iter().filter(|_| has_requests);
            let protection = PROTECTING_KNOBS.into_iter().filter(|knob| cgroup.spec.protection(*knob) > 0);
            let mut knobs: Vec<_> = shares.chain(protection).collect();
            let mut above = cgroup.path.clone();
            // A knob that one ancestor has listed is listed for all above it too.
            while !knobs.is_empty()
                && let Some(parent) = above.parent().filter(|parent| !parent.is_root())
            {
                let listed = wanted.entry(parent.clone()).or_default();
                knobs.retain(|knob| !listed.contains(knob));
                listed.extend(&knobs);
                above = parent;
            }
        }
        // The weight and quota of a cgroup of the inventory are known from its last pass.
        for (_, knobs) in wanted.iter_mut().filter(|(path, _)| self.cgroups.at(path).is_some()) {
            knobs.retain(|knob| PROTECTING_KNOBS.contains(knob));
        }
        wanted.retain(|_, knobs| !knobs.is_empty());
        wanted
    }

    fn specs(&self, setup: &Setup) -> Specs<'_> {
        let known = self.cgroups.iter().map(|cgroup| (&cgroup.path, cgroup.spec.as_ref()));
        match setup.mission {
            // A running agent's sums also take in the cgroups that patterns find, so parents are left to it.
            Mission::Launch { agent_runs: true, .. } => Specs::default(),
            Mission::Launch { .. } => self.policy.exact_specs().into_iter().chain(known).collect(),
            Mission::Enforce | Mission::CloseLoans => {
                known.chain(self.creations.planned.iter().map(|(path, spec)| (path, spec.as_ref()))).collect()
            }
        }
    }

    fn set_allocation(&mut self, now: Allocation, cx: &mut Context) {
        let before = std::mem::replace(&mut self.totals.allocation, now);
        if now.cpu_free_cores < 0.0 && before.cpu_free_cores >= 0.0 {
            let (asked, capacity) = (now.cpu_allocated_cores, now.cpu_capacity_cores);
            cx.warn(format!("CPU requests add up to {asked} cores, more than the host's {capacity}"));
        }
        if now.memory_free_bytes < 0 && before.memory_free_bytes >= 0 {
            let (asked, capacity) = (show_bytes(now.memory_allocated_bytes), show_bytes(now.memory_capacity_bytes));
            cx.warn(format!("memory requests add up to {asked}, more than the host's {capacity}"));
        }
    }

    /// The values for the parents that cgflex made, and where other parents fall short.
    fn needs_of_parents(
        &self,
        specs: &Specs,
        ancestors: &ValuesByPath,
        setup: &Setup,
    ) -> (ValuesByPath, Vec<Shortfall>) {
        let is_created = |path: &CgroupPath| {
            self.cgroups.at(path).map_or_else(|| self.creations.planned.contains_key(path), |it| it.is_created)
        };
        let (mut derived, mut shortfalls) = (ValuesByPath::new(), Vec::new());
        for (need, bytes) in protection_needs(specs) {
            let (path, knob) = need.clone();
            let configured = |path: &CgroupPath| Some(specs.get(path)?.settings.get(&knob)?.value);
            let value_at = |path: &CgroupPath| configured(path).or_else(|| ancestors.get(path)?.get(&knob).copied());
            if configured(&path).is_none() && is_created(&path) {
                derived.entry(path).or_default().insert(knob, Value::bytes(bytes));
            } else if let Some(problem) = protection::shortfall(&need, bytes, setup.protects_recursively, value_at) {
                shortfalls.push((path, knob, problem.to_string()));
            }
        }
        for (path, weight) in weight_needs(specs) {
            if is_created(&path) && self.policy.leaves_weight_open(&path) {
                derived.entry(path).or_default().insert(Knob::CpuWeight, Value::number(weight));
            }
        }
        (derived, shortfalls)
    }

    fn hand_out(
        &mut self,
        mut derived: ValuesByPath,
        shortfalls: &[Shortfall],
        mut outlooks: FxHashMap<CgroupPath, Outlook>,
        cx: &mut Context,
    ) {
        for id in self.cgroups.ids() {
            let cgroup = &self.cgroups[id];
            let values = derived.remove(&cgroup.path).unwrap_or_default();
            let mut outlook = outlooks.remove(&cgroup.path).unwrap_or_default();
            // No weights could deliver more than the host has, and that has a warning of its own.
            // Those of pods are kubelet's to set.
            outlook.cap.take_if(|_| self.totals.allocation.cpu_free_cores < 0.0 || cgroup.spec.is_in_pod);
            let mut warnings = warnings(cgroup, &outlook, shortfalls, cx.setup.has_probe);
            warnings.extend(self.warning_of_own_place(cgroup, cx.setup));
            if (&values, &outlook, &warnings) == (&cgroup.derived, &cgroup.outlook, &cgroup.warnings) {
                continue;
            }
            let Some(cgroup) = self.cgroups.get_mut(id) else { continue };
            if std::mem::replace(&mut cgroup.derived, values) != cgroup.derived {
                self.changes.extend([Change::NewNeeds(id), Change::Due(id, cx.now())]);
            }
            cgroup.outlook = outlook;
            self.changes.push_back(Change::Entitled(id));
            if std::mem::replace(&mut cgroup.warnings, warnings) != cgroup.warnings {
                cgroup.warnings.iter().for_each(|warning| cx.warn_once(warning.clone()));
            }
        }
    }

    fn warning_of_own_place(&self, cgroup: &Cgroup, setup: &Setup) -> Option<String> {
        let rule = cgroup.rule.filter(|rule| self.policy.sets_anything(*rule) && setup.has_agent_in(&cgroup.path))?;
        // A DaemonSet has nowhere else to run.
        if layout::is_kubelets(&cgroup.path) {
            return None;
        }
        let effect =
            if self.policy.names(rule, &cgroup.path) { "its limits can delay recalls" } else { "no pattern limits it" };
        let path = &cgroup.path;
        Some(format!("the agent runs in {path} or below, so {effect}; run the agent elsewhere, as its unit does"))
    }
}

fn warnings(cgroup: &Cgroup, outlook: &Outlook, shortfalls: &[Shortfall], has_probe: bool) -> Vec<String> {
    let defeats =
        shortfalls.iter().filter(|(path, knob, _)| cgroup.path.is_below(path) && cgroup.spec.protection(*knob) > 0);
    let too_deep = (has_probe && cgroup.is_too_deep())
        .then(|| format!("a cgroup more than {DEEPEST_LEVEL} levels deep is not tuned; put the rule on one higher up"));
    let cap = outlook.cap.as_ref().map(|(_, problem)| problem.to_string());
    let confined = cgroup.cpus.filter(|cpus| cgroup.spec.request > Some(*cpus as f64)).map(|cpus| {
        let path = &cgroup.path;
        format!("the cpuset of {path} has fewer CPUs ({cpus}) than its request; widen it, or lower cpu.request")
    });
    defeats
        .map(|(.., warning)| warning.clone())
        .chain(cap)
        .chain(too_deep)
        .chain(confined)
        .chain(cgroup.spec.warning.clone())
        .collect()
}
