//! The probe and `doctor` under what confines a pod: capabilities, seccomp, limits and the kernel's lockdown.

use std::{fs, io, os::unix::process::CommandExt, process::Command, thread};

use cgflex_tests::*;
use nix::{
    errno::Errno,
    libc,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

const SYS_RESOURCE: libc::c_ulong = 24;
const PERFMON: libc::c_ulong = 38;
const BPF: libc::c_ulong = 39;

/// A container like the chart's: root, with a read-only root, namespaces of its own, and the node's cgroups.
#[derive(Clone, Copy)]
struct Pod {
    capabilities: &'static [libc::c_ulong],
    /// What its seccomp filter answers to `bpf()`. With `None` it has a filter that lets the call through.
    bpf_error: Option<Errno>,
    /// The soft limit and the hard one, in bytes.
    locked_memory: (u64, u64),
}

const POD: Pod =
    Pod { capabilities: &[BPF, PERFMON, SYS_RESOURCE], bpf_error: None, locked_memory: (8 * MIB, 8 * MIB) };

impl Pod {
    /// `start` is given `cgflex`, and may start it once.
    fn run<T: Send>(self, home: &Cgroup, start: impl FnOnce(Command) -> T + Send) -> T {
        let procs = fs::File::options().write(true).open(home.directory().join("cgroup.procs")).unwrap();
        let mut command = Command::new("cgflex");
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(move || self.enter(&procs)) };
        // A new PID namespace is for the children of the thread that asks for it.
        let in_namespace = || unshare(CloneFlags::CLONE_NEWPID).map(|()| start(command)).unwrap();
        thread::scope(|scope| scope.spawn(in_namespace).join().unwrap())
    }

    fn enter(self, procs: &fs::File) -> io::Result<()> {
        const NONE: Option<&str> = None;
        nix::unistd::write(procs, b"0")?;
        unshare(CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWNS)?;
        mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), NONE)?;
        for place in ["/", "/sys"] {
            mount(NONE, place, NONE, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY, NONE)?;
        }
        let limit = libc::rlimit { rlim_cur: self.locked_memory.0, rlim_max: self.locked_memory.1 };
        let mut filter = self.seccomp_filter();
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the calls only read `limit` and `program`, which outlive them.
        unsafe {
            Errno::result(libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit))?;
            Errno::result(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program))?;
            for capability in (0..64).filter(|capability| !self.capabilities.contains(capability)) {
                libc::prctl(libc::PR_CAPBSET_DROP, capability);
            }
        }
        Ok(())
    }

    fn seccomp_filter(self) -> [libc::sock_filter; 4] {
        let step =
            |code: u32, k, skipped_if_false| libc::sock_filter { code: code as u16, k, jt: 0, jf: skipped_if_false };
        let for_bpf = self.bpf_error.map_or(libc::SECCOMP_RET_ALLOW, |error| libc::SECCOMP_RET_ERRNO | error as u32);
        [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, std::mem::offset_of!(libc::seccomp_data, nr) as u32, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_bpf as u32, 1),
            step(libc::BPF_RET, for_bpf, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ]
    }

    /// Starts an agent, which must enforce a limit whether or not its probe loads, and runs `doctor` beside it.
    /// `judge` gets the agent, and the exit code and output of `doctor`.
    fn inspect<T>(self, judge: impl FnOnce(&Agent, Option<i32>, &str) -> T) -> T {
        let [home, app] = ["pod", "app"].map(Cgroup::create);
        let config = format!("agent.history_dir = '/run/history'\n{}", rule("app", "cpu.limit = 0.5"));
        let agent = self.run(&home, |cgflex| Launch::by(cgflex).config(&config).start());
        assert_eq!(app.quota(), 0.5);
        let doctor = self.run(&home, |mut cgflex| cgflex.arg("doctor").output().unwrap());
        judge(&agent, doctor.status.code(), &String::from_utf8_lossy(&doctor.stdout))
    }

    /// Gives what `doctor` said.
    #[track_caller]
    fn assert_probe_loads(self) -> String {
        self.inspect(|agent, code, doctor| {
            assert_eq!(agent.metrics().value("probe_up", &[]), 1.0);
            assert!(code == Some(0) && doctor.contains("ok    probe: loads"), "{doctor}");
            doctor.to_owned()
        })
    }

    #[track_caller]
    fn assert_probe_is_down(self, cause: &str, remedy: &str) {
        self.inspect(|agent, code, doctor| {
            assert_eq!(code, Some(1), "{doctor}");
            let (log, status) = (agent.log(), agent.command("status").stdout);
            for (said, heading) in
                [(&*log, "the probe is down: "), (&status, "the probe is down: "), (doctor, "FAIL  probe: ")]
            {
                let rest = said.split_once(&format!("{heading}{cause}")).map(|(_, rest)| rest);
                assert!(rest.is_some_and(|rest| rest.contains(remedy)), "no {cause:?} with {remedy:?} in: {said}");
            }
        });
    }
}

#[test]
fn in_the_charts_pod_doctor_finds_no_fault_and_gives_no_advice_that_is_for_hosts() {
    let said = POD.assert_probe_loads();
    assert!(said.contains("ok    cgroup mode: unified") && said.contains("ok    writing limits"), "{said}");
    // Kubelet would not start with swap.
    assert!(said.contains("note  swap: none") && !said.contains("add swap"), "{said}");
}

#[test]
fn a_missing_capability_is_named_although_seccomp_then_refuses_too() {
    Pod { capabilities: &[BPF, SYS_RESOURCE], ..POD }
        .assert_probe_is_down("not permitted to load eBPF without CAP_PERFMON", "add PERFMON to the chart's value");
    Pod { capabilities: &[], bpf_error: Some(Errno::EPERM), ..POD }
        .assert_probe_is_down("not permitted to load eBPF without CAP_BPF and CAP_PERFMON", "add BPF and PERFMON to");
}

#[test]
fn capabilities_in_a_user_namespace_are_not_taken_for_enough() {
    let said = shell("unshare -r cgflex doctor || true");
    assert!(said.contains("FAIL  probe: capabilities in a user namespace"), "{said}");
}

#[test]
fn a_seccomp_filter_that_refuses_bpf_is_named_whichever_error_it_gives() {
    for error in [Errno::EPERM, Errno::ENOSYS] {
        Pod { bpf_error: Some(error), ..POD }.assert_probe_is_down("a seccomp filter refuses", "`seccompProfile.type`");
    }
}

#[test]
fn a_low_limit_on_locked_memory_is_raised_or_else_named() {
    const LEAST: u64 = 64 << 10;
    let unprivileged = |locked_memory| Pod { capabilities: &[BPF, PERFMON], locked_memory, ..POD };
    Pod { locked_memory: (LEAST, LEAST), ..POD }.assert_probe_loads();
    unprivileged((LEAST, 256 * MIB)).assert_probe_loads();
    for limit in [LEAST, 8 * MIB] {
        if kernel_version() < (5, 11) {
            let cause = format!("the limit on locked memory, {} KiB, is too low", limit >> 10);
            unprivileged((limit, limit)).assert_probe_is_down(&cause, "add SYS_RESOURCE to the chart's value");
        } else {
            unprivileged((limit, limit)).assert_probe_loads();
        }
    }
}

#[test]
fn lockdown_for_integrity_lets_the_probe_load_and_for_confidentiality_is_named() {
    // As in a container, the agent cannot see this mount.
    let lock_down =
        |level| shell(&format!("unshare -m sh -ec 'mount -t securityfs none /mnt; echo {level} >/mnt/lockdown'"));
    lock_down("integrity");
    POD.assert_probe_loads();
    lock_down("confidentiality");
    POD.assert_probe_is_down("the kernel is in lockdown=confidentiality", "boot with lockdown=integrity");
    let kernel_log = shell("dmesg");
    assert!(kernel_log.contains("cgflex: use of bpf to read kernel RAM is restricted"), "{kernel_log}");
}
