//! An open-loop service: a slow answer never delays the arrivals behind it.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::burn;

/// A free thread takes the next request and sleeps until it is due, which is a first-come queue
/// with no dispatcher that could itself be delayed. `handle` is told the number of its thread. The latencies are in the
/// order of the arrivals.
pub fn serve(threads: usize, arrivals: &[f64], handle: impl Fn(usize) + Sync) -> Vec<f64> {
    let (start, next) = (Instant::now(), AtomicUsize::new(0));
    let worker = |number| {
        let mut latencies = Vec::new();
        while let Some(arrival) = arrivals.get(next.fetch_add(1, Ordering::Relaxed)) {
            let due = start + Duration::from_secs_f64(*arrival);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            handle(number);
            latencies.push((due, due.elapsed().as_secs_f64()));
        }
        latencies
    };
    let mut latencies: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|number| scope.spawn(move || worker(number))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker")).collect()
    });
    latencies.sort_by_key(|(due, _)| *due);
    latencies.into_iter().map(|(_, latency)| latency).collect()
}

/// At `from`, each thread gets a request that never ends.
pub fn run_away(threads: usize, work: Duration, mut arrivals: Vec<f64>, from: Duration) {
    arrivals.retain(|arrival| *arrival < from.as_secs_f64());
    arrivals.extend(vec![from.as_secs_f64(); threads]);
    let start = Instant::now();
    serve(threads, &arrivals, |_| if start.elapsed() < from { burn::cpu_time(work) } else { burn::forever() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_includes_the_time_in_the_queue() {
        let latencies = serve(1, &[0.0; 4], |_| burn::cpu_time(Duration::from_millis(5)));
        assert_eq!(latencies.len(), 4);
        assert!(latencies[0] >= 0.0049 && latencies[3] >= 0.0199, "{latencies:?}");
    }
}
