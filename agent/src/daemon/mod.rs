//! The running agent. It wakes the engine for the clock, signals, cgroup notices, the probe's alarm, finished
//! jobs, news of containers and orders, and publishes the engine's state for the HTTP thread.

mod body;
mod bulletin;
pub mod control;
mod historian;
pub mod http;
mod obeying;
mod pacing;
mod publisher;
mod settings;
mod succession;
mod wiring;

use std::{
    future::pending,
    os::fd::RawFd,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use bulletin::Bulletin;
use cgflex_core::{
    engine::Engine,
    port::{Event, Setup},
    report::{
        orders,
        pod_events::PodEvents,
        snapshot::{self, Surroundings},
        status::{AgentStatus, ProbeStatus},
    },
    spec::config::Machine,
};
use control::Control;
use historian::Historian;
use log::{error, info, warn};
use publisher::Publisher;
use sd_notify::NotifyState;
use settings::Settings;
pub use succession::Ending;
use tokio::{
    io::{Interest, unix::AsyncFd},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};
use tracing_appender::non_blocking::ErrorCounter;
use wiring::Wiring;

use crate::host::{
    self, Linux,
    cgroupfs::{Tree, Watch},
    config_file::{self, Loaded, Refused, WatchedFile, last_good},
    disks::DiskWatch,
    handover, machine,
    probe::{self, Probe},
    recording::Recorder,
    threads,
};

pub struct Options<'a> {
    /// What to read again on SIGHUP.
    pub config_file: Option<&'a Path>,
    /// The config file, if a change to it is to count as a SIGHUP.
    pub watched: Option<WatchedFile>,
    pub dry_run: bool,
    /// Whether to wait for an agent that is running, in place of refusing to start.
    pub takes_over: bool,
    pub record: Option<&'a Path>,
    pub dropped_log_lines: ErrorCounter,
}

struct Daemon {
    engine: Engine,
    wiring: Wiring,
    settings: Settings,
    publisher: Publisher,
    control: Control,
    historian: Historian,
    pod_events: PodEvents,
    disks: DiskWatch,
    probe_error: Option<String>,
    dropped_log_lines: ErrorCounter,
    /// The tick at which the host was last checked.
    checked_at: u64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(options: Options) -> Result<Ending> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let mut daemon = tokio::select! {
        daemon = Daemon::start(&options) => daemon?,
        _ = terminate.recv() => return Ok(Ending::Stopped),
        _ = interrupt.recv() => return Ok(Ending::Stopped),
    };
    // SAFETY: the host owns both descriptors, never replaces them, and is dropped after these.
    let register = |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
    let host = &daemon.wiring.host;
    let notices = host.watch.as_ref().map(|watch| register(watch.descriptor())).transpose()?;
    let alarm = host.probe.as_ref().map(|probe| register(probe.alarm_descriptor())).transpose()?;

    let watchdog = sd_notify::watchdog_enabled().map(|timeout| timeout / 4);
    let mut fed = Instant::now();
    let (read, mut configs) = mpsc::unbounded_channel();
    let ((changed, mut changes), mut is_reading) = (mpsc::channel(1), false);
    options.watched.clone().map(|file| file.watch(changed)).transpose()?;
    let is_restart = loop {
        let wake = daemon.work();
        if watchdog.is_some_and(|interval: Duration| fed.elapsed() >= interval) {
            notify(&[NotifyState::Watchdog]);
            fed = Instant::now();
        }
        let wants_notices = daemon.engine.inventory.notices_due().is_none();
        tokio::select! {
            () = tokio::time::sleep_until(wake.into()) => {}
            () = readable(&alarm) => daemon.send(Event::Alarm),
            () = readable(&notices), if wants_notices => daemon.send(Event::NoticesWaiting),
            Some(event) = daemon.wiring.host.events.recv() => daemon.send(event),
            Some((request, caller)) = daemon.control.calls.recv() => drop(caller.send(daemon.answer(request))),
            _ = hangup.recv(), if !is_reading => is_reading = daemon.start_reading(options.config_file, read.clone()),
            Some(()) = changes.recv(), if !is_reading => is_reading = daemon.start_reading(options.config_file, read.clone()),
            Some(config) = configs.recv() => {
                is_reading = false;
                daemon.reload(config);
            }
            _ = terminate.recv() => break false,
            _ = interrupt.recv() => break false,
            _ = restart.recv() => break true,
        }
    };
    notify(&[NotifyState::Stopping]);
    drop((notices, alarm));
    Ok(daemon.end(is_restart))
}

/// Outside systemd there is nobody to tell, and a lost message only makes the watchdog bite.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}

async fn readable(descriptor: &Option<AsyncFd<RawFd>>) {
    match descriptor {
        Some(descriptor) if let Ok(mut ready) = descriptor.readable().await => ready.clear_ready(),
        _ => pending().await,
    }
}

impl Daemon {
    /// Whatever can fail is tried before the first write.
    async fn start(options: &Options<'_>) -> Result<Self> {
        let tree = Tree::find().map(Arc::new);
        let check = |loaded: Loaded| tree.iter().try_for_each(|tree| loaded.check_host(tree)).map(|()| loaded);
        let read = config_file::load(options.config_file).and_then(check);
        let (mut loaded, refusal) =
            if options.dry_run { (read?, None) } else { last_good::stand_in_for(read, options.config_file)? };
        let (tree, dry_run) = (tree?, options.dry_run || loaded.policy.config.agent.dry_run);
        let (most_cgroups, bulletin) = (host::make_room_for_cgroups(), Arc::new(Bulletin::default()));
        let address = if options.takes_over {
            succession::check_fitness(&loaded.policy.config, refusal.as_ref(), dry_run).await?;
            Some(succession::await_turn(&loaded.policy.config.agent, dry_run, &bulletin).await?)
        } else {
            None
        };
        let (settings, journal) = Settings::accept(&loaded, refusal.as_ref(), &tree, dry_run)?;
        let address = address.map_or_else(|| http::serve(loaded.policy.config.agent.listen, bulletin.clone()), Ok)?;
        let (version, config) = (env!("CARGO_PKG_VERSION"), loaded.name());
        let manner = if dry_run { ", in a dry run that writes nothing" } else { "" };
        info!("cgflex {version} with {config}{manner}; metrics at http://{address}/metrics");

        if let Some(refusal) = refusal {
            error!(
                "the config is refused, so the agent runs on the last good one; mend it and reload before the next boot"
            );
            refusal.to_string().lines().for_each(|line| error!("{line}"));
        }
        let mut host = Linux::new(tree, journal)?;
        let probe = Probe::load();
        let probe_error = probe.as_ref().err().map(ToString::to_string);
        if let Some(error) = &probe_error {
            warn!(
                "the probe is down: {error}. Limits still hold, and elastic groups get only CPU that is plainly spare"
            );
        }
        (host.probe, host.watch) = (probe.ok(), Some(Watch::new()?));
        host.start_directory()?;
        host.start_unit_reader()?;
        let historian = Historian::start(loaded.policy.config.agent.history_dir.clone(), !dry_run, bulletin.clone())?;
        let disks = DiskWatch::start(host.tree.clone())?;
        let (own_cgroup, overrides) = (host.tree.own_path(), settings.stored_overrides()?);
        let handover = if settings.has_journal() { handover::take(settings.state_dir()) } else { Default::default() };
        let setup = Setup { dry_run, own_cgroup, overrides, handover, ..host.setup(most_cgroups) };
        let start = (setup, loaded.policy.clone());
        let recorder = options.record.map(|path| Recorder::create(path, &start)).transpose()?;
        settings.keep_as_last_good(&loaded.policy);
        loaded.check_matches(&host.tree);
        loaded.log_warnings();
        if host.probe.is_some() && probe::has_scaled_throttle_clock() {
            warn!("{}; use Linux 6.6 or later", probe::SCALED_THROTTLE_CLOCK);
        }
        let mut wiring = Wiring::new(host, recorder);
        let engine = Engine::start(start.0, start.1, &mut wiring);
        let in_force = snapshot::overrides(engine.inventory.overrides(), engine.since_boot());
        in_force.iter().for_each(|it| info!("by an operator's order, {}", orders::describe(it)));
        let mut daemon = Self {
            engine,
            wiring,
            settings,
            publisher: Publisher::new(bulletin),
            control: Control::new(),
            historian,
            pod_events: PodEvents::default(),
            disks,
            probe_error,
            dropped_log_lines: options.dropped_log_lines.clone(),
            checked_at: 0,
        };
        daemon.tend_control_socket();
        Ok(daemon)
    }

    fn tend_control_socket(&mut self) {
        if !self.engine.setup.dry_run {
            self.control.tend(self.settings.state_dir(), self.settings.has_journal());
        }
    }

    fn send(&mut self, event: Event) {
        self.wiring.note_event(&event);
        self.engine.handle(event, &mut self.wiring);
    }

    /// Does what is due, and tells when more will be.
    fn work(&mut self) -> Instant {
        self.send(Event::Timer);
        if std::mem::replace(&mut self.checked_at, self.engine.meter.host.ticks) != self.checked_at {
            self.check_host();
            self.historian.add(std::mem::take(&mut self.wiring.observations));
            self.tell_pods();
        }
        let ready = self.wiring.ready.take();
        if ready.is_some() || self.publisher.due(&self.engine).is_some_and(|due| due <= Instant::now()) {
            self.publish();
        }
        if let Some(count) = ready {
            let summary =
                if count == 1 { "ready: 1 cgroup matches".to_owned() } else { format!("ready: {count} cgroups match") };
            info!("{summary}");
            let refusal = self.settings.status().reload_error;
            notify(&[NotifyState::Ready, NotifyState::Status(refusal.as_ref().unwrap_or(&summary))]);
        }
        // Only `/readyz` waits for the pods. systemd would kill an agent that took long, and the host's own rules with it.
        if !self.publisher.bulletin.is_ready() && self.engine.is_ready() && !self.engine.inventory.lacks_pods() {
            self.publish();
            self.publisher.bulletin.set_ready();
        }
        self.publisher.bulletin.beat();
        let timer = self.wiring.started + self.engine.next_timer();
        self.publisher.due(&self.engine).map_or(timer, |due| due.min(timer))
    }

    fn tell_pods(&mut self) {
        let Engine { inventory, setup, .. } = &self.engine;
        if inventory.policy().config.kubernetes.as_ref().is_some_and(|it| it.events && !setup.dry_run)
            && let Some((status, directory)) = self.publisher.bulletin.status().zip(self.wiring.host.directory.as_ref())
        {
            self.pod_events.step(&status, inventory).into_iter().for_each(|event| directory.post(event));
        }
    }

    /// Looks for changes that nothing gives notice of.
    fn check_host(&mut self) {
        if self.settings.mend_state_dir(&mut self.wiring.host, self.engine.inventory.overrides()) {
            warn!("the journal was deleted, and has been written anew; leave agent.state_dir alone while cgflex runs");
            self.send(Event::JournalLost);
            self.settings.keep_as_last_good(self.engine.inventory.policy());
        }
        self.tend_control_socket();
        // A balloon driver changes the memory all the time, and limits that are a share of it must not follow.
        let known = self.engine.inventory.policy().config.machine;
        let machine = Machine { memory: known.memory, ..machine::read(Some(&self.wiring.host.tree)) };
        // Files that cannot be opened, as for lack of descriptors, must not pass for a change.
        if machine != known && Tree::find().is_ok() {
            info!("the host now has {} cores, and had {}", machine.cores(), known.cores());
            let policy = self.engine.inventory.policy();
            self.send(Event::Reload(Arc::new(policy.on(machine, policy.config.disks.clone()))));
        }
        let policy = self.engine.inventory.policy().clone();
        if let Some(disks) = self.disks.poll(&policy.config.disks) {
            let names = Vec::from_iter(disks.present.values().map(|disk| disk.name.as_str()));
            info!("the host's disks have changed, and are now [{}]", names.join(", "));
            self.send(Event::Reload(Arc::new(policy.on(policy.config.machine, disks))));
        }
    }

    fn publish(&mut self) {
        let host = &self.wiring.host;
        let probe = match &host.probe {
            Some(probe) => {
                let (lost_waits, lost_delays) = probe.lost();
                ProbeStatus { up: true, lost_waits, lost_delays, map_bytes: probe.map_bytes, ..ProbeStatus::default() }
            }
            None => ProbeStatus { error: self.probe_error.clone(), ..ProbeStatus::default() },
        };
        let (config, journal_damaged_files) = (self.settings.status(), host.journal.damaged);
        let shed = [("log_lines".into(), self.dropped_log_lines.dropped_lines() as u64)].into();
        let agent =
            AgentStatus { cpu_seconds: machine::agents_cpu_time().as_secs_f64(), shed, ..AgentStatus::default() };
        self.publisher.publish(&self.engine, Surroundings { config, probe, journal_damaged_files, agent });
    }

    /// Reads the config on another thread, since a large file or a slow disk must not hold up recalls.
    fn start_reading(&self, file: Option<&Path>, read: mpsc::UnboundedSender<Result<Loaded, Refused>>) -> bool {
        let (file, tree) = (file.or(self.settings.file()).map(Path::to_owned), self.wiring.host.tree.clone());
        let started = threads::spawn("reload", move || {
            let mut config = config_file::load(file.as_deref());
            config.iter_mut().for_each(|loaded| loaded.check_matches(&tree));
            _ = read.send(config);
        });
        match &started {
            Ok(_) => {
                notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())))
            }
            Err(error) => error!("cannot start a thread to read the config ({error}); try the reload again"),
        }
        started.is_ok()
    }

    fn reload(&mut self, read: Result<Loaded, Refused>) {
        match self.settings.reload(read, self.engine.inventory.policy(), &mut self.wiring.host) {
            Ok(loaded) => {
                info!("reloading {}", loaded.name());
                loaded.log_warnings();
                self.send(Event::Reload(loaded.policy));
            }
            Err(refusal) => {
                error!("the reload is refused, and the old config stays in force");
                refusal.to_string().lines().for_each(|line| error!("{line}"));
                self.publish();
                if self.engine.is_ready() {
                    notify(&[NotifyState::Ready, NotifyState::Status("the last reload was refused")]);
                }
            }
        }
    }
}
