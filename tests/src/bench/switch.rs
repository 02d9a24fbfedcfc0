//! What the probe adds to a context switch, beside what `runqlat` adds.

use std::{path::Path, process::Command};

use super::Figure;
use crate::{Cgroup, Launch, Load, PATIENCE, Process, Workload, eventually, rule};

/// The three take turns, because a shared machine changes speed from one second to the next.
pub fn measure(agent: &Path, runqlat: &Path, between_cgroups: bool) -> Vec<(Figure, f64)> {
    let pair = between_cgroups.then(|| ["pair/ping", "pair/pong"].map(Cgroup::create));
    let config = if between_cgroups { rule("pair/*", "cpu.request = 0.5; cpu.limit = 'max'") } else { rule("/", "") };
    // The least of several, since whatever else happens on the machine can only add time.
    let nanos_per_switch = || (0..6).map(|_| start(pair.as_ref()).nanos_per_switch()).fold(f64::INFINITY, f64::min);
    let round = |_| {
        let with_probe = {
            let agent = Launch::of(agent).config(&config).start();
            assert_eq!(agent.metrics().value("probe_up", &[]), 1.0, "the probe did not load");
            nanos_per_switch()
        };
        // The cgroups keep the agent's settings, so the kernel's own work is the same for all three.
        let bare = nanos_per_switch();
        let mut runqlat = Process::spawn(&mut Command::new(runqlat));
        eventually(PATIENCE, "runqlat attaches its three programs", || {
            assert!(runqlat.is_running(), "runqlat ended");
            runqlat.bpf_links() >= 3
        });
        [bare, with_probe, nanos_per_switch()]
    };
    let rounds: Vec<_> = (0..if between_cgroups { 4 } else { 8 }).map(round).collect();
    let [bare, with_probe, with_runqlat] =
        [0, 1, 2].map(|kind| rounds.iter().map(|round| round[kind]).fold(f64::INFINITY, f64::min));
    vec![
        (Figure::BareSwitch, bare),
        (Figure::AddedByProbe, with_probe - bare),
        (Figure::AddedByRunqlat, with_runqlat - bare),
    ]
}

fn start(pair: Option<&[Cgroup; 2]>) -> Workload {
    match pair {
        Some([ping, pong]) => ping.spawn(Load::PingPong { rounds: 2000, partner: Some(pong.directory().into()) }),
        None => Workload::spawn(Load::PingPong { rounds: 8000, partner: None }),
    }
}
