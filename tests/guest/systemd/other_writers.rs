//! Operators and unit files that set the same limits as cgflex.

use super::*;

const LIMITS: &str = "cpu.request = 0.2; cpu.limit = 0.8; memory.limit = '256MiB'";

pub fn write_unit(name: &str, settings: &str) {
    fs::write(format!("/etc/systemd/system/{name}"), format!("[Service]\nExecStart=/bin/sleep 1000\n{settings}"))
        .unwrap();
}

pub fn wait_for_memory_max(unit: &str, value: &str) {
    eventually(PATIENCE, &format!("systemd has {value} for {unit}"), || property(unit, "MemoryMax") == value);
}

#[test]
fn a_lower_property_or_override_stands_and_is_reported_where_it_does_not() {
    ["set.service", "edited.service", "enforced.service"].iter().for_each(|name| write_unit(name, ""));
    shell("systemctl start set edited enforced");
    let [set, edited, enforced] = ["set.service", "edited.service", "enforced.service"].map(cgroup_of);
    let yielding = [set, edited].map(|it| rule(it.path(), LIMITS)).concat();
    let installed =
        Installed::with(&(yielding + &rule(enforced.path(), &format!("{LIMITS}; on_conflict = 'enforce'"))));
    ["set", "edited", "enforced"].iter().for_each(|unit| wait_for_memory_max(unit, "268435456"));

    shell(
        "systemctl set-property set MemoryMax=64M; systemctl set-property --runtime set CPUQuota=20%
         cd /etc/systemd/system; mkdir edited.service.d enforced.service.d
         printf '[Service]\\nMemoryMax=64M\\n' | tee edited.service.d/override.conf >enforced.service.d/override.conf
         systemctl daemon-reload",
    );
    let warning = "enforced.service.d/override.conf sets memory.max to 67108864, which replaces the rule's for a \
                   moment at each daemon-reload, and can kill then";
    eventually(PATIENCE, "the override is reported", || shell("cgflex status").contains(warning));
    enforced.wait_for("memory.max", "268435456");
    let stand = || [set, edited].map(|it| it.read("memory.max")) == ["67108864"; 2] && set.quota() == 0.2;
    holds_for(seconds(1), "the lower limits stand", stand);
    shell("systemctl restart set edited");
    holds_for(seconds(2), "they stand after a restart", stand);

    shell("systemctl set-property --runtime set CPUQuota=");
    set.wait_for("cpu.max", "80000 100000");
    drop(installed);
    shell("systemctl daemon-reload");
    assert_eq!(
        [set, edited, enforced].map(|it| (it.read("memory.max"), it.quota())),
        [(); 3].map(|()| ("67108864".into(), f64::INFINITY))
    );
    shell("systemctl stop set edited enforced");
}

#[test]
fn without_its_rule_a_unit_has_what_its_files_say_now_and_no_drop_in_of_ours() {
    write_unit("changed.service", "");
    shell("systemctl start changed; systemd-run --unit=transient -p MemoryMax=500M sleep 1000");
    let [changed, transient] = ["changed.service", "transient.service"].map(cgroup_of);
    let installed = Installed::with(&(rule(changed.path(), LIMITS) + &rule(transient.path(), LIMITS)));
    ["changed", "transient"].iter().for_each(|unit| wait_for_memory_max(unit, "268435456"));
    write_unit("changed.service", "MemoryMax=300M\nCPUQuota=150%");
    shell("systemctl daemon-reload");

    installed.reload(NO_RULES);
    wait_for_memory_max("changed", "314572800");
    eventually(PATIENCE, "the journal is empty", || fs::read_dir("/run/cgflex/journal").unwrap().count() == 0);
    assert_eq!([changed.read("cpu.max"), transient.read("memory.max")], ["150000 100000", "524288000"]);
    assert_eq!(shell("find /run/systemd -name changed.service.d -o -name transient.service.d"), "");
    shell("systemctl stop changed transient");
}
