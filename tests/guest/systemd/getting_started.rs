//! The getting-started page, followed to the letter with PostgreSQL beside a runaway.

use std::{fs, process::Command};

use cgflex_tests::*;

use super::{Installed, cgroup_of, property, spin};

const PAGE: &str = include_str!("../../../docs/getting-started.md");
/// The guest has no compiler, and its only user is root.
const STAND_INS: &str = "cargo() { mkdir -p target/package; cp /cgflex.deb target/package/cgflex_0_amd64.deb; }
    sudo() { \"$@\"; }; cd /tmp";
const CLIENT: &str = "echo 'SELECT count(*) FROM generate_series(1, 3000)' >/tmp/query.sql
    systemd-run --unit=run-client --uid=postgres pgbench --no-vacuum --file=/tmp/query.sql --rate=15 --time=600 postgres";

fn follow(heading: &str) -> (Vec<i32>, String) {
    follow_in(PAGE, heading)
}

/// Runs the commands under a heading, and gives their exit statuses and all that they printed.
pub(super) fn follow_in(page: &str, heading: &str) -> (Vec<i32>, String) {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect("that heading");
    let blocks = section.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut printed = String::new();
    let codes = blocks.flat_map(str::lines).map(|line| {
        let output = Command::new("sh").args(["-c", &format!("{STAND_INS}\n{line} 2>&1")]).output().unwrap();
        printed += &format!("$ {line}\n{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
        output.status.code().unwrap()
    });
    let codes = codes.collect();
    println!("{printed}");
    (codes, printed)
}

#[test]
fn the_page_leads_from_installing_to_a_protected_database_through_an_incident_and_back() {
    shell(&format!("systemctl start postgresql; systemd-run --unit=batch {}", spin(4)));
    let (unit, installed) = (shell("ls /sys/fs/cgroup/system.slice/system-postgresql.slice | grep service"), Installed);
    let [database, runaway] = [format!("system-postgresql.slice/{unit}").as_str(), "batch.service"].map(cgroup_of);
    assert_eq!(follow("1.").0, [0; 3]);
    shell(CLIENT);

    let (file, first_rule) = ("/etc/cgflex/conf.d/db.toml", PAGE.split("```toml\n").nth(1).unwrap());
    fs::write(file, first_rule.split("```").next().unwrap()).unwrap();
    assert_eq!(follow("2.").0, [0]);
    let slice = cgroup_of("system-postgresql.slice");
    let comes_first = || slice.try_read("cpu.weight").is_ok_and(|weight| weight.trim() == "1900");
    eventually(PATIENCE, "the database comes first", comes_first);
    shell("systemctl daemon-reload");
    eventually(PATIENCE, "it does so again", comes_first);
    // The rest of the page is for a host with no such rule.
    shell(&format!("rm {file}; systemctl reload cgflex"));
    eventually(PATIENCE, "it has its own weight back", || !comes_first());

    eventually(PATIENCE, "the runaway is named", || {
        follow("3.").1.contains("a hungry neighbour, /system.slice/batch.service")
    });
    eventually(4 * PATIENCE, "it has seen enough", || cgflex(&["recommend"]).stdout.contains("name = \"postgresql@"));
    shell("systemctl restart cgflex");
    assert_eq!(follow("4.").0, [0, 1, 0, 0], "only diff has something to report");
    let config = fs::read_to_string("/etc/cgflex/config.toml").unwrap();
    assert!(config.contains("batch was always hungry") && config.contains("include = "), "{config}");

    eventually(PATIENCE, "the runaway gives way", || runaway.weight() <= 10);
    let metrics = installed.metrics();
    let ruled = Vec::from_iter(metrics.all("enforced", &[]).iter().map(|it| it.labels["cgroup"].as_str()));
    let workloads = [runaway.path(), "/system.slice/guest-command.service", database.path()];
    let is_meant = |path: &&str| workloads.contains(path) || [slice.path(), "/system.slice"].contains(path);
    assert!(ruled.contains(&database.path()) && ruled.iter().all(is_meant), "{ruled:?}");
    assert!(metrics.all("cpu_limit_cores", &[]).is_empty(), "{config}");
    eventually(PATIENCE, "the database is protected", || {
        shell("cgflex explain postgresql@15-main").contains("It is protected")
    });
    let (codes, printed) = follow("4.");
    assert!(codes == [0; 4] && printed.contains("A reload would change nothing."), "{printed}");

    assert_eq!(follow("In an incident").0, [0]);
    eventually(PATIENCE, "systemd has the hold", || property("batch", "CPUQuotaPerSecUSec") == "200ms");
    shell("systemctl kill --signal=KILL cgflex; systemctl daemon-reload; systemctl start cgflex");
    assert_eq!(runaway.quota(), 0.2);

    assert_eq!(follow("Undoing it").0, [0; 2]);
    shell("systemctl daemon-reload");
    assert_eq!([property("batch", "DropInPaths"), property(&unit, "DropInPaths")], ["", ""]);
    assert!(runaway.try_read("cpu.max").ok().is_none_or(|quota| quota.trim() == "max 100000"));
    shell(&format!("systemctl stop batch run-client {unit}"));
}
