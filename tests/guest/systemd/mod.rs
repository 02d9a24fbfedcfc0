//! The package, with real systemd, Docker and Podman. These run in a Debian guest of their own.

mod bus;
mod disks;
mod getting_started;
mod other_writers;
mod own_limits;
mod recipe;
mod runtimes;
mod startup;
mod upgrades;

use std::{fs, path::Path, process::Command};

use cgflex_tests::*;

const CONFIG: &str = "/etc/cgflex/config.toml";
const NO_RULES: &str = "group = []";
const PORT: u16 = 9753;

/// The package is installed for as long as this lasts.
struct Installed;

impl Installed {
    fn new() -> Self {
        shell("dpkg -i /cgflex.deb");
        Self
    }

    fn with(config: &str) -> Self {
        let installed = Self::new();
        installed.reload(config);
        installed
    }

    fn reload(&self, config: &str) {
        fs::write(CONFIG, config).unwrap();
        shell("systemctl reload cgflex");
    }

    fn metrics(&self) -> Metrics {
        Metrics::parse(http::get(PORT, "/metrics").unwrap().text())
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", shell("journalctl -u cgflex -n 40 --no-pager -o cat"));
        }
        _ = Command::new("dpkg").args(["--purge", "cgflex"]).output();
    }
}

/// systemd removes its own cgroups, and a handle would kill what is in them.
fn cgroup_of(unit: &str) -> &'static Cgroup {
    Box::leak(Box::new(Cgroup::at(&format!("system.slice/{unit}"))))
}

/// A command that spins, at far less cost to the emulator than a shell's loop. It reads one file under `/tmp`.
fn spin(threads: usize) -> String {
    let (file, order) = (format!("/tmp/spin-{threads}"), (Load::Spin { threads }, None::<&Path>));
    fs::write(&file, format!("{}\ngo\n", serde_json::to_string(&order).unwrap())).unwrap();
    format!("sh -c 'exec /usr/local/bin/workload <{file}'")
}

fn property(unit: &str, name: &str) -> String {
    shell(&format!("systemctl show --value --property={name} {unit}"))
}

#[test]
fn the_unit_observes_under_its_hardening_reloads_and_is_revived_by_the_watchdog() {
    let installed = Installed::new();
    assert_eq!(shell("systemctl is-active cgflex; systemctl is-enabled cgflex"), "active\nenabled");
    let metrics = installed.metrics();
    assert_eq!(metrics.value("probe_up", &[]), 1.0);
    assert!(metrics.value("cpu_usage_seconds_total", &[("cgroup", "/system.slice/dbus.service")]) > 0.0);
    assert!(metrics.all("enforced", &[]).is_empty() && !Path::new("/run/cgflex/journal").exists());
    shell(
        "ls /usr/share/man/man1/cgflex.1.gz /usr/share/bash-completion/completions/cgflex /usr/share/cgflex/dashboards/*",
    );

    installed.reload(&rule("init.scope", ""));
    eventually(PATIENCE, "the new rule matches", || {
        installed.metrics().get("group_matches", &[("group", "init.scope")]) == Some(1.0)
    });
    fs::write(CONFIG, "nonsense").unwrap();
    shell("! systemctl reload cgflex");
    eventually(PATIENCE, "the failure shows", || {
        installed.metrics().value("config_last_reload_successful", &[]) == 0.0
    });
    assert!(
        shell("journalctl -u cgflex -p err -o cat").contains("config.toml:1: error"),
        "journald should know the level"
    );

    installed.reload(NO_RULES);
    let stopped = property("cgflex", "MainPID");
    shell(&format!("kill -STOP {stopped}"));
    eventually(seconds(60), "the watchdog restarts it", || {
        ![stopped.as_str(), "0"].contains(&property("cgflex", "MainPID").as_str())
            && property("cgflex", "ActiveState") == "active"
    });
}

#[test]
fn a_services_hard_limits_hold_across_a_reload_and_a_restart_and_then_go_back() {
    fs::write("/etc/systemd/system/app.service", "[Service]\nExecStart=/bin/sleep 1000\nMemoryMax=300M\n").unwrap();
    shell("systemctl start app");
    let app = cgroup_of("app.service");
    let limits = rule("system.slice/app.service", "cpu.request = 0.2; cpu.limit = 0.5; memory.limit = '64MiB'");
    let installed = Installed::with(&limits);
    eventually(PATIENCE, "systemd has the limits", || property("app", "CPUQuotaPerSecUSec") == "500ms");
    let assert_limited = || {
        assert!(app.quota() <= 0.5, "{}", app.read("cpu.max"));
        assert_eq!([app.read("memory.max"), app.read("cpu.weight")], ["67108864", "20"]);
    };
    // With no agent to repair anything, whatever holds is systemd's doing.
    shell("systemctl stop cgflex");
    for action in ["daemon-reload", "restart app"] {
        shell(&format!("systemctl {action}"));
        assert_limited();
    }
    shell("systemctl start cgflex; systemctl restart app; systemctl daemon-reload");
    assert_limited();

    let assert_restored = || {
        shell("systemctl daemon-reload");
        assert_eq!([app.read("memory.max"), property("app", "CPUQuotaPerSecUSec")], ["314572800", "infinity"]);
        assert_eq!(property("app", "DropInPaths"), "");
    };
    installed.reload(NO_RULES);
    eventually(PATIENCE, "the journal is empty", || fs::read_dir("/run/cgflex/journal").unwrap().count() == 0);
    assert_restored();

    installed.reload(&limits);
    eventually(PATIENCE, "systemd has the limits again", || property("app", "MemoryMax") == "67108864");
    shell("systemctl stop app");
    drop(installed);
    shell("systemctl start app");
    assert_restored();
    shell("systemctl stop app");
}

#[test]
fn loans_and_weights_go_back_when_the_agent_dies_and_stays_down() {
    shell(&format!("systemd-run --unit=hog {}; systemd-run --unit=api sleep 1000", spin(1)));
    let hog = cgroup_of("hog.service");
    let _installed = Installed::with(
        &(rule("system.slice/hog.service", "cpu.request = 0.2; cpu.limit = 0.9")
            + &rule("system.slice/api.service", "cpu.request = 0.5")),
    );
    hog.wait_for("cpu.idle", "1");
    shell("systemctl daemon-reload");
    hog.wait_for("cpu.idle", "1");
    assert_eq!(property("hog", "CPUWeight"), "20", "systemd is told only the full weight");

    // With a bad config, and no good one to stand in, the unit cannot come back.
    shell(&format!("echo nonsense >{CONFIG}; rm /run/cgflex/config-*"));
    hog.wait_for("cpu.max", "90000 100000");
    shell("systemctl kill --signal=KILL cgflex");
    eventually(PATIENCE, "the unit stays down", || property("cgflex", "ActiveState") == "failed");
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], ["20", "90000 100000"]);
    shell("systemctl stop hog api; systemctl reset-failed");
}

#[test]
fn the_example_config_works_under_the_packaged_unit_and_exec_warns_a_service() {
    let [api, batch] = ["apps/api", "batch"].map(Cgroup::at);
    let installed = Installed::with(include_str!("../../../agent/packaging/example.toml"));
    api.wait_for("memory.max", "1073741824");
    batch.wait_for("cpu.idle", "1");
    eventually(PATIENCE, "both are enforced", || installed.metrics().sum("enforced", &[]) == 2.0);

    let said = shell("systemd-run --unit=wrapped --wait --pipe --quiet cgflex exec --group api true 2>&1");
    assert!(said.contains("leaves wrapped.service") && said.contains(r#""/system.slice/wrapped.service""#), "{said}");

    // A restart that catches the file empty lifts nothing either.
    fs::write(CONFIG, "").unwrap();
    shell("systemctl restart cgflex");
    assert_eq!(api.read("memory.max"), "1073741824");
}

#[test]
fn work_is_revocable_under_a_systemd_that_has_no_idle_weight() {
    let switch = |mount: &str| shell(&format!("{mount} /lib/systemd/systemd; systemctl daemon-reexec; sleep 2"));
    switch("mount --bind /lib/systemd/systemd-247");
    assert!(shell("systemctl show --value --property=Version").starts_with("247"));
    shell("systemd-run --unit=old sleep 1000");
    let old = cgroup_of("old.service");
    let installed = Installed::with(&rule(old.path(), "cpu.revocable = true; memory.limit = '64MiB'"));
    eventually(PATIENCE, "systemd has the other limit", || property("old", "MemoryMax") == "67108864");
    shell("systemctl daemon-reload");
    assert_eq!([old.read("cpu.idle"), old.read("memory.max")], ["1", "67108864"]);
    drop(installed);
    assert_eq!([old.read("cpu.idle"), old.read("memory.max")], ["0", "max"]);
    shell("systemctl stop old");
    switch("umount -l");
}
