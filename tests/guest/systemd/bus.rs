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
