//! Debian's PostgreSQL and Redis as tenants, each with an open-loop client outside its cgroup.

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::{Child, Command},
    sync::{Once, OnceLock},
};

use serde::{Deserialize, Serialize};

use super::{
    postgres::{CONNECTIONS, Server, as_postgres, finish, pgbench, spawn, take_log},
    work::Running,
};
use crate::{Cgroup, Load, PATIENCE, Process, Workload, arrivals, eventually};

/// Silence and a burst by turns, silence first.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bursts {
    pub demand: Demand,
    /// In seconds.
    pub off: f64,
    pub on: f64,
    pub count: u32,
    pub client_weight: u64,
}

/// What is asked of a server in a burst.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Demand {
    /// The rate follows from what a request costs on the machine, which differs a little between guests.
    Cores(f64),
    PerSecond(f64),
}

impl Demand {
    fn rate(self, cpu_seconds_a_request: impl FnOnce() -> f64) -> f64 {
        match self {
            Self::Cores(cores) => cores / cpu_seconds_a_request(),
            Self::PerSecond(rate) => rate,
        }
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cores(cores) => write!(formatter, "a rate that needs {cores:.1} cores"),
            Self::PerSecond(rate) => write!(formatter, "{rate} requests a second"),
        }
    }
}

impl Bursts {
    pub fn seconds(&self) -> f64 {
        f64::from(self.count) * (self.off + self.on)
    }
}

fn client_group(bursts: Bursts) -> Cgroup {
    let group = Cgroup::create("client");
    group.write("cpu.weight", bursts.client_weight);
    group
}

fn cpu_seconds_of(group: &Cgroup, work: impl FnOnce()) -> f64 {
    let before = group.cpu_seconds();
    work();
    group.cpu_seconds() - before
}

const TABLE: &str = "CREATE TABLE orders AS SELECT id, id % 50 AS shop, id * 7 % 1000 AS price \
                     FROM generate_series(1, 10000) id; ALTER TABLE orders ADD PRIMARY KEY (id); ANALYZE orders";
/// pgbench knows only one rate. So each connection counts its turns and skips the query in those
/// of a silence, except for the first, which warms it up.
const SCRIPT: &str = r"\set turn :turn + 1
\if :turn = 0 or :turn % :cycle >= :silent
\set first random(1, 9000)
SELECT shop, sum(price) FROM orders WHERE id BETWEEN :first AND :first + 499 GROUP BY shop ORDER BY 2 DESC LIMIT 5;
\endif
";
const SCRIPT_FILE: &str = "/tmp/orders.sql";

pub struct Postgres {
    _server: Server,
    clients: Cgroup,
    pgbench: Option<Child>,
    rate: f64,
    turns: Turns,
}

/// Of one connection.
#[derive(Clone, Copy)]
struct Turns {
    silent: u32,
    cycle: u32,
    all: u32,
}

impl Postgres {
    pub fn start(group: &Cgroup, bursts: Bursts) -> Self {
        // Measured once, so that every policy meets the same load.
        static COST: OnceLock<f64> = OnceLock::new();
        static FILLED: Once = Once::new();
        let (server, clients) = (Server::start(group, &["shared_buffers=16MB"]), client_group(bursts));
        FILLED.call_once(|| {
            finish(spawn(as_postgres(&clients, "psql").args(["-c", TABLE])));
            fs::write(SCRIPT_FILE, SCRIPT).expect("a writable /tmp");
        });
        let measure_cost = || {
            let cost = |all| {
                let turns = Turns { silent: 0, cycle: 1, all };
                cpu_seconds_of(group, || finish(spawn(&mut client(&clients, turns, None))))
            };
            // The first run warms the server up, and the difference leaves out connecting.
            let [_, few, many] = [5, 5, 105].map(cost);
            (many - few) / f64::from(100 * CONNECTIONS)
        };
        let rate = bursts.demand.rate(|| *COST.get_or_init(measure_cost));
        let [silent, busy] = [bursts.off, bursts.on].map(|span| (span * rate / f64::from(CONNECTIONS)).ceil() as u32);
        let turns = Turns { silent, cycle: silent + busy, all: bursts.count * (silent + busy) };
        Self { _server: server, clients, pgbench: None, rate, turns }
    }
}

impl Running for Postgres {
    fn go(&mut self) {
        self.pgbench = Some(spawn(&mut client(&self.clients, self.turns, Some(self.rate))));
    }

    fn latencies(&mut self) -> Vec<f64> {
        let pgbench = self.pgbench.take().expect("a started client");
        let pid = pgbench.id();
        finish(pgbench);
        latencies_in(&take_log(pid), self.turns)
    }

    fn rate(&self) -> Option<f64> {
        Some(self.rate)
    }
}

/// A line begins with the connection, its count, and microseconds from the scheduled start.
fn latencies_in(log: &str, turns: Turns) -> Vec<f64> {
    let (mut seen, mut latencies) = (BTreeMap::new(), Vec::new());
    for line in log.lines() {
        let [connection, _, micros, ..] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("logged: {line}") };
        let turn = seen.entry(connection).or_insert(0);
        if *turn % turns.cycle >= turns.silent {
            latencies.push(micros.parse::<f64>().expect("a transaction that succeeded") / 1e6);
        }
        *turn += 1;
    }
    latencies.sort_by(f64::total_cmp);
    latencies
}

/// It runs a number of turns and not for a time, which would drop a backlog from the log.
fn client(group: &Cgroup, Turns { silent, cycle, all }: Turns, rate: Option<f64>) -> Command {
    let mut command = pgbench(group, SCRIPT_FILE, rate);
    command.arg("-Dturn=-1").args([format!("-t{all}"), format!("-Dsilent={silent}"), format!("-Dcycle={cycle}")]);
    command
}

const REDIS_SOCKET: &str = "/tmp/redis.sock";
const MEMBERS: u32 = 1500;
const INTERSECT: &str = "SINTERSTORE both evens thirds";

pub struct Redis {
    client: Workload,
    rate: f64,
    _clients: Cgroup,
    _server: Process,
}

impl Redis {
    pub fn start(group: &Cgroup, bursts: Bursts) -> Self {
        // Measured once, so that every policy meets the same load.
        static COST: OnceLock<f64> = OnceLock::new();
        let server = Process::spawn(group.command("redis-server").args([
            "--port",
            "0",
            "--unixsocket",
            REDIS_SOCKET,
            "--save",
            "",
        ]));
        eventually(PATIENCE, "Redis is ready", || UnixStream::connect(REDIS_SOCKET).is_ok());
        let mut connection = BufReader::new(UnixStream::connect(REDIS_SOCKET).expect("a ready server"));
        let mut ask = |command: &str| {
            let mut reply = String::new();
            connection.get_mut().write_all(format!("{command}\r\n").as_bytes()).expect("a living server");
            connection.read_line(&mut reply).expect("a living server");
            assert!(reply.starts_with(':'), "Redis replied {reply:?}");
        };
        for (set, step) in [("evens", 2), ("thirds", 3)] {
            ask(&format!("SADD {set}{}", (0..MEMBERS).map(|n| format!(" user:{}", n * step)).collect::<String>()));
        }
        let mut repeat = |times| (0..times).for_each(|_| ask(INTERSECT));
        repeat(20);
        let rate = bursts.demand.rate(|| *COST.get_or_init(|| cpu_seconds_of(group, || repeat(300)) / 300.0));

        let mut arrivals = arrivals::poisson(rate, bursts.seconds(), 1);
        arrivals.retain(|at| at % (bursts.off + bursts.on) >= bursts.off);
        let clients = client_group(bursts);
        let load = Load::RedisClient { socket: Path::new(REDIS_SOCKET).into(), command: INTERSECT.into(), arrivals };
        Self { client: clients.prepare(load), rate, _clients: clients, _server: server }
    }
}

impl Running for Redis {
    fn go(&mut self) {
        self.client.go();
    }

    fn latencies(&mut self) -> Vec<f64> {
        self.client.latencies()
    }

    fn rate(&self) -> Option<f64> {
        Some(self.rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_turns_are_left_out_of_the_latencies() {
        let log = "0 1 90000 0 1 1 5\n1 1 80000 0 1 1 5\n1 2 7000 0 1 1 5\n0 2 6000 0 1 1 5\n0 3 10 0 1 1 5\n";
        assert_eq!(latencies_in(log, Turns { silent: 1, cycle: 2, all: 3 }), [0.006, 0.007]);
    }
}
