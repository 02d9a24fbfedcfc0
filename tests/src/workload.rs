//! Loads, and the handle on the `workload` process that runs one.
//!
//! The process reads an [`Order`] from its input and says `ready`. At the next line it enters the
//! cgroup, says `started` and begins. Whatever it has to report is one more line of JSON.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::{ChildStdout, Command},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Process, arrivals, millis};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Load {
    /// Stays in the cgroup and does nothing.
    Idle,
    Spin {
        threads: usize,
    },
    /// Spins and sleeps by turns.
    Pulse {
        threads: usize,
        on: Duration,
        off: Duration,
    },
    /// Each thread burns `work` of CPU time and sleeps for `nap`, by turns. Its work never runs out.
    Nap {
        threads: usize,
        work: Duration,
        nap: Duration,
    },
    /// Keeps so many child processes running, each of which ends after 50 ms to 1 s of CPU time.
    Build {
        jobs: usize,
    },
    /// Each thread burns `held` of CPU time under an `flock` on the file, and then `free` without it.
    LockingHog {
        threads: usize,
        file: PathBuf,
        held: Duration,
        free: Duration,
    },
    /// Serves requests in order of arrival (seconds from the start), each for `work` of thread
    /// CPU time, and then ends. See [`Workload::latencies`].
    Service {
        threads: usize,
        work: Duration,
        arrivals: Vec<f64>,
    },
    /// A [`Load::Service`] whose requests each burn `held` under an `flock` on the file, before their `work`.
    LockingService {
        threads: usize,
        work: Duration,
        arrivals: Vec<f64>,
        file: PathBuf,
        held: Duration,
    },
    /// A [`Load::Service`] whose requests each call the [`Load::Backend`] on this port, after their `work`.
    Caller {
        threads: usize,
        work: Duration,
        arrivals: Vec<f64>,
        port: u16,
    },
    /// Answers each call on this loopback port after `work` of CPU time, while other threads spin.
    Backend {
        port: u16,
        work: Duration,
        spinners: usize,
    },
    /// A [`Load::Service`] until `from`, after which all its threads spin. It reports nothing.
    Runaway {
        threads: usize,
        work: Duration,
        arrivals: Vec<f64>,
        from: Duration,
    },
    /// Sends Redis a command with an integer reply at each arrival. See [`Workload::latencies`].
    RedisClient {
        socket: PathBuf,
        command: String,
        arrivals: Vec<f64>,
    },
    /// Touches this much memory and keeps it. See [`Workload::wait_until_holding`].
    Hold {
        bytes: u64,
    },
    /// Two processes on one CPU pass a byte through pipes. See [`Workload::nanos_per_switch`].
    PingPong {
        rounds: u32,
        /// The directory of another cgroup, for the second of them.
        partner: Option<PathBuf>,
    },
    /// Puts a process into each of these cgroups, which wakes at this interval and does nothing.
    Doze {
        directories: Vec<PathBuf>,
        interval: Duration,
    },
    /// Touches this much memory at once, and then a MiB more at each interval.
    Leak {
        bytes: u64,
        interval: Duration,
    },
    /// Goes round a file as fast as it can, each thread with a MiB in flight. Like [`Load::Lookups`], it first
    /// writes what the file lacks, before it enters its cgroup.
    Stream {
        file: PathBuf,
        bytes: u64,
        kind: Stream,
        threads: usize,
    },
    /// Writes 8 KiB in place and calls `fdatasync` at each arrival. It enters its cgroup as soon as it is prepared, to
    /// make the file of 1 MiB anew. See [`Workload::latencies`].
    Commits {
        file: PathBuf,
        arrivals: Vec<f64>,
    },
    /// Reads a random 8 KiB through the cache at each arrival, with no readahead. See [`Workload::latencies`].
    Lookups {
        file: PathBuf,
        bytes: u64,
        arrivals: Vec<f64>,
    },
    /// Reads 4 KiB past the cache, so many times. See [`Workload::nanos_per_read`].
    SmallReads {
        device: PathBuf,
        reads: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    /// In place.
    DirectWrite,
    /// Each round empties the file and ends with a sync, as a backup does, so it allocates blocks all the time.
    BufferedWrite,
    DirectRead,
    /// It only spins if the file fits in memory.
    CachedRead,
}

impl Load {
    /// A service of four threads whose Poisson arrivals, at 5 ms each, need `cores` on average.
    pub fn poisson(cores: f64, span: Duration) -> Self {
        Self::Service {
            threads: 4,
            work: millis(5),
            arrivals: arrivals::poisson(cores * 200.0, span.as_secs_f64(), crate::seed()),
        }
    }
}

/// The load, and the directory of the cgroup to run it in.
type Order<'a> = (Load, Option<&'a Path>);

/// It is a [`Process`] too, for `wait`, `signal`, `waited_seconds` and so on.
pub struct Workload {
    process: Process,
    reports: BufReader<ChildStdout>,
}

impl Workload {
    /// Starts a load in this process's own cgroup; see also [`crate::Cgroup::spawn`].
    pub fn spawn(load: Load) -> Self {
        let mut workload = Self::prepare(load, None);
        workload.go();
        workload
    }

    pub(crate) fn prepare(load: Load, cgroup: Option<&Path>) -> Self {
        let mut process = Process::spawn_piped(&mut Command::new(binary()));
        let reports = BufReader::new(process.child.stdout.take().expect("a pipe"));
        let mut workload = Self { process, reports };
        let order: Order = (load, cgroup);
        workload.tell(&serde_json::to_string(&order).expect("plain data"));
        workload.expect("ready");
        workload
    }

    #[track_caller]
    pub fn go(&mut self) {
        self.tell("go");
        self.expect("started");
    }

    /// Entering a cgroup takes a while, and so none waits for the one before it.
    #[track_caller]
    pub fn go_together(mut workloads: Vec<&mut Self>) {
        workloads.iter_mut().for_each(|workload| workload.tell("go"));
        workloads.iter_mut().for_each(|workload| workload.expect("started"));
    }

    /// Waits for a service to finish. Seconds from each scheduled arrival to its answer, ascending.
    #[track_caller]
    pub fn latencies(&mut self) -> Vec<f64> {
        self.latencies_of_first(usize::MAX)
    }

    /// Like [`Self::latencies`], of the requests that arrived first.
    pub fn latencies_of_first(&mut self, count: usize) -> Vec<f64> {
        let mut latencies: Vec<f64> = self.report();
        latencies.truncate(count);
        latencies.sort_by(f64::total_cmp);
        latencies
    }

    /// Fails if the process dies before it has all its memory.
    #[track_caller]
    pub fn wait_until_holding(&mut self) {
        self.expect("holding");
    }

    #[track_caller]
    pub fn nanos_per_switch(&mut self) -> f64 {
        self.report()
    }

    #[track_caller]
    pub fn nanos_per_read(&mut self) -> f64 {
        self.report()
    }

    fn tell(&mut self, line: &str) {
        let input = self.process.child.stdin.as_mut().expect("a pipe");
        input.write_all(format!("{line}\n").as_bytes()).expect("a living workload");
    }

    #[track_caller]
    fn expect(&mut self, word: &str) {
        assert_eq!(self.report::<String>(), word);
    }

    #[track_caller]
    fn report<T: DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        self.reports.read_line(&mut line).expect("a readable pipe");
        assert!(!line.is_empty(), "the workload ended early: {}", self.process.wait());
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("unexpected report {line:?}: {error}"))
    }
}

impl Deref for Workload {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Workload {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// It lies beside the running program, in a guest and in the target directory alike.
fn binary() -> PathBuf {
    env::current_exe().expect("our own path").with_file_name("workload")
}
