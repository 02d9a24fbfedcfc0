//! The page "Protect a database", followed to the letter with PostgreSQL beside a backup.

use std::fs;

use cgflex_tests::*;

use super::{Installed, cgroup_of, getting_started::follow_in, property};

const PAGE: &str = include_str!("../../../docs/protect-a-database.md");
const WAL: &str = "/var/lib/postgresql/15/main/pg_wal";
const CLIENT: &str = "su postgres -c 'cd /; psql -c \"CREATE TABLE orders (id int)\"'
    echo 'INSERT INTO orders VALUES (1)' >/tmp/order.sql
    systemd-run --unit=run-client --uid=postgres pgbench --no-vacuum --file=/tmp/order.sql --rate=10 --time=600 postgres";

fn follow(heading: &str) -> (Vec<i32>, String) {
    follow_in(PAGE, heading)
}

#[test]
fn the_page_leads_from_a_slow_commit_to_a_backup_that_gives_way_and_back() {
    let disk = SlowDisk::new("data", Speed::SLOW);
    let folder = disk.mount(Filesystem::Ext4).display().to_string();
    shell(&format!("systemctl stop postgresql@15-main; mv {WAL} {folder}/wal; ln -s {folder}/wal {WAL}; sync"));
    shell("systemctl start postgresql@15-main");
    let _installed = Installed::new();
    shell(CLIENT);
    let copy = format!("dd if=/dev/zero of={folder}/backup bs=8M count=8 oflag=direct conv=notrunc status=none");
    shell(&format!("systemd-run --unit=backup sh -c 'while :; do {copy}; done'"));
    let [slice, backup] = ["system-postgresql.slice", "backup.service"].map(cgroup_of);
    let limit = || {
        let limits = backup.try_read("io.max").unwrap_or_default();
        limits.split_whitespace().find_map(|field| field.strip_prefix("wbps=")?.parse::<u64>().ok())
    };

    let shown = PAGE.split("```text\n").nth(1).and_then(|text| text.split(':').next()).unwrap();
    eventually(2 * PATIENCE, "the backup is named", || follow("1.").1.contains(shown));
    assert_eq!(limit(), None, "it only observes");

    let rule = PAGE.split("```toml\n").nth(1).and_then(|text| text.split("```").next()).unwrap();
    fs::write("/etc/cgflex/conf.d/db.toml", rule).unwrap();
    assert_eq!(follow("2.").0, [0; 2]);
    let is_protected = || slice.read("memory.low") != "0" && limit().is_some();
    eventually(PATIENCE, "the database is protected", is_protected);
    shell("systemctl daemon-reload");
    eventually(PATIENCE, "it still is", is_protected);
    eventually(PATIENCE, "the cut is explained", || {
        let (codes, printed) = follow("3.");
        codes == [0; 2] && printed.contains("It is protected") && printed.contains("behind others on the full disk")
    });

    assert_eq!(follow("In an incident").0, [0]);
    eventually(PATIENCE, "it is held", || limit() == Some(MIB));

    assert_eq!(follow("Undoing it").0, [0; 3]);
    eventually(PATIENCE, "every value is back", || limit().is_none() && slice.read("memory.low") == "0");
    shell("systemctl daemon-reload");
    assert_eq!((limit(), property("backup", "DropInPaths")), (None, String::new()));
    shell(&format!("systemctl stop backup run-client postgresql@15-main; rm {WAL}; mv {folder}/wal {WAL}"));
}
