//! A unit's limits for the disk and for tasks, which systemd keeps by path.

use super::{other_writers::write_unit, *};
use crate::disks::{limits, mirror, wait_for_limits};

const LIMITED: &str = "wbps=2097152";

fn keys(device: &str) -> String {
    format!("io.device = '{device}'; io.write_limit = '2MiB/s'; tasks.limit = 50")
}

#[track_caller]
fn wait_until_told(unit: &str) {
    let told = || shell(&format!("systemctl show --value --property=IOWriteBandwidthMax,TasksMax {unit}"));
    let is_told = within(PATIENCE, || {
        let told = told();
        told.contains(" 2097152") && told.lines().any(|line| line == "50")
    });
    assert!(is_told, "systemd has only {:?} for {unit}", told());
}

fn drop_rules(installed: &Installed) {
    installed.reload(NO_RULES);
    eventually(PATIENCE, "the journal is empty", || fs::read_dir("/run/cgflex/journal").unwrap().count() == 0);
}

#[test]
fn limits_hold_with_no_agent_and_then_each_unit_has_its_own_again() {
    let disks @ [data, other, third] = &["data", "other", "third"].map(|name| SlowDisk::new(name, Speed::INSTANT));
    let _mirror = mirror([other, third]);
    let (folder, device) = (data.mount(Filesystem::Ext4).display().to_string(), data.device());
    shell(&format!("mkdir -p /dev/disk/by-id /home/db; ln -sf {device} /dev/disk/by-id/data"));
    shell(&format!("mount --bind {folder} /home/db"));
    let cases = [
        ("plain", "/home/db", String::new(), [LIMITED, "", ""]),
        ("spelled", "/dev/disk/by-id/data", format!("IOWriteBandwidthMax={folder} 9M\nTasksMax=70"), [LIMITED, "", ""]),
        ("elsewhere", &folder, format!("IOWriteBandwidthMax={} 7M", other.device()), [LIMITED, "wbps=7000000", ""]),
        ("reading", &device, format!("IOReadIOPSMax={folder} 800"), ["wbps=2097152 riops=800", "", ""]),
        // systemd limits the mirror itself, which says nothing of the disks below.
        ("mirrored", "/dev/md0", "IOWriteBandwidthMax=/dev/md0 6M".into(), ["", LIMITED, LIMITED]),
    ];
    cases.iter().for_each(|(name, _, own, _)| write_unit(&format!("{name}.service"), own));
    let units = cases.each_ref().map(|(name, ..)| *name).join(" ");
    shell(&format!("systemctl start {units}"));
    let groups = cases.each_ref().map(|(name, ..)| cgroup_of(&format!("{name}.service")));
    let of_disks = || groups.map(|group| disks.each_ref().map(|disk| limits(group, &disk.numbers())));
    let tasks = || groups.map(|group| group.read("pids.max"));
    let own = (of_disks(), tasks());
    assert_eq!(own.0[1][0], "wbps=9000000");

    let rules = groups.iter().zip(&cases).map(|(group, (_, device, ..))| rule(group.path(), &keys(device)));
    let installed = Installed::with(&rules.collect::<String>());
    cases.iter().for_each(|(name, ..)| wait_until_told(name));
    assert_eq!(installed.metrics().sum("enforced", &[]), 5.0);
    for action in ["stop cgflex", "daemon-reload", &format!("restart {units}")] {
        shell(&format!("systemctl {action}"));
        assert_eq!(of_disks(), cases.each_ref().map(|(.., limited)| *limited), "after {action}");
        assert_eq!(tasks(), ["50"; 5], "after {action}");
    }

    shell("systemctl start cgflex");
    drop_rules(&installed);
    assert_eq!((of_disks(), tasks()), own);
    assert_eq!(shell("find /run/systemd/system.control -name '50-IO*' -o -name '50-Tasks*'"), "");
    shell(&format!("systemctl daemon-reload; systemctl restart {units}"));
    assert_eq!((of_disks(), tasks()), own);
    shell(&format!("systemctl stop {units}; umount /home/db"));
}

#[test]
fn an_operators_lower_property_stands_however_it_spells_the_disk() {
    let disk = SlowDisk::new("data", Speed::INSTANT);
    let (device, folder) = (disk.device(), disk.mount(Filesystem::Ext4).display().to_string());
    let names = ["same", "respelled", "lasting"];
    names.iter().for_each(|name| write_unit(&format!("{name}.service"), ""));
    shell("systemctl start same respelled lasting");
    let groups = names.map(|name| cgroup_of(&format!("{name}.service")));
    let installed = Installed::with(&groups.map(|group| rule(group.path(), &keys(&device))).concat());
    names.into_iter().for_each(wait_until_told);

    for (unit, path) in [("--runtime same", &device), ("--runtime respelled", &folder), ("lasting", &folder)] {
        shell(&format!("systemctl set-property {unit} 'IOWriteBandwidthMax={path} 1M' TasksMax=5"));
    }
    let assert_stand = |moment: &str| {
        groups.iter().for_each(|group| wait_for_limits(group, &disk, "wbps=1000000"));
        let stands = |it: &&Cgroup| [limits(it, &disk.numbers()), it.read("pids.max")] == ["wbps=1000000", "5"];
        holds_for(seconds(1), &format!("they stand {moment}"), || groups.iter().all(stands));
    };
    assert_stand("at once");
    shell("systemctl daemon-reload; systemctl restart same respelled lasting");
    assert_stand("after a restart");
    drop_rules(&installed);
    shell("systemctl daemon-reload");
    assert_stand("without the rule");
    shell("systemctl stop same respelled lasting; systemctl revert same respelled lasting");
}
