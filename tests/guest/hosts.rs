//! Hosts that differ from the plain one: namespaces, changing CPUs, other schedulers and odd cgroups.

use std::{ffi::OsStr, fs, net::TcpStream, os::unix::ffi::OsStrExt, process::Command};

use cgflex_tests::*;
use nix::sched::{CloneFlags, unshare};

/// Runs `cgflex` from `home`, in cgroup and mount namespaces of its own, after `script`.
fn in_namespaces(home: &Cgroup, script: &str) -> Command {
    let procs = std::ffi::CString::new(home.directory().join("cgroup.procs").as_os_str().as_bytes()).unwrap();
    let enter = move || {
        let file = nix::fcntl::open(procs.as_c_str(), nix::fcntl::OFlag::O_WRONLY, nix::sys::stat::Mode::empty())?;
        nix::unistd::write(file, b"0")?;
        Ok(unshare(CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWNS)?)
    };
    let mut command = Command::new("sh");
    // SAFETY: the closure makes only system calls.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, enter) };
    command.args(["-ec", &format!(r#"{script}; exec cgflex "$@""#), "sh"]);
    command
}

/// Writes a file of the kernel's, and puts a value back when it is dropped.
struct Toggle(&'static str, &'static str);

impl Toggle {
    fn set(file: &'static str, value: &str, afterwards: &'static str) -> Self {
        require_guest();
        fs::write(file, value).unwrap();
        Self(file, afterwards)
    }
}

impl Drop for Toggle {
    fn drop(&mut self) {
        _ = fs::write(self.0, self.1);
    }
}

fn problems(agent: &Agent) -> String {
    agent.get("/api/v1/status").json()["cgroups"][0]["problems"].to_string()
}

#[test]
fn in_a_cgroup_namespace_with_the_hosts_tree_it_does_not_limit_itself() {
    let [home, other] = ["pods/agent", "pods/other"].map(Cgroup::create);
    let _agent = Launch::by(in_namespaces(&home, "true")).config(&rule("pods/*", "cpu.limit = 0.1")).start();
    assert_eq!([home.read("cpu.max"), other.read("cpu.max")], ["max 100000", "10000 100000"]);
}

#[test]
fn in_a_system_container_it_offers_the_containers_capacity_and_follows_it() {
    let container = Cgroup::create("container");
    container.set_quota(1.5);
    container.write("memory.max", "512M");
    let boot = "cd /sys/fs; umount cgroup; mount -t cgroup2 none cgroup; mkdir cgroup/init cgroup/app; \
                echo $$ >cgroup/init/cgroup.procs";
    let agent = Launch::by(in_namespaces(&container, boot)).config(&rule("app", "memory.limit = '25%'")).start();
    let metrics = agent.metrics();
    assert_eq!(metrics.value("host_cpu_capacity_cores", &[]), 1.5);
    assert_eq!(metrics.value("host_memory_capacity_bytes", &[]), (512 * MIB) as f64);
    assert_eq!(Cgroup::at("container/app").read("memory.max"), (128 * MIB).to_string());
    container.set_quota(1.0);
    agent.wait_for_metric("host_cpu_capacity_cores", &[], |cores| cores == 1.0);
}

#[test]
fn a_cpu_that_goes_offline_leaves_the_capacity_and_the_limits_stay() {
    let group = Cgroup::create("app");
    let agent = Agent::start(&format!("host.overcommit = 1\n{}", rule("app", "cpu.request = 1.5; cpu.limit = 1.8")));
    let offline = Toggle::set("/sys/devices/system/cpu/cpu1/online", "0", "1");
    agent.wait_for_metric("host_cpu_free_cores", &[], |cores| cores == -0.5);
    assert_eq!(group.quota(), 1.8);
    drop(offline);
    agent.wait_for_metric("host_cpu_capacity_cores", &[], |cores| cores == 2.0);
}

#[test]
fn a_cpuset_that_is_too_small_for_a_request_is_named() {
    let [group, parent] = [Cgroup::create("pinned/app"), Cgroup::at("pinned")];
    let _cpusets = Toggle::set("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset", "-cpuset");
    parent.write("cpuset.cpus", 0);
    let agent = Agent::start(&rule(group.path(), "cpu.request = 1.5"));
    agent.wait_for_log("the cpuset of /pinned/app has fewer CPUs (1) than its request");
}

#[test]
fn a_realtime_task_that_passes_the_hard_limit_is_named_until_it_is_normal_again() {
    let [inner, _outer] = [Cgroup::create_bare("app/inner"), Cgroup::at("app")];
    let agent = Agent::start(&rule("app", "cpu.limit = 0.2"));
    let spinner = inner.spawn(Load::Spin { threads: 1 });
    let set_policy = |policy, priority| set_scheduler(spinner.pid() as i32, policy, priority);
    set_policy(nix::libc::SCHED_FIFO, 1);
    agent.wait_for_metric("enforced", &[], |flag| flag == 0.0);
    assert!(problems(&agent).contains(&format!("task {} (workload) has a realtime policy", spinner.pid())));
    set_policy(nix::libc::SCHED_OTHER, 0);
    agent.wait_for_metric("enforced", &[], |flag| flag == 1.0);
}

#[test]
fn under_sched_ext_cpu_limits_show_as_unenforced() {
    let _groups = ["a-cpu", "b-memory"].map(Cgroup::create);
    let agent = Agent::start(&(rule("a-cpu", "cpu.limit = 0.2") + &rule("b-memory", "memory.limit = '1G'")));
    let scheduler = crate::sched_ext::load("plain");
    agent.wait_for_metric("enforced", &[("group", "a-cpu")], |flag| flag == 0.0);
    assert!(problems(&agent).contains(r#"sched_ext scheduler \"plain\""#), "{}", problems(&agent));
    assert_eq!(agent.metrics().value("enforced", &[("group", "b-memory")]), 1.0);
    assert!(cgflex(&["doctor"]).stdout.contains(r#"replaced by "plain""#));
    drop(scheduler);
    agent.wait_for_metric("enforced", &[("group", "a-cpu")], |flag| flag == 1.0);
}

#[test]
fn threaded_invalid_and_frozen_cgroups_get_their_limits_or_the_true_reason() {
    let [threaded, invalid, top, frozen] = ["app/threaded", "app/invalid", "top", "frozen"].map(Cgroup::create_bare);
    [&threaded, &top].iter().for_each(|group| group.write("cgroup.type", "threaded"));
    frozen.write("cgroup.freeze", 1);
    let limited = ["app/threaded", "frozen"].map(|path| rule(path, "cpu.limit = 0.5")).concat();
    let mut agent = Agent::start(&(limited + &rule("top", "memory.limit = '1G'") + &rule(invalid.path(), "")));
    assert_eq!([threaded.quota(), frozen.quota()], [0.5; 2]);
    agent.wait_for_log("/top is threaded, and memory belongs to whole processes");
    agent.stop();
    let exec =
        |group| cgflex(&["exec", "--config", &agent.config_file(), "--group", group, "cat", "/proc/self/cgroup"]);
    assert_eq!(exec("app/threaded").stdout, "0::/app/threaded\n");
    for (group, cause) in [("/app/invalid", "lies in a threaded subtree"), ("frozen", "is frozen")] {
        let outcome = exec(group);
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{outcome:?}");
    }
}

#[test]
fn a_mount_point_that_is_not_utf8_does_no_harm() {
    let (group, scratch) = (Cgroup::create("app"), tempfile::tempdir().unwrap());
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-ec", r#"mkdir "$0"; mount -t tmpfs none "$0"; exec cgflex "$@""#]);
    command.arg(scratch.path().join(OsStr::from_bytes(b"caf\xe9")));
    let _agent = Launch::by(command).config(&rule("app", "cpu.limit = 0.5")).start();
    assert_eq!(group.quota(), 0.5);
}

#[test]
fn a_port_alone_serves_both_ipv4_and_ipv6() {
    let _default = Toggle::set("/proc/sys/net/ipv6/bindv6only", "1", "0");
    let (port, file) = (http::free_port(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, format!("agent.listen = ':{port}'")).unwrap();
    let agent = Process::spawn(Command::new("cgflex").arg("run").arg("--config").arg(file.path()));
    agent.wait_for_log("ready");
    for host in ["127.0.0.1", "::1"] {
        TcpStream::connect((host, port)).expect(host);
    }
    assert_eq!(cgflex(&["status", "--config", file.path().to_str().unwrap()]).code, Some(0));
}

#[test]
fn a_cgroup_found_while_descriptors_are_short_is_limited_afterwards() {
    let _anchor = Cgroup::create("apps/anchor");
    let agent = Agent::start(&rule("apps/*", "cpu.limit = 0.5"));
    let limit_files = |rlim_cur| {
        let limit = nix::libc::rlimit { rlim_cur, rlim_max: 4096 };
        // SAFETY: the call only reads `limit`, which outlives it.
        let status =
            unsafe { nix::libc::prlimit(agent.pid() as i32, nix::libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) };
        assert_eq!(status, 0);
    };
    limit_files(3);
    let late = Cgroup::create("apps/late");
    agent.wait_for_log("cannot open /apps/late");
    limit_files(4096);
    late.wait_for("cpu.max", "50000 100000");
    agent.wait_for_metric("skipped_cgroups", &[], |count| count == 0.0);
    assert!(!agent.log().contains("the host now has"), "a file that cannot be read is no change of CPUs");
}

#[test]
fn a_deleted_state_dir_is_made_again_with_the_originals_and_the_lock() {
    let early = Cgroup::create("apps/early");
    early.set_quota(0.7);
    let mut agent = Agent::start(&rule("apps/*", "cpu.limit = 0.5"));
    fs::remove_dir_all(agent.state_dir()).unwrap();
    let late = Cgroup::create("apps/late");
    late.wait_for("cpu.max", "50000 100000");
    let restore = |agent: &Agent| cgflex(&["restore", "--config", &agent.config_file()]).code;
    assert_eq!(restore(&agent), Some(1), "the agent should hold the lock again");
    agent.kill();
    assert_eq!((restore(&agent), early.quota(), late.quota()), (Some(0), 0.7, f64::INFINITY));
}

#[test]
fn a_throttle_clock_that_frequency_scales_is_reported() {
    // An emulated CPU has one frequency, so the driver's folder is staged. The clock is the kernel's own.
    let stage = "mount -t tmpfs none /sys/devices/system/cpu; mkdir -p /sys/devices/system/cpu/cpufreq/policy0";
    let said = in_namespaces(&Cgroup::at("/"), stage).arg("doctor").output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    assert_eq!(said.contains("throttle clock: scaled by CPU frequency"), kernel_version() < (6, 6), "{said}");
    assert!(cgflex(&["doctor"]).stdout.contains("throttle clock: exact"));
}
