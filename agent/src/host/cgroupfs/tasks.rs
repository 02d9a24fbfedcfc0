//! Where tasks are, and where they may go.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, time::Duration};

use cgflex_core::{
    model::{CgroupPath, Problem, printable},
    port::Occupancy,
};
use nix::libc::{SCHED_DEADLINE, SCHED_FIFO, SCHED_RESET_ON_FORK, SCHED_RR, SYS_sched_getscheduler, syscall};
use procfs::process::Process;

use super::{CgroupDir, Tree};

/// Holds a command where a cgroup may not hold processes itself.
const LEAF: &str = "exec";
/// A search runs on the control loop, and a tenant chooses how many cgroups and threads it has.
const MOST_LOOKED_AT: usize = 5000;
/// The kernel lists threads in the order of their coming, so the oldest is among the first.
const MOST_DATED: usize = 16;

impl Tree {
    /// The cgroup that this process is in.
    pub fn own_path(&self) -> Option<CgroupPath> {
        if self.is_seen_from_its_root {
            // procfs would refuse a name that is not UTF-8.
            let listing = fs::read("/proc/self/cgroup").ok()?;
            let path = listing.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"))?;
            let names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
            return Some(names.fold(CgroupPath::root(), |path, name| path.child(OsStr::from_bytes(name))));
        }
        let (pid, mut own) = (std::process::id() as i32, None);
        self.walk(CgroupPath::root(), |path| {
            if own.is_none() && self.open(path).is_ok_and(|cgroup| cgroup.threads().contains(&pid)) {
                own = Some(path.clone());
            }
            own.is_none()
        });
        own
    }

    /// The first few thousand in and below a cgroup. Zero stands for one outside our pid namespace.
    fn threads_in(&self, top: &CgroupPath) -> Vec<i32> {
        let (mut threads, mut looked_at) = (Vec::new(), 0);
        self.walk(top.clone(), |path| {
            looked_at += 1;
            let goes_on = looked_at + threads.len() < MOST_LOOKED_AT;
            threads.extend(goes_on.then(|| self.open(path)).into_iter().flatten().flat_map(|it| it.threads()));
            goes_on
        });
        threads.truncate(MOST_LOOKED_AT);
        threads
    }

    #[cfg(feature = "kubernetes")]
    pub fn count_threads(&self, top: &CgroupPath) -> usize {
        self.threads_in(top).len()
    }

    pub fn occupancy(&self, top: &CgroupPath) -> Occupancy {
        let threads = self.threads_in(top);
        let ticks =
            threads.iter().take(MOST_DATED).filter_map(|id| Some(Process::new(*id).ok()?.stat().ok()?.starttime));
        let oldest = ticks.min().map(|ticks| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()));
        if threads.is_empty() { Occupancy::Empty } else { Occupancy::Since(oldest) }
    }

    /// Gives its name and id.
    pub fn find_realtime_task(&self, top: &CgroupPath) -> Option<String> {
        // SAFETY: the call takes only a number. musl's function of this name always fails.
        let policy = |thread: &i32| unsafe { syscall(SYS_sched_getscheduler, *thread) } as i32 & !SCHED_RESET_ON_FORK;
        let is_realtime =
            |thread: &i32| *thread != 0 && [SCHED_FIFO, SCHED_RR, SCHED_DEADLINE].contains(&policy(thread));
        let thread = self.threads_in(top).into_iter().find(is_realtime)?;
        let name = Process::new(thread).and_then(|task| task.stat()).map(|stat| stat.comm).unwrap_or_default();
        Some(format!("task {thread} ({})", printable(&name)))
    }

    /// By the nearest cpuset at or above a cgroup.
    pub fn count_cpus(&self, path: &CgroupPath) -> Option<u64> {
        path.lineage().iter().rev().find_map(|path| Some(self.open(path).ok()?.cpus()?.len() as u64))
    }

    /// Where a new process of `cgroup` is to go.
    pub fn place_in(&self, cgroup: CgroupDir) -> Result<CgroupDir, Problem> {
        let path = &cgroup.path;
        let place = match cgroup.kind()?.as_deref() {
            Some("domain invalid") => {
                let cause = format!("{path} cannot hold processes, since it lies in a threaded subtree");
                return Err(Problem::new(cause, "write \"threaded\" to its cgroup.type, or choose another path"));
            }
            Some("domain") if cgroup.hands_controllers_down()? => {
                let leaf = path.child(LEAF.as_ref());
                self.create(&leaf).and_then(|_| self.open(&leaf))?
            }
            _ => cgroup,
        };
        if place.count_in("cgroup.events", "frozen") == Some(1) {
            let cause = format!("{} is frozen, so the command would never start", place.path);
            return Err(Problem::new(cause, "write 0 to cgroup.freeze there and above"));
        }
        Ok(place)
    }
}
