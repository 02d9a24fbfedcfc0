//! A config that has passed every check, with what each rule means and which cgroups it is for.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    model::{
        Bandwidth, CgroupPath, Container, Controller, Diagnostic, Disks, Identity, Knob, Problem, Severity, Source,
        layout,
    },
    spec::{
        self, Owner, Spec,
        allocation::Specs,
        config::{self, Config, MOST_DIAGNOSTICS, Machine, Mode, Request, Rule, Scopes, Texts},
        pods, review,
        selection::{self, Selection},
    },
};

/// Each is looked up again every few seconds.
const MOST_DISK_PATHS: usize = 256;

/// What a spec depends on, besides its rule.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    /// The cgroup's `cpu.max` as its owner set it, once that is known.
    pub owners_quota: Option<Bandwidth>,
    /// Whether the agent runs in the cgroup, or below it.
    pub contains_the_agent: bool,
    /// The quota that its owner set on crun's inner cgroup, or on a sandbox's pod.
    pub companions_quota: Option<Bandwidth>,
    pub is_starting: bool,
    /// How many CPUs its cpuset leaves it, if that is known.
    pub cpus: Option<u64>,
    pub container: Option<&'a Container>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Rule(Option<usize>),
    /// It depends on a container's name or labels, which are not known yet.
    Pending,
}

/// It is serialized as the texts that it came from.
#[derive(Debug)]
pub struct Policy {
    pub texts: Texts,
    pub config: Config,
    /// By rule. An inheriting rule's limits lack the quota until a cgroup's owner is known.
    specs: Vec<Arc<Spec>>,
    exact: FxHashMap<CgroupPath, usize>,
    above_exact: FxHashSet<CgroupPath>,
    patterns: Scopes,
    selection: Selection,
    protects: bool,
}

impl Policy {
    /// For a host with no disks.
    pub fn from_texts(texts: Texts, machine: Machine) -> (Option<Self>, Vec<Diagnostic>) {
        Self::with_disks(texts, machine, |_| Disks::default())
    }

    /// Gives a policy unless one of the diagnostics is an error. `find` gets the paths that the rules give as disks.
    pub fn with_disks(
        texts: Texts,
        machine: Machine,
        find: impl FnOnce(BTreeSet<String>) -> Disks,
    ) -> (Option<Self>, Vec<Diagnostic>) {
        let (policy, diagnostics) = Self::whatever_the_errors(texts, machine, find);
        ((!diagnostics.iter().any(Diagnostic::is_error)).then_some(policy), abridged(diagnostics))
    }

    /// The same rules on a host whose CPUs or disks have changed. They stay in force even if they no longer fit it.
    pub fn on(&self, machine: Machine, disks: Disks) -> Self {
        Self::whatever_the_errors(self.texts.clone(), machine, |_| disks).0
    }

    fn whatever_the_errors(
        texts: Texts,
        machine: Machine,
        find: impl FnOnce(BTreeSet<String>) -> Disks,
    ) -> (Self, Vec<Diagnostic>) {
        let (mut config, mut diagnostics) = config::read(&texts, machine);
        let mut paths = BTreeSet::new();
        for rule in &config.rules {
            paths.extend(rule.io.devices.iter().cloned());
            if paths.len() > MOST_DISK_PATHS {
                let cause = format!("the rules give more than {MOST_DISK_PATHS} different paths");
                let problem = Problem::new(cause, "name each disk in one way, or leave the key out for every disk");
                diagnostics.push(rule.lines.diagnose(Severity::Error, "io.device", problem));
                paths.clear();
                break;
            }
        }
        config.disks = find(paths);
        let (specs, exact, above_exact, patterns, selection) = Default::default();
        let protects = config.rules.iter().any(|rule| rule.protect);
        let mut policy = Self { texts, config, specs, exact, above_exact, patterns, selection, protects };
        for (index, rule) in policy.config.rules.iter().enumerate() {
            let (spec, found) = spec::resolve(rule, &policy.config, Owner::default());
            let spec = Arc::new(spec);
            policy.specs.push(match rule.cgroup.exact() {
                Some(path) => pods::sparing_the_node(spec, rule, path),
                None => spec,
            });
            diagnostics.extend(found.into_iter().chain(pods::review(rule)));
            if rule.selector.is_some() {
                policy.selection.add(&rule.cgroup, index);
                continue;
            }
            policy.patterns.add(&rule.cgroup, index);
            for path in &rule.cgroup.named {
                policy.exact.entry(path.clone()).or_insert(index);
                policy.above_exact.extend(path.ancestors());
            }
        }
        diagnostics.extend(review::identities(&policy.config.rules));
        diagnostics.extend(selection::review(&policy.config, &policy.patterns));
        diagnostics.extend(review::nesting(&policy.config, &policy.exact_rules()));
        (policy, diagnostics)
    }

    /// One with no rules.
    pub fn empty(machine: Machine) -> Self {
        Self::from_texts(Texts::default(), machine).0.expect("no key is required")
    }

    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &Spec)> {
        self.config.rules.iter().zip(self.specs.iter().map(Arc::as_ref))
    }

    /// The cgroups that rules name, less those that a pattern hides.
    pub fn exact_rules(&self) -> Vec<(&CgroupPath, &Rule, &Spec)> {
        let named = self.rules().enumerate().flat_map(|(index, (rule, spec))| {
            let in_force = rule.cgroup.named.iter().filter(move |path| self.rule_for(path) == Some(index));
            in_force.map(move |path| (path, rule, spec))
        });
        named.collect()
    }

    pub fn exact_specs(&self) -> Specs<'_> {
        self.exact_rules().into_iter().map(|(path, _, spec)| (path, spec)).collect()
    }

    /// Whether a rule gives this very path, and does not only match it.
    pub fn names(&self, rule: usize, path: &CgroupPath) -> bool {
        self.exact.get(path) == Some(&rule)
    }

    /// The index of the first rule that matches by path alone.
    pub fn rule_for(&self, path: &CgroupPath) -> Option<usize> {
        let by_pattern = self.patterns.first_to_match(path).filter(|_| !layout::is_conmon(path));
        self.exact.get(path).copied().into_iter().chain(by_pattern).min()
    }

    /// The first rule that matches, by path or by what is known of the container.
    pub fn choose(&self, path: &CgroupPath, identity: &Identity) -> Choice {
        let by_path = self.rule_for(path);
        let source = layout::container_id(path).map(|id| id.source);
        let Some(source) = source.filter(|source| *source != Source::Kubernetes || self.config.kubernetes.is_some())
        else {
            return Choice::Rule(by_path);
        };
        let (container, limits) = (identity.container(), |rule| self.sets_anything(rule));
        let is_systems = container.and_then(Container::system_pod).is_some();
        let by_path = by_path.filter(|rule| !is_systems || self.names(*rule, path) || !limits(*rule));
        let selected = self.selection.first(&self.config.rules, path, source, container, limits);
        let selected = selected.filter(|selected| by_path.is_none_or(|by_path| *selected < by_path));
        match identity {
            Identity::Known(_) => Choice::Rule(selected.or(by_path)),
            Identity::Pause => Choice::Rule(None),
            // Even under a rule by path, its pod may have opted out.
            Identity::Unknown if selected.is_some() || source == Source::Kubernetes => Choice::Pending,
            Identity::Unknown | Identity::Foreign => Choice::Rule(by_path),
        }
    }

    pub fn may_match(&self, path: &CgroupPath) -> bool {
        self.rule_for(path).is_some() || self.selection.may_match(path)
    }

    pub fn may_match_below(&self, path: &CgroupPath) -> bool {
        let by_pattern = || self.patterns.may_match_below(path) || self.selection.may_match_below(path);
        self.above_exact.contains(path) || (layout::is_searchable(path) && by_pattern())
    }

    /// Whether some rule depends on what a source says.
    pub fn needs(&self, source: Source) -> bool {
        match source {
            Source::Kubernetes => self.config.kubernetes.is_some(),
            _ => self.config.rules.iter().flat_map(|rule| &rule.selector).any(|selector| selector.may_select(source)),
        }
    }

    /// The one place where a cgroup gets its spec. `index` is that of the rule that matches it.
    pub fn spec(&self, index: usize, path: &CgroupPath, facts: Facts) -> Arc<Spec> {
        let rule = &self.config.rules[index];
        // A pattern that throttled the agent would slow every recall.
        if !self.names(index, path) && (facts.contains_the_agent || layout::contains_pods_or_containers(path)) {
            return Arc::default();
        }
        let is_in_pod = layout::pod_of(path).is_some();
        if !is_in_pod && (facts.owners_quota.is_none() || !self.specs[index].inherits) {
            let spec = pods::sparing_the_node(self.specs[index].clone(), rule, path);
            return self.with_startup(spec, Owner::default(), facts);
        }
        if facts.container.and_then(Container::exclusive_cpus).is_some_and(|cpus| facts.cpus == Some(cpus)) {
            return Arc::new(pods::fit(Spec::default(), facts.container));
        }
        let relax = facts.container.and_then(|it| it.pod.as_deref()).map_or(Ok(None), pods::annotated_relax);
        let owner = Owner {
            quota: facts.owners_quota.map(|own| facts.companions_quota.map_or(own, |other| own.lower(other))),
            request: facts.container.and_then(Container::highest_request),
            relax: relax.clone().unwrap_or_default(),
        };
        let mut spec = spec::resolve(rule, &self.config, owner).0;
        spec.warning = relax.err().or(spec.warning);
        let spec = Arc::new(if is_in_pod { pods::fit(spec, facts.container) } else { spec });
        let mut spec = self.with_startup(pods::sparing_the_node(spec, rule, path), owner, facts);
        let is_below_owner = rule.cpu.request == Some(Request::Pod) || owner.quota != facts.owners_quota;
        Arc::make_mut(&mut spec).resting = facts.owners_quota.filter(|_| is_below_owner && spec.mode.is_some());
        spec
    }

    fn with_startup(&self, spec: Arc<Spec>, owner: Owner, facts: Facts) -> Arc<Spec> {
        let starting = facts.is_starting.then(|| spec.while_starting(owner, self.config.machine.cpus));
        starting.flatten().map_or(spec, Arc::new)
    }

    pub fn protects(&self) -> bool {
        self.protects
    }

    /// Whether the weights above the cgroups of a rule are to be set for their sake.
    pub fn needs_parents(&self, rule: usize) -> bool {
        let spec = &self.specs[rule];
        spec.is_protected || (self.config.host.manages_parents && spec.mode == Some(Mode::Elastic))
    }

    /// The rule of those parents, if they have no other.
    pub fn neighbours(&self) -> Option<usize> {
        (self.protects || self.config.host.manages_parents).then(|| self.config.rules.len() - 1)
    }

    pub fn least_weight(&self) -> u64 {
        self.config.floor.share.map_or(1, spec::cpu::weight_of)
    }

    pub fn sets_anything(&self, rule: usize) -> bool {
        self.specs[rule].mode.is_some()
            || !self.specs[rule].settings.is_empty()
            || self.specs[rule].startup.is_some()
            || self.config.rules[rule].io.sets_anything()
    }

    /// Whether no rule names a cgroup, and no pattern that matches it speaks of its share.
    pub fn leaves_weight_open(&self, path: &CgroupPath) -> bool {
        let sets_share = |rule: usize| {
            [Knob::CpuWeight, Knob::CpuIdle].iter().any(|knob| self.specs[rule].settings.contains_key(knob))
        };
        !self.exact.contains_key(path) && !self.rule_for(path).is_some_and(sets_share)
    }

    pub fn paths_to_create(&self) -> impl Iterator<Item = &CgroupPath> {
        self.config.rules.iter().filter(|rule| rule.create).flat_map(|rule| &rule.cgroup.named)
    }

    /// The first rule that writes to a controller.
    pub fn first_to_need(&self, controller: Controller) -> Option<&Rule> {
        let needs = |(rule, spec): &(&Rule, &Spec)| {
            spec.settings.keys().any(|knob| knob.controller() == controller)
                || (controller == Controller::Cpu
                    && (spec.mode.is_some() || spec.is_protected || spec.startup.is_some()))
                || (controller == Controller::Io && rule.io.sets_anything())
        };
        self.rules().find(needs).map(|(rule, _)| rule)
    }

    pub fn only_observes(&self) -> bool {
        self.paths_to_create().next().is_none()
            && Controller::ALL.into_iter().all(|controller| self.first_to_need(controller).is_none())
    }
}

/// The first errors and the first warnings, in the order of their files and lines.
pub fn abridged(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    diagnostics.sort_by_key(|diagnostic| (diagnostic.file.clone(), diagnostic.line));
    for (severity, kind) in [(Severity::Error, "errors"), (Severity::Warning, "warnings")] {
        let mut count = 0;
        diagnostics.retain(|diagnostic| {
            count += usize::from(diagnostic.severity == severity);
            diagnostic.severity != severity || count <= MOST_DIAGNOSTICS
        });
        if count > MOST_DIAGNOSTICS {
            let cause = format!("only the first {MOST_DIAGNOSTICS} {kind} are shown");
            diagnostics.push(Diagnostic::new(severity, None, None, Problem::new(cause, "mend them to see the rest")));
        }
    }
    diagnostics
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.texts, self.config.machine, &self.config.disks).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (texts, machine, disks) = <(Texts, Machine, Disks)>::deserialize(deserializer)?;
        Ok(Self::whatever_the_errors(texts, machine, |_| disks).0)
    }
}
