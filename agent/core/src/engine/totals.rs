//! What depends on all the cgroups together: the host's allocation, what parents need for the cgroups below them,
//! and whether the weights in the tree deliver each request.

use std::collections::BTreeMap;

use cgflex_ebpf::DEEPEST_LEVEL;
use rustc_hash::FxHashMap;

use super::{
    Engine, Task,
    budget::Chore,
    cgroup::Cgroup,
    protocol::{Mission, Question},
    throttlers::Throttlers,
};
use crate::{
    model::{
        knob::{Knob, Values},
        layout,
        path::CgroupPath,
        quantity::show_bytes,
        value::Value,
    },
    spec::{
        allocation::{self, Allocation, PROTECTING_KNOBS, Specs, protection_needs, weight_needs},
        protection,
        shares::{self, Found, Outlook},
    },
};

type ValuesByPath = BTreeMap<CgroupPath, Values>;
/// A parent whose memory protection falls short, and the warning for the cgroups below it.
type Shortfall = (CgroupPath, Knob, String);

impl Engine {
    pub(super) fn add_up_if_affordable(&mut self) {
        match (self.host.are_totals_stale, self.budget.free_at(Chore::Totals) <= self.now) {
            (true, true) => self.do_as(Chore::Totals, Task::AddUp),
            (is_stale, _) => self.budget.note_shed(Chore::Totals, is_stale.into()),
        }
    }

    pub(super) fn add_up(&mut self) {
        if !std::mem::take(&mut self.host.are_totals_stale) {
            return;
        }
        let wanted = self.knobs_of_ancestors();
        let paths: Vec<_> = wanted.keys().cloned().collect();
        self.ask(Question::ReadKnobs(wanted.into_iter().collect()), |engine, values: Vec<Values>| {
            let ancestors: ValuesByPath = paths.into_iter().zip(values).collect();
            let specs = engine.specs();
            let allocation = allocation::of_host(&engine.policy.config.host, &specs);
            let (derived, shortfalls) = engine.needs_of_parents(&specs, &ancestors);
            let outlooks = shares::outlooks(engine.policy.config.machine.cores(), &specs, |path| {
                let among = |values: &ValuesByPath| values.get(path).map(Found::among).unwrap_or_default();
                let found = engine.cgroups.at(path).map_or_else(|| among(&ancestors), |cgroup| cgroup.unruled);
                Found { weight: among(&derived).weight.or(found.weight), ..found }
            });
            engine.sampling.squeezers = Throttlers::default();
            engine.set_allocation(allocation);
            engine.hand_out(derived, &shortfalls, outlooks);
        });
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
        // A held cgroup's weight and quota are known from its last pass.
        for (_, knobs) in wanted.iter_mut().filter(|(path, _)| self.cgroups.at(path).is_some()) {
            knobs.retain(|knob| PROTECTING_KNOBS.contains(knob));
        }
        wanted.retain(|_, knobs| !knobs.is_empty());
        wanted
    }

    pub(super) fn specs(&self) -> Specs<'_> {
        let held = self.cgroups.iter().map(|cgroup| (&cgroup.path, cgroup.spec.as_ref()));
        match self.setup.mission {
            // A running agent's sums also take in the cgroups that patterns find, so parents are left to it.
            Mission::Launch { agent_runs: true, .. } => Specs::default(),
            Mission::Launch { .. } => self.policy.exact_specs().into_iter().chain(held).collect(),
            Mission::Enforce | Mission::CloseLoans => {
                held.chain(self.discovery.unborn.iter().map(|(path, spec)| (path, spec.as_ref()))).collect()
            }
        }
    }

    fn set_allocation(&mut self, now: Allocation) {
        let before = std::mem::replace(&mut self.host.allocation, now);
        if now.cpu_free_cores < 0.0 && before.cpu_free_cores >= 0.0 {
            let (asked, capacity) = (now.cpu_allocated_cores, now.cpu_capacity_cores);
            self.out.warn(format!("CPU requests add up to {asked} cores, more than the host's {capacity}"));
        }
        if now.memory_free_bytes < 0 && before.memory_free_bytes >= 0 {
            let (asked, capacity) = (show_bytes(now.memory_allocated_bytes), show_bytes(now.memory_capacity_bytes));
            self.out.warn(format!("memory requests add up to {asked}, more than the host's {capacity}"));
        }
    }

    /// The values for the parents that cgflex made, and where other parents fall short.
    pub(super) fn needs_of_parents(&self, specs: &Specs, ancestors: &ValuesByPath) -> (ValuesByPath, Vec<Shortfall>) {
        let is_created = |path: &CgroupPath| {
            self.cgroups.at(path).map_or_else(|| self.discovery.unborn.contains_key(path), |it| it.ledger.entry.created)
        };
        let (mut derived, mut shortfalls) = (ValuesByPath::new(), Vec::new());
        for (need, bytes) in protection_needs(specs) {
            let (path, knob) = need.clone();
            let configured = |path: &CgroupPath| Some(specs.get(path)?.settings.get(&knob)?.value);
            let value_at = |path: &CgroupPath| configured(path).or_else(|| ancestors.get(path)?.get(&knob).copied());
            if configured(&path).is_none() && is_created(&path) {
                derived.entry(path).or_default().insert(knob, Value::bytes(bytes));
            } else if let Some(problem) = protection::shortfall(&need, bytes, self.setup.protects_recursively, value_at)
            {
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
    ) {
        for id in self.cgroups.ids() {
            let Some(cgroup) = self.cgroups.get(id) else { continue };
            let values = derived.remove(&cgroup.path).unwrap_or_default();
            let mut outlook = outlooks.remove(&cgroup.path).unwrap_or_default();
            // No weights could deliver more than the host has, and that has a warning of its own.
            // Those of pods are kubelet's to set.
            outlook.cap.take_if(|_| self.host.allocation.cpu_free_cores < 0.0 || cgroup.spec.is_in_pod);
            let mut warnings = warnings(cgroup, &outlook, shortfalls, self.setup.has_probe);
            warnings.extend(self.warning_of_own_place(cgroup));
            if (&values, &outlook, &warnings) == (&cgroup.derived, &cgroup.outlook, &cgroup.warnings) {
                continue;
            }
            let Some(cgroup) = self.cgroups.get_mut(id) else { continue };
            if std::mem::replace(&mut cgroup.derived, values) != cgroup.derived {
                cgroup.end_generation(&mut self.out);
                self.schedule.add(id, self.now);
            }
            cgroup.outlook = outlook;
            if cgroup.rule.is_some() {
                self.tuner.set_entitlement(id, cgroup.entitlement());
            }
            if std::mem::replace(&mut cgroup.warnings, warnings) != cgroup.warnings {
                cgroup.warnings.iter().for_each(|warning| self.out.warn_once(warning.clone()));
            }
        }
    }

    fn warning_of_own_place(&self, cgroup: &Cgroup) -> Option<String> {
        let rule =
            cgroup.rule.filter(|rule| self.policy.sets_anything(*rule) && self.setup.has_agent_in(&cgroup.path))?;
        // A DaemonSet has nowhere else to run.
        if layout::is_kubelets(&cgroup.path) {
            return None;
        }
        let effect =
            if self.policy.names(rule, &cgroup.path) { "its limits can delay recalls" } else { "no pattern limits it" };
        Some(format!(
            "the agent runs in {} or below, so {effect}; run the agent elsewhere, as its unit does",
            cgroup.path
        ))
    }
}

fn warnings(cgroup: &Cgroup, outlook: &Outlook, shortfalls: &[Shortfall], has_probe: bool) -> Vec<String> {
    let defeats =
        shortfalls.iter().filter(|(path, knob, _)| cgroup.path.is_below(path) && cgroup.spec.protection(*knob) > 0);
    let too_deep = (has_probe && cgroup.is_too_deep()).then(|| {
        format!("a cgroup more than {DEEPEST_LEVEL} levels deep stays at its request; put the rule on one higher up")
    });
    let cap = outlook.cap.as_ref().map(|(_, problem)| problem.to_string());
    let confined = cgroup.cpus.filter(|cpus| cgroup.spec.request > Some(*cpus as f64)).map(|cpus| {
        format!(
            "the cpuset of {} has fewer CPUs ({cpus}) than its request; widen it, or lower cpu.request",
            cgroup.path
        )
    });
    let unit = cgroup.unit.failure().map(ToString::to_string);
    defeats
        .map(|(.., warning)| warning.clone())
        .chain(cap)
        .chain(too_deep)
        .chain(unit)
        .chain(confined)
        .chain(cgroup.spec.warning.clone())
        .chain(cgroup.conflict_warnings())
        .collect()
}
