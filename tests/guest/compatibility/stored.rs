//! The journal, the holds and pauses, and the history of use.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use cgflex_tests::{
    releases::{Release, keeps, offer},
    *,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{Docker, give};

const ENTRIES: &str = "journal/entries.jsonl";
const KNOBS: &str = "journal/knobs.txt";
const JOURNAL_CONFIG: &str = "journal/config.toml";
const OVERRIDES: &str = "holds/overrides.v1.json";
const EFFECTS: &str = "holds/effects.txt";
const HOLDS_CONFIG: &str = "holds/config.toml";
const HISTORY: &str = "history/usage.v1";
/// What the cgroups under a hold or a pause have before the agent starts.
const OWNERS_CORES: f64 = 0.9;

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().to_owned()
}

fn cgroup_in(entry: &str) -> &str {
    entry.split(r#""cgroup":""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap()
}

fn find<'a>(groups: &'a [Cgroup], path: &str) -> &'a Cgroup {
    groups.iter().find(|group| group.path() == path).unwrap()
}

/// A `state_dir` that holds a release's files.
struct StateDir(TempDir);

impl StateDir {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn put(&self, name: &str, text: &str) {
        let file = self.0.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text.replace("$BOOT_ID", &boot_id())).unwrap();
    }

    fn config_file(&self, rules: &str) -> String {
        let directory = self.0.path().display();
        self.put(
            "config.toml",
            &format!("agent.state_dir = '{directory}'\nagent.history_dir = '{directory}'\n{rules}"),
        );
        format!("{directory}/config.toml")
    }

    fn start_agent(&self, rules: &str) -> Agent {
        Launch::new().arg("--config").arg(&self.config_file(rules)).start()
    }
}

/// The cgroups and the journal, as a release left them when it was killed.
struct Aftermath<'a> {
    release: &'a Release,
    groups: Vec<Cgroup>,
    state_dir: StateDir,
}

impl<'a> Aftermath<'a> {
    const ORIGINAL: usize = 2;
    const LEFT: usize = 3;
    const RESTING: usize = 4;

    /// The cgroup, the knob and one of the other columns, from each row that has that.
    fn values(&self, column: usize) -> impl Iterator<Item = (&Cgroup, &str, &str)> {
        let rows = self.release.file(KNOBS).lines().map(|line| Vec::from_iter(line.split('\t')));
        rows.filter_map(move |row| Some((find(&self.groups, row[0]), row[1], *row.get(column)?)))
    }

    fn stage(release: &'a Release) -> Self {
        println!("the journal of {}", release.name);
        let state_dir = StateDir::new();
        let stage_entry = |entry: &str| {
            let group = Cgroup::create(cgroup_in(entry));
            let inode = group.directory().metadata().unwrap().ino().to_string();
            state_dir.put(&format!("journal/{inode}.json"), &entry.replace("$INODE", &inode));
            group
        };
        let aftermath = Self { release, groups: release.file(ENTRIES).lines().map(stage_entry).collect(), state_dir };
        for ((group, knob, left), (.., original)) in aftermath.values(Self::LEFT).zip(aftermath.values(Self::ORIGINAL))
        {
            assert_ne!(original, left, "{}/{knob} would pass with nothing restored", group.path());
            group.write(knob, left);
        }
        aftermath
    }

    #[track_caller]
    fn restore(&self, options: &[&str]) {
        let file = self.state_dir.config_file(self.release.file(JOURNAL_CONFIG));
        let outcome = cgflex(&[&["restore", "--config", &file], options].concat());
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }

    fn wait_for_originals(&self) {
        self.values(Self::ORIGINAL).for_each(|(group, knob, original)| group.wait_for(knob, original));
    }
}

fn check_restore(release: &Release) {
    let aftermath = Aftermath::stage(release);
    aftermath.restore(&["--loans"]);
    for (group, knob, resting) in aftermath.values(Aftermath::RESTING) {
        assert_eq!(readable(group, knob), resting, "{}/{knob}", group.path());
    }
    aftermath.restore(&[]);
    aftermath.wait_for_originals();
}

#[test]
fn restore_gives_back_the_resting_values_and_the_originals_in_a_released_journal() {
    Release::all_with(ENTRIES).iter().for_each(check_restore);
}

#[test]
fn an_agent_without_the_rules_gives_back_the_originals_in_a_released_journal() {
    for release in Release::all_with(ENTRIES) {
        let aftermath = Aftermath::stage(&release);
        let _agent = aftermath.state_dir.start_agent(&rule("/", ""));
        aftermath.wait_for_originals();
    }
}

#[test]
fn an_agent_carries_on_from_a_released_journal_and_keeps_its_originals() {
    for release in Release::all_with(ENTRIES) {
        let aftermath = Aftermath::stage(&release);
        let mut agent = aftermath.state_dir.start_agent(release.file(JOURNAL_CONFIG));
        let metrics = agent.metrics();
        let request = metrics.value("cpu_request_cores", &[("cgroup", "/inherited")]);
        assert_eq!(request, 0.3, "the raised quota is no request");
        assert_eq!(metrics.value("journal_damaged_files_total", &[]), 0.0);
        assert!(agent.stop().success());
        aftermath.restore(&[]);
        aftermath.wait_for_originals();
    }
}

/// Each cgroup's quota, and what the status says of its hold or pause.
fn effects(agent: &Agent, groups: &[Cgroup]) -> String {
    let status = agent.get("/api/v1/status").json();
    let of_group = |group: &Cgroup| {
        let mut orders = status["overrides"].as_array().unwrap().iter();
        let order = orders.find(|order| order["cgroup"] == group.path()).unwrap_or(&Value::Null);
        let said = ["kind", "cores", "group", "title"].map(|field| order[field].to_string()).join(" ");
        let days = order["remaining_seconds"].as_f64().map_or("-".into(), |left| format!("{:.0}d", left / 86_400.0));
        format!("{} {} {said} {days}\n", group.path(), group.read("cpu.max"))
    };
    groups.iter().map(of_group).collect()
}

fn check_holds(release: &Release) {
    let (state_dir, expected) = (StateDir::new(), release.file(EFFECTS));
    let groups = Vec::from_iter(expected.lines().map(|line| Cgroup::create(line.split(' ').next().unwrap())));
    groups.iter().for_each(|group| group.set_quota(OWNERS_CORES));
    state_dir.put("overrides.v1.json", release.file(OVERRIDES));
    let agent = state_dir.start_agent(release.file(HOLDS_CONFIG));
    let are_alike = within(PATIENCE, || effects(&agent, &groups) == expected);
    assert!(are_alike, "{} had\n{expected}and now it is\n{}", release.name, effects(&agent, &groups));
}

#[test]
fn released_holds_and_pauses_stay_in_force() {
    Release::all_with(OVERRIDES).iter().for_each(check_holds);
}

fn check_history(release: &Release) {
    let state_dir = StateDir::new();
    state_dir.put("usage.v1", release.file(HISTORY));
    let agent = state_dir.start_agent(&rule("absent", ""));
    let loaded = || -> Vec<Value> {
        let values =
            serde_json::Deserializer::from_slice(&agent.get("/api/internal/history").body).into_iter().collect();
        Result::<_, serde_json::Error>::unwrap(values)
    };
    for line in release.file(HISTORY).lines() {
        let (_checksum, json) = line.split_once(' ').unwrap();
        let released = serde_json::from_str(json).unwrap();
        eventually(PATIENCE, &format!("it has {json}"), || loaded().iter().any(|now| keeps(now, &released)));
    }
}

#[test]
fn a_released_history_opens_with_every_value() {
    require_guest();
    Release::all_with(HISTORY).iter().for_each(check_history);
}

/// An idle cgroup shows a weight that cannot be written, so this gives the one that the kernel resets it to.
fn readable(group: &Cgroup, knob: &str) -> String {
    if knob == "cpu.weight" && group.read("cpu.idle") == "1" { "100".to_owned() } else { group.read(knob) }
}

/// In the order of their cgroups, and without what belongs to this boot.
fn entries_in(state_dir: &Path) -> String {
    let files = fs::read_dir(state_dir.join("journal")).unwrap().map(|file| file.unwrap().path());
    let read = |file: std::path::PathBuf| {
        let inode = format!("\"inode\":{}", file.file_name()?.to_str()?.strip_suffix(".json")?);
        Some(fs::read_to_string(&file).ok()?.replace(&inode, "\"inode\":$INODE").replace(&boot_id(), "$BOOT_ID") + "\n")
    };
    let mut entries = Vec::from_iter(files.filter_map(read));
    entries.sort_by_key(|entry| cgroup_in(entry).to_owned());
    entries.concat()
}

fn capture_journal() -> [(&'static str, String); 3] {
    let every_knob = "cpu = { request = 0.2, limit = 1.2, burst = '10ms' }; memory = { min = '4MiB', request = '8MiB', \
                      high = '90MiB', limit = '100MiB', swap = 0, oom_group = true }";
    let config = [
        rule("inherited", "cpu = { request = 'inherit', relax = 3 }"),
        rule("elastic", every_knob),
        rule("batch", "cpu.revocable = true"),
        rule("made/child", "create = true; memory.request = '16MiB'"),
    ]
    .concat();
    let [inherited, elastic, batch, blank] = ["inherited", "elastic", "batch", "blank"].map(Cgroup::create);
    inherited.set_quota(0.3);
    elastic.write("cpu.weight", 77);
    elastic.write("memory.max", 200 * MIB);
    batch.write("cpu.weight", 300);
    let originals = [&inherited, &elastic, &batch, &blank, &blank].map(Cgroup::knobs);
    let groups = [inherited, elastic, batch, Cgroup::at("made"), Cgroup::at("made/child")];

    let mut agent = Agent::start(&config);
    let mut load = groups[1].spawn(Load::Spin { threads: 2 });
    eventually(PATIENCE, "loans are open, and a weight is lowered", || {
        groups[0].quota() > 0.3 && groups[1].quota() > 0.2 && groups[1].read("cpu.weight") != "20"
    });
    agent.kill();
    load.kill();
    let entries = entries_in(&agent.state_dir());
    let mut rows = Vec::new();
    for (group, originals) in groups.iter().zip(&originals) {
        // The first is cpu.idle, which must be written after the weight.
        for (knob, original) in originals[1..].iter().chain(&originals[..1]).filter_map(|it| it.split_once(" = ")) {
            let left = group.try_read(knob).is_ok().then(|| readable(group, knob)).filter(|left| left != original);
            rows.extend(left.map(|left| (group, knob, format!("{}\t{knob}\t{original}\t{left}", group.path()))));
        }
    }
    give(&agent, "restore --loans");
    let knobs = rows.iter().map(|(group, knob, row)| format!("{row}\t{}\n", readable(group, knob))).collect();
    [(JOURNAL_CONFIG, config), (ENTRIES, entries), (KNOBS, knobs)]
}

/// The guest passes for one with systemd, whose bus never answers.
fn capture_journal_of_units() -> (&'static str, String) {
    let [_unit, lowered] = ["system.slice/app.service", "lowered"].map(Cgroup::create);
    let _systemd = tempfile::Builder::new().prefix("systemd").rand_bytes(0).tempdir_in("/run").unwrap();
    shell(
        "cd /run/systemd; mkdir -p system system.control/app.service.d
         printf '[Service]\\nMemoryHigh=200M\\n' >system.control/app.service.d/50-MemoryHigh.conf",
    );
    let config = |limit: &str| {
        let keys = format!("cpu.limit = 0.5; memory.high = '32MiB'; memory.limit = '{limit}'");
        rule("system.slice/app.service", &keys) + &rule("lowered", "memory.limit = '64MiB'; on_conflict = 'lower'")
    };
    let mut agent = Agent::start(&config("64MiB"));
    let wait_for = |agent: &Agent, text: &str| {
        let is_there = within(PATIENCE, || entries_in(&agent.state_dir()).contains(text));
        assert!(is_there, "{text} is not in {}", entries_in(&agent.state_dir()));
    };
    lowered.write("memory.max", 32 * MIB);
    wait_for(&agent, r#""ours":[]"#);
    agent.write_config(&config("96MiB"));
    agent.restart();
    wait_for(&agent, "unit_leftovers");
    ("journal/units.jsonl", entries_in(&agent.state_dir()))
}

fn capture_holds() -> [(&'static str, String); 3] {
    let groups = ["apps/held", "system.slice/timed.service", "apps/paused", "apps/free"].map(Cgroup::create);
    let config = rule("apps/*", "cpu.limit = 0.5") + &rule("system.slice/*", "cpu.limit = 0.5");
    let agent = Agent::start(&config);
    for order in ["hold apps/held --cpu 0.2", "hold timed.service --cpu 0.3 --for 30d", "pause apps/paused"] {
        give(&agent, order);
    }
    groups[2].set_quota(OWNERS_CORES);
    agent.wait_for_metric("override", &[("kind", "pause")], |flag| flag == 1.0);
    let stored = fs::read_to_string(agent.state_dir().join("overrides.v1.json")).unwrap();
    [(HOLDS_CONFIG, config), (OVERRIDES, stored.replace(&boot_id(), "$BOOT_ID")), (EFFECTS, effects(&agent, &groups))]
}

fn capture_history() -> (&'static str, String) {
    let (docker, api, state_dir) = (Docker::start(), Cgroup::create("system.slice/api.service"), StateDir::new());
    let [cache, db] = &docker.containers;
    for (index, group) in [&api, cache, db].into_iter().enumerate() {
        let file = format!("of={}/{index}", state_dir.0.path().display());
        assert!(Process::spawn(group.command("dd").args(["if=/dev/zero", "bs=1M", "count=2", &file])).wait().success());
    }
    let limits = "cpu.limit = 0.4; memory.request = '8MiB'; memory.limit = '64MiB'";
    let mut agent = state_dir.start_agent(&(rule("system.slice/*", "") + &rule("docker/*", limits)));
    let pulse = || Load::Pulse { threads: 1, on: millis(20), off: millis(180) };
    let _loads = [api.spawn(pulse()), cache.spawn(pulse()), db.spawn(Load::Spin { threads: 1 })];
    let history = || agent.get("/api/internal/history").text().to_owned();
    let has_all = |text: String| text.matches(r#""days""#).count() == 3 && !text.contains(r#""memory_peak_bytes":0"#);
    assert!(within(PATIENCE, || has_all(history())), "all three should be remembered with their memory: {}", history());
    assert!(agent.stop().success());
    (HISTORY, fs::read_to_string(state_dir.0.path().join("usage.v1")).unwrap())
}

#[test]
fn what_this_agent_stores_passes_as_a_release() {
    let files = capture_journal().into_iter().chain(capture_holds());
    let release =
        Release { name: "this agent", files: files.chain([capture_journal_of_units(), capture_history()]).collect() };
    release.files.iter().for_each(|(path, text)| offer(path, text));
    [check_restore, check_holds, check_history].into_iter().for_each(|check| check(&release));
}
