//! The package, with real systemd and Docker. These run in a Debian guest of their own.

use std::{fs, path::Path, process::Command, sync::Once};

use cgflex_tests::*;

const CONFIG: &str = "/etc/cgflex/config.toml";
const PORT: u16 = 9753;

#[track_caller]
fn shell(script: &str) -> String {
    require_guest();
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "`{script}` failed: {stdout}{stderr}");
    stdout.trim().to_owned()
}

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

    installed.reload("");
    let stopped = property("cgflex", "MainPID");
    shell(&format!("kill -STOP {stopped}"));
    eventually(seconds(60), "the watchdog restarts it", || {
        ![stopped.as_str(), "0"].contains(&property("cgflex", "MainPID").as_str())
            && property("cgflex", "ActiveState") == "active"
    });
}

#[test]
fn a_container_borrows_follows_docker_update_and_ends_at_dockers_value() {
    static IMAGE: Once = Once::new();
    IMAGE.call_once(|| _ = shell("systemctl start docker; tar -C /bin -c busybox | docker import - spin"));
    let installed = Installed::with(&rule("system.slice/docker-*.scope", "cpu.request = 'inherit'; cpu.relax = 3"));
    let id = shell("docker run -d --name web --network none --cpus 0.3 spin /busybox sh -c 'while :; do :; done'");
    let container = cgroup_of(&format!("docker-{id}.scope"));
    container.assert_uses(0.9);

    // The first is just what the loan stood at.
    for cores in [0.9, 0.2] {
        shell(&format!("docker update --cpus {cores} web"));
        eventually(PATIENCE, "the new request is adopted", || {
            installed.metrics().value("cpu_request_cores", &[]) == cores
        });
    }
    container.assert_uses(0.6);
    shell("systemctl daemon-reload; systemctl restart cgflex");
    assert_eq!(installed.metrics().value("cpu_request_cores", &[]), 0.2);
    shell("systemctl stop cgflex");
    assert_eq!(container.read("cpu.max"), "20000 100000");
    shell("docker rm -f web; systemctl stop docker.socket docker containerd");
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
    installed.reload("");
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
    shell("systemd-run --unit=hog sh -c 'while :; do :; done'; systemd-run --unit=api sleep 1000");
    let hog = cgroup_of("hog.service");
    let _installed = Installed::with(
        &(rule("system.slice/hog.service", "cpu.request = 0.2; cpu.limit = 0.9")
            + &rule("system.slice/api.service", "cpu.request = 0.5")),
    );
    hog.wait_for("cpu.weight", "2");
    assert_eq!(property("hog", "CPUWeight"), "20", "systemd is told only the full weight");

    // With a bad config the unit cannot come back.
    fs::write(CONFIG, "nonsense").unwrap();
    hog.wait_for("cpu.max", "90000 100000");
    shell("systemctl kill --signal=KILL cgflex");
    eventually(PATIENCE, "the unit stays down", || property("cgflex", "ActiveState") == "failed");
    assert_eq!([hog.read("cpu.weight"), hog.read("cpu.max")], ["20", "20000 100000"]);
    shell("systemctl stop hog api; systemctl reset-failed");
}
