//! A container that borrows, beside a hog, while the packaged agent is restarted or upgraded.

use std::{fs, path::Path, thread::sleep};

use super::{Figure, stats::percentile};
use crate::{Load, arrivals, millis, rule, seconds, shell};

const CONTAINER: &str = "[[group]]\nname = 'web'\ncontainer.name = 'web'\ncpu.request = 'inherit'\ncpu.relax = 3\n";

/// It shows what dpkg's own use of the CPU costs the service.
const UPGRADE_WITHOUT_RESTART: &str = "cd /usr/sbin; printf '#!/bin/sh\\nexit 101' >policy-rc.d; chmod +x policy-rc.d
    dpkg -i /cgflex.deb; rm policy-rc.d";
const REQUESTS_A_SECOND: f64 = 100.0;

/// The words that run a load from a file, with its report in `/tmp/NAME.out`.
fn command(name: &str, load: Load) -> String {
    let order = serde_json::to_string(&(load, None::<&Path>)).expect("plain data");
    fs::write(format!("/tmp/{name}"), format!("{order}\ngo\n")).expect("a writable /tmp");
    format!("sh -c 'exec /usr/local/bin/workload </tmp/{name} >/tmp/{name}.out'")
}

/// Each phase has the same arrivals, and its command comes after the first second.
pub fn measure(phase_seconds: u64) -> Vec<(Figure, f64)> {
    shell("systemctl start docker; docker load -i /busybox.tar; dpkg -i /cgflex.deb");
    let hog = rule("system.slice/hog.service", "cpu.request = 0.1; cpu.limit = 'max'; cpu.weight = 100");
    fs::write("/etc/cgflex/conf.d/bench.toml", hog + CONTAINER).expect("a writable /etc");
    let volumes = "-v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /tmp:/tmp";
    shell(&format!(
        "systemctl reload cgflex; docker run -d --name web --network none --cpus 0.3 {volumes} localhost/busybox:1"
    ));
    shell(&format!("systemd-run --unit=hog {}", command("hog", Load::Spin { threads: 4 })));
    let p95_across = |disturbance: &str| {
        let arrivals = arrivals::poisson(REQUESTS_A_SECOND, phase_seconds as f64, 1);
        let service = command("web", Load::Service { threads: 4, work: millis(5), arrivals });
        fs::write("/tmp/web.out", "").expect("a writable /tmp");
        let report = || fs::read_to_string("/tmp/web.out").unwrap_or_default();
        shell(&format!("docker exec -d web {service}"));
        crate::eventually(crate::PATIENCE, "the service starts", || report().contains("started"));
        sleep(seconds(1));
        shell(disturbance);
        crate::eventually(3 * crate::PATIENCE, "the service ends", || report().ends_with("]\n"));
        let latencies: Vec<f64> = serde_json::from_str(report().lines().last().unwrap_or_default()).expect("a report");
        1e3 * percentile(&latencies, 95.0)
    };
    // The agent learns both habits first.
    p95_across("true");
    let phases = [
        (Figure::P95, "true"),
        (Figure::P95Restart, "systemctl restart cgflex"),
        (Figure::P95Upgrade, "dpkg -i /cgflex.deb"),
        (Figure::P95Unpacking, UPGRADE_WITHOUT_RESTART),
    ];
    let figures = phases.map(|(figure, disturbance)| (figure, p95_across(disturbance))).into();
    shell("systemctl stop hog; docker rm -f web; rm /etc/cgflex/conf.d/bench.toml; dpkg --purge cgflex");
    figures
}
