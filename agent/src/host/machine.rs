//! What this host has to offer. In a system container, that is what the root of its cgroup tree is given.

use std::{collections::BTreeSet, fs, time::Duration};

use cgflex_core::{model::Knob, port::Vitals, spec::config::Machine};
use nix::{
    time::ClockId,
    unistd::{SysconfVar, sysconf},
};

use procfs::{Current, Meminfo};

use super::cgroupfs::{Tree, parse_cpu_list};

const SCHED_EXT: &str = "/sys/kernel/sched_ext";

pub fn read(tree: Option<&Tree>) -> Machine {
    let listed = |name| parse_cpu_list(&fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).ok()?);
    let offered = tree.and_then(|tree| tree.root.cpus()).or_else(|| listed("online")).unwrap_or_default();
    let open = offered.difference(&listed("isolated").unwrap_or_else(BTreeSet::new)).count();
    let cpus = [open, offered.len()].into_iter().find(|count| *count > 0);
    let cpus = cpus.map_or_else(|| ask(SysconfVar::_NPROCESSORS_ONLN).unwrap_or(1), |count| count as u64);
    let of_root = |knob| tree?.root.knob(knob).ok()?;
    let quota = of_root(Knob::CpuMax).and_then(|quota| quota.bandwidth()?.cores());
    let (memory, page_size) = physical_memory();
    Machine {
        cpus,
        millicores: quota.map_or(u64::MAX, |cores| (cores * 1e3).round().max(1.0) as u64).min(cpus * 1000),
        memory: of_root(Knob::MemoryMax).and_then(|limit| limit.bound().amount()).unwrap_or(memory).min(memory),
        page_size,
    }
}

/// In bytes, with the size of a page.
pub fn physical_memory() -> (u64, u64) {
    let page_size = ask(SysconfVar::PAGE_SIZE).unwrap_or(4096);
    (ask(SysconfVar::_PHYS_PAGES).unwrap_or(0) * page_size, page_size)
}

fn ask(variable: SysconfVar) -> Option<u64> {
    sysconf(variable).ok()??.try_into().ok()
}

pub fn vitals(tree: &Tree) -> Vitals {
    let counts = procfs::vmstat().unwrap_or_default();
    let reclaims = counts.iter().filter(|(key, _)| *key == "pgsteal_kswapd" || key.starts_with("allocstall"));
    // The true root has no `memory.events`.
    let on_host = || counts.get("oom_kill").copied()?.try_into().ok();
    let memory = Meminfo::current().ok();
    Vitals {
        cpu_seconds: tree.root.cpu_stat().unwrap_or_default().usage_seconds,
        oom_kills: tree.root.oom_kills().or_else(on_host).unwrap_or(0),
        available_bytes: memory.as_ref().and_then(|memory| memory.mem_available),
        anonymous_bytes: memory.and_then(|memory| Some(memory.anon_pages? + memory.shmem?)),
        reclaims: reclaims.map(|(_, count)| count.unsigned_abs()).sum(),
        other_scheduler: other_scheduler(),
    }
}

/// One that takes only the tasks which ask for it is left out.
pub fn other_scheduler() -> Option<String> {
    let read = |file| Some(fs::read_to_string(format!("{SCHED_EXT}/{file}")).ok()?.trim().to_owned());
    (read("state")? == "enabled" && read("switch_all")? == "1").then(|| read("root/ops").unwrap_or_default())
}

/// Kubelet gives this variable to every container.
pub fn is_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

pub fn threads_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

pub fn agents_cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

pub fn since_boot() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

pub fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned()
}
