//! Takes the snapshot that the HTTP thread serves.

use std::time::{Duration, Instant};

use super::Agent;
use crate::status::{ConfigStatus, HostStatus, ProbeStatus, RuleStatus, Status};

/// A snapshot's cost grows with the host, so the gap to the next does too.
const GAP_FACTOR: u32 = 50;
const LEAST_GAP: Duration = Duration::from_millis(100);

impl Agent {
    pub(super) fn publish(&mut self) {
        let began = Instant::now();
        let rules = self.loaded.policy.config.rules.iter().map(|rule| RuleStatus {
            name: rule.name.clone(),
            pattern: rule.cgroup.to_string(),
            line: rule.lines.of("name"),
            matches: 0,
            problem: rule.cgroup.exact().and_then(|path| self.uncreated.get(path)).map(ToString::to_string),
        });
        let mut rules: Vec<_> = rules.collect();
        let mut cgroups = Vec::with_capacity(self.groups.len());
        for group in self.groups.iter() {
            if let Some(rule) = group.rule {
                rules[rule].matches += 1;
                cgroups.push(group.status.clone());
            }
        }
        self.board.post(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: self.uptime(),
            dry_run: self.dry_run,
            config: ConfigStatus {
                file: self.loaded.file.as_ref().map(|_| self.loaded.name()),
                reload_error: self.reload_error.clone(),
            },
            probe: self.probe_status(cgroups.len()),
            host: HostStatus { allocation: self.allocation, ..self.host.clone() },
            journal_damaged_files: self.journal.damaged,
            skipped_cgroups: self.skipped.len(),
            rules,
            cgroups,
        });
        self.pending.publish = false;
        self.next_publish = Instant::now() + (GAP_FACTOR * began.elapsed()).clamp(LEAST_GAP, super::TICK);
    }

    fn probe_status(&self, cgroups: usize) -> ProbeStatus {
        match &self.probe {
            Ok(probe) => {
                let ((lost_waits, lost_delays), tracked_cgroups) = (probe.lost(), probe.count_tracked());
                let untracked_cgroups = cgroups.saturating_sub(tracked_cgroups);
                ProbeStatus {
                    up: true,
                    error: None,
                    lost_waits,
                    lost_delays,
                    tracked_cgroups,
                    untracked_cgroups,
                    map_bytes: probe.map_bytes,
                }
            }
            Err(problem) => ProbeStatus { error: Some(problem.to_string()), ..ProbeStatus::default() },
        }
    }
}
