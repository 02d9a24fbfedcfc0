//! Log lines for a terminal or for journald, whichever is listening.

use std::io::{self, Write};

use log::Level;
use nix::sys::stat::fstat;

use crate::model::problem::printable;

/// The variable is inherited by children, so it counts only if it names our own stderr.
fn journald_listens() -> bool {
    let stream = fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|named| Ok(named) == stream)
}

fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
    }
}

pub fn start() {
    let journald = journald_listens();
    let filter = env_logger::Env::default().default_filter_or("error,cgflex=info,probe=info");
    let mut logger = env_logger::Builder::from_env(filter);
    logger.format(move |out, record| {
        let (level, message) = (record.level(), printable(&record.args().to_string()));
        if journald {
            return writeln!(out, "<{}>{message}", syslog_priority(level));
        }
        let style = out.default_level_style(level);
        writeln!(out, "{} {style}{level:<5}{style:#} {message}", out.timestamp_millis())
    });
    logger.init();
}
