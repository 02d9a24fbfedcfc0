//! Restarts and upgrades of the package, under load and with a bad config.

use super::*;

#[test]
fn a_restart_or_an_upgrade_closes_no_loan_and_a_typo_keeps_no_agent_down() {
    shell(&format!("systemd-run --unit=web -p CPUQuota=30% sleep 1000; systemd-run --unit=hog {}", spin(1)));
    let [web, hog] = ["web.service", "hog.service"].map(cgroup_of);
    let config = rule(web.path(), "cpu.request = 'inherit'; cpu.relax = 3")
        + &rule(hog.path(), "cpu.request = 0.1; cpu.limit = 0.9");
    let installed = Installed::with(&config);
    hog.wait_for("cpu.idle", "1");
    let stops = || shell("journalctl --sync; journalctl -u cgflex").matches("every weight is its own again").count();
    let earlier_stops = stops();
    for (command, reloads_systemd) in [
        ("systemctl restart cgflex", false),
        ("dpkg -i /cgflex.deb", false),
        ("echo >>/usr/lib/systemd/system/cgflex.service; dpkg -i /cgflex.deb", true),
    ] {
        let (before, watch, of_hog) = (property("cgflex", "MainPID"), web.watch(), hog.watch());
        shell(command);
        assert!(property("cgflex", "MainPID") != before && property("cgflex", "NeedDaemonReload") == "no");
        assert_eq!(installed.metrics().value("cpu_hungry", &[("cgroup", hog.path())]), 1.0);
        web.wait_for("cpu.max", "89999 100000");
        // While it runs, dpkg is a second hog, with which the first may rightly share by weight.
        let is_hog_left_alone =
            || if command.contains("dpkg") { of_hog.writes_to("cpu.max").is_empty() } else { of_hog.is_untuned() };
        holds_for(seconds(1), "nothing is written", || reloads_systemd || (watch.is_untuned() && is_hog_left_alone()));
        assert_eq!(stops(), earlier_stops, "{command} gave the weights back");
        hog.wait_for("cpu.idle", "1");
        // systemd itself writes the owner's quota at a daemon-reload, and the running agent raises it again.
        let cuts = watch
            .writes_to("cpu.max")
            .windows(2)
            .filter(|it| it[0].value != "89999 100000")
            .map(|it| it[1].at - it[0].at)
            .max();
        assert!(cuts.is_none_or(|longest| longest < millis(500)), "{command}: {cuts:?}");
    }

    fs::write(CONFIG, config + "cpu.limt = 1").unwrap();
    let before = property("cgflex", "MainPID");
    assert!(shell("dpkg -i /cgflex.deb 2>&1").contains("the old agent keeps running"));
    assert_eq!(property("cgflex", "MainPID"), before);
    shell("systemctl kill --signal=KILL cgflex");
    eventually(PATIENCE, "it is back, and says on what", || {
        property("cgflex", "StatusText").contains("the last good one")
    });
    web.wait_for("cpu.max", "89999 100000");

    shell("systemctl stop cgflex");
    assert_eq!((web.quota(), hog.quota(), hog.weight(), stops()), (0.3, 0.9, 10, earlier_stops + 1));
    shell("systemctl stop web hog");
}
