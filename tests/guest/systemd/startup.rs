//! The start-up loan, which ends when systemd or Docker says that the workload is ready.

use cgflex_tests::*;

use super::{Installed, cgroup_of, property};

#[test]
fn a_service_has_it_at_every_start_until_it_notifies() {
    let installed = Installed::with(&rule("system.slice/slow.service", "cpu.limit = 0.3; cpu.startup_limit = 1.5"));
    let script = "until [ -e /tmp/warm ]; do sleep 0.3; done; systemd-notify --ready; exec sleep 1000";
    shell(&format!("systemd-run --no-block --unit=slow -p Type=notify -p NotifyAccess=all sh -c '{script}'"));
    let has = |quota: &str| cgroup_of("slow.service").try_read("cpu.max").is_ok_and(|it| it.starts_with(quota));
    for _ in 0..2 {
        eventually(PATIENCE, "the loan opens", || has("150000 "));
        eventually(PATIENCE, "systemd has the ordinary limit", || property("slow", "CPUQuotaPerSecUSec") == "300ms");
        eventually(seconds(3), "the loan outlasts that", || !within(seconds(2), || !has("150000 ")));
        shell("touch /tmp/warm");
        eventually(seconds(5), "it closes", || has("30000 "));
        shell("rm /tmp/warm; systemctl restart --no-block slow");
    }
    assert!(installed.metrics().all("lowered_by_others", &[]).is_empty());
    shell("systemctl stop slow");
}

#[test]
fn a_container_has_it_until_it_is_healthy() {
    shell("systemctl start docker; docker load -i /busybox.tar");
    let _installed = Installed::with(
        "[[group]]\nname = 'slow'\ncontainer.name = 'slow'\ncpu.startup_limit = 1.5\ncpu.startup_for = '5m'",
    );
    // The check is run by a shell at this path, which the image lacks.
    let check = "-v /bin/busybox:/bin/sh:ro -v /tmp:/tmp:ro --health-interval 1s --health-cmd '[ -e /tmp/healthy ]'";
    let id = shell(&format!("docker run -d --name slow --network none --cpus 0.3 {check} localhost/busybox:1"));
    let container = cgroup_of(&format!("docker-{id}.scope"));
    container.wait_for("cpu.max", "149999 100000");
    shell("touch /tmp/healthy");
    container.wait_for("cpu.max", "30000 100000");
    shell("docker rm -f slow; rm /tmp/healthy");
}
