//! Every key of the config file, with its unit and range.

use std::{collections::BTreeSet, net::SocketAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

use strum::VariantNames;

use super::{
    Agent, Capacity, Ceiling, Chart, Cpu, DEFAULT_LISTEN, Detail, Floor, Io, Kubernetes, Lines, Machine, Memory, Mode,
    OnConflict, Pattern, Request, Rule, Scope, Selector, Share, Startup,
    section::{Section, nearest},
};
use crate::model::{
    Bound, CgroupPath, Device, IoLimit, MIB, Milli, Problem, Tuning, is_unlimited, parse_bound, parse_bytes,
    parse_count, parse_cpu, parse_rate, parse_ratio, parse_time, show_micros,
};

const DEFAULT_STATE_DIR: &str = "/run/cgflex";
const DEFAULT_HISTORY_DIR: &str = "/var/lib/cgflex";
const DEFAULT_STARTUP: Duration = Duration::from_secs(60);
/// The kernel's ranges.
const MOST_TASKS: u64 = 1 << 22;
const OPERATIONS: RangeInclusive<u64> = 2..=1_000_000_000;
/// The rule that comes last wherever there is a `[kubernetes]` section.
const OTHER_PODS: &str = "(pods)";
/// The rule that comes after that wherever a rule protects, or parents are managed.
const NEIGHBOURS: &str = "(neighbours)";
/// Where systemd and Docker put their workloads.
const USUAL_NEIGHBOURS: [&str; 3] = ["*", "*.slice/*", "docker/*"];

pub(super) fn read_agent(top: &mut Section, chart: Option<Chart>) -> Agent {
    let charts_address = chart.map(|chart| SocketAddr::from(([0u16; 8], chart.port)));
    let agent = Agent {
        listen: top.get("agent.listen", parse_address).or(charts_address).unwrap_or_else(default_address),
        state_dir: top
            .get("agent.state_dir", |text| parse_absolute_path(text, DEFAULT_STATE_DIR))
            .unwrap_or_else(|| DEFAULT_STATE_DIR.into()),
        dry_run: top.get("agent.dry_run", parse_switch).unwrap_or(false),
        history_dir: top
            .get("agent.history_dir", |text| parse_absolute_path(text, DEFAULT_HISTORY_DIR))
            .unwrap_or_else(|| DEFAULT_HISTORY_DIR.into()),
        metrics: top.get("agent.metrics", parse_detail).or(chart.map(|chart| chart.metrics)).unwrap_or_default(),
    };
    if chart.is_some() {
        leave_to_chart(top, "agent.listen", charts_address != Some(agent.listen));
        leave_to_chart(top, "agent.state_dir", agent.state_dir != *DEFAULT_STATE_DIR);
        leave_to_chart(top, "agent.history_dir", agent.history_dir != *DEFAULT_HISTORY_DIR);
    }
    agent
}

fn leave_to_chart(top: &mut Section, key: &'static str, differs: bool) {
    if differs {
        top.refuse(key, Problem::new("is the chart's to set, since its pods depend on it", "remove it"));
    }
}

pub(super) fn read_host(top: &mut Section, machine: Machine) -> Capacity {
    Capacity {
        cpu: top
            .get("host.cpu", |text| at_least(parse_cpu(text, Milli(machine.millicores))?, Milli(1), "0.001"))
            .unwrap_or(Milli(machine.millicores)),
        memory: top.get("host.memory", |text| parse_size(text, machine.memory)).unwrap_or(machine.memory),
        overcommit: top.get("host.overcommit", |text| at_least(parse_ratio(text)?, Milli(1), "0.001")),
        manages_parents: top.get("host.manage_parents", parse_switch).unwrap_or(false),
    }
}

pub(super) fn read_floor(top: &mut Section, host: Capacity) -> Floor {
    let weight = top.get("floor.cpu_weight", |text| at_least(parse_weight(text)?, 1, "1")).map(Share::Weight);
    let shares = top.get("floor.cpu_shares", parse_count).map(Share::Shares);
    Floor {
        cpu: top.get("floor.cpu", |text| parse_cpu(text, host.cpu)),
        share: top.one_of([("floor.cpu_weight", weight), ("floor.cpu_shares", shares)]),
        memory: top.get("floor.memory", |text| parse_size(text, host.memory)),
    }
}

pub(super) fn read_tuning(top: &mut Section) -> Tuning {
    let default = Tuning::default();
    Tuning {
        tolerated_slowdown: top.get("tuning.tolerated_slowdown", parse_slowdown).unwrap_or(default.tolerated_slowdown),
        tolerated_wait: top
            .get("tuning.tolerated_wait", |text| parse_time_within(text, 1..=10_000))
            .unwrap_or(default.tolerated_wait),
        return_after: top
            .get("tuning.return_after", |text| parse_time_within(text, 200..=600_000))
            .unwrap_or(default.return_after),
    }
}

pub(super) fn read_kubernetes(top: &mut Section, chart: Option<Chart>) -> Kubernetes {
    let kubernetes = Kubernetes {
        node: top.get("kubernetes.node", parse_node),
        kubeconfig: top.get("kubernetes.kubeconfig", |text| parse_absolute_path(text, "/etc/cgflex/kubeconfig")),
        events: top.get("kubernetes.events", parse_switch).unwrap_or(false),
    };
    leave_to_chart(top, "kubernetes.node", chart.is_some() && kubernetes.node.is_some());
    leave_to_chart(top, "kubernetes.kubeconfig", chart.is_some() && kubernetes.kubeconfig.is_some());
    kubernetes
}

/// It limits nothing, but has each container followed and its request protected.
pub(super) fn other_pods() -> Rule {
    observing(OTHER_PODS, Scope::everything(), Some(Selector::any_pod()))
}

/// It limits nothing, but has those followed that a protected cgroup competes with, so that they can give way.
pub(super) fn neighbours(rules: &[Rule], host: Capacity) -> Option<Rule> {
    let protected: Vec<_> = rules.iter().filter(|rule| rule.protect).collect();
    let parents = protected.iter().flat_map(|rule| &rule.cgroup.named).flat_map(CgroupPath::ancestors);
    let usual = USUAL_NEIGHBOURS.iter().filter(|_| !protected.is_empty()).map(|pattern| format!("/{pattern}"));
    let texts: BTreeSet<_> = parents.map(|parent| parent.prefix() + "*").chain(usual).collect();
    let patterns = texts.iter().filter_map(|text| Pattern::parse(text).ok()).collect();
    let kubelets = Pattern::parse("kubepods.slice/*").into_iter().filter(|_| !protected.is_empty()).collect();
    (host.manages_parents || !protected.is_empty()).then(|| observing(NEIGHBOURS, Scope::new(patterns, kubelets), None))
}

fn observing(name: &str, cgroup: Scope, selector: Option<Selector>) -> Rule {
    Rule {
        name: name.to_owned(),
        cgroup,
        selector,
        protect: false,
        create: false,
        on_conflict: OnConflict::default(),
        cpu: Cpu::default(),
        memory: Memory::default(),
        io: Io::default(),
        tasks: None,
        lines: Lines::default(),
    }
}

pub(super) fn read_rule(mut group: Section, number: usize, host: Capacity) -> Option<Rule> {
    group.require("name", "api");
    let name = group.get("name", parse_name);
    let cpu = read_cpu(&mut group, host.cpu);
    let mut selector = Selector::read(&mut group);
    if cpu.request == Some(Request::Pod) {
        selector.get_or_insert_default().needs_pod = true;
    }
    if selector.is_none() {
        group.require("cgroup", "apps/api");
    }
    let [patterns, excluded] = ["cgroup", "exclude"].map(|key| {
        Some(group.get_list(key, Pattern::parse)?.into_iter().map(|(_, pattern)| pattern).collect::<Vec<_>>())
    });
    if patterns.as_ref().is_some_and(Vec::is_empty) {
        group.refuse("cgroup", Problem::new("is an empty list", "give at least one path, or remove the group"));
    }
    let create = group.get("create", parse_switch).unwrap_or(false);
    let protect = group.get("protect", parse_switch).unwrap_or(false);
    let on_conflict = group.get("on_conflict", parse_on_conflict).unwrap_or_default();
    let memory = read_memory(&mut group, host.memory, selector.as_ref().is_some_and(|it| it.needs_pod));
    let io = read_io(&mut group);
    let tasks = group.get("tasks.limit", |text| parse_bound(text, |text| parse_count_within(text, 1..=MOST_TASKS)));
    let lines = group.finish();
    // Stand-ins let the rule's other keys be judged; the file is refused in any case.
    let stand_in = format!("(group {number})");
    let default = if selector.is_some() { Pattern::everything() } else { Pattern::parse(&stand_in).ok()? };
    let cgroup = Scope::new(patterns.unwrap_or_else(|| vec![default]), excluded.unwrap_or_default());
    Some(Rule {
        name: name.unwrap_or(stand_in),
        cgroup,
        selector,
        create,
        protect,
        on_conflict,
        cpu,
        memory,
        io,
        tasks,
        lines,
    })
}

fn read_cpu(group: &mut Section, host: Milli) -> Cpu {
    let limit = group.get("cpu.limit", |text| parse_bound(text, |text| parse_cpu(text, host))).map(Ceiling::Limit);
    let relax = group.get("cpu.relax", parse_relax).map(Ceiling::Relax);
    let quota = group.get("cpu.quota", |text| parse_bound(text, |text| parse_time_within(text, 0..=1_000_000_000)));
    let quota = quota.map(|quota| quota.amount().map_or(Ceiling::Limit(Bound::Max), Ceiling::Quota));
    let weight = group.get("cpu.weight", parse_weight).map(Share::Weight);
    let shares = group.get("cpu.shares", parse_count).map(Share::Shares);
    let cpu = Cpu {
        mode: group.get("cpu.mode", parse_mode),
        request: group.get("cpu.request", |text| parse_request(text, host)),
        ceiling: group.one_of([("cpu.limit", limit), ("cpu.relax", relax), ("cpu.quota", quota)]),
        share: group.one_of([("cpu.weight", weight), ("cpu.shares", shares)]),
        credit: group.get("cpu.credit", |text| parse_bound(text, parse_time)).and_then(Bound::amount),
        burst: group.get("cpu.burst", |text| parse_time_within(text, 0..=1_000_000_000)),
        period: group.get("cpu.period", |text| parse_time_within(text, 1..=1000)),
        revocable: group.get("cpu.revocable", parse_switch),
        priority: group.get("cpu.priority", parse_priority),
        demote: group.get("cpu.demote", parse_switch),
        startup: read_startup(group, host),
    };
    // With no limit of the rule's to raise, it raises the owner's.
    let inherits = cpu.startup.is_some() && (cpu.request, cpu.ceiling, cpu.mode) == (None, None, None);
    Cpu { request: cpu.request.or(inherits.then_some(Request::Inherit)), ..cpu }
}

fn read_startup(group: &mut Section, host: Milli) -> Option<Startup> {
    let longest = group.get("cpu.startup_for", |text| parse_time_within(text, 1000..=3_600_000));
    if longest.is_some() {
        group.require("cpu.startup_limit", "2");
    }
    let parse_cores = |text: &str| at_least(parse_cpu(text, host)?, Milli(10), "0.01");
    let limit = group.get("cpu.startup_limit", |text| parse_bound(text, parse_cores))?;
    Some(Startup { limit, longest: longest.unwrap_or(DEFAULT_STARTUP) })
}

fn read_memory(group: &mut Section, host_memory: u64, is_for_pods: bool) -> Memory {
    let mut size = |key| -> Option<Bound<u64>> {
        let read = |text: &str| Ok((parse_bound(text, |text| parse_bytes(text, host_memory))?, text.to_owned()));
        let (size, text) = group.get(key, read)?;
        if let Some(unit) = text.chars().last().filter(|unit| is_for_pods && "kmMGT".contains(*unit)) {
            let meant = format!("{}{}i", &text[..text.len() - 1], unit.to_ascii_uppercase());
            let cause = format!("{text:?} means {meant} here, which is more than it does in Kubernetes");
            group.warn(key, Problem::new(cause, format!("write {meant:?}, or the number of bytes")));
        }
        Some(size)
    };
    Memory {
        min: size("memory.min"),
        request: size("memory.request"),
        high: size("memory.high"),
        limit: size("memory.limit"),
        swap: size("memory.swap"),
        oom_group: group.get("memory.oom_group", parse_switch),
        kill_to_fit: group.get("memory.kill_to_fit", parse_switch).unwrap_or(false),
    }
}

fn read_io(group: &mut Section) -> Io {
    let parse = |limit: IoLimit, text: &str| match limit.is_in_bytes() {
        true => parse_rate(text),
        false => parse_operations(text),
    };
    let devices = group.get_list("io.device", parse_device);
    if devices.as_ref().is_some_and(Vec::is_empty) {
        group.refuse("io.device", Problem::new("is an empty list", "give a path, or remove the key for every disk"));
    }
    Io {
        limits: IoLimit::ALL.map(|it| group.get(it.key(), |text| parse_bound(text, |text| parse(it, text)))),
        weight: group.get("io.weight", |text| parse_count_within(text, 1..=10_000)),
        devices: devices.into_iter().flatten().map(|(_, path)| path).collect(),
    }
}

/// Data sheets write "3k IOPS", and mean thousands.
fn parse_operations(text: &str) -> Result<u64, Problem> {
    let text = text.to_lowercase();
    let text = text.split_once('/').filter(|(_, per)| ["s", "sec"].contains(&per.trim())).map_or(&*text, |it| it.0);
    let count = text.trim().trim_end_matches("iops").trim_end();
    match count.strip_suffix('k').and_then(|thousands| parse_ratio(thousands).ok()) {
        Some(Milli(count)) => parse_count_within(&count.to_string(), OPERATIONS),
        None => parse_count_within(count, OPERATIONS),
    }
}

/// `lsblk` shows a disk by its name or its numbers.
fn parse_device(text: &str) -> Result<String, Problem> {
    let (text, is_of_a_name) = (text.trim(), |it: u8| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    match text {
        _ if text.parse::<Device>().is_ok() => Ok(format!("/dev/block/{text}")),
        _ if !text.is_empty() && text.bytes().all(is_of_a_name) => Ok(format!("/dev/{text}")),
        _ => parse_absolute_path(text, "/dev/sda").map(|_| text.to_owned()),
    }
}

fn parse_count_within(text: &str, range: RangeInclusive<u64>) -> Result<u64, Problem> {
    let remedy = format!("write a whole number from {} to {}", range.start(), range.end());
    let count = Some(parse_count(text)?).filter(|count| range.contains(count));
    count.ok_or_else(|| Problem::new(format!("{} is out of range", text.trim()), remedy))
}

/// `kind` completes "... is not".
fn is_not(text: &str, kind: &str, remedy: &str) -> Problem {
    Problem::new(format!("{text:?} is not {kind}"), remedy)
}

fn at_least<T: Ord>(value: T, least: T, shown: &str) -> Result<T, Problem> {
    if value < least {
        Err(Problem::new("is too small", format!("write at least {shown}, or leave the key out")))
    } else {
        Ok(value)
    }
}

fn parse_size(text: &str, host_memory: u64) -> Result<u64, Problem> {
    at_least(parse_bytes(text, host_memory)?, MIB, "\"1MiB\"")
}

fn parse_time_within(text: &str, millis: RangeInclusive<u64>) -> Result<Duration, Problem> {
    let time = parse_time(text)?;
    let (least, most) = (millis.start() * 1000, millis.end() * 1000);
    if (least..=most).contains(&(time.as_micros() as u64)) {
        return Ok(time);
    }
    let remedy = format!("write a time from {} to {}", show_micros(least), show_micros(most));
    Err(Problem::new(format!("{text} is out of range"), remedy))
}

fn parse_slowdown(text: &str) -> Result<f64, Problem> {
    let remedy = "write a share from \"0%\" to \"1000%\", with its percent sign";
    let ratio = Some(parse_ratio(text)?).filter(|ratio| *ratio <= Milli(10_000));
    ratio.map(Milli::as_f64).ok_or_else(|| Problem::new(format!("{text} is out of range"), remedy))
}

/// Zero passes here, since a floor may lift it.
fn parse_weight(text: &str) -> Result<u64, Problem> {
    let remedy = "write a whole number from 1 to 10000, or give cgroup v1 shares under their own key";
    let weight = parse_count(text).ok().filter(|weight| *weight <= 10_000);
    weight.ok_or_else(|| Problem::new(format!("{text} is not a weight"), remedy))
}

fn parse_priority(text: &str) -> Result<i8, Problem> {
    // A word processor turns a hyphen into a minus sign or a dash.
    let (sign, size) = text.strip_prefix(['-', '\u{2212}', '\u{2013}']).map_or((1, text), |size| (-1, size));
    let remedy = "write a whole number from -100 to 100; a higher one is recalled later";
    let size = parse_count(size).ok().filter(|size| *size <= 100);
    size.map(|size| sign * size as i8).ok_or_else(|| is_not(text, "a priority", remedy))
}

pub fn parse_relax(text: &str) -> Result<Milli, Problem> {
    let (factor, remedy) = (parse_ratio(text)?, "write a factor of 1 or more, or lower cpu.request");
    let cause = format!("cpu.relax = {factor} would put the hard limit under cpu.request");
    if factor >= Milli::ONE { Ok(factor) } else { Err(Problem::new(cause, remedy)) }
}

fn parse_request(text: &str, host: Milli) -> Result<Request, Problem> {
    match text.to_lowercase().as_str() {
        "inherit" => Ok(Request::Inherit),
        "pod" => Ok(Request::Pod),
        word if is_unlimited(word) => Err(Problem::new(
            format!("a request is counted against the host, so it cannot be {text:?}"),
            "give cores, and write cpu.limit = \"max\"",
        )),
        word if let Some(meant) = nearest(word, &["inherit", "pod"]) => {
            Err(is_not(text, "a request", &format!("did you mean {meant:?}?")))
        }
        _ => parse_cpu(text, host).map(Request::Cores),
    }
}

fn parse_mode(text: &str) -> Result<Mode, Problem> {
    text.parse().map_err(|_| {
        let guess = nearest(&text.to_lowercase(), Mode::VARIANTS).map(|name| format!("did you mean {name:?}? "));
        is_not(text, "a mode", &format!("{}the modes are {}", guess.unwrap_or_default(), Mode::VARIANTS.join(", ")))
    })
}

fn parse_on_conflict(text: &str) -> Result<OnConflict, Problem> {
    let remedy = "write \"lower\" to let someone else's lower limit stand, or \"enforce\" to repair it";
    text.parse().map_err(|_| is_not(text, "a way to settle a conflict", remedy))
}

fn parse_detail(text: &str) -> Result<Detail, Problem> {
    text.parse().map_err(|_| is_not(text, "a set of metrics", "write \"full\" or \"lean\""))
}

pub(super) fn parse_include(text: &str) -> Result<String, Problem> {
    let (directory, name) = text.rsplit_once('/').unwrap_or(("", text));
    if name.is_empty() || directory.contains('*') || text.contains('\0') {
        let remedy = "write it like \"conf.d/*.toml\", with * only in the last name";
        return Err(Problem::new(format!("{text:?} does not name files"), remedy));
    }
    Ok(text.to_owned())
}

fn parse_switch(text: &str) -> Result<bool, Problem> {
    text.to_lowercase().parse().map_err(|_| is_not(text, "a switch", "write true or false"))
}

fn parse_name(text: &str) -> Result<String, Problem> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err(Problem::new(format!("{text:?} cannot be a name"), "write some printable text, like \"api\""));
    }
    Ok(text.to_owned())
}

/// It goes into a field selector, where other characters have a meaning.
fn parse_node(text: &str) -> Result<String, Problem> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    if (1..=253).contains(&text.len()) && text.chars().all(is_allowed) {
        return Ok(text.to_lowercase());
    }
    let remedy = "write it as `kubectl get nodes` shows it, or leave the key out to use $NODE_NAME";
    Err(Problem::new(format!("{text:?} cannot be a node's name"), remedy))
}

pub fn default_address() -> SocketAddr {
    DEFAULT_LISTEN.parse().expect("a valid address")
}

pub fn parse_address(text: &str) -> Result<SocketAddr, Problem> {
    let spelled_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("[::]:{port}"),
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    spelled_out.parse().map_err(|_| is_not(text, "an address and port", &format!("write it like \"{DEFAULT_LISTEN}\"")))
}

fn parse_absolute_path(text: &str, example: &str) -> Result<PathBuf, Problem> {
    if text.starts_with('/') && !text.contains('\0') {
        return Ok(text.into());
    }
    Err(is_not(text, "an absolute path", &format!("write it like {example:?}")))
}
