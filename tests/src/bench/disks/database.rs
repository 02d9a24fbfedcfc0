//! PostgreSQL with its data and its log on a scene's disk, and an open-loop client.

use std::{
    fs,
    path::Path,
    process::Child,
    time::{SystemTime, UNIX_EPOCH},
};

use super::{Client, Stage};
use crate::{
    Cgroup, MIB,
    bench::postgres::{Server, as_postgres, finish, pgbench, spawn, take_log, versioned},
};

const PAGE_BYTES: u64 = 8 << 10;
const PAGES_A_READ: u64 = 32;

pub struct Database {
    client: Client,
    clients: Cgroup,
    _server: Server,
}

impl Database {
    pub fn start(group: &Cgroup, folder: &Path, client: Client) -> Self {
        let (original, data) = (versioned("/var/lib/postgresql").join("main"), folder.join("data"));
        // The two template databases are most of the files to copy, and are never opened.
        ["base/1", "base/4"].iter().for_each(|template| _ = fs::remove_dir_all(original.join(template)));
        // From inside, since a file is written back in the name of the cgroup that made it.
        finish(spawn(group.command("cp").arg("-a").arg(original).arg(&data)));
        // Its own buffers count as `file` too, and cannot be reclaimed, so they are kept small.
        let server = Server::start(group, &[&format!("data_directory={}", data.display()), "shared_buffers=4MB"]);
        let database = Self { client, clients: Cgroup::create("client"), _server: server };
        database.ask(&match client {
            Client::Commits => "CREATE TABLE events (id bigserial PRIMARY KEY, body text)".to_owned(),
            // A row to a page, which makes a page cheap to fill and to read.
            Client::Reads { table_mib } => format!(
                "CREATE UNLOGGED TABLE pages WITH (fillfactor = 10) AS \
                 SELECT id, repeat('x', 500) FROM generate_series(1, {}) id",
                pages_in(table_mib)
            ),
        });
        // The first pass writes to every page, which should be over before anything is measured.
        database.warm_cache();
        database.ask("CHECKPOINT");
        database
    }

    pub fn warm_cache(&self) {
        if matches!(self.client, Client::Reads { .. }) {
            self.ask("SELECT count(*) FROM pages");
        }
    }

    fn ask(&self, query: &str) {
        finish(spawn(as_postgres(&self.clients, "psql").args(["-c", query])));
    }

    /// It begins no transaction after the window, so the wait for a backlog is bounded.
    pub fn start_client(&self, stage: &Stage) -> Child {
        let script = match self.client {
            Client::Commits => "INSERT INTO events (body) VALUES (repeat('x', 400));".to_owned(),
            Client::Reads { table_mib } => format!(
                "\\set first {PAGES_A_READ} * random(0, {})\n\\set end :first + {PAGES_A_READ}\n\
                 SELECT count(*) FROM pages \
                 WHERE ctid >= ('(' || :first || ',0)')::tid AND ctid < ('(' || :end || ',0)')::tid;",
                pages_in(table_mib) / PAGES_A_READ - 1
            ),
        };
        fs::write("/tmp/client.sql", script).expect("a writable /tmp");
        let mut command = pgbench(&self.clients, "/tmp/client.sql", Some(stage.per_second));
        spawn(command.arg(format!("--time={:.0}", stage.warm_up + stage.window)))
    }
}

fn pages_in(mib: u64) -> u64 {
    mib * MIB / PAGE_BYTES
}

/// In seconds and ascending, of the transactions that were due in the window that began at `start`.
pub fn latencies(client: Child, stage: &Stage, start: SystemTime, may_be_killed: bool) -> Vec<f64> {
    let pid = client.id();
    if may_be_killed {
        client.wait_with_output().expect("our own child");
    } else {
        finish(client);
    }
    let start = start.duration_since(UNIX_EPOCH).expect("a clock that is set").as_secs_f64();
    latencies_in(&take_log(pid), start, start + stage.window, stage.per_second)
}

/// A transaction that was never begun counts with the time that it had waited at the end.
fn latencies_in(log: &str, start: f64, end: f64, per_second: f64) -> Vec<f64> {
    let (mut latencies, mut last_due) = (Vec::new(), start);
    for line in log.lines() {
        let numbers: Vec<f64> = line.split(' ').map_while(|word| word.parse().ok()).collect();
        // A client that was killed may leave half a line.
        let [_, _, micros, _, done_seconds, done_micros, _] = numbers[..] else { continue };
        let due = done_seconds + (done_micros - micros) / 1e6;
        if due >= start {
            latencies.push(micros / 1e6);
            last_due = last_due.max(due);
        }
    }
    let backlog = ((end - last_due) * per_second) as u32;
    latencies.extend((0..backlog).map(|place| f64::from(place) / per_second));
    latencies.sort_by(f64::total_cmp);
    latencies
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_and_a_backlog_counts() {
        let log = "0 1 500000 0 100 250000 0\n0 2 4000000 0 105 0 0\n0 3 12";
        assert_eq!(latencies_in(log, 100.0, 104.0, 1.0), [0.0, 1.0, 2.0, 4.0]);
    }
}
