//! Derives the status from the engine's state.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    Cause, declared,
    recent::recent,
    status::{
        AgentStatus, CgroupStatus, ConfigStatus, CpuStatus, GuardStatus, HostStatus, Kill, Leak, OverrideStatus,
        ProbeStatus, RuleStatus, SourceStatus, Status,
    },
};
use crate::{
    engine::Engine,
    inventory::{Cgroup, Tracking},
    meter::{Culprits, Ended, Figures},
    model::{CgroupPath, Id, Identity, Kind, Knob, Overrides, Source, Value, Workload},
    tuner::{Hunger, Reason},
};

/// What the status shows that no decision depends on, so that the engine never hears of it.
#[derive(Default)]
pub struct Surroundings {
    pub config: ConfigStatus,
    /// Without its counts of cgroups.
    pub probe: ProbeStatus,
    pub journal_damaged_files: u64,
    /// Without what the engine has shed.
    pub agent: AgentStatus,
}

/// Takes one snapshot after another. They share the status of each cgroup that has not changed.
#[derive(Default)]
pub struct Snapshots {
    ticks: u64,
    /// With the cgroup's revision.
    last: FxHashMap<Id, (u64, Arc<CgroupStatus>)>,
}

impl Snapshots {
    pub fn take(&mut self, engine: &Engine, mut surroundings: Surroundings) -> Status {
        surroundings.agent.shed.extend(engine.chores().map(|chore| (chore.label.into(), chore.shed)));
        let has_ticked = std::mem::replace(&mut self.ticks, engine.meter.host.ticks) != self.ticks;
        let (mut rules, mut cgroups, mut tracked_cgroups) = (rules(engine), Vec::new(), 0);
        for (cgroup, rule) in engine.inventory.cgroups().iter().filter_map(|cgroup| Some((cgroup, cgroup.rule?))) {
            rules[rule].matches += 1;
            tracked_cgroups += usize::from(cgroup.tracking == Tracking::Yes);
            let now = engine.revision_of(cgroup.id);
            // Credit, debt and hunger move with time, whatever the cgroup does.
            let is_current = |(revision, status): &&(u64, Arc<CgroupStatus>)| {
                let has_moved = || {
                    !Loan::of(engine, cgroup.id).is_shown_in(&status.cpu)
                        || guard_status(engine, cgroup.id) != status.guard
                };
                *revision == now && !(has_ticked && (has_moved() || status.kill.is_some()))
            };
            cgroups.push(match self.last.get(&cgroup.id).filter(is_current) {
                Some((_, status)) => status.clone(),
                None => {
                    let status = Arc::new(cgroup_status(engine, cgroup, rules[rule].name.clone()));
                    self.last.insert(cgroup.id, (now, status.clone()));
                    status
                }
            });
        }
        if self.last.len() > cgroups.len() {
            self.last.retain(|id, _| engine.inventory.cgroups().get(*id).is_some_and(|cgroup| cgroup.rule.is_some()));
        }
        let (host, has_probe) = (&engine.meter.host, engine.setup.has_probe);
        let untracked_cgroups = if has_probe { cgroups.len() - tracked_cgroups } else { 0 };
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: engine.now().as_secs_f64(),
            dry_run: engine.setup.dry_run,
            config: surroundings.config,
            agent: AgentStatus {
                metrics: engine.inventory.policy().config.agent.metrics,
                cgroup: engine.setup.own_cgroup.clone(),
                ..surroundings.agent
            },
            probe: ProbeStatus { tracked_cgroups, untracked_cgroups, ..surroundings.probe },
            host: HostStatus {
                allocation: engine.inventory.totals.allocation,
                manage_parents: engine.inventory.policy().config.host.manages_parents,
                cpu_usage_seconds: host.cpu_seconds,
                recent_cpu_cores: host.recent_cores,
                oom_kills: engine.meter.oom_kills.on_host,
                sees_disks: engine.meter.disks.is_seen,
                runqueue_wait: has_probe.then_some(host.waits),
                quota_changes: counts(engine.reconciler.quota_changes.clone(), &Reason::QUOTA_LABELS),
            },
            journal_damaged_files: surroundings.journal_damaged_files,
            skipped_cgroups: engine.inventory.missed().len(),
            sources: sources(engine),
            overrides: overrides(engine.inventory.overrides(), engine.since_boot()),
            rules,
            held_back: Vec::new(),
            ended: engine.meter.ended.iter().map(|ended| Arc::new(status_of_ended(engine, ended))).collect(),
            cgroups,
        };
        let is_news = |it: &&Arc<CgroupStatus>| it.kill.is_some();
        let mut verdicts = BTreeMap::new();
        // A cgroup that has taken a dead one's place has the last word.
        for cgroup in status.ended.iter().filter(is_news).chain(&status.cgroups) {
            verdicts.extend(Cause::of(&status, cgroup).verdict(cgroup).map(|it| (it.cgroup.clone(), it)));
        }
        status.held_back = verdicts.into_values().collect();
        status
    }
}

pub fn overrides(overrides: &Overrides, since_boot: Duration) -> Vec<OverrideStatus> {
    let statuses = overrides.0.iter().map(|(path, it)| OverrideStatus {
        cgroup: path.clone(),
        group: it.group.clone(),
        title: it.title.clone(),
        kind: <&str>::from(it.kind).into(),
        cores: it.kind.cores().map(|cores| cores.as_f64()),
        io_bytes_per_second: it.io_bytes_per_second,
        age_seconds: since_boot.saturating_sub(it.since).as_secs_f64(),
        remaining_seconds: it.until.map(|until| until.saturating_sub(since_boot).as_secs_f64()),
    });
    statuses.collect()
}

fn sources(engine: &Engine) -> Vec<SourceStatus> {
    let needed = Source::ALL.into_iter().filter(|source| engine.inventory.policy().needs(*source));
    let error = |source| {
        let is_silent = source == Source::Kubernetes && engine.inventory.lacks_pods();
        let outage = engine.inventory.outages().get(&source).map(ToString::to_string);
        outage.or_else(|| is_silent.then(|| "the Kubernetes API has not listed this node's pods yet".to_owned()))
    };
    needed.map(|name| SourceStatus { name, error: error(name) }).collect()
}

fn rules(engine: &Engine) -> Vec<RuleStatus> {
    let uncreated = engine.inventory.uncreated();
    let kills_of = |rule| engine.meter.oom_kills.by_rule.get(rule).copied().unwrap_or_default();
    let rules = engine.inventory.policy().config.rules.iter().map(|rule| RuleStatus {
        name: rule.name.clone(),
        pattern: rule.cgroup.to_string(),
        selector: rule.selector.as_ref().map(ToString::to_string),
        file: rule.lines.file.as_deref().map(str::to_owned),
        line: rule.lines.of("name"),
        matches: 0,
        oom_kills: kills_of(&rule.name).all,
        pod_oom_kills: kills_of(&rule.name).in_pods,
        problem: rule.cgroup.named.iter().find_map(|path| uncreated.get(path)).map(ToString::to_string),
    });
    rules.collect()
}

/// What the tuner knows of a cgroup.
#[derive(PartialEq)]
struct Loan<'a> {
    credit: Option<f64>,
    debt: Option<f64>,
    held_back_by: Option<&'a str>,
    demoted_for: Option<&'a str>,
    hungry: bool,
    hunger: Option<Hunger>,
}

impl Loan<'_> {
    fn of(engine: &Engine, id: Id) -> Self {
        let tuner = &engine.tuner;
        Self {
            credit: tuner.credit(id),
            debt: tuner.debt(id),
            held_back_by: tuner.restraint(id).map(Reason::label),
            demoted_for: tuner.demoted_for(id).map(Reason::label),
            hungry: tuner.is_hungry(id),
            hunger: tuner.hunger(id),
        }
    }

    fn is_shown_in(&self, cpu: &CpuStatus) -> bool {
        let (held_back_by, demoted_for) = (cpu.held_back_by.as_deref(), cpu.demoted_for.as_deref());
        *self
            == Loan {
                credit: cpu.credit_seconds,
                debt: cpu.debt_seconds,
                held_back_by,
                demoted_for,
                hungry: cpu.hungry == Some(true),
                hunger: cpu.hungry_because,
            }
    }
}

fn cgroup_status(engine: &Engine, cgroup: &Cgroup, group: String) -> CgroupStatus {
    let (spec, figures, knobs) =
        (&cgroup.spec, &engine.meter.figures()[cgroup.id], &engine.reconciler.knobs[cgroup.id]);
    let obstacles = Vec::from_iter(spec.obstacles.iter().cloned().chain(engine.meter.escape(cgroup)));
    let of_unit = engine.units.running().get(cgroup.id).into_iter().flat_map(|unit| &unit.warnings);
    let common = measured(engine, &cgroup.path, &cgroup.identity, figures);
    let cpu_limit_cores = match spec.mode {
        None => knobs.in_force.quota,
        Some(_) if engine.setup.dry_run => engine.old_limit_cores(cgroup.id),
        Some(_) => spec.limit,
    };
    let memory_limit_bytes = common.memory.as_ref().and_then(|memory| memory.limit_bytes);
    CgroupStatus {
        group,
        title: cgroup.title.clone(),
        declared: declared::resources(cgroup, cpu_limit_cores, memory_limit_bytes),
        workload: Workload::of(&cgroup.path, &cgroup.identity),
        mode: spec.mode,
        protected: engine.inventory.is_protected(cgroup.id),
        overridden: engine.inventory.overrides().of(&cgroup.path).map(|kind| <&str>::from(kind).into()),
        enforced: knobs.is_enforced().map(|is_written| is_written && obstacles.is_empty()),
        lowered_by_others: knobs.yielded.clone(),
        problems: knobs.problems().iter().chain(&obstacles).map(ToString::to_string).collect(),
        warnings: cgroup
            .warnings
            .iter()
            .chain(of_unit)
            .cloned()
            .chain(knobs.yielded.iter().map(show_yielded))
            .collect(),
        contested: knobs.contested_until(engine.now()).is_some(),
        settings: spec.settings.clone(),
        // A counter that starts at zero lets a query see its first step.
        drift: spec.settings.keys().map(|knob| (*knob, 0)).chain(knobs.log.drift.clone()).collect(),
        cpu: cpu_status(engine, cgroup),
        io_bytes: (cgroup.tracking == Tracking::Yes && engine.setup.has_probe).then_some(figures.disk_bytes),
        guard: guard_status(engine, cgroup.id),
        leak: leak_of(engine, cgroup.id),
        harm_seconds: figures.harms.iter().map(|(resource, (culprits, _))| (*resource, by_culprit(culprits))).collect(),
        guard_decisions: [&knobs.log.protection, &knobs.log.recalls]
            .into_iter()
            .flat_map(|it| it.latest.clone())
            .collect(),
        runqueue_wait: (cgroup.tracking == Tracking::Yes).then_some(figures.waits),

        profile: figures.profile,
        decisions: knobs.log.quota.latest.clone(),
        weight_decisions: knobs.log.weight.latest.clone(),
        ..common
    }
}

/// What living cgroups and dead ones both have.
fn measured(engine: &Engine, path: &CgroupPath, identity: &Identity, figures: &Figures) -> CgroupStatus {
    let kill = figures.kill.clone().filter(|(at, _)| engine.now() < *at + Ended::LIFETIME);
    let container = identity.container();
    let pod = container.and_then(|container| container.pod.as_ref());
    CgroupStatus {
        container: container.map(|container| container.name.clone()),
        pod: pod.map(|pod| pod.name.clone()),
        namespace: pod.map(|pod| pod.namespace.clone()),
        owner: declared::owner(path, identity),
        working_set_bytes: figures.working_set_bytes,
        memory: figures.counters.as_ref().and_then(|counters| counters.memory.clone()),
        details: figures.details.clone(),
        kill: kill.map(|(at, shortage)| Kill { at_uptime_seconds: at.as_secs_f64(), shortage }),
        recent: recent(figures, path, engine.meter.host.ticks, &engine.inventory),
        ..CgroupStatus::new(path.clone())
    }
}

fn status_of_ended(engine: &Engine, Ended { path, title, identity, group, at, figures }: &Ended) -> CgroupStatus {
    let (title, group, ended_at_uptime_seconds) = (title.clone(), group.clone(), Some(at.as_secs_f64()));
    CgroupStatus { title, group, ended_at_uptime_seconds, ..measured(engine, path, identity, figures) }
}

fn guard_status(engine: &Engine, id: Id) -> GuardStatus {
    let name_of = |id| engine.inventory.cgroups().get(id).map_or("protected work".to_owned(), |it| it.path.to_string());
    let recalled = engine.guard.settings_of(id).filter(|it| it.knob.is_limit());
    GuardStatus {
        recalled: recalled.map(|it| (it.knob, it.amount)).collect(),
        spared_because: engine.guard.spared_for(id).map(|reason| reason.evidence(name_of)),
    }
}

fn leak_of(engine: &Engine, id: Id) -> Option<Leak> {
    let seconds_left = engine.meter.seconds_left(id, &engine.inventory)?;
    engine
        .meter
        .leaks()
        .find(|(leaker, _)| *leaker == id)
        .map(|(_, bytes_per_second)| Leak { bytes_per_second, seconds_left })
}

fn by_culprit(culprits: &Culprits) -> BTreeMap<Cow<'static, str>, f64> {
    let named = culprits.named.iter().map(|culprit| (culprit.cgroup.to_string().into(), culprit.seconds));
    named.chain([("other".into(), culprits.other_seconds)]).collect()
}

fn show_yielded((knob, value): (&Knob, &Value)) -> String {
    format!("someone else lowered {knob} to {value}, which stands in place of the rule's until they lift it")
}

fn cpu_status(engine: &Engine, cgroup: &Cgroup) -> CpuStatus {
    let (spec, figures, knobs) =
        (&cgroup.spec, &engine.meter.figures()[cgroup.id], &engine.reconciler.knobs[cgroup.id]);
    let (loan, is_tracked) = (Loan::of(engine, cgroup.id), cgroup.tracking == Tracking::Yes);
    let may_be_demoted = spec.terms.is_some() && !spec.keeps_weight;
    let quota_reasons = if spec.terms.is_some() { &Reason::QUOTA_LABELS[..] } else { &[] };
    let weight_reasons = if may_be_demoted { &Reason::WEIGHT_LABELS[..] } else { &[] };

    CpuStatus {
        request_cores: spec.request,
        limit_cores: spec.limit,
        quota_cores: knobs.in_force.quota,
        weight: knobs.in_force.weight,
        revocable: spec.claim.revocable,
        held: engine.inventory.overrides().of(&cgroup.path).and_then(Kind::cores).is_some(),
        borrowed_seconds: spec.request.map(|_| figures.borrowed),
        gained_seconds: (figures.gained > 0.0 || engine.old_limit_cores(cgroup.id).is_some()).then_some(figures.gained),
        credit_seconds: loan.credit,
        held_back_by: loan.held_back_by.map(str::to_owned),
        quota_changes: counts(knobs.log.quota.counts.clone(), quota_reasons),
        priority: spec.priority,
        hungry: is_tracked.then_some(loan.hungry),
        hungry_because: loan.hunger,
        debt_seconds: loan.debt,
        demoted_for: loan.demoted_for.map(str::to_owned),
        weight_changes: counts(knobs.log.weight.counts.clone(), weight_reasons),
        share_capped_by: cgroup.outlook.cap.as_ref().map(|(path, _)| path.clone()),
        delay_inflicted_seconds: is_tracked.then_some(figures.inflicted),
        delay_suffered_seconds: is_tracked.then_some(figures.suffered),
        delay_by_culprit_seconds: if is_tracked { by_culprit(&figures.culprits) } else { BTreeMap::new() },
        counters: figures.counters.as_ref().map(|counters| counters.cpu).unwrap_or_default(),
    }
}

/// The `expected` reasons are there from the start, at zero.
fn counts(
    counted: impl IntoIterator<Item = (&'static str, u64)>,
    expected: &[&'static str],
) -> BTreeMap<Cow<'static, str>, u64> {
    let counts = expected.iter().map(|reason| (*reason, 0)).chain(counted);
    counts.map(|(reason, count)| (reason.into(), count)).collect()
}
