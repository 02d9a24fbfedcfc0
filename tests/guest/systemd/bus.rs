//! The agent's connection to systemd.

use super::*;

#[test]
fn one_connection_outlasts_a_reexec_and_another_is_made_after_the_bus_restarts() {
    shell("systemd-run --unit=told sleep 1000");
    let installed = Installed::new();
    // Gives the names that the bus has given to the agent's connections.
    let tell = |mebibytes: u64| {
        installed.reload(&rule("system.slice/told.service", &format!("memory.limit = '{mebibytes}MiB'")));
        eventually(PATIENCE, "systemd has the limit", || {
            property("told", "MemoryMax") == (mebibytes * MIB).to_string()
        });
        let names = shell("busctl list --unique --no-legend | awk '$3 == \"cgflex\" { print $1 }'");
        assert_eq!(names.lines().count(), 1, "{names}");
        names
    };
    let (agent, connection) = (property("cgflex", "MainPID"), tell(64));
    shell("systemctl daemon-reexec");
    assert_eq!(tell(65), connection);
    shell("systemctl restart dbus");
    tell(66);
    assert_eq!(property("cgflex", "MainPID"), agent);
    drop(installed);
    shell("systemctl stop told");
}

#[test]
fn the_limits_that_a_scope_was_made_with_are_no_operators_while_systemd_is_slow_to_hear_ours() {
    // Runtimes set limits in both ways.
    shell("systemd-run --scope --unit=made -p MemoryMax=64M setsid -f sleep 1000 >/dev/null 2>&1");
    shell("systemctl set-property --runtime made.scope CPUQuota=30%");
    let (scope, installed, bus) = (cgroup_of("made.scope"), Installed::new(), property("dbus", "MainPID"));
    let limits = || [scope.read("cpu.max"), scope.read("memory.max")];
    let are_the_rules = || limits() == ["100000 100000", "134217728"];
    shell(&format!("kill -STOP {bus}"));
    installed.reload(&rule(scope.path(), "cpu.request = 0.3; cpu.limit = 1; memory.limit = '128MiB'"));
    let is_lent = within(PATIENCE, are_the_rules);
    // systemd writes what it still has.
    shell("systemctl set-property --runtime made.scope TasksMax=100");
    let is_repaired = within(PATIENCE, are_the_rules);
    shell(&format!("kill -CONT {bus}"));
    assert!(is_lent && is_repaired, "{is_lent} and {is_repaired}: {:?}", limits());

    eventually(3 * PATIENCE, "systemd has heard", || property("made.scope", "CPUQuotaPerSecUSec") == "1s");
    std::thread::sleep(seconds(1));
    shell("systemctl set-property --runtime made.scope CPUQuota=30%");
    holds_for(seconds(2), "now it is an operator's", || scope.quota() == 0.3);
    drop(installed);
    assert_eq!(limits(), ["30000 100000", "67108864"]);
    shell("systemctl stop made.scope");
}
