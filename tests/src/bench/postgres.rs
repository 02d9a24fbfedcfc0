//! Runs Debian's PostgreSQL and its programs in cgroups.

use std::{
    fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use crate::{Cgroup, PATIENCE, Process, Signal, eventually};

pub const CONNECTIONS: u32 = 4;
const LOG_PREFIX: &str = "/tmp/pgbench";

pub struct Server(Process);

impl Server {
    /// Returns once it accepts connections.
    pub fn start(group: &Cgroup, settings: &[&str]) -> Self {
        let mut command = as_postgres(group, "postgres");
        command.arg("-D").arg(versioned("/etc/postgresql").join("main")).args(["-k", "/tmp", "-p", "5432", "-h", ""]);
        for setting in
            ["ssl=off", "jit=off", "autovacuum=off", "dynamic_shared_memory_type=sysv"].iter().chain(settings)
        {
            command.args(["-c", setting]);
        }
        let mut server = Process::spawn(&mut command);
        eventually(PATIENCE, "PostgreSQL is ready", || {
            assert!(server.is_running(), "PostgreSQL ended");
            server.log().contains("ready to accept connections")
        });
        Self(server)
    }
}

impl Drop for Server {
    /// A clean shutdown spares the next run a recovery.
    fn drop(&mut self) {
        if !std::thread::panicking() && self.0.is_running() {
            self.0.signal(Signal::SIGINT);
            self.0.wait();
        }
    }
}

/// With a rate it is open-loop, and leaves a log for [`take_log`].
pub fn pgbench(group: &Cgroup, script_file: &str, per_second: Option<f64>) -> Command {
    let mut command = as_postgres(group, "pgbench");
    command.args(["--no-vacuum", "--protocol=prepared", "--random-seed=1", "--file", script_file]);
    command.arg(format!("-c{CONNECTIONS}"));
    if let Some(rate) = per_second {
        command.arg(format!("--rate={rate}")).args(["--log", "--log-prefix", LOG_PREFIX]);
    }
    command
}

pub fn take_log(pid: u32) -> String {
    let file = format!("{LOG_PREFIX}.{pid}");
    let log = fs::read_to_string(&file).expect("pgbench's log");
    fs::remove_file(file).expect("pgbench's log");
    log
}

pub fn as_postgres(group: &Cgroup, program: &str) -> Command {
    let mut command = group.command("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--init-groups"]);
    command.arg(versioned("/usr/lib/postgresql").join("bin").join(program));
    command.env("PGHOST", "/tmp").current_dir("/tmp");
    command
}

/// Debian names a directory after PostgreSQL's version.
pub fn versioned(parent: &str) -> PathBuf {
    let entry = fs::read_dir(parent).ok().and_then(|mut entries| entries.next()?.ok());
    entry.unwrap_or_else(|| panic!("{parent} holds no PostgreSQL")).path()
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("a shell")
}

pub fn finish(client: Child) {
    let output = client.wait_with_output().expect("our own child");
    assert!(output.status.success(), "a client failed: {}", String::from_utf8_lossy(&output.stderr));
}
