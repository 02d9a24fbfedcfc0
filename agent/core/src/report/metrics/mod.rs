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
    let (families, of_the_worst) = match status.agent.metrics {
        Detail::Full => (OF_CGROUP.iter().map(|family| (family, (|_| true) as lean::Filter)).collect(), &[][..]),
        Detail::Lean => (lean::families(), lean::OF_THE_WORST),
    };
    let whole = OF_AGENT.iter().chain(of_the_worst);
    let of_agent: Vec<_> =
        whole.map(|family| encode(family, &mut false, |samples| (family.fill)(&status, samples))).collect();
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
        report::{
            Cause,
            status::{CgroupStatus, Culprit, RuleStatus},
        },
        spec::config::Mode,
        tuner::Reason,
    };

    fn scrape(status: Status) -> String {
        String::from_utf8(text(Arc::new(status)).flat_map(Result::unwrap).collect()).unwrap()
    }

    /// It waits behind two others, and is near its memory limit.
    fn crowded(path: &str, index: usize) -> CgroupStatus {
        let mut it = CgroupStatus { working_set_bytes: Some(1), ..CgroupStatus::new(CgroupPath::new(path)) };
        (it.cpu.counters.usage_seconds, it.cpu.delay_suffered_seconds) = (Some(1.0), Some(1.0));
        (it.runqueue_wait, it.cpu.hungry) = (Some(Default::default()), Some(false));
        it.cpu.delay_by_culprit_seconds = ["/a", "/b", "other"].map(|name| (name.into(), 1.0)).into();
        let wait = 1.0 + index as f64;
        it.recent.delayed_by = ["a", "b"].map(|name| Culprit { cgroup: CgroupPath::new(name), wait }).into();
        it.recent.neighbour_wait = wait;
        let (usage_bytes, stall_seconds) = (900 + index as u64, Some(1.0));
        it.memory =
            Some(MemoryStat { usage_bytes, limit_bytes: Some(1000), stall_seconds, ..Default::default() }.into());
        it
    }

    /// 50 pods, of which 20 have a sidecar, beside 25 cgroups of the host. All are held back at once.
    fn crowded_node(hungry_containers: usize) -> Status {
        let container = |index: usize| {
            let mut it = crowded(&format!("kubepods/pod{}/{index}", index % 50), index);
            let (cpu, some) = (&mut it.cpu, Some(1.0));
            (cpu.request_cores, cpu.quota_cores, cpu.limit_cores) = (some, some, some);
            (cpu.borrowed_seconds, cpu.gained_seconds, cpu.credit_seconds) = (some, some, Some(30.0));
            (it.pod, it.mode, cpu.hungry) = (Some("web".into()), Some(Mode::Elastic), Some(index < hungry_containers));
            it
        };
        let services = (0..25).map(|index| crowded(&format!("system.slice/{index}.service"), index));
        let mut status =
            Status { cgroups: (0..70).map(container).chain(services).map(Arc::new).collect(), ..Status::default() };
        status.held_back = status.cgroups.iter().filter_map(|it| Cause::of(&status, it).verdict(it)).collect();
        status.rules = (0..14).map(|index| RuleStatus { name: index.to_string(), ..RuleStatus::default() }).collect();
        status.host.quota_changes = Reason::QUOTA_LABELS.map(|reason| (reason.into(), 1)).into();
        (status.host.runqueue_wait, status.agent.metrics) = (Some(Default::default()), Detail::Lean);
        status
    }

    #[test]
    fn lean_has_under_a_thousand_series_for_fifty_pods_that_all_wait() {
        // Work that is throttled for long looks hungry, and that takes most series.
        let status = crowded_node(70);
        assert_eq!(status.held_back.len(), 95);
        let count = scrape(status).lines().filter(|line| !line.starts_with('#')).count();
        assert!(count < 1000, "{count}");
    }

    #[test]
    fn lean_keeps_the_worst_waits_and_the_fullest_cgroups() {
        let text = scrape(crowded_node(10));
        for (family, count) in [("runqueue_delay_by_culprit_seconds_total", 24), ("memory_limit_bytes", 10)] {
            let series = format!("cgflex_{family}{{");
            assert_eq!(text.matches(&series).count(), count);
            assert!(text.contains(&format!("{series}cgroup=\"/kubepods/pod19/69\"")), "{text}");
        }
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
            let text = scrape(status);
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
        let text = scrape(status);
        assert_eq!(text.matches("# TYPE cgflex_cpu_request_cores gauge\n").count(), 1);
        assert_eq!(text.matches("cgflex_cpu_request_cores{").count(), 30);
        assert!(text.contains(r#"cgflex_cpu_request_cores{cgroup="/a\"\\49",group=""} 0.5"#), "{text}");
        assert!(!text.contains("cgflex_cpu_bursts_total"));
    }
}
