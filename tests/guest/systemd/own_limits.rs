//! A unit's own limits are neither lifted nor invented.

use super::{
    other_writers::{wait_for_memory_max, write_unit},
    *,
};

const KNOBS: [&str; 5] = ["cpu.max", "cpu.weight", "memory.low", "memory.high", "memory.max"];

#[test]
fn a_rule_for_other_keys_lifts_neither_the_old_memory_limit_nor_one_written_by_hand() {
    write_unit("legacy.service", "MemoryLimit=64M\n");
    write_unit("manual.service", "MemoryMax=1G\n");
    shell("systemctl start legacy manual");
    let groups @ [old, manual] = ["legacy.service", "manual.service"].map(cgroup_of);
    let installed = Installed::new();
    manual.write("memory.max", "64M");
    installed.reload(&groups.map(|it| rule(it.path(), "memory.request = '16MiB'; cpu.weight = 50")).concat());
    eventually(PATIENCE, "systemd is told", || {
        ["legacy", "manual"].map(|unit| property(unit, "CPUWeight")) == ["50"; 2]
    });
    let is_right = |group: &Cgroup| [group.read("memory.low"), group.read("memory.max")] == ["16777216", "67108864"];
    eventually(PATIENCE, "both have the rule's value and their own", || groups.iter().all(|it| is_right(it)));
    let watch = old.watch();
    shell("systemctl daemon-reload");
    eventually(PATIENCE, "the request is repaired", || is_right(old));
    assert!(watch.writes_to("memory.max").iter().all(|write| write.value == "67108864"), "{:?}", watch.writes());
    assert!(shell("cgflex status").contains("legacy.service has the old MemoryLimit="));
    drop(installed);
    assert_eq!(old.read("memory.max"), "67108864");
    shell("systemctl stop legacy manual");
}

/// systemd itself says what is right: each unit has a twin that no rule ever matches.
#[test]
fn without_its_rule_a_unit_has_what_systemd_makes_of_its_files() {
    let texts = [
        "MemoryMax=32MB\nCPUQuota=20\nCPUWeight=0\nMemoryHigh=64m\nMemoryLow=1Mi",
        "[Install]\nMemoryMax=32M\nCPUQuota=20%\n[Slice]\nCPUWeight=7",
        "CPUQuota=0.5%\nMemoryMax=1G 512M\nMemoryHigh=33.5%\nCPUWeight=010",
        "MemoryMax=300M\nMemoryMax=0\nCPUQuota=3%\nCPUQuotaPeriodSec=10ms\nCPUQuota=1.125%\nMemoryLow=1.5 M",
        "Environment=A=b \\\nMemoryMax=32M\n;MemoryHigh=32M\nMemoryLimit=200M\nCPUQuota=50%\nCPUQuotaPeriodSec=2",
        "",
    ];
    let write_all = |text_of: &dyn Fn(usize) -> &'static str| {
        for (index, kind) in (0..texts.len()).flat_map(|index| [(index, "ruled"), (index, "twin")]) {
            write_unit(&format!("{kind}-{index}.service"), text_of(index));
        }
    };
    // The last one loses its lines while the rule hides them.
    write_all(&|index| if texts[index].is_empty() { "MemoryMax=100M\nCPUQuota=30%" } else { texts[index] });
    let units = (0..texts.len()).map(|index| format!(" ruled-{index} twin-{index}")).collect::<String>();
    shell(&format!("systemctl start {units}"));
    let keys =
        "cpu.limit = 0.8; cpu.weight = 50; memory.request = '8MiB'; memory.high = '200MiB'; memory.limit = '256MiB'";
    let installed = Installed::with(&rule("system.slice/ruled-*", keys));
    (0..texts.len()).for_each(|index| wait_for_memory_max(&format!("ruled-{index}"), "268435456"));
    write_all(&|index| texts[index]);
    shell("systemctl daemon-reload");
    installed.reload(NO_RULES);
    eventually(PATIENCE, "the journal is empty", || fs::read_dir("/run/cgflex/journal").unwrap().count() == 0);
    for (index, text) in texts.iter().enumerate() {
        let [ruled, twin] =
            ["ruled", "twin"].map(|kind| KNOBS.map(|knob| cgroup_of(&format!("{kind}-{index}.service")).read(knob)));
        assert_eq!(ruled, twin, "{text}");
    }
    shell(&format!("systemctl stop {units}"));
}
