//! An open-loop client of Redis: commands leave on schedule, however many replies are outstanding.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

pub fn latencies(socket: &Path, command: &str, arrivals: &[f64]) -> Result<Vec<f64>> {
    let mut sender = UnixStream::connect(socket)?;
    let (replies, start) = (BufReader::new(sender.try_clone()?), Instant::now());
    let (line, schedule) = (format!("{command}\r\n"), arrivals.to_vec());
    thread::spawn(move || {
        schedule.into_iter().try_for_each(|arrival| {
            thread::sleep(Duration::from_secs_f64(arrival).saturating_sub(start.elapsed()));
            sender.write_all(line.as_bytes())
        })
    });
    let mut latencies = Vec::new();
    for (arrival, reply) in arrivals.iter().zip(replies.lines()) {
        let reply = reply?;
        ensure!(reply.starts_with(':'), "Redis replied {reply:?}");
        latencies.push(start.elapsed().as_secs_f64() - arrival);
    }
    ensure!(latencies.len() == arrivals.len(), "Redis closed the connection");
    latencies.sort_by(f64::total_cmp);
    Ok(latencies)
}
