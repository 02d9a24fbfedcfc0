//! Starting, reloading and stopping. Whatever can fail is tried before the first write.

use std::{path::Path, sync::Arc, time::Instant};

use anyhow::Result;
use log::{error, info, warn};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;

use super::{Agent, Times, run::notify, worker::Workers};
use crate::{
    cgroup::{self, Tree, Watch},
    export::{self, Board},
    journal::{Journal, Lock},
    load::{self, Loaded},
    probe::Probe,
    problem::{Problem, Severity},
};

/// Descriptors kept for sockets, maps and passing reads.
const SPARE_DESCRIPTORS: u64 = 256;

fn raise_descriptor_limit() -> u64 {
    const KERNELS_MOST: u64 = 1 << 20;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((1024, 1024));
    [KERNELS_MOST.max(hard), hard]
        .into_iter()
        .find(|limit| setrlimit(Resource::RLIMIT_NOFILE, *limit, *limit).is_ok())
        .unwrap_or(soft)
}

/// An agent that only observes needs no journal, unless one is there with values to give back.
fn open_journal(loaded: &Loaded, tree: &Tree, dry_run: bool) -> Result<(Journal, Option<Lock>), Problem> {
    let state_dir = &loaded.policy.config.agent.state_dir;
    if dry_run {
        return Ok((Journal::read_only(state_dir), None));
    }
    let may_give_back = loaded.file.is_some() && Journal::exists_in(state_dir) && tree.check_writable().is_ok();
    if loaded.policy.only_observes() && !may_give_back {
        return Ok((Journal::default(), None));
    }
    tree.check_writable()?;
    let lock = Lock::sole(state_dir)?;
    Ok((Journal::open(state_dir)?, Some(lock)))
}

impl Agent {
    pub(super) fn start(loaded: Loaded, dry_run: bool, workers: Workers) -> Result<Self> {
        let dry_run = dry_run || loaded.policy.config.agent.dry_run;
        let most_groups = raise_descriptor_limit().saturating_sub(SPARE_DESCRIPTORS) as usize;
        let tree = Tree::find()?;
        loaded.check_controllers(&tree)?;
        let (journal, lock) = open_journal(&loaded, &tree, dry_run)?;
        let board = Arc::new(Board::default());
        let address = export::serve(loaded.policy.config.agent.listen, board.clone())?;
        let manner = if dry_run { ", in a dry run that writes nothing" } else { "" };
        info!(
            "cgflex {} with {}{manner}; metrics at http://{address}/metrics",
            env!("CARGO_PKG_VERSION"),
            loaded.name()
        );

        let probe = Probe::load();
        if let Err(problem) = &probe {
            warn!(
                "the probe is down: {problem}. Limits still hold, and elastic groups get only CPU that is plainly spare"
            );
        }
        let now = Instant::now();
        let mut agent = Self {
            loaded,
            dry_run,
            reload_error: None,
            tree: Arc::new(tree),
            watch: Watch::new(),
            journal,
            lock,
            probe,
            controller: Default::default(),
            groups: Default::default(),
            schedule: Default::default(),
            workers,
            board,
            own_cgroup: cgroup::own_path(),
            most_groups,
            skipped: Default::default(),
            uncreated: Default::default(),
            stopped_units: Default::default(),
            warned: Default::default(),
            allocation: Default::default(),
            host: Default::default(),
            throttlers: Default::default(),
            squeezers: Default::default(),
            blind_busy_seconds: None,
            ticks: 0,
            last: Times { start: now, tick: now, sample: now, rescan: now, events: now },
            next_publish: now,
            pending: Default::default(),
        };
        agent.put_in_force();
        Ok(agent)
    }

    fn put_in_force(&mut self) {
        self.loaded.check_matches(&self.tree);
        self.loaded.warnings.iter().for_each(|warning| warn!("{}", warning.located_in(&self.loaded.name())));
        let tuning = self.loaded.policy.config.tuning;
        self.controller.set_tuning(tuning);
        self.probe.iter().for_each(|probe| probe.configure(&tuning, self.loaded.policy.config.machine.cpus));
        self.warned.clear();
        let journalled = self.recover();
        self.rescan();
        journalled.iter().for_each(|path| self.adopt(path));
        self.add_up();
        self.measure_host(None);
        self.pending.first_pass = Some(Instant::now());
    }

    pub(super) fn announce_ready(&mut self) {
        let summary = match self.groups.iter().filter(|group| group.rule.is_some()).count() {
            1 => "ready: 1 cgroup matches".to_owned(),
            count => format!("ready: {count} cgroups match"),
        };
        info!("{summary}");
        self.board.set_ready();
        notify(&[NotifyState::Ready, NotifyState::Status(&summary)]);
    }

    pub(super) fn reload(&mut self, file: Option<&Path>) {
        notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
        // A file that has vanished must not pass for a wish to lift every limit.
        let file = file.map(Path::to_owned).or(self.loaded.file.clone());
        match self.vet(file.as_deref()) {
            Ok(loaded) => {
                info!("reloading {}", loaded.name());
                self.loaded = loaded;
                self.reload_error = None;
                self.put_in_force();
            }
            Err(refusal) => {
                error!("the reload is refused, and the old config stays in force");
                refusal.to_string().lines().for_each(|line| error!("{line}"));
                self.reload_error = Some(refusal.to_string());
                self.publish();
                if self.pending.first_pass.is_none() {
                    notify(&[NotifyState::Ready, NotifyState::Status("the last reload was refused")]);
                }
            }
        }
    }

    fn vet(&mut self, file: Option<&Path>) -> Result<Loaded> {
        let loaded = load::load(file)?;
        loaded.check_controllers(&self.tree)?;
        let (old, new) = (&self.loaded.policy.config.agent, &loaded.policy.config.agent);
        let fixed = [
            ("agent.listen", old.listen != new.listen),
            ("agent.state_dir", old.state_dir != new.state_dir && self.lock.is_some()),
            ("agent.dry_run", old.dry_run != new.dry_run),
        ];
        let problem =
            || Problem::new("cannot change while the agent runs", "restart the agent, or put the old value back");
        let changed = fixed.iter().filter(|(_, changed)| *changed);
        let diagnostics: Vec<_> =
            changed.map(|(key, _)| loaded.policy.config.lines.diagnose(Severity::Error, key, problem())).collect();
        if !diagnostics.is_empty() {
            return Err(loaded.refusal(diagnostics).into());
        }
        if self.lock.is_some() {
            Journal::open(&new.state_dir)?;
        } else {
            (self.journal, self.lock) = open_journal(&loaded, &self.tree, self.dry_run)?;
        }
        Ok(loaded)
    }

    /// With nobody left to recall a loan, none stays open and no weight stays lowered.
    pub(super) fn stop(&mut self) {
        notify(&[NotifyState::Stopping]);
        let elastic: Vec<_> =
            self.groups.iter().filter(|group| group.limits.terms.is_some()).map(|group| group.id()).collect();
        elastic.into_iter().for_each(|id| self.close_loan(id));
        info!("stopped; limits stay in force, with elastic groups at their request");
    }
}
