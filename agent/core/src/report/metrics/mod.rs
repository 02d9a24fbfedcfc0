//! Writes the series in Prometheus's text format, a few cgroups at a time.

mod family;
mod lean;
mod series;

use std::sync::Arc;

use family::encode;
use series::{OF_AGENT, OF_CGROUP};

use super::status::Status;
use crate::spec::config::Detail;

const CGROUPS_IN_A_PIECE: usize = 16;

pub fn text(status: Arc<Status>) -> impl Iterator<Item = prometheus::Result<Vec<u8>>> + Send {
    let of_agent: Vec<_> =
        OF_AGENT.iter().map(|family| encode(family, &mut false, |samples| (family.fill)(&status, samples))).collect();
    let families = match status.agent.metrics {
        Detail::Full => OF_CGROUP.iter().map(|family| (family, (|_| true) as lean::Filter)).collect(),
        Detail::Lean => lean::families(),
    };
    let of_cgroups = families.into_iter().flat_map(move |(family, is_kept)| {
        let (status, mut began) = (status.clone(), false);
        (0..status.cgroups.len()).step_by(CGROUPS_IN_A_PIECE).map(move |first| {
            encode(family, &mut began, |samples| {
                for cgroup in status.cgroups[first..].iter().take(CGROUPS_IN_A_PIECE).filter(|cgroup| is_kept(cgroup)) {
                    samples.set_common_labels(&[("cgroup", cgroup.cgroup.as_str()), ("group", &cgroup.group)]);
                    (family.fill)(cgroup, samples);
                }
            })
        })
    });
    of_agent.into_iter().chain(of_cgroups)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{CgroupPath, MemoryStat},
        report::status::CgroupStatus,
    };

    #[test]
    fn lean_has_15_series_for_a_cgroup_with_every_setting_and_every_fault() {
        let count = |has_probe: bool, revocable, contested, quota_cores, hungry| {
            let mut cgroup = CgroupStatus { contested, enforced: Some(false), ..CgroupStatus::default() };
            let (cpu, some) = (&mut cgroup.cpu, Some(1.0));
            (cpu.revocable, cpu.quota_cores, cpu.request_cores, cpu.limit_cores) = (revocable, quota_cores, some, some);
            (cpu.borrowed_seconds, cpu.credit_seconds, cpu.hungry) = (some, some, Some(hungry));
            (cpu.counters.usage_seconds, cpu.counters.throttled_seconds) = (some, some);
            cpu.delay_by_culprit_seconds = ["/a", "/b", "other"].map(|name| (name.into(), 1.0)).into();
            cgroup.runqueue_wait = has_probe.then(Default::default);
            cgroup.recent.throttled_by_ancestor = Some(CgroupPath::root());
            let (high_bytes, events) = (Some(1), ["high", "max", "oom"].map(|event| (event.to_owned(), 1)).into());
            let memory =
                MemoryStat { high_bytes, limit_bytes: Some(2), stall_seconds: some, events, ..Default::default() };
            cgroup.memory = Some(Arc::new(memory));
            let mut status = Status { cgroups: vec![Arc::new(cgroup)], ..Status::default() };
            status.agent.metrics = Detail::Lean;
            String::from_utf8(text(Arc::new(status)).flat_map(Result::unwrap).collect())
                .unwrap()
                .matches("{cgroup=")
                .count()
        };
        let counts = (0..32)
            .map(|bits| count(bits & 1 > 0, bits & 2 > 0, bits & 4 > 0, (bits & 8 > 0).then_some(1.0), bits & 16 > 0));
        assert_eq!(counts.max(), Some(15));
    }

    #[test]
    fn hunger_has_a_series_where_it_is_known_and_in_lean_metrics_only_while_it_lasts() {
        let values = |detail| {
            let cgroup = |hungry| {
                let mut cgroup = CgroupStatus::default();
                cgroup.cpu.hungry = hungry;
                Arc::new(cgroup)
            };
            let mut status =
                Status { cgroups: [None, Some(false), Some(true)].map(cgroup).into(), ..Status::default() };
            status.agent.metrics = detail;
            let text = String::from_utf8(text(Arc::new(status)).flat_map(Result::unwrap).collect()).unwrap();
            let series = text.lines().filter(|line| line.starts_with("cgflex_cpu_hungry{"));
            series.filter_map(|line| line.chars().last()).collect::<String>()
        };
        assert_eq!([Detail::Full, Detail::Lean].map(values), ["01", "1"]);
    }

    #[test]
    fn a_family_is_announced_once_and_absent_figures_are_left_out() {
        let cgroup = |index: usize| {
            let mut cgroup = CgroupStatus::new(CgroupPath::new(&format!("a\"\\{index}")));
            cgroup.cpu.request_cores = (index >= 20).then_some(0.5);
            Arc::new(cgroup)
        };
        let status = Status { cgroups: (0..50).map(cgroup).collect(), ..Status::default() };
        let text = String::from_utf8(text(Arc::new(status)).flat_map(Result::unwrap).collect()).unwrap();
        assert_eq!(text.matches("# TYPE cgflex_cpu_request_cores gauge\n").count(), 1);
        assert_eq!(text.matches("cgflex_cpu_request_cores{").count(), 30);
        assert!(text.contains(r#"cgflex_cpu_request_cores{cgroup="/a\"\\49",group=""} 0.5"#), "{text}");
        assert!(!text.contains("cgflex_cpu_bursts_total"));
    }
}
