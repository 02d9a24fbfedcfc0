//! Writes the series in Prometheus's text format, a few cgroups at a time.

mod family;
mod series;

use std::sync::Arc;

use family::encode;
use series::{OF_AGENT, OF_CGROUP};

use super::status::Status;

const CGROUPS_IN_A_PIECE: usize = 16;

pub fn text(status: Arc<Status>) -> impl Iterator<Item = prometheus::Result<Vec<u8>>> + Send {
    let of_agent: Vec<_> =
        OF_AGENT.iter().map(|family| encode(family, &mut false, |samples| (family.fill)(&status, samples))).collect();
    let of_cgroups = OF_CGROUP.iter().flat_map(move |family| {
        let (status, mut began) = (status.clone(), false);
        (0..status.cgroups.len()).step_by(CGROUPS_IN_A_PIECE).map(move |first| {
            encode(family, &mut began, |samples| {
                for cgroup in status.cgroups[first..].iter().take(CGROUPS_IN_A_PIECE) {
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
    use crate::{model::path::CgroupPath, report::status::CgroupStatus};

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
