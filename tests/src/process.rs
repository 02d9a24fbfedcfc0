//! A child process that dies with its handle.

use std::{
    fs::{self, File},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    time::ClockId,
    unistd::Pid,
};
use tempfile::NamedTempFile;

use crate::{
    PATIENCE, eventually,
    system::{keyed_number, read},
};

/// What it logged is shown if the test fails.
pub struct Process {
    name: String,
    pub(crate) child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Both standard output and standard error go to [`Process::log`].
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command, |command, log| _ = command.stdin(Stdio::null()).stdout(log))
    }

    #[track_caller]
    pub(crate) fn spawn_piped(command: &mut Command) -> Self {
        Self::start(command, |command, _| _ = command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    #[track_caller]
    fn start(command: &mut Command, connect: impl FnOnce(&mut Command, File)) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().expect("a log file");
        let writer = || log.as_file().try_clone().expect("a second descriptor");
        connect(command.stderr(writer()), writer());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        let status = self.status();
        assert!(status.is_none(), "{} has ended already: {status:?}", self.name);
        kill(Pid::from_raw(self.pid() as i32), signal).expect("a signal to our own child");
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of our own child")
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Fails unless it ends within [`PATIENCE`].
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(PATIENCE, &format!("{} ends", self.name), || !self.is_running());
        self.status().expect("it has ended")
    }

    /// SIGTERM, and then its exit status.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(PATIENCE, &format!("{} logs {text:?}", self.name), || self.log().contains(text));
    }

    /// Stops it for as long as `work` takes.
    pub fn while_stopped<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.signal(Signal::SIGSTOP);
        let result = work();
        self.signal(Signal::SIGCONT);
        result
    }

    /// Keeps its threads, and those that they start, to the CPUs in `mask`.
    #[track_caller]
    pub fn pin(&self, mask: u32) {
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid())).expect("a running process").flatten() {
            let mut taskset = Command::new("taskset");
            let output = taskset.args(["-p", &format!("{mask:x}")]).arg(thread.file_name()).output();
            assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{output:?}");
        }
    }

    /// CPU time of all its threads, past ones included.
    pub fn cpu_seconds(&self) -> f64 {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.pid() as i32)).and_then(ClockId::now);
        std::time::Duration::from(clock.expect("a running process")).as_secs_f64()
    }

    /// How long its living threads have waited for a CPU, by the kernel's `schedstat`.
    pub fn waited_seconds(&self) -> f64 {
        let nanos = |stat: String| stat.split_whitespace().nth(1)?.parse::<f64>().ok();
        self.files_in("task", "schedstat").filter_map(nanos).sum::<f64>() / 1e9
    }

    /// The most memory that it has had resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        keyed_number(&read(&format!("/proc/{}/status", self.pid())), "VmHWM").expect("a running process") * 1024
    }

    pub fn anonymous_memory_bytes(&self) -> u64 {
        keyed_number(&read(&format!("/proc/{}/status", self.pid())), "RssAnon").expect("a running process") * 1024
    }

    /// The kernel memory of the eBPF maps that it holds.
    pub fn bpf_map_bytes(&self) -> u64 {
        let size = |info: String| Some((keyed_number(&info, "map_id")?, keyed_number(&info, "memlock")?));
        let maps: std::collections::BTreeMap<_, _> = self.files_in("fdinfo", "").filter_map(size).collect();
        maps.values().sum()
    }

    /// The verifier's work on its largest eBPF program. Kernels before 5.16 do not tell.
    pub fn most_verified_instructions(&self) -> Option<u64> {
        self.files_in("fdinfo", "").filter_map(|info| keyed_number(&info, "verified_insns")).max()
    }

    /// How many eBPF programs it has attached.
    pub fn bpf_links(&self) -> usize {
        self.files_in("fdinfo", "").filter(|info| info.contains("link_id:")).count()
    }

    /// The text of `/proc/PID/directory/*/leaf`.
    fn files_in(&self, directory: &str, leaf: &'static str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(format!("/proc/{}/{directory}", self.pid())).expect("a running process");
        let files =
            entries.flatten().map(move |entry| if leaf.is_empty() { entry.path() } else { entry.path().join(leaf) });
        files.filter_map(|file| fs::read_to_string(file).ok())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() && !self.log().is_empty() {
            eprintln!("---- the log of {} ----\n{}", self.name, self.log());
        }
    }
}
