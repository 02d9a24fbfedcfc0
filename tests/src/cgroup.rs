//! A cgroup that lasts as long as its handle.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    Load, PATIENCE, Watch, Workload, eventually, require_guest, seconds, system::keyed_number, wait::SETTLING, within,
};

const MOUNT: &str = "/sys/fs/cgroup";
/// Directories that have a handle, which a child's clean-up must leave alone.
static HELD: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Dropping it kills its processes, and removes it with its sub-cgroups and emptied parents.
pub struct Cgroup {
    path: String,
    directory: PathBuf,
}

impl Cgroup {
    /// Makes it and its parents, with the cpu and memory controllers available in it.
    #[track_caller]
    pub fn create(path: &str) -> Self {
        Self::create_bare(path).with_controllers("+cpu +memory")
    }

    /// Makes more controllers available in it, such as `+io +pids`. The root keeps them after the handle is gone.
    #[track_caller]
    pub fn with_controllers(self, controllers: &str) -> Self {
        let parents: Vec<_> = self.directory.ancestors().skip(1).take_while(|p| p.starts_with(MOUNT)).collect();
        for parent in parents.into_iter().rev() {
            let control = parent.join("cgroup.subtree_control");
            write(&control, controllers).unwrap_or_else(|error| panic!("{}: {error}", control.display()));
        }
        self
    }

    /// Makes it and its parents, and enables no controller.
    #[track_caller]
    pub fn create_bare(path: &str) -> Self {
        let group = Self::at(path);
        assert!(!group.exists(), "the cgroup {path} exists already");
        fs::create_dir_all(&group.directory).unwrap_or_else(|error| panic!("cannot create {path}: {error}"));
        group
    }

    /// A handle on a cgroup that someone else makes, such as the agent. `/` is the root.
    #[track_caller]
    pub fn at(path: &str) -> Self {
        require_guest();
        let relative = path.trim_matches('/');
        let directory = Path::new(MOUNT).join(relative);
        HELD.lock().unwrap().push(directory.clone());
        Self { path: format!("/{relative}"), directory }
    }

    /// With its leading slash, as in the `cgroup` label.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn exists(&self) -> bool {
        self.directory.is_dir()
    }

    #[track_caller]
    pub fn read(&self, knob: &str) -> String {
        self.try_read(knob).unwrap_or_else(|error| panic!("cannot read {}/{knob}: {error}", self.path))
    }

    pub fn try_read(&self, knob: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.directory.join(knob))?.trim_end().to_owned())
    }

    #[track_caller]
    pub fn write(&self, knob: &str, value: impl ToString) {
        let value = value.to_string();
        self.try_write(knob, &value).unwrap_or_else(|error| panic!("{value} > {}/{knob}: {error}", self.path));
    }

    pub fn try_write(&self, knob: &str, value: &str) -> io::Result<()> {
        write(&self.directory.join(knob), value)
    }

    /// Every knob that cgflex may write, with its value.
    pub fn knobs(&self) -> Vec<String> {
        let cpu = ["cpu.idle", "cpu.weight", "cpu.max", "cpu.max.burst"];
        let memory = ["memory.min", "memory.low", "memory.high", "memory.max", "memory.swap.max", "memory.oom.group"];
        cpu.iter().chain(&memory).map(|knob| format!("{knob} = {}", self.read(knob))).collect()
    }

    /// Fails unless the knob exists and has this value within [`PATIENCE`].
    #[track_caller]
    pub fn wait_for(&self, knob: &str, value: &str) {
        let reached = within(PATIENCE, || self.try_read(knob).is_ok_and(|found| found == value));
        assert!(reached, "{}/{knob} should become {value:?}, but is {:?}", self.path, self.try_read(knob));
    }

    /// One line of a file such as `memory.events`.
    #[track_caller]
    pub fn stat(&self, file: &str, key: &str) -> u64 {
        keyed_number(&self.read(file), key).unwrap_or_else(|| panic!("{}/{file} has no {key}", self.path))
    }

    #[track_caller]
    pub fn cpu_stat(&self, key: &str) -> u64 {
        self.stat("cpu.stat", key)
    }

    /// A counter such as `wbytes`, for the disk with these numbers. It is zero until the disk is used.
    #[track_caller]
    pub fn io_stat(&self, numbers: &str, key: &str) -> u64 {
        let stat = self.read("io.stat");
        let line = stat.lines().find(|line| line.split(' ').next() == Some(numbers)).unwrap_or_default();
        line.split(' ').find_map(|field| field.strip_prefix(key)?.strip_prefix('=')?.parse().ok()).unwrap_or(0)
    }

    /// Zero in the idle class.
    pub fn weight(&self) -> u64 {
        let is_idle = self.try_read("cpu.idle").is_ok_and(|flag| flag.trim() == "1");
        if is_idle { 0 } else { self.read("cpu.weight").parse().expect("a weight") }
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.cpu_stat("usage_usec") as f64 / 1e6
    }

    /// `cpu.max` in cores, infinite where there is no limit.
    pub fn quota(&self) -> f64 {
        cores_of(&self.read("cpu.max"))
    }

    /// Writes `cpu.max`, with the usual period of 100 ms.
    pub fn set_quota(&self, cores: f64) {
        self.write("cpu.max", format!("{:.0} 100000", cores * 1e5));
    }

    /// Sleeps for `span`, and returns how many cores were used meanwhile.
    pub fn cores_over(&self, span: Duration) -> f64 {
        let (before, start) = (self.cpu_seconds(), Instant::now());
        thread::sleep(span);
        (self.cpu_seconds() - before) / start.elapsed().as_secs_f64()
    }

    /// Fails unless it uses `cores`, within the 3% by which a group may pass its hard limit. It is measured once.
    #[track_caller]
    pub fn assert_uses(&self, cores: f64) {
        self.assert_uses_within(cores, 0.03, seconds(3));
    }

    /// Like [`Cgroup::assert_uses`], for a share of busy CPUs. The kernel keeps to weights less exactly than to quotas.
    #[track_caller]
    pub fn assert_gets_by_weight(&self, cores: f64) {
        self.assert_uses_within(cores, 0.08, seconds(10));
    }

    #[track_caller]
    fn assert_uses_within(&self, cores: f64, tolerance: f64, span: Duration) {
        thread::sleep(SETTLING);
        let (used, quota) = (self.cores_over(span), self.try_read("cpu.max").ok());
        let finding = format!("{} uses {used:.3} cores for {cores:.3}, under cpu.max {quota:?}", self.path);
        println!("{finding}");
        assert!((used / cores - 1.0).abs() <= tolerance, "{finding}");
    }

    pub fn processes(&self) -> Vec<u32> {
        processes_in(&self.directory)
    }

    /// Starts a load, and returns once it is inside.
    pub fn spawn(&self, load: Load) -> Workload {
        let mut workload = self.prepare(load);
        workload.go();
        workload
    }

    /// Gets a load's start-up out of the way; it enters and begins at [`Workload::go`].
    pub fn prepare(&self, load: Load) -> Workload {
        Workload::prepare(load, Some(&self.directory))
    }

    /// A command that enters the cgroup before `program` starts.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(&self.directory).arg(program);
        command
    }

    /// Makes so many children, named by number, with the cpu and memory controllers. Gives their directories.
    pub fn create_children(&self, count: usize) -> Vec<PathBuf> {
        self.write("cgroup.subtree_control", "+cpu +memory");
        let directories: Vec<_> = (0..count).map(|index| self.directory.join(index.to_string())).collect();
        directories.iter().for_each(|directory| fs::create_dir(directory).expect("room for a cgroup"));
        directories
    }

    /// Records every write to its knobs from now on, even one that changes nothing.
    pub fn watch(&self) -> Watch {
        Watch::start(&self.directory)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let mut held = HELD.lock().unwrap().clone();
        if let Some(index) = held.iter().position(|directory| *directory == self.directory) {
            held.remove(index);
        }
        HELD.lock().unwrap().clone_from(&held);
        if self.path == "/" {
            return;
        }
        if thread::panicking() {
            _ = within(PATIENCE, || remove_tree(&self.directory));
        } else {
            eventually(PATIENCE, &format!("{} can be removed", self.path), || remove_tree(&self.directory));
        }
        let parents = self.directory.ancestors().skip(1).take_while(|parent| *parent != Path::new(MOUNT));
        for parent in parents.take_while(|parent| !held.iter().any(|directory| directory == parent)) {
            _ = fs::remove_dir(parent);
        }
    }
}

pub fn cores_of(cpu_max: &str) -> f64 {
    let (quota, period) = cpu_max.split_once(' ').expect("a quota and a period");
    quota.parse().unwrap_or(f64::INFINITY) / period.parse::<f64>().expect("a period")
}

/// One attempt, since killed processes take a moment to leave.
fn remove_tree(directory: &Path) -> bool {
    if fs::remove_dir(directory).is_ok() || !directory.exists() {
        return true;
    }
    for pid in processes_in(directory) {
        _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
    }
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for child in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        remove_tree(&child.path());
    }
    fs::remove_dir(directory).is_ok()
}

fn processes_in(directory: &Path) -> Vec<u32> {
    let listing = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    listing.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid != 0).collect()
}

/// Unlike `fs::write` it does not truncate, which a [`Watch`] would take for a second write.
fn write(file: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_bytes())
}
