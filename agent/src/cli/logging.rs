//! Log lines for a terminal or for journald, whichever is listening.

use std::{
    io::{self, IsTerminal, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use cgflex_core::model::printable;
use env_logger::{Target, WriteStyle};
use log::Level;
use systemd_journal_logger::connected_to_journal;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};

/// Enough for the first writes to several thousand cgroups.
const MOST_LINES_WAITING: usize = 16_384;
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// Lines wait here for a thread that writes them, so that a reader which stalls cannot stall the agent.
pub struct Queue {
    pub dropped_lines: ErrorCounter,
    guard: Option<WorkerGuard>,
}

impl Drop for Queue {
    /// The guard writes what is left. If the queue is full it prints that, perhaps into the same stalled pipe.
    fn drop(&mut self) {
        let (guard, (done, waiting)) = (self.guard.take(), mpsc::channel::<()>());
        let _ = thread::Builder::new().spawn(move || drop((guard, done))).map(|_| waiting.recv_timeout(LONGEST_FLUSH));
    }
}

/// journald reads it from the start of a line. A `JournalLog` would send past the queue, and block when journald does.
fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
    }
}

pub fn start() {
    logger().init();
}

pub fn start_with_queue() -> Queue {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(MOST_LINES_WAITING).finish(io::stderr());
    let queue = Queue { dropped_lines: writer.error_counter(), guard: Some(guard) };
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let style = if has_colour { WriteStyle::Always } else { WriteStyle::Never };
    logger().target(Target::Pipe(Box::new(writer))).write_style(style).init();
    queue
}

fn logger() -> env_logger::Builder {
    let journald = connected_to_journal();
    // The agent says once that the Kubernetes API is away, where kube would at every try.
    let filter = env_logger::Env::default().default_filter_or("error,cgflex=info,probe=info,kube=off");
    let mut logger = env_logger::Builder::from_env(filter);
    // It would trace the bytes of a request, with its credentials.
    logger.filter_module("ureq", log::LevelFilter::Off);
    logger.format(move |out, record| {
        let (level, message) = (record.level(), printable(&record.args().to_string()));
        if journald {
            return writeln!(out, "<{}>{message}", syslog_priority(level));
        }
        let style = out.default_level_style(level);
        writeln!(out, "{} {style}{level:<5}{style:#} {message}", out.timestamp_millis())
    });
    logger
}
