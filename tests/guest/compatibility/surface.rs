//! Routes, JSON fields, series and exit codes.

use std::{fs, process::Command};

use cgflex_tests::{
    pods::{MockApi, Pod},
    releases::{Release, offer},
    surface::Facts,
    *,
};
use serde_json::Value;

use super::{Docker, give};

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
    for release in Release::all_with("routes.txt") {
        let routes = release.file("routes.txt");
        assert_eq!(routes.lines().map(ask).collect::<String>(), routes, "{}", release.name);
    }
    let paths = ["/", "/metrics", "/api/v1/status", "/healthz", "/readyz", "/nothing"];
    let requests = ["GET", "HEAD", "POST"].map(|method| paths.map(|path| format!("{method} {path}")));
    offer("routes.txt", &requests.iter().flatten().map(|line| ask(line)).collect::<String>());
}

/// How `found` falls short of `file` in each release.
fn breaches(file: &str, found: &Facts) -> Vec<String> {
    let of_release = |release: Release| {
        let breaches = surface::breaches(&release.file(file).lines().map(str::to_owned).collect(), found);
        breaches.into_iter().map(move |breach| format!("{}: {breach}", release.name))
    };
    Release::all_with(file).into_iter().flat_map(of_release).collect()
}

fn offer_facts(file: &str, facts: &Facts) {
    let on_every_kernel = facts.iter().filter(|fact| !fact.contains("sock_throttled"));
    offer(file, &on_every_kernel.map(|fact| format!("{fact}\n")).collect::<String>());
}

/// What the status route, `status --json` and the metrics have shown so far.
#[derive(Default)]
struct Seen {
    route: Facts,
    command: Facts,
    series: Facts,
}

impl Seen {
    fn look_at(&mut self, agent: &Agent) {
        // Who delays whom is chance, so a path as a key stands for any.
        let of_status = |status: &Value| {
            surface::of_json(status).into_iter().map(|fact| match (fact.split_once("./"), fact.rsplit_once(": ")) {
                (Some((map, _)), Some((_, kind))) => format!("{map}.PATH: {kind}"),
                _ => fact,
            })
        };
        let printed = cgflex(&["status", "--json", "--address", &format!("127.0.0.1:{}", agent.port())]);
        self.route.extend(of_status(&agent.get("/api/v1/status").json()));
        self.command.extend(of_status(&serde_json::from_str(&printed.stdout).expect(&printed.stderr)));
        self.series.extend(surface::of_scrape(agent.get("/metrics").text()));
    }

    fn breaches(&self) -> Vec<String> {
        let sources = [
            ("/api/v1/status", "status.txt", &self.route),
            ("status --json", "status.txt", &self.command),
            ("/metrics", "series.txt", &self.series),
        ];
        let of_source =
            |(source, file, found)| breaches(file, found).into_iter().map(move |it| format!("{source}: {it}"));
        sources.into_iter().flat_map(of_source).collect()
    }

    /// Each mode and knob, each holdup, and each problem.
    fn watch_limits(&mut self) -> (Agent, [Workload; 4], [Cgroup; 8]) {
        let container = format!("docker/{}", "c".repeat(64));
        let [spent, child, lifted, barren, crowded, container] =
            ["spent", "capped/child", "lifted", "barren", "crowded", &container].map(Cgroup::create);
        let (capped, occupant) = (Cgroup::at("capped"), crowded.spawn(Load::Idle));
        let unenforced = Cgroup::create_bare("crowded/child");
        capped.set_quota(0.3);
        lifted.set_quota(0.5);
        barren.write("cgroup.max.descendants", 0);
        let every_knob = "cpu.request = 0.2; cpu.limit = 1; cpu.credit = '200ms'; cpu.burst = '5ms'; \
                          memory.min = '4MiB'; memory.request = '8MiB'; memory.high = '60MiB'; \
                          memory.limit = '64MiB'; memory.swap = 0; memory.oom_group = true";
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
        agent.wait_for_metric("cpu_quota_changes_total", &[("group", "spent"), ("reason", "drift")], |it| it > 0.0);
        agent.reload("nonsense");
        self.wait_for(&agent, &[".config.reload_error: string", ".cgroups[].recent.delayed_by[].wait: float"]);
        (
            agent,
            [first, second, third, occupant],
            [spent, child, capped, lifted, barren, unenforced, crowded, container],
        )
    }

    /// Each kind of name and source, each order, someone else's limit, a lowered weight and a capped share.
    fn watch_containers_and_orders(&mut self) {
        let (_docker, api, pod) = (Docker::start(), MockApi::start(), Pod::new("web", 0.1, Some(0.3)));
        let podman = format!("machine.slice/libpod-{}.scope", "e".repeat(64));
        let [hog, lowered, _held, _starved, _podman] =
            ["hog", "lowered", "system.slice/held.service", "narrow/starved", &podman].map(Cgroup::create);
        let (_pod, narrow) = (pod.create_cgroups(), Cgroup::at("narrow"));
        api.put(&pod);
        narrow.set_quota(0.1);
        let included = tempfile::NamedTempFile::new().unwrap();
        fs::write(&included, rule("system.slice/held.service", "cpu.limit = 1")).unwrap();
        let limits = "cpu.request = 0.3; cpu.limit = 1; memory.limit = '64MiB'; on_conflict = 'lower'";
        let config = [
            format!("include = '{}'\n{}", included.path().display(), api.section()),
            rule("hog", "cpu.request = 0.3; cpu.limit = 1.2"),
            rule("lowered", limits),
            rule("narrow/starved", "cpu.request = 0.5"),
            "[[group]]\nname = 'pods'\npod.name = '*'\n[[group]]\nname = 'containers'\ncontainer.name = '*'\n".into(),
        ];
        let agent = Agent::start(&config.concat());
        lowered.write("memory.max", 32 * MIB);
        give(&agent, "hold held.service --cpu 0.5 --for 1h");
        give(&agent, "pause narrow/starved");
        let _load = hog.spawn(Load::Spin { threads: 2 });
        let fields = [
            ".cgroups[].cpu.demoted_for: string",
            ".cgroups[].cpu.share_capped_by: string",
            ".cgroups[].lowered_by_others.memory.max: string",
            ".cgroups[].pod: string",
            ".cgroups[].workload.compose[]: string",
            ".cgroups[].workload.container: string",
            ".overrides[].cores: null",
            ".sources[].error: string",
        ];
        self.wait_for(&agent, &fields);
    }

    #[track_caller]
    fn wait_for(&mut self, agent: &Agent, facts: &[&str]) {
        let are_seen = within(PATIENCE, || {
            self.look_at(agent);
            facts.iter().all(|fact| self.has(fact))
        });
        assert!(are_seen, "never seen: {:?}", Vec::from_iter(facts.iter().filter(|fact| !self.has(fact))));
    }

    /// The two are asked in turn, and a field may appear in between.
    fn has(&self, fact: &str) -> bool {
        self.route.contains(fact) && self.command.contains(fact)
    }
}

#[test]
fn every_released_status_field_and_series_is_still_there() {
    let mut seen = Seen::default();
    // Some fields are null, or are not, only with no config and no probe.
    seen.look_at(&Launch::by(unprivileged()).start());
    seen.watch_containers_and_orders();
    let (agent, _loads, _groups) = seen.watch_limits();
    let is_whole = within(PATIENCE, || {
        seen.look_at(&agent);
        seen.breaches().is_empty()
    });
    assert!(is_whole, "{}", seen.breaches().join("\n"));
    offer_facts("status.txt", &seen.route);
    offer_facts("series.txt", &seen.series);
}

#[test]
fn every_released_field_of_a_diff_is_still_there() {
    let _groups = [Cgroup::create("system.slice/api.service"), Cgroup::create("freed"), Cgroup::at("made")];
    let api = |keys| rule("system.slice/api.service", keys);
    let agent = Agent::start(&(api("cpu.limit = 1") + &rule("freed", "cpu.limit = 1")));
    give(&agent, "pause freed");
    let rules = api("cpu.request = 0.2; cpu.limit = 0.5") + &rule("made", "create = true; cpu.limit = 1");
    agent.write_config(&format!("tuning.return_after = '1s'\n{rules}"));
    let outcome = agent.command("diff --json");
    let found = surface::of_json(&serde_json::from_str(&outcome.stdout).expect(&outcome.stderr));
    offer_facts("diff.txt", &found);
    assert_eq!(breaches("diff.txt", &found), [""; 0]);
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
        ("diff", 0),
        ("hold job --cpu 0.5", 0),
        ("pause job", 0),
        ("resume", 0),
        ("hold unknown --cpu 0.5", 1),
        ("run", 1),
        ("restore", 1),
        ("exec --group absent true", 1),
        ("exec --group unknown true", 2),
        ("exec --group job /proc/version", 126),
        ("exec --group job /no/such/program", 127),
    ]);
    assert_eq!(agent.stop().code(), Some(0));
    assert_codes(&[("status", 1), ("pause", 1), ("restore", 0), ("diff", 1)]);
    agent.write_config(&rule("job", "cpu.limit = 'plenty'"));
    assert_codes(&[("run", 2), ("diff", 2), ("exec --group job true", 2)]);
    assert_eq!(cgflex(&["doctor"]).code, Some(0));
    assert_eq!(unprivileged().arg("doctor").output().unwrap().status.code(), Some(1));
}
