//! An open-loop service: a slow answer never delays the arrivals behind it.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use nix::time::ClockId;

/// A free thread takes the next request and sleeps until it is due, which is a first-come queue
/// with no dispatcher that could itself be delayed.
pub fn serve(threads: usize, work: Duration, arrivals: &[f64]) -> Vec<f64> {
    let (start, next) = (Instant::now(), AtomicUsize::new(0));
    let worker = || {
        let mut latencies = Vec::new();
        while let Some(arrival) = arrivals.get(next.fetch_add(1, Ordering::Relaxed)) {
            let due = start + Duration::from_secs_f64(*arrival);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            crate::burn::until(thread_time() + work, thread_time);
            latencies.push(due.elapsed().as_secs_f64());
        }
        latencies
    };
    let mut latencies: Vec<f64> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker")).collect()
    });
    latencies.sort_by(f64::total_cmp);
    latencies
}

fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("the thread's clock").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_includes_the_time_in_the_queue() {
        let latencies = serve(1, Duration::from_millis(5), &[0.0; 4]);
        assert_eq!(latencies.len(), 4);
        assert!(latencies[0] >= 0.0049 && latencies[3] >= 0.0199, "{latencies:?}");
    }
}
