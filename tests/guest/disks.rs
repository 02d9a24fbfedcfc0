//! Hard limits for the disk and for tasks.

use std::{fs, os::unix::fs::FileExt, path::Path, time::Instant};

use cgflex_tests::*;

const WRITE_LIMIT: &str = "io.write_limit = '2MiB/s'";
const LIMITED: &str = "wbps=2097152";

/// The fields of `io.max` that are set for the disk with these numbers.
pub fn limits(group: &Cgroup, numbers: &str) -> String {
    let text = group.try_read("io.max").unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(&format!("{numbers} "))).unwrap_or_default();
    Vec::from_iter(line.split(' ').filter(|field| !field.ends_with("=max"))).join(" ")
}

#[track_caller]
pub fn wait_for_limits(group: &Cgroup, disk: &SlowDisk, expected: &str) {
    let numbers = disk.numbers();
    _ = within(PATIENCE, || limits(group, &numbers) == expected);
    assert_eq!(limits(group, &numbers), expected, "{} on {}", group.path(), disk.device());
}

fn plug(name: &str) -> SlowDisk {
    SlowDisk::new(name, Speed::INSTANT)
}

fn set_by_hand(group: &Cgroup, disk: &SlowDisk, fields: &str) {
    group.write("io.max", format!("{} {fields}", disk.numbers()));
}

#[track_caller]
fn give(agent: &Agent, order: &str) -> String {
    let outcome = agent.command(order);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout + &outcome.stderr
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "{phrase:?} is not in {text}"));
}

#[track_caller]
fn wait_until_enforced(agent: &Agent, group: &Cgroup, is_enforced: bool) {
    agent.wait_for_metric("enforced", &[("cgroup", group.path())], |flag| flag == f64::from(is_enforced));
}

/// Two MiB take a second under [`WRITE_LIMIT`], less the tenth that the kernel grants at once.
#[track_caller]
fn assert_binds(group: &Cgroup, file: &str) {
    let (mut write, start) = (group.command("dd"), Instant::now());
    let output = write.args(["if=/dev/zero", &format!("of={file}"), "bs=64k", "count=32", "oflag=direct"]).output();
    let (output, span) = (output.unwrap(), start.elapsed().as_secs_f64());
    assert!(output.status.success() && (0.8..1.5).contains(&span), "{file} took {span:.2} s: {output:?}");
}

fn journalled(agent: &Agent) -> String {
    let files = fs::read_dir(agent.state_dir().join("journal")).unwrap();
    files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()).collect()
}

#[test]
fn every_key_reaches_its_knob_binds_is_repaired_and_goes_back() {
    let ([disk, other], group) = (["data", "other"].map(plug), Cgroup::create_bare("jobs/backup"));
    let _parent = Cgroup::at("jobs");
    let kept = format!("io.device = '{}'; {WRITE_LIMIT}", disk.device());
    let all = format!("{kept}; io.read_limit = '8M'; io.read_iops = 300; io.write_iops = 200; tasks.limit = 3");
    let every_limit = "rbps=8388608 wbps=2097152 riops=300 wiops=200";
    let mut agent = Agent::start(&rule("jobs/backup", &all));
    assert_eq!([limits(&group, &disk.numbers()), limits(&group, &other.numbers())], [every_limit, ""]);
    assert_says(&give(&agent, "check"), &[&format!("{} {LIMITED}", disk.numbers()), "tasks.limit = 3"]);
    assert_binds(&group, &disk.device());
    let forks = |script| group.command("sh").args(["-c", script]).output().unwrap().status.success();
    assert!(forks("sleep 0.1 & sleep 0.1 & wait") && !forks("sleep 0.3 & sleep 0.3 & sleep 0.3 & wait"));
    assert_eq!(group.stat("pids.events", "max"), 1);

    set_by_hand(&group, &disk, "wbps=max riops=900");
    group.write("pids.max", "max");
    wait_for_limits(&group, &disk, every_limit);
    group.wait_for("pids.max", "3");
    agent.wait_for_metric("drift_total", &[("knob", &format!("io.max {} wbps", disk.numbers()))], |it| it == 1.0);

    agent.write_config(&rule("jobs/backup", &kept));
    let diff = agent.command("diff").stdout;
    assert_says(&diff, &[&format!("io.max {} rbps", disk.numbers()), "8388608", "pids.max"]);
    assert!(!diff.contains("wbps"), "{diff}");
    agent.signal(Signal::SIGHUP);
    wait_for_limits(&group, &disk, LIMITED);
    group.wait_for("pids.max", "max");

    agent.kill();
    set_by_hand(&group, &disk, "riops=77");
    give(&agent, "restore");
    assert_eq!([limits(&group, &disk.numbers()), journalled(&agent)], ["riops=77", ""]);
}

#[test]
fn a_lower_limit_of_someone_elses_stands_unless_the_rule_enforces() {
    let disk = plug("data");
    let groups @ [yielding, enforcing] =
        &["yielding", "enforcing"].map(|name| Cgroup::create(name).with_controllers("+io +pids"));
    let keys = format!("{WRITE_LIMIT}; tasks.limit = 50");
    let mut agent =
        Agent::start(&(rule("yielding", &keys) + &rule("enforcing", &format!("{keys}; on_conflict = 'enforce'"))));
    for group in groups {
        set_by_hand(group, &disk, "wbps=100000");
        group.write("pids.max", 5);
    }
    wait_for_limits(enforcing, &disk, LIMITED);
    enforcing.wait_for("pids.max", "50");
    for knob in [&format!("io.max {} wbps", disk.numbers()), "pids.max"] {
        agent.wait_for_metric("lowered_by_others", &[("cgroup", "/yielding"), ("knob", knob)], |flag| flag == 1.0);
    }
    agent.restart();
    let state = || [limits(yielding, &disk.numbers()), yielding.read("pids.max")];
    holds_for(millis(500), "the lower limits stand", || state() == ["wbps=100000", "5"]);

    set_by_hand(yielding, &disk, "wbps=max");
    wait_for_limits(yielding, &disk, LIMITED);
    agent.stop();
    give(&agent, "restore");
    assert_eq!(state(), ["", "5"]);
}

#[test]
fn a_hold_pins_both_byte_limits_and_raises_nobodys_lower_one() {
    let [disk, other] = ["data", "other"].map(plug);
    let [job, ruled] = ["job", "ruled"].map(|name| Cgroup::create(name).with_controllers("+io"));
    set_by_hand(&job, &disk, "wbps=1048576 riops=500");
    let mut agent = Agent::start(&(rule("job", "") + &rule("ruled", WRITE_LIMIT)));
    let state = || [(&job, &disk), (&job, &other), (&ruled, &disk)].map(|(it, disk)| limits(it, &disk.numbers()));
    let before = state();

    assert_says(&give(&agent, "hold job --io 4M --cpu 0.5"), &["held at 0.5 cores and 4MiB/s on each disk"]);
    give(&agent, "hold ruled --io 4MiB/s");
    let held = ["rbps=4194304 wbps=1048576 riops=500", "rbps=4194304 wbps=4194304", "rbps=4194304 wbps=2097152"];
    assert_eq!((state(), job.quota(), ruled.quota()), (held.map(String::from), 0.5, f64::INFINITY));

    give(&agent, "hold job --io 512K");
    let watch = job.watch();
    agent.kill();
    give(&agent, "restore --loans");
    agent.restart();
    assert_eq!((state()[0].as_str(), job.quota()), ("rbps=524288 wbps=524288 riops=500", 0.5));
    assert!(watch.writes_to("io.max").is_empty(), "{:?}", watch.writes());
    give(&agent, "hold job --io 4M");
    assert_eq!(state(), held);

    assert_says(&agent.command("hold job --io 4").stderr, &["--io", "50MiB/s"]);
    give(&agent, "resume");
    assert_eq!((state(), job.quota()), (before, f64::INFINITY));
}

/// Gives it one partition, and returns that.
fn partition(disk: &SlowDisk) -> String {
    let table = fs::File::options().write(true).open(disk.device()).unwrap();
    let entry = [[0, 0, 0, 0], [0x83, 0, 0, 0], 256u32.to_le_bytes(), 16_384u32.to_le_bytes()].concat();
    table.write_all_at(&entry, 446).and_then(|()| table.write_all_at(&[0x55, 0xaa], 510)).unwrap();
    table.sync_all().unwrap();
    drop(table);
    shell(&format!("blockdev --rereadpt {0}; ls {0}?*", disk.device()))
}

/// Runs a script when it is dropped.
pub struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        _ = std::process::Command::new("sh").args(["-c", self.0]).output();
    }
}

/// Makes `/dev/md0` of them, through sysfs, since guests have no `mdadm`.
pub fn mirror(disks: [&SlowDisk; 2]) -> Undo {
    load_module("raid1");
    let ([left, right], undo) = (disks.map(SlowDisk::numbers), Undo("echo clear >/sys/block/md0/md/array_state"));
    shell(&format!(
        "set -x; echo md0 >/sys/module/md_mod/parameters/new_array; cd /sys/block/md0/md
         echo none >metadata_version; echo raid1 >level; echo 2 >raid_disks
         echo {left} >new_dev; echo {right} >new_dev; slot=0
         for member in dev-*; do echo 16384 >$member/size; echo $slot >$member/slot; slot=1; done
         echo 16384 >component_size; echo none >resync_start; echo active >array_state"
    ));
    undo
}

#[test]
fn a_partition_a_volume_and_a_mirror_mean_the_disks_below_them() {
    let disks @ [parted, _, left, right] = &["parted", "mapped", "left", "right"].map(plug);
    let (first, below) = (partition(parted), partition(&disks[1]));
    load_module("dm_mod");
    let _undo = [mirror([left, right]), Undo("umount /volume; dmsetup remove --noudevsync volume")];
    shell(&format!(
        "dmsetup create --noudevsync volume --table '0 65536 linear {below} 0'; dmsetup mknodes
         mkfs.ext4 -q -b 4096 -O ^has_journal /dev/mapper/volume; mkdir -p /volume; mount /dev/mapper/volume /volume
         mkdir /volume/data; ln -sfn /volume/data /tmp/link"
    ));
    let cases = [
        ("partition", first.as_str(), first.as_str(), [LIMITED, "", "", ""]),
        ("volume", "/tmp/link", "/volume/data/file", ["", LIMITED, "", ""]),
        ("mirror", "md0", "/dev/md0", ["", "", LIMITED, LIMITED]),
    ];
    let (groups, all) = (cases.map(|(name, ..)| Cgroup::create(name)), Cgroup::create("all"));
    let rules = cases.map(|(name, device, ..)| rule(name, &format!("io.device = '{device}'; {WRITE_LIMIT}")));
    let _agent = Agent::start(&(rules.concat() + &rule("all", WRITE_LIMIT)));
    for (group, (name, _, file, expected)) in groups.iter().zip(cases) {
        assert_eq!(disks.each_ref().map(|disk| limits(group, &disk.numbers())), expected, "{name}");
        assert_binds(group, file);
    }
    for upper in ["md0", "dm-0"] {
        assert_eq!(limits(&all, &shell(&format!("cat /sys/block/{upper}/dev"))), "", "{upper} is limited twice");
    }
    assert_binds(&all, "/dev/md0");
}

#[test]
fn disks_get_their_limits_when_they_come_and_leave_no_problem_when_they_go() {
    let disk = plug("data");
    // Before Linux 6.0 the test cannot choose its name.
    let late_device = plug("late").device();
    let [named, every] = ["named", "every"].map(|name| Cgroup::create(name).with_controllers("+io"));
    let keys = format!("io.device = ['{}', '{late_device}']; {WRITE_LIMIT}; tasks.limit = 9", disk.device());
    set_by_hand(&every, &disk, "wbps=9000000");
    let mut agent = Agent::start(&(rule("named", &keys) + &rule("every", WRITE_LIMIT)));
    let message = [&format!("{late_device:?} is no disk of this host"), "its limits apply as soon as it is there"];
    for said in [give(&agent, "check"), give(&agent, "status"), agent.log()] {
        assert_says(&said, &message);
    }
    wait_until_enforced(&agent, &named, false);
    assert_eq!([limits(&named, &disk.numbers()), named.read("pids.max")], [LIMITED, "9"]);

    let late = plug("late");
    [&named, &every].iter().for_each(|group| wait_for_limits(group, &late, LIMITED));
    wait_until_enforced(&agent, &named, true);

    // It comes back under the same numbers before anyone has looked.
    let late = agent.while_stopped(|| {
        drop(late);
        plug("late")
    });
    [&named, &every].iter().for_each(|group| wait_for_limits(group, &late, LIMITED));

    // The owner's limit on this one can never be put back.
    let (device, numbers) = (disk.device(), disk.numbers());
    drop(disk);
    assert!(!Path::new(&device).exists());
    wait_until_enforced(&agent, &named, false);
    eventually(PATIENCE, "the journal forgets it", || !journalled(&agent).contains(&format!("io.max {numbers} ")));
    wait_until_enforced(&agent, &every, true);
    assert!(!agent.log().contains("/every: not enforced"), "{}", agent.log());

    agent.kill();
    drop(late);
    give(&agent, "restore");
    assert_eq!([named.read("io.max"), every.read("io.max"), journalled(&agent)], [""; 3]);
}

#[test]
fn a_weight_is_unenforced_until_its_disk_heeds_weights() {
    let (disk, group) = (plug("data"), Cgroup::create("job"));
    let mut agent = Agent::start(&rule("job", &format!("io.device = '{}'; io.weight = 1200", disk.device())));
    wait_until_enforced(&agent, &group, false);
    let remedy = format!("{} enable=1", disk.numbers());
    assert_says(&give(&agent, "status"), &["io.weight does nothing on", &remedy]);
    assert_eq!(group.read("io.weight"), "default 1200");

    for (switch, is_enforced) in [(remedy.clone(), true), (remedy.replace("=1", "=0"), false)] {
        fs::write("/sys/fs/cgroup/io.cost.qos", switch).unwrap();
        wait_until_enforced(&agent, &group, is_enforced);
    }
    load_module("bfq");
    shell(&format!("echo bfq >{}/queue/scheduler", disk.device().replace("/dev", "/sys/block")));
    wait_until_enforced(&agent, &group, true);
    group.wait_for("io.bfq.weight", "default 200");

    agent.stop();
    give(&agent, "restore");
    assert_eq!([group.read("io.weight"), group.read("io.bfq.weight")], ["default 100"; 2]);
}
