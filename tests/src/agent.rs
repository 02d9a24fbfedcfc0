//! The agent under test, seen only as a user sees it.

use std::{
    ffi::OsStr,
    fs,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use tempfile::TempDir;

use crate::{
    Metrics, PATIENCE, Process, Signal, eventually,
    http::{self, Response},
    in_guest, require_guest, within,
};

const DEFAULT_PORT: u16 = 9753;
/// It is emptied for each new agent, so that none knows what an earlier test did.
pub const DEFAULT_HISTORY_DIR: &str = "/var/lib/cgflex";

/// A `[[group]]` for `cgroup`, named after it. `keys` are TOML lines, or are parted by `"; "`.
pub fn rule(cgroup: &str, keys: &str) -> String {
    format!("[[group]]\nname = '{cgroup}'\ncgroup = '{cgroup}'\n{}\n", keys.replace("; ", "\n"))
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command of `cgflex` to its end.
#[track_caller]
pub fn cgflex(arguments: &[&str]) -> Outcome {
    require_guest();
    // The limit turns a command that should have ended into a failure instead of a hung guest.
    let mut command = Command::new("timeout");
    let output = command.args(["-s", "KILL", "60", "cgflex"]).args(arguments).output().expect("timeout on PATH");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { code: output.status.code(), stdout, stderr }
}

/// How to start an agent, where [`Agent::start`] will not do.
#[must_use]
pub struct Launch {
    command: Command,
    config: Option<String>,
    port: Option<u16>,
}

impl Launch {
    /// `cgflex run` with no config file, unless one is added.
    pub fn new() -> Self {
        Self::of("cgflex")
    }

    pub fn of(binary: impl AsRef<OsStr>) -> Self {
        Self::by(Command::new(binary))
    }

    /// `command` ends in the agent's binary: a wrapper, or one that drops privileges.
    pub fn by(mut command: Command) -> Self {
        command.arg("run");
        Self { command, config: None, port: None }
    }

    /// Two lines go in front, which set `agent.listen` and `agent.state_dir`. So write any other
    /// key of `[agent]` in dotted form, at the top.
    pub fn config(self, text: &str) -> Self {
        Self { config: Some(text.to_owned()), ..self }
    }

    pub fn port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Returns once the agent is ready.
    #[track_caller]
    pub fn start(self) -> Agent {
        let mut agent = self.spawn();
        agent.wait_ready(PATIENCE);
        agent
    }

    /// Returns at once.
    #[track_caller]
    pub fn spawn(mut self) -> Agent {
        let directory = tempfile::tempdir().expect("a scratch directory");
        let mut port = DEFAULT_PORT;
        if let Some(text) = &self.config {
            port = self.port.unwrap_or_else(http::free_port);
            self.command.arg("--config").arg(write_config(directory.path(), port, text));
        } else {
            // On a real host, the default file and port may be another agent's.
            require_guest();
            assert!(self.port.is_none(), "only a config can set the port");
        }
        if in_guest() {
            _ = fs::remove_dir_all(DEFAULT_HISTORY_DIR);
        } else if !self.command.get_args().any(|argument| argument == "--dry-run") {
            self.command.arg("--dry-run");
        }
        Agent { process: Process::spawn(&mut self.command), command: self.command, port, directory }
    }
}

impl Default for Launch {
    fn default() -> Self {
        Self::new()
    }
}

/// A running `cgflex run`. It is a [`Process`] too, for `stop`, `kill`, `signal` and `log`.
pub struct Agent {
    process: Process,
    command: Command,
    port: u16,
    directory: TempDir,
}

impl Agent {
    /// Starts the agent with this config (see [`Launch::config`]), and waits until it is ready.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Launch::new().config(config).start()
    }

    #[track_caller]
    pub fn wait_ready(&mut self, timeout: Duration) {
        eventually(timeout, "the agent is ready", || {
            let status = self.status();
            assert!(status.is_none(), "the agent ended before it was ready: {status:?}");
            http::get(self.port, "/readyz").is_ok_and(|response| response.status == 200)
        });
    }

    /// Starts it again with the same config, port and state, killing it first if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait_ready(PATIENCE);
    }

    /// Like [`Agent::restart`], but by `command` and without waiting.
    pub fn respawn_by(&mut self, mut command: Command) {
        self.kill();
        self.process = Process::spawn(command.args(["run", "--config", &self.config_file()]));
    }

    pub fn write_config(&self, text: &str) {
        write_config(self.directory.path(), self.port, text);
    }

    /// Replaces the config and sends SIGHUP. It does not wait for the effect.
    #[track_caller]
    pub fn reload(&mut self, text: &str) {
        self.write_config(text);
        self.signal(Signal::SIGHUP);
    }

    /// Runs a command that finds this agent by its config.
    #[track_caller]
    pub fn command(&self, words: &str) -> Outcome {
        let file = self.config_file();
        cgflex(&words.split(' ').chain(["--config", &file]).collect::<Vec<_>>())
    }

    pub fn config_file(&self) -> String {
        self.directory.path().join("config.toml").to_str().expect("a path in UTF-8").to_owned()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.directory.path().join("state")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        http::get(self.port, path).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200, "GET /metrics: {}", response.text());
        Metrics::parse(response.text())
    }

    /// Waits until one series matches and `accept` likes its value, and returns that.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], accept: impl Fn(f64) -> bool) -> f64 {
        let mut last = None;
        let accepted = within(PATIENCE, || {
            last = self.metrics().get(name, labels);
            last.is_some_and(&accept)
        });
        assert!(accepted, "{name}{labels:?} never had the expected value; at last it was {last:?}");
        last.expect("it was accepted")
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

fn write_config(directory: &Path, port: u16, text: &str) -> PathBuf {
    let (file, state) = (directory.join("config.toml"), directory.join("state"));
    let text = format!("agent.listen = '127.0.0.1:{port}'\nagent.state_dir = '{}'\n{text}", state.display());
    fs::write(&file, text).expect("a writable scratch directory");
    file
}
