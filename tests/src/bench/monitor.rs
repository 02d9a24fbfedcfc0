//! Samples groups while a load runs, and drives the peers' tuners.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use super::{
    Point, Policy,
    peers::{Peer, Tick},
    policy::Subject,
};
use crate::{Cgroup, cpus, idle_seconds, run_first};

pub const PERIOD: Duration = Duration::from_millis(100);

/// Runs `load`, which is told the start of the timeline, and returns the first subject's timeline.
pub fn monitored<T>(
    subjects: &[Subject],
    policy: Policy,
    interval: Duration,
    load: impl FnOnce(Instant) -> T,
) -> (T, Vec<Point>) {
    let (outcome, mut timelines) = monitored_all(subjects, &[&subjects[0].group], policy, interval, load);
    (outcome, timelines.remove(0))
}

/// The same with a timeline for each of `sampled`.
pub fn monitored_all<T>(
    subjects: &[Subject],
    sampled: &[&Cgroup],
    policy: Policy,
    interval: Duration,
    load: impl FnOnce(Instant) -> T,
) -> (T, Vec<Vec<Point>>) {
    let (start, done) = (Instant::now(), AtomicBool::new(false));
    let done = &done;
    thread::scope(|scope| {
        // Also when the load panics, or the scope would never end.
        let stop = SetOnDrop(done);
        for subject in subjects {
            if let Some(peer) = policy.peer(subject.terms) {
                scope.spawn(move || tune(&subject.group, peer, done));
            }
        }
        let sampler = scope.spawn(|| {
            let mut timelines = vec![Vec::new(); sampled.len()];
            every(interval, done, || {
                for (group, timeline) in sampled.iter().zip(&mut timelines) {
                    let (used, at) = (group.cpu_seconds(), start.elapsed().as_secs_f64());
                    timeline.push(Point { at, used, quota: Some(group.quota()).filter(|quota| quota.is_finite()) });
                }
            });
            timelines
        });
        let outcome = load(start);
        drop(stop);
        (outcome, sampler.join().expect("the sampler"))
    })
}

fn tune(group: &Cgroup, mut peer: Peer, done: &AtomicBool) {
    let (cpus, mut previous) = (cpus() as f64, None);
    every(PERIOD, done, || {
        let (now, used, throttled, idle) =
            (Instant::now(), group.cpu_seconds(), group.cpu_stat("nr_throttled"), idle_seconds());
        let Some((then, used_then, throttled_then, idle_then)) = previous.replace((now, used, throttled, idle)) else {
            return;
        };
        let elapsed = (now - then).as_secs_f64();
        let tick = Tick {
            cores_used: (used - used_then) / elapsed,
            throttled_periods: throttled - throttled_then,
            host_busy: 1.0 - (idle - idle_then) / elapsed / cpus,
        };
        if let Some(quota) = peer.observe(tick) {
            group.set_quota(quota);
        }
    });
}

/// Steps that were missed are not made up for, since they would measure no time.
fn every(interval: Duration, done: &AtomicBool, mut step: impl FnMut()) {
    run_first();
    let mut due = Instant::now();
    while !done.load(Ordering::Relaxed) {
        step();
        due = (due + interval).max(Instant::now() + interval / 2);
        thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}

pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
