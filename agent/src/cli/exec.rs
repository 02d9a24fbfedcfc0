//! `cgflex exec`: becomes a command, inside a cgroup whose limits are in force.

use std::{
    ffi::OsString,
    io::ErrorKind,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use cgflex_core::{
    engine::Engine,
    model::{CgroupPath, Problem, Severity, Unit, printable},
    port::{Mission, Setup},
    spec::{Policy, config::Lines},
};

use crate::host::{
    Linux, Once,
    cgroupfs::Tree,
    config_file::{Loaded, Refused},
    journal::{Journal, Lock},
    overrides,
};

/// A running agent gets this long to set the limits itself, so that the journal has one author.
const AGENTS_TURN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// As in shells.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns only if the command could not be started.
pub fn run(loaded: &Loaded, group: &str, program: &OsString, arguments: &[OsString]) -> Result<ExitCode> {
    let (path, create) = find_group(loaded, group)?;
    let tree = Arc::new(Tree::find()?);
    loaded.check_controllers(&tree)?;
    if !loaded.policy.only_observes() {
        tree.check_writable()?;
        put_in_force(&loaded.policy, &tree, path, create)?;
    }
    let cgroup = tree.place_in(tree.open(path).map_err(|error| in_cgroup(path, error.into()))?)?;
    tree.own_path().into_iter().for_each(|own| warn_of_leaving_a_service(&own, path));
    cgroup.join()?;

    // With no parent in between, signals and the exit status need no passing on.
    let error = Command::new(program).args(arguments).exec();
    eprintln!("cgflex: cannot run {}: {error}; check its path and mode", printable(&program.to_string_lossy()));
    Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into())
}

fn warn_of_leaving_a_service(own: &CgroupPath, target: &CgroupPath) {
    let service =
        Unit::of(own).filter(|unit| unit.name().ends_with(".service") && target != own && !target.is_below(own));
    if let Some(service) = service {
        log::warn!(
            "the command leaves {}, so systemd will lose track of its children and its use; for a service, remove \
             `cgflex exec` and write a rule with cgroup = \"{own}\"",
            service.name()
        );
    }
}

fn in_cgroup(path: &CgroupPath, problem: Problem) -> Problem {
    Problem { cause: format!("{path}: {}", problem.cause), ..problem }
}

fn find_group<'a>(loaded: &'a Loaded, name: &str) -> Result<(&'a CgroupPath, bool), Refused> {
    let config = &loaded.policy.config;
    let refuse = |lines: &Lines, key, problem| loaded.refusal(vec![lines.diagnose(Severity::Error, key, problem)]);
    let Some(rule) = config.rules.iter().find(|rule| rule.name == name) else {
        let mut names: Vec<_> = config.rules.iter().map(|rule| rule.name.as_str()).collect();
        names.sort_by_cached_key(|known| strsim::osa_distance(name, known));
        names.truncate(10);
        let remedy = if names.is_empty() { "add a [[group]]".to_owned() } else { format!("try {}", names.join(", ")) };
        return Err(refuse(&config.lines, "--group", Problem::new(format!("no group is named {name:?}"), remedy)));
    };
    if config.agent.dry_run {
        let problem = Problem::new("a dry run puts no limit in force", "remove it to use exec");
        return Err(refuse(&config.lines, "agent.dry_run", problem));
    }
    let not_exact =
        Problem::new(format!("{} is a pattern or a list", rule.cgroup), "exec needs a group with an exact path");
    Ok((rule.cgroup.exact().ok_or_else(|| refuse(&rule.lines, "cgroup", not_exact))?, rule.create))
}

fn put_in_force(policy: &Arc<Policy>, tree: &Arc<Tree>, path: &CgroupPath, create: bool) -> Result<()> {
    let state_dir = &policy.config.agent.state_dir;
    // Gives the first thing that stands in the way, and whether nothing had to be written.
    let launch = |journal: Journal, agent_runs: bool, dry_run: bool| -> Result<(Option<Problem>, bool)> {
        let mut host = Once::new(Linux::new(tree.clone(), journal)?);
        let mission = Mission::Launch { path: path.clone(), create, agent_runs };
        let setup = Setup { mission, dry_run, overrides: overrides::load(state_dir)?, ..host.linux.setup(usize::MAX) };
        let mut engine = Engine::start(setup, policy.clone(), &mut host);
        let was_in_force = host.settle(&mut engine).is_empty();
        Ok((engine.problems().next().map(|(path, problem)| in_cgroup(path, problem.clone())), was_in_force))
    };
    let deadline = Instant::now() + AGENTS_TURN;
    loop {
        let turn = Lock::turn(state_dir)?;
        let agent_runs = Lock::agent(state_dir, &turn)?.is_none();
        if !agent_runs || Instant::now() >= deadline {
            let (problem, _) = launch(Journal::open(state_dir, Some(tree))?, agent_runs, false)?;
            return Ok(problem.map_or(Ok(()), Err)?);
        }
        drop(turn);
        if launch(Journal::read_only(state_dir, Some(tree)), agent_runs, true)? == (None, true) {
            return Ok(());
        }
        thread::sleep(POLL);
    }
}
