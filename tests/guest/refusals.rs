//! What keeps the agent from starting or from writing. Nothing may be half applied.

use std::{fs, net::TcpListener, os::unix::process::CommandExt, path::Path, process::Command};

use cgflex_tests::*;

use crate::tenants::{delegate, delegated_tree};

const LIMITS: &str = "cpu.request = 0.2; cpu.limit = 1; memory.limit = '64MiB'";

/// A state_dir of four pages.
struct SmallDirectory(tempfile::TempDir);

impl SmallDirectory {
    fn mount(options: &str) -> Self {
        require_guest();
        let directory = tempfile::tempdir().unwrap();
        let mounted =
            Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(directory.path()).status();
        assert!(mounted.unwrap().success());
        Self(directory)
    }

    fn fill(&self) {
        assert!(fs::write(self.0.path().join("filler"), [0; 1 << 16]).is_err());
    }
}

impl Drop for SmallDirectory {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("-l").arg(self.0.path()).status();
    }
}

fn run_with(state_dir: &Path, port: u16, mut command: Command) -> Process {
    let config = format!("agent.state_dir = '{}'\nagent.listen = '127.0.0.1:{port}'\n", state_dir.display());
    fs::write("/tmp/refused.toml", config + &rule("**/limited*", LIMITS) + &rule("made", "create = true")).unwrap();
    Process::spawn(command.args(["run", "--config", "/tmp/refused.toml"]))
}

#[test]
fn each_obstacle_at_the_start_is_named_and_nothing_is_written() {
    let [group, made] = [Cgroup::create("limited"), Cgroup::at("made")];
    let (read_only, fine) = (SmallDirectory::mount("ro"), tempfile::tempdir().unwrap());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = Agent::start(&rule("elsewhere", LIMITS));
    let (watch, plain, free) = (group.watch(), || Command::new("cgflex"), http::free_port());
    let mut nobody = plain();
    nobody.uid(65534);
    let cases = [
        (read_only.0.path(), free, plain(), "Read-only file system"),
        (fine.path(), taken.local_addr().unwrap().port(), plain(), "change agent.listen"),
        (fine.path(), free, nobody, "run as root"),
        (&first.state_dir(), free, plain(), "another cgflex agent is running"),
    ];
    for (state_dir, port, command, message) in cases {
        let mut agent = run_with(state_dir, port, command);
        assert_eq!(agent.wait().code(), Some(1));
        assert!(agent.log().contains(message), "{message}: {}", agent.log());
        assert!(watch.writes().is_empty() && !made.exists(), "{message}");
    }
}

#[test]
fn a_state_dir_that_fills_up_holds_back_only_the_cgroups_that_can_have_no_backup() {
    let [first, _made] = [Cgroup::create("limited-1"), Cgroup::at("made")];
    let state_dir = SmallDirectory::mount("size=16k");
    let mut agent = run_with(state_dir.0.path(), http::free_port(), Command::new("cgflex"));
    agent.wait_for_log("ready");
    state_dir.fill();
    let second = agent.while_stopped(|| {
        let (tree, second) =
            (delegated_tree(), Cgroup::create("user.slice/user-1000.slice/user@1000.service/limited-2"));
        [&tree, &second].into_iter().for_each(delegate);
        (second, tree)
    });
    let (second, _tree) = &second;
    Cgroup::create("limited-3").wait_for("memory.max", "67108864");
    agent.wait_for_log("/limited-2: not enforced");
    assert_eq!(
        [second.read("cpu.max"), second.read("cpu.weight"), second.read("memory.max")],
        ["max 100000", "100", "max"]
    );

    fs::remove_file(state_dir.0.path().join("filler")).unwrap();
    second.wait_for("memory.max", "67108864");
    state_dir.fill();
    agent.stop();
    assert_eq!(cgflex(&["restore", "--config", "/tmp/refused.toml"]).code, Some(0));
    assert_eq!([first.quota(), second.quota()], [f64::INFINITY; 2], "values go back with no room to journal that");
}

#[test]
fn a_dry_run_reports_what_it_would_do_and_writes_nothing() {
    let [group, victim, made] = [Cgroup::create("limited"), Cgroup::create("victim"), Cgroup::at("made")];
    let _hog = group.spawn(Load::Spin { threads: 8 });
    let watch = group.watch();
    let mut agent =
        Launch::new().config(&(rule("limited", LIMITS) + &rule("made", "create = true"))).arg("--dry-run").start();
    agent.wait_for_log("would set memory.max max -> 67108864");
    // Had it started first, the agent would see only its backlog.
    let _service = victim.spawn(Load::poisson(1.0, seconds(60)));
    agent.wait_for_log("would set cpu.idle 0 -> 1 (harm: ");
    assert_eq!((agent.metrics().value("dry_run", &[]), agent.metrics().sum("drift_total", &[])), (1.0, 0.0));
    agent.stop();
    assert!(watch.writes().is_empty() && !made.exists() && !agent.state_dir().exists());
}
