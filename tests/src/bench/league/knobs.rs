//! The weights and quotas that each rival sets before a tenant starts.

use std::path::Path;

use super::{Cores, Rival, Stage, Tenant};
use crate::{Cgroup, pods};

const HIGHEST_WEIGHT: u32 = 10_000;

impl Stage {
    pub(super) fn set_knobs(&self, tenant: &Tenant, group: &Cgroup, rival: Rival) {
        if let Some(Cores { request, limit }) = tenant.cores {
            let quota = match rival {
                Rival::Alone => None,
                Rival::NoAgent => self.keeps_limits.then_some(limit),
                Rival::Hindsight if tenant.is_hog => Some(request),
                Rival::Hindsight | Rival::WeightOne | Rival::Oracle => Some(limit),
                Rival::Cgflex => (self.has_pods || self.has_containers).then_some(request),
            };
            if self.has_pods {
                self.write_as_kubelet(group, request, quota);
            } else {
                group.write("cpu.weight", if self.has_containers { 100.0 } else { (100.0 * request).round() });
                quota.into_iter().for_each(|cores| group.set_quota(cores));
            }
        }
        let knob = match rival {
            Rival::WeightOne => "cpu.weight",
            Rival::Oracle => "cpu.idle",
            _ => return,
        };
        if tenant.is_hog {
            pods::write_above(group, self.levels_to_branch(tenant), knob, 1);
        } else if self.raises_services {
            for levels in 0..Path::new(&tenant.path).iter().count() {
                pods::write_above(group, levels, "cpu.weight", HIGHEST_WEIGHT);
            }
        }
    }

    /// How far above a hog the highest cgroup lies that holds no service.
    fn levels_to_branch(&self, hog: &Tenant) -> usize {
        let holds_service =
            |parent: &Path| self.tenants.iter().any(|it| !it.is_hog && Path::new(&it.path).starts_with(parent));
        Path::new(&hog.path).ancestors().skip(1).take_while(|parent| !holds_service(parent)).count()
    }

    /// Kubelet weights the container, the pod, the class and `kubepods`, and limits the first two.
    fn write_as_kubelet(&self, container: &Cgroup, request: f64, quota: Option<f64>) {
        let requests = self.tenants.iter().filter_map(|tenant| tenant.cores).map(|cores| cores.request).sum();
        for (levels, cores) in [request, request, requests, crate::cpus() as f64].into_iter().enumerate() {
            pods::write_above(container, levels, "cpu.weight", pods::weight_for(cores));
        }
        for (levels, cores) in quota.into_iter().flat_map(|cores| [(0, cores), (1, cores)]) {
            pods::write_above(container, levels, "cpu.max", format!("{:.0} 100000", cores * 1e5));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Load, bench::Work};

    #[test]
    fn a_hog_gives_way_where_its_branch_parts_from_the_services() {
        let tenant = |path: &str, is_hog| Tenant { is_hog, ..Tenant::new(path, Work::Synthetic(Load::Idle)) };
        let tenants = vec![tenant("system/api", false)];
        let stage = Stage { tenants, ..Stage::default() };
        let hogs = ["hog", "system/hog", "system/jobs/hog", "sys/hog", "user/1000/hog"];
        assert_eq!(hogs.map(|path| stage.levels_to_branch(&tenant(path, true))), [0, 0, 1, 1, 2]);
    }
}
