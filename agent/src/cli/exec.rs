//! `cgflex exec`: becomes a command, inside a group whose limits are in force.

use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    cgroup::{Cgroup, Error, Tree},
    config::Lines,
    enforce::{self, Keeper, Order},
    journal::{Journal, Lock},
    knob::{Knob, Value, Values},
    limits::allocation::{protection_needs, weight_needs},
    load::{Loaded, Refused},
    path::CgroupPath,
    plan,
    policy::Policy,
    problem::{Problem, Severity, printable},
};

/// A running agent gets this long to set the limits itself, so that the journal has one author.
const AGENTS_TURN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// Holds the command where the group's own cgroup may not hold processes.
const LEAF: &str = "exec";
/// As in shells.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns only if the command could not be started.
pub fn run(loaded: &Loaded, group: &str, program: &OsString, arguments: &[OsString]) -> Result<ExitCode> {
    let (path, create) = find_group(loaded, group)?;
    let tree = Tree::find()?;
    loaded.check_controllers(&tree)?;
    if !loaded.policy.only_observes() {
        tree.check_writable()?;
        put_in_force(&loaded.policy, &tree, path, create)?;
    }
    let mut cgroup = tree.open(path).map_err(|error| in_cgroup(path, error.into()))?;
    if !path.is_root() && cgroup.hands_controllers_down()? {
        let leaf = path.child(LEAF.as_ref());
        tree.create(&leaf)?;
        cgroup = tree.open(&leaf)?;
    }
    tree.join(&cgroup)?;

    // With no parent in between, signals and the exit status need no passing on.
    let error = Command::new(program).args(arguments).exec();
    eprintln!("cgflex: cannot run {}: {error}; check its path and mode", printable(&program.to_string_lossy()));
    Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into())
}

fn in_cgroup(path: &CgroupPath, problem: Problem) -> Problem {
    Problem { cause: format!("{path}: {}", problem.cause), ..problem }
}

fn find_group<'a>(loaded: &'a Loaded, name: &str) -> Result<(&'a CgroupPath, bool), Refused> {
    let config = &loaded.policy.config;
    let refuse = |lines: &Lines, key, cause: String, remedy: String| {
        loaded.refusal(vec![lines.diagnose(Severity::Error, key, Problem::new(cause, remedy))])
    };
    let Some(rule) = config.rules.iter().find(|rule| rule.name == name) else {
        let mut names: Vec<_> = config.rules.iter().map(|rule| rule.name.as_str()).collect();
        names.sort_by_cached_key(|known| strsim::osa_distance(name, known));
        names.truncate(10);
        let remedy = if names.is_empty() { "add a [[group]]".to_owned() } else { format!("try {}", names.join(", ")) };
        return Err(refuse(&config.lines, "--group", format!("no group is named {name:?}"), remedy));
    };
    if config.agent.dry_run {
        return Err(refuse(
            &config.lines,
            "agent.dry_run",
            "a dry run puts no limit in force".into(),
            "remove it to use exec".into(),
        ));
    }
    let not_exact = || {
        refuse(
            &rule.lines,
            "cgroup",
            format!("{} is a pattern", rule.cgroup),
            "exec needs a group with an exact path".into(),
        )
    };
    Ok((rule.cgroup.exact().ok_or_else(not_exact)?, rule.create))
}

fn put_in_force(policy: &Policy, tree: &Tree, path: &CgroupPath, create: bool) -> Result<(), Problem> {
    let state_dir = &policy.config.agent.state_dir;
    let mut lineage: Vec<_> =
        std::iter::once(path.clone()).chain(path.ancestors()).filter(|path| !path.is_root()).collect();
    lineage.reverse();
    let deadline = Instant::now() + AGENTS_TURN;
    loop {
        let turn = Lock::turn(state_dir)?;
        let agent_runs = Lock::agent(state_dir, &turn)?.is_none();
        if !agent_runs || Instant::now() >= deadline {
            let mut setter = Setter { policy, tree, journal: Journal::open(state_dir)?, agent_runs };
            if create {
                enforce::create(tree, path, &setter.journal)?;
            }
            return lineage.iter().try_for_each(|path| setter.set(path).map_err(|problem| in_cgroup(path, problem)));
        }
        drop(turn);
        let mut onlooker = Setter { policy, tree, journal: Journal::read_only(state_dir), agent_runs };
        if lineage.iter().all(|path| onlooker.is_set(path).unwrap_or(false)) {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}

struct Setter<'a> {
    policy: &'a Policy,
    tree: &'a Tree,
    journal: Journal,
    agent_runs: bool,
}

impl Setter<'_> {
    fn is_set(&mut self, path: &CgroupPath) -> Result<bool, Error> {
        let (_, order, found) = self.prepare(self.tree.open(path)?)?;
        Ok(plan::adapt(&order.wanted, &found).iter().all(|(knob, value)| found.get(knob) == Some(value)))
    }

    fn set(&mut self, path: &CgroupPath) -> Result<(), Problem> {
        let (mut keeper, order, mut found) = self.prepare(self.tree.open(path)?)?;
        if keeper.enable_controllers(self.tree, &order.wanted, &found)? {
            found = keeper.read(Knob::ALL)?;
        }
        let outcome = keeper.apply(&order, &found, &self.journal)?;
        outcome.problems.into_iter().next().map_or(Ok(()), Err)?;
        outcome.shrinks.iter().try_for_each(|shrink| shrink.run(self.tree))
    }

    fn prepare(&mut self, cgroup: Cgroup) -> Result<(Keeper, Order, Values), Error> {
        let (entry, rule) = (self.journal.load(cgroup.id), self.policy.rule_for(&cgroup.path));
        let mut keeper = Keeper::new(cgroup, entry, false);
        let found = keeper.read(Knob::ALL)?;
        let mut order = Order::default();
        // An agent's sums also take in the groups that patterns find.
        if keeper.entry.created && !self.agent_runs {
            let (groups, path) = (self.policy.exact_groups(), &keeper.cgroup.path);
            let own = protection_needs(&groups).into_iter().filter(|((parent, _), _)| parent == path);
            order.wanted.extend(own.map(|((_, knob), bytes)| (knob, Value::bytes(bytes))));
            let weight = weight_needs(&groups).remove(path).filter(|_| self.policy.leaves_weight_open(path));
            order.wanted.extend(weight.map(|weight| (Knob::CpuWeight, Value::number(weight))));
        }
        if let Some(rule) = rule {
            let owner = self.policy.inherits(rule).then(|| keeper.owners_quota(&found, &self.journal));
            let limits = self.policy.limits(rule, owner);
            order.wanted.extend(limits.values());
            order.kill_to_fit = limits.kill_to_fit;
            if let (Some(owner), Some(quota)) = (owner, order.wanted.get_mut(&Knob::CpuMax)) {
                *quota = Keeper::marked(*quota, owner);
            }
            let in_force = found.get(&Knob::CpuMax).and_then(|value| Some((*value, value.bandwidth()?.cores()?)));
            let may_be_tuned = in_force.is_some_and(|(value, cores)| {
                let is_within_terms = limits
                    .terms
                    .is_some_and(|terms| (terms.cores(terms.request)..=terms.cores(terms.limit)).contains(&cores));
                is_within_terms || keeper.entry.original_behind(Knob::CpuMax, value).is_some()
            });
            if self.agent_runs && may_be_tuned {
                order.wanted.remove(&Knob::CpuMax);
            }
            let is_demoted = found.get(&Knob::CpuWeight).is_some_and(|weight| {
                keeper.entry.resting.contains_key(&Knob::CpuWeight)
                    && keeper.entry.original_behind(Knob::CpuWeight, *weight).is_some()
            });
            if self.agent_runs && is_demoted {
                order.wanted.remove(&Knob::CpuWeight);
            }
        }
        // Giving values back is for the agent. A burst may have to make way for a quota.
        let is_needed = |knob: &Knob| {
            order.wanted.contains_key(knob)
                || (plan::tied_to(*knob)[0] != *knob && order.wanted.contains_key(&plan::tied_to(*knob)[0]))
        };
        order.spared = Knob::ALL.into_iter().filter(|knob| !is_needed(knob)).collect();
        Ok((keeper, order, found))
    }
}
