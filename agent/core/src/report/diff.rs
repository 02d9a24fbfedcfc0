//! What `cgflex diff` says, cgroup by cgroup. The field names are public.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{orders::describe, snapshot};
use crate::{
    engine::preview::{Assignments, Preview},
    model::{Bound, CgroupPath, Format, Kind, Knob, Tuning, Value, printable, show_bytes},
    port::Decision,
    spec::{
        Spec,
        config::{Config, Detail, OnConflict},
    },
};

#[derive(Serialize)]
pub struct Diff {
    pub changed: bool,
    /// If not, the changes are those that starting one would make.
    agent_runs: bool,
    /// Of the keys that are about no one cgroup.
    settings: Vec<Difference>,
    cgroups: Vec<CgroupDiff>,
    notes: Vec<String>,
}

#[derive(Default, Serialize)]
struct CgroupDiff {
    cgroup: CgroupPath,
    title: Option<String>,
    created: bool,
    /// Whether its changes wait for `cgflex resume`.
    paused: bool,
    /// Of its rule, and of what the tuner goes by.
    settings: Vec<Difference>,
    /// Of the kernel's knobs.
    writes: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    key: String,
    from: Option<String>,
    to: Option<String>,
    reason: Option<String>,
}

type Settings = Vec<(&'static str, Option<String>)>;

fn differences(before: Settings, after: Settings) -> Vec<Difference> {
    let pairs = before.into_iter().zip(after).filter(|(before, after)| before != after);
    pairs.map(|((key, from), (_, to))| Difference { key: key.to_owned(), from, to, reason: None }).collect()
}

fn settings_of_host(config: &Config) -> Settings {
    let Tuning { tolerated_slowdown, tolerated_wait, return_after } = config.tuning;
    let values = [
        ("agent.metrics", if config.agent.metrics == Detail::Lean { "lean" } else { "full" }.to_owned()),
        ("host.cpu", config.host.cpu.to_string()),
        ("host.memory", show_bytes(config.host.memory)),
        ("host.manage_parents", config.host.manages_parents.to_string()),
        ("tuning.tolerated_slowdown", tolerated_slowdown.to_string()),
        ("tuning.tolerated_wait", format!("{tolerated_wait:?}")),
        ("tuning.return_after", format!("{return_after:?}")),
        ("kubernetes", config.kubernetes.is_some().to_string()),
        ("kubernetes.events", config.kubernetes.as_ref().is_some_and(|it| it.events).to_string()),
    ];
    values.map(|(key, value)| (key, Some(value))).into()
}

fn settings_of_cgroup(assignments: &Assignments, path: &CgroupPath) -> Settings {
    let (unruled, assigned) = (Spec::default(), assignments.get(path));
    let spec = assigned.map_or(&unruled, |(_, spec)| spec);
    let when = |condition: bool, value: &str| condition.then(|| value.to_owned());
    vec![
        ("rule", assigned.map(|(name, _)| name.clone())),
        ("cpu.mode", spec.mode.map(|mode| mode.to_string())),
        ("cpu.request", spec.request.map(|it| it.to_string())),
        ("cpu.limit", spec.limit.map(|it| it.to_string())),
        ("cpu.startup_limit", spec.startup.map(|it| it.to_string())),
        ("cpu.credit", spec.terms.and_then(|terms| terms.credit).map(|credit| format!("{credit:?}"))),
        ("cpu.priority", when(spec.priority != 0, &spec.priority.to_string())),
        ("cpu.demote", spec.terms.map(|_| (!spec.keeps_weight).to_string())),
        ("protect", when(spec.is_protected, "true")),
        ("memory.kill_to_fit", when(spec.kill_to_fit, "true")),
        ("on_conflict", when(spec.on_conflict == OnConflict::Enforce, "enforce")),
    ]
}

impl Diff {
    /// `in_force` is the running agent's config.
    pub fn of(
        Preview { engine, overrides, before, after, writes, created }: Preview,
        in_force: Option<&Config>,
    ) -> Self {
        let (inventory, mut cgroups, mut notes) = (&engine.inventory, BTreeMap::<_, CgroupDiff>::new(), Vec::new());
        for (before, path) in before.iter().flat_map(|it| it.keys().chain(after.keys()).map(move |path| (it, path))) {
            let settings = differences(settings_of_cgroup(before, path), settings_of_cgroup(&after, path));
            if !settings.is_empty() {
                cgroups.entry(path.clone()).or_default().settings = settings;
            }
        }
        for ((path, knob), decision) in writes {
            let memory = inventory
                .cgroups()
                .id_at(&path)
                .and_then(|id| engine.meter.figures()[id].counters.as_ref()?.memory.clone());
            let is_too_low = |used| knob.format() == Format::Ceiling && decision.change.to.bound() < Bound::At(used);
            if let Some(used) = memory.map(|memory| memory.usage_bytes).filter(|used| is_too_low(*used)) {
                let may_kill = after.get(&path).is_some_and(|(_, spec)| spec.kill_to_fit);
                let effect = match (may_kill, knob) {
                    (true, Knob::MemoryMax) => "the kernel kills processes in it until it fits",
                    (true, _) => "it is slowed until it fits, which without swap can take hours",
                    _ if after.get(&path).is_none_or(|(_, spec)| spec.ceiling(knob).is_none()) => {
                        "nothing is killed, and the limit waits until it fits"
                    }
                    _ => {
                        "nothing is killed: the limit waits until it fits, and meanwhile memory.high is set a quarter \
                         above its use, which all but stops it if it grows that far"
                    }
                };
                let used = show_bytes(used);
                notes.push(format!(
                    "{path} uses {used}, more than its new {knob}; unless that can be reclaimed, {effect}"
                ));
            }
            cgroups.entry(path).or_default().writes.push(write_of(knob, decision));
        }
        for (path, values) in created {
            let write = |(knob, to): (Knob, Value)| Difference {
                key: knob.to_string(),
                from: None,
                to: Some(to.to_string()),
                reason: None,
            };
            let diff = cgroups.entry(path).or_default();
            (diff.created, diff.writes) = (true, values.into_iter().map(write).collect());
        }
        let orders = snapshot::overrides(&overrides, engine.since_boot());
        notes.extend(orders.iter().map(|it| format!("{}, and its changes wait for that", describe(it))));
        notes.extend(inventory.unknown_names());
        notes.extend(inventory.missed().iter().map(|(path, problem)| format!("{path} is left out: {problem}")));
        notes.extend(inventory.outages().values().map(|outage| format!("some containers are left out: {outage}")));
        let named = cgroups.into_iter().map(|(cgroup, diff)| CgroupDiff {
            paused: overrides.of(&cgroup) == Some(Kind::Pause) || (diff.created && overrides.pauses_everything()),
            title: inventory.cgroups().at(&cgroup).and_then(|it| it.title.clone()),
            cgroup,
            ..diff
        });
        let cgroups: Vec<_> = named.collect();
        let settings =
            in_force.map(|old| differences(settings_of_host(old), settings_of_host(&inventory.policy().config)));
        let (agent_runs, settings) = (in_force.is_some(), settings.unwrap_or_default());
        Self { changed: !(settings.is_empty() && cgroups.is_empty()), agent_runs, settings, cgroups, notes }
    }

    /// Safe to print.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.settings.iter().map(Difference::line).collect();
        for it in &self.cgroups {
            let title = it.title.as_ref().filter(|title| *title != it.cgroup.name());
            let title = title.map(|title| format!(" ({title})")).unwrap_or_default();
            let when = if it.paused { ", once it is resumed" } else { "" };
            lines.push(format!("{}{title}{}{when}", it.cgroup, if it.created { " is created" } else { "" }));
            lines.extend(it.settings.iter().chain(&it.writes).map(|difference| format!("  {}", difference.line())));
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        let cause = if self.agent_runs { "A reload" } else { "No agent is running. Starting one" };
        lines.push(match self.cgroups.len() {
            _ if !self.changed => format!("{cause} would change nothing."),
            1 => format!("{cause} would change 1 cgroup."),
            count => format!("{cause} would change {count} cgroups."),
        });
        lines.iter().map(|line| printable(line)).collect()
    }
}

fn write_of(knob: Knob, Decision { change, evidence, .. }: Decision) -> Difference {
    let [from, to] = [change.from, change.to].map(|value| Some(value.to_string()));
    Difference { key: knob.to_string(), from, to, reason: Some(evidence) }
}

impl Difference {
    fn line(&self) -> String {
        let [from, to] = [&self.from, &self.to].map(|value| value.as_deref().unwrap_or("none"));
        let reason = self.reason.as_ref().map(|reason| format!("  ({reason})")).unwrap_or_default();
        format!("{} {from} -> {to}{reason}", self.key)
    }
}
