//! The first release's routes, status, series, exit codes and journal; see `tests/release-1`.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use cgflex_tests::{surface::Facts, *};

const ROUTES: &str = include_str!("../release-1/routes.txt");
const STATUS: &str = include_str!("../release-1/status.txt");
const SERIES: &str = include_str!("../release-1/series.txt");
const JOURNAL_CONFIG: &str = include_str!("../release-1/journal/config.toml");
const JOURNAL_ENTRIES: &str = include_str!("../release-1/journal/entries.jsonl");
const JOURNAL_KNOBS: &str = include_str!("../release-1/journal/knobs.txt");
// An empty file would leave nothing to check.
const _: () = assert!(!ROUTES.is_empty() && !STATUS.is_empty() && !SERIES.is_empty() && !JOURNAL_KNOBS.is_empty());

fn unprivileged() -> Command {
    let mut command = Command::new("cgflex");
    drop_capabilities(&mut command);
    command
}

#[test]
fn every_released_route_answers_alike() {
    require_guest();
    let agent = Agent::start(&rule("/", ""));
    let ask = |line: &str| {
        let mut words = line.split(' ');
        let [method, path] = [(); 2].map(|()| words.next().unwrap());
        let response = http::request(agent.port(), method, path, &[]).unwrap();
        format!("{method} {path} {} {}\n", response.status, response.header("content-type").unwrap_or("-"))
    };
    assert_eq!(ROUTES.lines().map(ask).collect::<String>(), ROUTES);
}

/// An agent with a value in every field and series: each mode and knob, each holdup, and each problem.
fn eventful_agent() -> (Agent, [Workload; 4], [Cgroup; 8]) {
    let container = format!("docker/{}", "c".repeat(64));
    let [spent, child, lifted, barren, crowded, container] =
        ["spent", "capped/child", "lifted", "barren", "crowded", &container].map(Cgroup::create);
    let (capped, occupant) = (Cgroup::at("capped"), crowded.spawn(Load::Idle));
    let unenforced = Cgroup::create_bare("crowded/child");
    capped.set_quota(0.3);
    lifted.set_quota(0.5);
    barren.write("cgroup.max.descendants", 0);
    let every_knob = "cpu.request = 0.2; cpu.limit = 1; cpu.credit = '200ms'; cpu.burst = '5ms'; memory.min = '4MiB'; \
                      memory.request = '8MiB'; memory.high = '60MiB'; memory.limit = '64MiB'; memory.swap = 0; \
                      memory.oom_group = true";
    let rules = [
        ("/", ""),
        ("spent", every_knob),
        ("capped/child", "cpu.mode = 'relaxed'; cpu.request = 0.2; cpu.relax = 5; memory.request = '8MiB'"),
        ("lifted", "cpu.mode = 'shared'; cpu.request = 0.5"),
        ("barren/child", "create = true"),
        ("crowded/child", "cpu.limit = 0.5"),
        ("docker/*", "cpu.revocable = true"),
    ];
    let mut agent = Agent::start(&rules.map(|(path, keys)| rule(path, keys)).concat());
    let [first, second, third] = [&spent, &child, &lifted].map(|group| group.spawn(Load::Spin { threads: 2 }));
    spent.write("cpu.max", "max");
    agent.wait_for_metric("cpu_quota_changes_total", &[("group", "spent"), ("reason", "drift")], |count| count > 0.0);
    agent.reload("nonsense");
    (agent, [first, second, third, occupant], [spent, child, capped, lifted, barren, unenforced, crowded, container])
}

/// What the status route, `status --json` and the metrics have shown so far.
#[derive(Default)]
struct Seen([Facts; 3]);

impl Seen {
    fn look_at(&mut self, agent: &Agent) {
        let [route, command, series] = &mut self.0;
        let printed = cgflex(&["status", "--json", "--address", &format!("127.0.0.1:{}", agent.port())]);
        route.extend(surface::of_json(&agent.get("/api/v1/status").json()));
        command.extend(surface::of_json(&serde_json::from_str(&printed.stdout).expect(&printed.stderr)));
        series.extend(surface::of_scrape(agent.get("/metrics").text()));
    }

    fn breaches(&self) -> Vec<String> {
        let sources = [("/api/v1/status", STATUS), ("status --json", STATUS), ("/metrics", SERIES)];
        let of_source = |((source, released), found): ((&'static str, &str), _)| {
            let breaches = surface::breaches(&released.lines().map(str::to_owned).collect(), found);
            breaches.into_iter().map(move |breach| format!("{source}: {breach}"))
        };
        sources.into_iter().zip(&self.0).flat_map(of_source).collect()
    }
}

#[test]
fn every_released_status_field_and_series_is_still_there() {
    let mut seen = Seen::default();
    // Some fields are null, or are not, only with no config and no probe.
    seen.look_at(&Launch::by(unprivileged()).start());
    let (agent, _loads, _groups) = eventful_agent();
    let is_whole = within(PATIENCE, || {
        seen.look_at(&agent);
        seen.breaches().is_empty()
    });
    assert!(is_whole, "{}", seen.breaches().join("\n"));
}

#[test]
fn released_exit_codes_keep_their_cases() {
    let _group = Cgroup::at("job");
    let config = rule("job", "create = true; cpu.limit = 1") + &rule("absent", "");
    let mut agent = Agent::start(&config);
    let file = agent.config_file();
    let assert_codes = |cases: &[(&str, i32)]| {
        for (line, code) in cases {
            let (command, rest) = line.split_once(' ').unwrap_or((line, ""));
            let arguments: Vec<_> = [command, "-c", &file].into_iter().chain(rest.split_whitespace()).collect();
            let outcome = cgflex(&arguments);
            assert_eq!(outcome.code, Some(*code), "{line}: {outcome:?}");
        }
    };
    assert_codes(&[
        ("status", 0),
        ("explain job", 0),
        ("exec --group job true", 0),
        ("exec --group job false", 1),
        ("explain unknown", 1),
        ("run", 1),
        ("restore", 1),
        ("exec --group absent true", 1),
        ("exec --group unknown true", 2),
        ("exec --group job /proc/version", 126),
        ("exec --group job /no/such/program", 127),
    ]);
    assert_eq!(agent.stop().code(), Some(0));
    assert_codes(&[("status", 1), ("restore", 0)]);
    agent.write_config(&rule("job", "cpu.limit = 'plenty'"));
    assert_codes(&[("run", 2), ("exec --group job true", 2)]);
    assert_eq!(cgflex(&["doctor"]).code, Some(0));
    assert_eq!(unprivileged().arg("doctor").output().unwrap().status.code(), Some(1));
}

/// The cgroups and the journal, as the release left them when it was killed.
struct Aftermath {
    groups: Vec<Cgroup>,
    state_dir: tempfile::TempDir,
}

impl Aftermath {
    /// Each row is a cgroup, a knob, its original value, and the value that the release left.
    fn rows() -> impl Iterator<Item = [&'static str; 4]> {
        JOURNAL_KNOBS.lines().map(|line| line.split('\t').collect::<Vec<_>>().try_into().unwrap())
    }

    fn stage() -> Self {
        let state_dir = tempfile::tempdir().unwrap();
        let journal = state_dir.path().join("journal");
        fs::create_dir(&journal).unwrap();
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let stage_entry = |entry: &str| {
            let path = entry.split(r#""cgroup":""#).nth(1).and_then(|rest| rest.split('"').next()).unwrap();
            let group = Cgroup::create(path);
            let inode = group.directory().metadata().unwrap().ino().to_string();
            let entry = entry.replace("$BOOT_ID", boot_id.trim()).replace("$INODE", &inode);
            fs::write(journal.join(format!("{inode}.json")), entry).unwrap();
            group
        };
        let aftermath = Self { groups: JOURNAL_ENTRIES.lines().map(stage_entry).collect(), state_dir };
        for [path, knob, original, left] in Self::rows() {
            assert_ne!(original, left, "{path}/{knob} would pass with nothing restored");
            aftermath.group(path).write(knob, left);
        }
        aftermath
    }

    fn group(&self, path: &str) -> &Cgroup {
        self.groups.iter().find(|group| group.path() == path).unwrap()
    }

    fn config_file(&self, rules: &str) -> String {
        let file = self.state_dir.path().join("config.toml");
        fs::write(&file, format!("agent.state_dir = '{}'\n{rules}", self.state_dir.path().display())).unwrap();
        file.to_str().unwrap().to_owned()
    }

    fn start_agent(&self, rules: &str) -> Agent {
        Launch::new().arg("--config").arg(&self.config_file(rules)).start()
    }

    #[track_caller]
    fn restore(&self) {
        let outcome = cgflex(&["restore", "--config", &self.config_file(JOURNAL_CONFIG)]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }

    #[track_caller]
    fn wait_for_originals(&self) {
        for [path, knob, original, _] in Self::rows() {
            self.group(path).wait_for(knob, original);
        }
    }
}

#[test]
fn restore_gives_back_the_originals_in_a_released_journal() {
    let aftermath = Aftermath::stage();
    aftermath.restore();
    aftermath.wait_for_originals();
}

#[test]
fn an_agent_without_the_rules_gives_back_the_originals_in_a_released_journal() {
    let aftermath = Aftermath::stage();
    let _agent = aftermath.start_agent(&rule("/", ""));
    aftermath.wait_for_originals();
}

#[test]
fn an_agent_carries_on_from_a_released_journal_and_keeps_its_originals() {
    let aftermath = Aftermath::stage();
    let mut agent = aftermath.start_agent(JOURNAL_CONFIG);
    let metrics = agent.metrics();
    assert_eq!(metrics.value("cpu_request_cores", &[("cgroup", "/inherited")]), 0.3, "the raised quota is no request");
    assert_eq!(metrics.value("journal_damaged_files_total", &[]), 0.0);
    assert!(agent.stop().success());
    aftermath.restore();
    aftermath.wait_for_originals();
}
