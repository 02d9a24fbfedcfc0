//! `cgflex doctor`: what this host supports, and how to mend what it lacks. It changes nothing.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::Result;
use cgflex_core::model::{CgroupPath, Controller, Knob, Problem, layout, printable};
use procfs::{CpuPressure, Current, Meminfo};

use crate::host::{
    cgroupfs::Tree,
    directory, machine,
    probe::{self, Probe},
};

struct Finding {
    subject: String,
    /// What is there, or what is wrong.
    result: Result<String, Problem>,
    /// What a lack costs.
    effect: &'static str,
    /// Whether enforcing or the probe depends on it.
    essential: bool,
}

fn essential(subject: &str, effect: &'static str, result: Result<impl Into<String>, Problem>) -> Finding {
    Finding { subject: subject.to_owned(), result: result.map(Into::into), effect, essential: true }
}

fn optional(subject: &str, effect: &'static str, result: Result<impl Into<String>, Problem>) -> Finding {
    Finding { essential: false, ..essential(subject, effect, result) }
}

fn require(holds: bool, found: &str, cause: &str, remedy: &str) -> Result<String, Problem> {
    if holds { Ok(found.to_owned()) } else { Err(Problem::new(cause, remedy)) }
}

pub fn run() -> Result<ExitCode> {
    let findings: Vec<_> = cgroups().into_iter().chain(probing()).chain(extras()).collect();
    let mut text = String::new();
    for Finding { subject, result, effect, essential } in &findings {
        text += &match result {
            Ok(found) => format!("ok    {subject}: {}\n", printable(found)),
            Err(Problem { cause, remedy }) => {
                let verdict = if *essential { "FAIL" } else { "note" };
                let (cause, remedy) = (printable(cause), printable(remedy));
                format!("{verdict}  {subject}: {cause}\n      effect: {effect}\n      remedy: {remedy}\n")
            }
        };
    }
    let healthy = findings.iter().all(|finding| finding.result.is_ok() || !finding.essential);
    text +=
        if healthy { "\nEnforcing and the probe both work here." } else { "\nMend what failed to get all of cgflex." };
    // The exit status is the answer, whether or not anyone reads the rest.
    let _ = writeln!(io::stdout(), "{text}");
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn cgroups() -> Vec<Finding> {
    let tree = match Tree::find() {
        Ok(tree) => tree,
        Err(problem) => return vec![essential("cgroup mode", "the agent cannot start", Err::<String, _>(problem))],
    };
    let mode = if cgroups_rs::fs::hierarchies::is_cgroup2_unified_mode() { "unified" } else { "hybrid" };
    let mut findings =
        vec![essential("cgroup mode", "", Ok(format!("{mode}, with v2 at {}", tree.mount_point.display())))];
    for controller in Controller::ALL {
        let offered = tree.check_offers(controller).map(|()| "available");
        let effect = "a config that sets such limits is refused";
        let finding = essential(&format!("{controller} controller"), effect, offered);
        findings.push(Finding { essential: matches!(controller, Controller::Cpu | Controller::Memory), ..finding });
    }
    let writable = tree.check_writable().map(|()| "permitted").map_err(Problem::from);
    findings.push(essential("writing limits", "the agent can only observe", writable));

    // The root has no knobs, so they are looked for in a child, or else in the kernel's types.
    let children = tree.open(&CgroupPath::root()).and_then(|root| root.children()).unwrap_or_default();
    let child = children.iter().filter_map(|path| tree.open(path).ok()).find(|child| child.has(Knob::CpuWeight.file()));
    let has = |knob: Knob, field| {
        child.as_ref().map(|child| child.has(knob.file())).or_else(|| probe::kernel_has_field(field))
    };
    if let Some(has) = has(Knob::CpuMax, "cfs_bandwidth.quota") {
        let found = require(has, "supported", "no cpu.max", "use a kernel built with CONFIG_CFS_BANDWIDTH");
        findings.push(essential("CPU quotas", "no CPU limit can be set", found));
    }
    let (burst, idle) = (has(Knob::CpuBurst, "cfs_bandwidth.burst"), has(Knob::CpuIdle, "task_group.idle"));
    for (subject, has, effect, remedy) in [
        ("kernel burst", burst, "a group with cpu.burst shows as unenforced", "use Linux 5.14 or later"),
        ("idle groups", idle, "revocable work gets the least weight instead", "use Linux 5.15 or later"),
    ] {
        let cause =
            if has.is_some() { "not supported" } else { "cannot be told until a cgroup has the cpu controller" };
        findings.push(optional(subject, effect, require(has == Some(true), "supported", cause, remedy)));
    }
    findings.extend(pods(&tree));
    findings
}

/// `None` on a host that is no Kubernetes node.
fn pods(tree: &Tree) -> Option<Finding> {
    let (mut has_pods, mut has_containers) = (false, false);
    tree.walk(CgroupPath::root(), |path| {
        has_pods |= layout::is_pod(path);
        has_containers |= layout::pod_uid(path).and(layout::container_digits(path)).is_some();
        !has_containers && layout::container_digits(path).is_none()
    });
    let found = has_containers.then_some("their containers are found").ok_or_else(directory::containers_out_of_sight);
    has_pods.then(|| essential("pods", "no pod is limited or protected", found))
}

fn probing() -> [Finding; 3] {
    const BLIND: &str = "no runqueue metrics, and only plainly spare CPU is lent";
    let has_btf = Path::new(probe::VMLINUX).exists();
    let btf = require(has_btf, "present", "missing", "use a kernel built with CONFIG_DEBUG_INFO_BTF");
    let capabilities = probe::lacking_capabilities().map_or(Ok("enough to load eBPF"), Err);
    [
        essential("BTF", BLIND, btf),
        essential("capabilities", BLIND, capabilities),
        essential("probe", BLIND, Probe::load().map(|_| "loads")),
    ]
}

fn extras() -> [Finding; 4] {
    let scheduler = machine::other_scheduler();
    let replaced = format!("replaced by {:?} through sched_ext", scheduler.as_deref().unwrap_or_default());
    let scheduler = require(scheduler.is_none(), "the kernel's own", &replaced, "stop that scheduler");
    let is_exact = !probe::has_scaled_throttle_clock();
    let clock = require(is_exact, "exact", "scaled by CPU frequency", "use Linux 6.6 or later");
    let psi = require(CpuPressure::current().is_ok(), "on", "off", "boot with psi=1");
    let has_swap = Meminfo::current().is_ok_and(|memory| memory.swap_total > 0);
    // By default kubelet will not start on a node with swap.
    let remedy =
        if machine::is_pod() { "leave memory.high unset" } else { "add swap or zram, or leave memory.high unset" };
    let swap = require(has_swap, "on", "none", remedy);
    [
        optional("scheduler", "CPU quotas and weights may do nothing", scheduler),
        optional("throttle clock", probe::SCALED_THROTTLE_CLOCK, clock),
        optional(
            "PSI",
            "no stall metrics, a poorer view of memory and the disks, and cruder tuning if the probe is down",
            psi,
        ),
        optional("swap", "memory.swap does nothing, and memory.high can stall a service for hours", swap),
    ]
}
