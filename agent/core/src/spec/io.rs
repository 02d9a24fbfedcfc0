//! The `io` and `tasks` keys of a rule.

use std::collections::BTreeSet;

use super::{Findings, Spec};
use crate::{
    model::{Arbiter, Bound, DEFAULT_WEIGHT, Device, Disks, IoLimit, Knob, MOST_WEIGHT, Problem, Value, show_rate},
    spec::config::{Io, Rule},
};

const MOST_BFQ_WEIGHT: u64 = 1000;

pub(super) fn resolve(Rule { io, tasks, .. }: &Rule, disks: &Disks, spec: &mut Spec, findings: &mut Findings) {
    if let Some(tasks) = tasks {
        spec.set(Knob::PidsMax, Value::Plain(*tasks), format!("tasks.limit = {tasks}"));
    }
    if !io.sets_anything() {
        if !io.devices.is_empty() {
            findings.warn("io.device", "has no effect by itself", "add a limit such as io.write_limit, or remove it");
        }
        return;
    }
    let chosen = choose(io, disks, spec, findings);
    for (limit, bound) in IoLimit::ALL.into_iter().zip(io.limits) {
        let Some(bound) = bound else { continue };
        let shown: Bound<String> = bound.map(|it| if limit.is_in_bytes() { show_rate(it) } else { it.to_string() });
        for disk in &chosen {
            let reason = format!("{} = {shown}, on {}", limit.key(), disks.name_of(*disk));
            spec.set(Knob::IoMax(*disk, limit), Value::Plain(bound), reason);
        }
    }
    if let Some(weight) = io.weight {
        set_weight(weight, &chosen, disks, spec, findings);
    }
}

/// A disk that is missing may yet be plugged in, so it refuses nothing.
fn choose(io: &Io, disks: &Disks, spec: &mut Spec, findings: &mut Findings) -> BTreeSet<Device> {
    if io.devices.is_empty() {
        return disks.real().collect();
    }
    let mut chosen = BTreeSet::new();
    for found in io.devices.iter().filter_map(|path| disks.named.get(path)) {
        match found {
            Ok(devices) => chosen.extend(devices),
            Err(problem) => note_obstacle("io.device", problem.clone(), spec, findings),
        }
    }
    chosen
}

fn set_weight(weight: u64, chosen: &BTreeSet<Device>, disks: &Disks, spec: &mut Spec, findings: &mut Findings) {
    spec.set(Knob::IoWeight, Value::number(weight), format!("io.weight = {weight}"));
    if disks.present.values().any(|disk| disk.arbiter == Some(Arbiter::Bfq)) {
        spec.set(Knob::BfqWeight, Value::number(on_bfqs_scale(weight)), format!("io.weight = {weight}, for BFQ"));
    }
    let ignoring = disks.present.iter().filter(|(device, disk)| chosen.contains(device) && disk.arbiter.is_none());
    let (devices, names): (Vec<&Device>, Vec<_>) = ignoring.map(|(device, disk)| (device, disk.name.as_str())).unzip();
    if let Some((device, name)) = devices.first().zip(names.first()) {
        let cause = format!("io.weight does nothing on {}, where neither io.cost nor BFQ is on", names.join(", "));
        let remedy = format!(
            "write \"{device} enable=1\" to io.cost.qos in the root cgroup, or bfq to /sys/block/{name}/queue/scheduler; \
             protect = true and io.write_limit need neither"
        );
        note_obstacle("io.weight", Problem::new(cause, remedy), spec, findings);
    }
}

/// As systemd converts it, so that a `daemon-reload` writes the same.
fn on_bfqs_scale(weight: u64) -> u64 {
    let above = weight.saturating_sub(DEFAULT_WEIGHT);
    weight - above + above * (MOST_BFQ_WEIGHT - DEFAULT_WEIGHT) / (MOST_WEIGHT - DEFAULT_WEIGHT)
}

fn note_obstacle(key: &str, problem: Problem, spec: &mut Spec, findings: &mut Findings) {
    findings.warn(key, &problem.cause, &problem.remedy);
    spec.obstacles.push(problem);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Diagnostic, Disk},
        spec::{
            Policy,
            testing::{MACHINE, group},
        },
    };

    /// The disks are `sda`, `sdb` and a loop device. `/srv` is mirrored on the first two.
    fn host(paths: BTreeSet<String>, arbiter: Option<Arbiter>) -> Disks {
        let all @ [sda, sdb, file] = [(8, 0), (8, 16), (7, 0)].map(|(major, minor)| Device { major, minor });
        let disk = |name: &str| Disk { name: name.into(), arbiter, is_virtual: name == "loop0", incarnation: 1 };
        let below = |path: &str| match path {
            "/dev/sda" | "/dev/block/8:0" => Ok(vec![sda]),
            "/dev/loop0" => Ok(vec![file]),
            "/srv" => Ok(vec![sda, sdb]),
            _ => Err(Problem::new(format!("{path} is missing"), "plug it in")),
        };
        Disks {
            present: all.into_iter().zip(["sda", "sdb", "loop0"].map(disk)).collect(),
            named: paths.iter().map(|path| (path.clone(), below(path))).collect(),
        }
    }

    fn read(keys: &str, arbiter: Option<Arbiter>) -> (Option<Spec>, Vec<Diagnostic>) {
        let text = group(&keys.replace("; ", "\n"));
        let (policy, diagnostics) = Policy::with_disks(text.as_str().into(), MACHINE, |paths| host(paths, arbiter));
        (policy.and_then(|policy| policy.rules().next().map(|(_, spec)| spec.clone())), diagnostics)
    }

    fn shown(spec: &Spec) -> String {
        Vec::from_iter(spec.values().iter().map(|(knob, value)| format!("{knob}={value}"))).join(", ")
    }

    #[track_caller]
    fn means(keys: &str) -> String {
        let (spec, diagnostics) = read(keys, Some(Arbiter::IoCost));
        assert!(diagnostics.is_empty(), "{keys}: {diagnostics:#?}");
        shown(&spec.unwrap())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let cases = [
            (
                "io.write_limit",
                "wbps=52428800",
                &["'50MiB/s'", "'50M'", "'50 MB/s'", "' 50 mib / sec'", "52428800"][..],
            ),
            ("io.read_limit", "rbps=1610612736", &["'1.5G'", "'1.5 GiB/s'", "'1536Mi'"]),
            ("io.read_limit", "rbps=max", &["'max'", "'Infinity'"]),
            ("io.read_iops", "riops=2000", &["2000", "2_000", "'2000'", "'2000 IOPS'", "'2000/s'", "' 2000 iops '"]),
            ("io.write_iops", "wiops=1500", &["'1.5k'", "'1.5K IOPS'", "'1500 / s'"]),
        ];
        for (key, field, texts) in cases {
            for text in texts {
                assert_eq!(
                    means(&format!("io.device = 'sda'; {key} = {text}")),
                    format!("io.max 8:0 {field}"),
                    "{text}"
                );
            }
        }
        assert_eq!(means("tasks.limit = 64; io.weight = '200'"), "pids.max=64, io.weight=200");
        assert_eq!(means("tasks = {limit = 'max'}"), "pids.max=max");
    }

    #[test]
    fn a_device_is_a_name_numbers_or_a_path_and_by_default_every_real_disk() {
        let (first, both) = ("io.max 8:0 riops=9", "io.max 8:0 riops=9, io.max 8:16 riops=9");
        let cases = [
            ("", both),
            ("io.device = '/srv'", both),
            ("io.device = ['sda', '/srv']", both),
            ("io.device = '8:0'", first),
            ("io.device = ' /dev/sda '", first),
            ("io.device = 'loop0'", "io.max 7:0 riops=9"),
        ];
        for (device, expected) in cases {
            assert_eq!(means(&format!("io.read_iops = 9; {device}")), expected, "{device}");
        }
    }

    #[test]
    fn mistakes_are_refused_with_their_line_and_remedy() {
        let cases = [
            ("io.write_limit = 50", &["64KiB/s", "\"50MiB/s\""][..]),
            ("io.write_limit = 0", &["\"max\""]),
            ("io.write_limit = -1", &["\"max\""]),
            ("io.write_limit = '50%'", &["bytes in a second"]),
            ("io.write_limit = '400Mbps'", &["bytes in a second"]),
            ("io.write_limit = '400Mb/s'", &["bits", "MiB/s"]),
            ("io.write_limit = '1G/min'", &["bytes in a second"]),
            ("io.write_limit = '/dev/sda 50M'", &["\"50MiB/s\""]),
            ("io.read_iops = 1", &["2 to 1000000000"]),
            ("io.read_iops = 2.5", &["not whole"]),
            ("io.read_iops = '50MiB/s'", &["whole number"]),
            ("io.weight = 0", &["1 to 10000"]),
            ("io.weight = 10001", &["1 to 10000"]),
            ("tasks.limit = 0", &["1 to 4194304"]),
            ("tasks.limit = '15%'", &["whole number"]),
            ("io.device = []", &["every disk"]),
            ("io.device = ''", &["/dev/sda"]),
            ("io.device = 'srv/data'", &["/dev/sda"]),
            ("io.wbps = '50M'", &["io.write_limit"]),
            ("IOReadBandwidthMax = '50M'", &["io.read_limit"]),
            ("IOWriteIOPSMax = 100", &["io.write_iops"]),
            ("IOWeight = 100", &["io.weight"]),
            ("pids.max = 10", &["tasks.limit"]),
            ("tasks = 10", &["tasks.limit"]),
        ];
        let is_clear = |given, hints: &[&str]| {
            let (spec, found) = read(given, None);
            let says = |error: &Diagnostic| hints.iter().all(|hint| error.located_in("f").contains(hint));
            spec.is_none() && matches!(&found[..], [error] if error.line == Some(4) && says(error))
        };
        let unclear = cases.into_iter().filter(|(given, hints)| !is_clear(given, hints));
        assert_eq!(Vec::from_iter(unclear.map(|(given, _)| (given, read(given, None).1))), []);
    }

    #[test]
    fn what_this_host_cannot_do_is_a_warning_and_the_rest_applies() {
        let cases = [
            ("io.device = ['sda', 'dm-9']; io.read_iops = 9", "io.max 8:0 riops=9", "/dev/dm-9 is missing", 1),
            ("io.weight = 50", "io.weight=50", "does nothing on sda, sdb", 1),
            ("io.device = 'sda'", "", "no effect by itself", 0),
        ];
        for (given, values, hint, obstacles) in cases {
            let (Some(spec), found) = read(given, None) else { panic!("{given} is refused") };
            assert_eq!((shown(&spec).as_str(), spec.obstacles.len()), (values, obstacles));
            assert!(matches!(&found[..], [one] if one.located_in("f").contains(hint)), "{given}: {found:#?}");
        }
    }

    #[test]
    fn bfq_gets_the_weight_on_its_own_scale() {
        let spec = read("io.weight = 10000", Some(Arbiter::Bfq)).0.unwrap();
        assert_eq!(shown(&spec), "io.weight=10000, io.bfq.weight=1000");
        assert_eq!([1, 100, 1200].map(on_bfqs_scale), [1, 100, 200]);
    }
}
