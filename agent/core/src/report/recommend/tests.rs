use std::sync::Arc;

use super::*;
use crate::{
    model::{
        COMPOSE_LABELS, Container, Identity, Knob, MIB, MemoryStat, Observation, Placement, SWARM_LABEL, Workload,
    },
    report::status::{CgroupStatus, RuleStatus},
    spec::{
        Choice, Spec, allocation,
        config::{Machine, Texts},
        testing::{MACHINE, policy},
    },
};

const OBSERVING: &str = include_str!("../../../../packaging/config.toml");
const EVERYTHING: &str = "[[group]]\nname = 'all'\ncgroup = '**'\n";

/// The cores that it uses in each second. Four or more are flat out.
type Load = fn(u32) -> f64;
const BURSTY: Load = |second| if second % 10 == 0 { 1.0 } else { 0.05 };
const STEADY: Load = |_| 0.5;
const HOG: Load = |_| 4.0;
const RAN_AWAY: Load = |second| if second > 500 { 4.0 } else { 0.1 };

#[derive(Default)]
struct Scene {
    history: History,
    /// How long what is added next waits behind others, for each second that it runs.
    slowdown: f64,
    today: u32,
    is_fragment: bool,
    included: Vec<(Arc<str>, String)>,
    running: Vec<(CgroupPath, Identity, Option<f64>)>,
}

impl Scene {
    fn with(self, path: &str, load: Load) -> Self {
        self.with_all(CgroupPath::new(path), Identity::Unknown, None, load, 600)
    }

    fn with_all(mut self, path: CgroupPath, identity: Identity, quota: Option<f64>, load: Load, seconds: u32) -> Self {
        for (second, workload) in (0..seconds).zip(Workload::of(&path, &identity).iter().cycle()) {
            let (wanted, cgroup) = (load(second), path.clone());
            let used = wanted.min(quota.unwrap_or(wanted));
            let seen = Observation {
                placement: Placement { cgroup, ..Placement::default() },
                watched: 1.0,
                elapsed: 1.0,
                used,
                throttled: wanted - used,
                is_flat_out: wanted >= 4.0,
                delayed: self.slowdown * used,
                working_set_bytes: Some(100 * MIB),
                memory_bytes: 150 * MIB,
                ..Observation::default()
            };
            self.history.add(second / 400, workload.clone(), seen);
        }
        self.running.push((path, identity, quota));
        self
    }

    fn recommend(&self, config: &str) -> Result<String, Problem> {
        let texts = Texts { main: config.into(), included: self.included.clone(), chart: None };
        let (policy, mut status) = (Policy::from_texts(texts, MACHINE).0.unwrap(), Status::default());
        let shown = |rule: &Rule| RuleStatus {
            name: rule.name.clone(),
            pattern: rule.cgroup.to_string(),
            ..RuleStatus::default()
        };
        status.rules = policy.config.rules.iter().map(shown).collect();
        for (path, identity, quota) in &self.running {
            let Some((rule, spec)) = spec_of(&policy, path, identity) else { continue };
            let mut cgroup =
                CgroupStatus { group: rule, workload: Workload::of(path, identity), ..CgroupStatus::new(path.clone()) };
            (cgroup.cpu.request_cores, cgroup.cpu.limit_cores, cgroup.cpu.quota_cores) =
                (spec.request, spec.limit, *quota);
            cgroup.protected = spec.is_protected;
            if policy.protects() && !spec.is_protected {
                (cgroup.cpu.weight, cgroup.cpu.demoted_for) = (Some(8), Some("harm".into()));
            }
            let request_bytes = Some(spec.protection(Knob::MemoryLow)).filter(|bytes| *bytes > 0);
            cgroup.memory = Some(Arc::new(MemoryStat { request_bytes, ..MemoryStat::default() }));
            status.cgroups.push(Arc::new(cgroup));
        }
        status.cgroups.sort_by(|first, second| first.cgroup.cmp(&second.cgroup));
        status.host.allocation = allocation::of_host(&policy.config.host, &policy.exact_specs());
        recommend(
            &status,
            &policy,
            &self.history,
            self.today,
            if self.is_fragment { Form::Fragment } else { Form::Whole },
        )
    }

    /// Also holds that asking again under the result changes no key, and asking a third time not even a comment.
    fn advice(&self, config: &str) -> (String, Policy) {
        let text = self.recommend(config).unwrap();
        let again = self.recommend(&text).unwrap();
        let keys = |text: &str| text.lines().filter(|line| !line.starts_with("#>")).collect::<Vec<_>>().join("\n");
        assert_eq!((keys(&again), self.recommend(&again).unwrap()), (keys(&text), again.clone()));
        println!("{text}");
        let policy = policy(&text);
        (text, policy)
    }
}

fn spec_of(policy: &Policy, path: &CgroupPath, identity: &Identity) -> Option<(String, Arc<Spec>)> {
    let Choice::Rule(Some(rule)) = policy.choose(path, identity) else { return None };
    Some((policy.config.rules[rule].name.clone(), policy.spec(rule, path, Default::default())))
}

fn spec(policy: &Policy, path: &str) -> Arc<Spec> {
    spec_of(policy, &CgroupPath::new(path), &Identity::Foreign).map(|(_, spec)| spec).unwrap_or_default()
}

fn on_cores(cores: u32, config: &str) -> String {
    format!("host.cpu = {cores}\n{config}")
}

fn container(digit: &str, name: &str, compose: Option<[&str; 2]>) -> (CgroupPath, Identity) {
    let labels =
        compose.iter().flat_map(|it| COMPOSE_LABELS.iter().zip(it)).map(|(key, it)| ((*key).into(), (*it).into()));
    let container = Container { name: name.into(), labels: labels.collect(), ..Container::default() };
    (CgroupPath::new(&format!("system.slice/docker-{}.scope", digit.repeat(64))), Identity::Known(Arc::new(container)))
}

#[test]
fn a_hog_gets_little_a_service_gets_its_peaks_and_neither_gets_a_ceiling() {
    let loads = [("web", BURSTY), ("db", STEADY), ("hog", HOG), ("once-good", RAN_AWAY)];
    let scene =
        loads.iter().fold(Scene::default(), |it, (name, load)| it.with(&format!("system.slice/{name}.service"), *load));
    let (text, policy) = scene.advice(&on_cores(4, OBSERVING));
    let specs = loads.map(|(name, _)| spec(&policy, &format!("system.slice/{name}.service")));
    assert_eq!(specs.each_ref().map(|it| it.request), [1.2, 0.65, 0.2, 0.13].map(Some));
    let weights = specs.each_ref().map(|it| it.settings[&Knob::CpuWeight].value.to_string());
    assert_eq!(weights, ["100"; 4]);
    assert_eq!(specs.each_ref().map(|it| it.terms.is_some()), [false, false, true, true], "only runaways give way");
    assert!(specs.iter().all(|it| it.limit.is_none() && !it.settings.contains_key(&Knob::MemoryMax)));
    assert_eq!(specs.each_ref().map(|it| it.protection(Knob::MemoryLow) / MIB), [110, 110, 0, 110]);
    assert_eq!(spec(&policy, "system.slice").protection(Knob::MemoryLow), 330 * MIB);
    for phrase in ["web was bursty", "db was steady", "hog was always hungry", "add it: memory.limit = \"256MiB\""] {
        assert!(text.contains(phrase), "{phrase}");
    }
}

#[test]
fn a_service_that_has_turned_into_a_hog_gets_a_warning_under_its_rule() {
    let (text, _) = Scene::default().with("web", STEADY).advice(&on_cores(4, EVERYTHING));
    let (text, _) = Scene::default().with("web", HOG).advice(&text);
    assert!(text.contains("It gives way only to protected work. Consider cpu.request = 0.2 and cpu.limit = \"max\"."));
}

#[test]
fn protection_is_kept_and_the_neighbours_get_rules_without_their_lowered_weights() {
    let scene = Scene::default().with("db.slice/main", STEADY).with("web", STEADY).with("hog", HOG);
    let (_, policy) = scene.advice(&on_cores(4, "[[group]]\nname = 'db'\ncgroup = 'db.slice/*'\nprotect = true\n"));
    let [db, web, hog] = ["db.slice/main", "web", "hog"].map(|path| spec(&policy, path));
    assert!(db.is_protected && db.settings.is_empty() && hog.terms.is_some());
    assert_eq!([web, hog].map(|it| it.settings[&Knob::CpuWeight].value.to_string()), ["100"; 2]);
}

#[test]
fn requests_fit_the_host_however_many_there_are() {
    for (count, is_elastic) in [(2, true), (8, true), (40, false), (400, false)] {
        let scene =
            (0..count).fold(Scene::default().with("hog", HOG), |it, index| it.with(&format!("s{index}"), RAN_AWAY));
        let (_, policy) =
            scene.advice(&on_cores(2, &format!("host.memory = '4GiB'\nhost.overcommit = 1\n{EVERYTHING}")));
        let host = allocation::of_host(&policy.config.host, &policy.exact_specs());
        assert!(host.cpu_allocated_cores <= 1.81 && host.memory_allocated_bytes <= 2048 * MIB, "{host:?}");
        assert_eq!(spec(&policy, "s0").terms.is_some(), is_elastic, "a service must be able to live at its request");
        assert!(spec(&policy, "hog").terms.is_some());
    }
}

#[test]
fn daemons_and_other_managers_trees_are_spared_however_busy() {
    let spared = "system.slice system.slice/systemd-journald.service system.slice/dbus.service system.slice/docker.service \
        system.slice/system-getty.slice/getty@tty1.service system.slice/run-r1f.scope kubepods kubepods.slice machine.slice \
        machine.slice/machine-qemu.scope user.slice/user-0.slice/session-1.scope init.scope docker lxc.payload.web apps \
        system.slice/snap.microk8s.daemon-kubelite.service system.slice/k3s-agent.service podruntime/kubelet \
        default/0f8fad5bd9cb469fa16570867728950e system.slice/nerdctl-web.scope";
    let scene = spared.split(' ').fold(Scene::default().with("apps/hog", HOG), |scene, path| scene.with(path, HOG));
    let (_, policy) = scene.advice(EVERYTHING);
    assert_eq!(Vec::from_iter(policy.config.rules.iter().map(|rule| rule.name.as_str())), ["hog", "all"]);
    let capped = "[[group]]\nname = 'old'\ncgroup = '**/dbus.service'\ncpu.limit = 1\n".to_owned() + EVERYTHING;
    assert!(
        scene.advice(&capped).0.contains("#> The host depends on dbus.service, so take the limit off it.\n[[group]]")
    );
}

#[test]
fn containers_go_by_name_or_label_and_keep_their_owners_quota_as_the_request() {
    let running = [
        (container("1", "cache", None), Some(0.3), BURSTY),
        (container("2", "miner", None), Some(0.3), HOG),
        (container("3", "shop-db-1", Some(["shop", "db"])), None, STEADY),
        (container("4", "shop-db-2", Some(["shop", "db"])), None, STEADY),
    ];
    let scene = running
        .into_iter()
        .fold(Scene::default(), |it, ((path, who), quota, load)| it.with_all(path, who, quota, load, 600));
    let (text, policy) = scene.advice(&on_cores(4, &format!("{OBSERVING}\n[kubernetes]\n")));
    let reborn = |name, compose| {
        Some(container("f", name, compose)).and_then(|(path, it)| spec_of(&policy, &path, &it)).unwrap()
    };
    assert!(reborn("cache", None).1.inherits && reborn("miner", None).0 == "docker" && !text.contains("11111111"));
    assert_eq!(reborn("shop-db-7", Some(["shop", "db"])).1.request, Some(0.65));
    let mut stopped = scene;
    stopped.running.clear();
    assert!(stopped.advice(OBSERVING).0.contains("container.name = \"cache\""), "it was seen on two days");
}

#[test]
fn every_line_in_force_is_kept_in_its_order() {
    let config = "\u{feff}# Ours.\r\n\r\n# All jobs.\r\n[[group]]   # wide\r\nname='jobs'\r\ncgroup='jobs/*'\r\n\r\n[agent]\r\n\
        listen = ':1'  # open\r\n\r\n[[group]]\r\nname = 'db'\r\ncgroup = 'db'\r\n[group.cpu]\r\nrequest = \"2000m\"\r\nlimit = 4\r\n\r\n\
        [[group]]\r\nname = 'web'\r\ncgroup = 'web'\r\non_conflict = 'enforce'\r\n[[group]]\r\nname = 'two'\r\ncgroup = ['a', 'b']\r\n# End.";
    let scene = ["jobs/web", "db", "web", "a"].iter().fold(Scene::default(), |scene, path| scene.with(path, STEADY));
    let (text, policy) = scene.advice(config);
    let mut lines = text.lines();
    assert!(config[3..].lines().all(|old| lines.any(|new| new == old)));
    assert!(text.contains("\n# Ours.\n\n#> ") && text.contains("\n# All jobs.\n[[group]]"));
    assert_eq!(["db", "a"].map(|path| spec(&policy, path).request), [Some(2.0), None]);
    assert!(["jobs/web", "web"].iter().all(|path| spec(&policy, path).request.is_some()));
    assert!(text.contains("more than it has been seen to need. Consider cpu.request = 0.65."));
    assert!(spec(&scene.advice("group = [{ name = 'all', cgroup = '*' }]").1, "db").request.is_some());
}

#[test]
fn any_name_gives_a_valid_rule() {
    let paths = ["a/web", "b/web", "b/all", r"odd\x2d", "q\"\x1b[2J\u{202e}", "c/.service"];
    let (text, policy) = paths.iter().fold(Scene::default(), |scene, path| scene.with(path, HOG)).advice(EVERYTHING);
    assert!(paths.iter().all(|path| spec(&policy, path).terms.is_some()) && !text.contains(['\x1b', '\u{202e}']));
}

#[test]
fn it_says_when_it_has_seen_too_little() {
    let after = |seconds| Scene::default().with_all(CgroupPath::new("web"), Identity::Unknown, None, BURSTY, seconds);
    assert!(after(20).recommend(EVERYTHING).unwrap_err().cause.contains("too little"));
    assert!(after(60).recommend(EVERYTHING).unwrap().contains("too little to have seen a daily peak"));
}

const IDLE: Load = |_| 0.0;

#[test]
fn a_service_that_waits_beside_a_hog_is_protected_unless_it_has_run_away() {
    let waiting = || Scene { slowdown: 0.5, ..Scene::default() }.with("db", STEADY).with("once-good", RAN_AWAY);
    let protected = |scene: Scene| {
        Some(scene.advice(EVERYTHING).1).map(|it| ["db", "once-good"].map(|path| spec(&it, path).is_protected))
    };
    assert_eq!([protected(waiting().with("hog", HOG)), protected(waiting())], [Some([true, false]), Some([false; 2])]);
}

#[test]
fn a_service_that_has_been_idle_for_eight_days_or_only_started_with_a_rush_is_no_hog() {
    let rush: Load = |second| if second < 25 { 4.0 } else { 0.0 };
    let first_day: Load = |second| if second < 100 { STEADY(second) } else { IDLE(second) };
    let scene = [("quiet", first_day, 4000), ("rushed", rush, 3000)]
        .into_iter()
        .fold(Scene::default().with("db", STEADY), |it, (path, load, seconds)| {
            it.with_all(CgroupPath::new(path), Identity::Unknown, None, load, seconds)
        });
    let (text, policy) = scene.advice(EVERYTHING);
    assert!(
        !text.contains("hungry")
            && spec(&policy, "quiet").settings.is_empty()
            && spec(&policy, "rushed").mode.is_none()
    );
}

#[test]
fn stopped_workloads_take_nothing_from_a_running_one_and_are_forgotten_after_eight_days() {
    let mut scene = (0..9).fold(Scene::default(), |it, digit| {
        let (path, who) = container(&digit.to_string(), &format!("old-{digit}"), None);
        it.with_all(path, who, None, STEADY, 600)
    });
    scene = scene.with_all(CgroupPath::new("nightly.service"), Identity::Unknown, None, HOG, 300);
    scene.running.clear();
    scene = scene.with("db", STEADY);
    let (_, policy) = scene.advice(&on_cores(2, EVERYTHING));
    assert!(
        spec(&policy, "db").request == Some(0.65) && spec(&policy, "nightly.service").terms.is_some(),
        "seen in one night"
    );
    let (text, _) = Scene { today: 9, ..scene }.advice(EVERYTHING);
    assert!(!text.contains("old-") && !text.contains("nightly"));
}

#[test]
fn a_swarm_task_goes_by_its_service_and_a_passing_name_gets_no_rule() {
    let task = |digit: &str| {
        let labels = [(SWARM_LABEL.to_owned(), "web".to_owned())].into();
        let known = Container { name: format!("web.1.{}", digit.repeat(25)), labels, ..Container::default() };
        (container(digit, "", None).0, Identity::Known(Arc::new(known)))
    };
    let running = [task("1"), container("2", "brave_turing", None)];
    let scene = running.into_iter().fold(Scene::default(), |it, (path, who)| it.with_all(path, who, None, STEADY, 600));
    let ((text, policy), (path, next)) = (scene.advice(OBSERVING), task("3"));
    assert!(spec_of(&policy, &path, &next).unwrap().1.request.is_some() && !text.contains("brave_turing"));
}

#[test]
fn a_fragment_suits_a_host_of_any_size_and_the_next_one_keeps_its_rules() {
    let scene = Scene { is_fragment: true, ..Scene::default() }.with("system.slice/web.service", STEADY);
    let mut scene = scene.with("system.slice/hog.service", HOG);
    let first = scene.recommend(OBSERVING).unwrap();
    scene.included = vec![("conf.d/role.toml".into(), first.clone())];
    for cpus in [1, 64] {
        let machine = Machine { cpus, millicores: 1000 * cpus, memory: cpus << 30, ..MACHINE };
        let (policy, diagnostics) = Policy::from_texts(
            Texts { main: OBSERVING.into(), included: scene.included.clone(), chart: None },
            machine,
        );
        let [web, hog] =
            ["web", "hog"].map(|name| spec(policy.as_ref().unwrap(), &format!("system.slice/{name}.service")));
        assert_eq!(
            (diagnostics, web.request, hog.request),
            (vec![], Some((163 * cpus) as f64 / 1000.0), Some(0.05 * cpus as f64)),
            "{first}"
        );
    }
    let second = scene.with("system.slice/db.service", STEADY).recommend(OBSERVING).unwrap();
    assert!(
        first.lines().filter(|line| !line.starts_with("#>")).all(|line| second.contains(line))
            && second.contains("db.service")
    );
    assert!(!second.contains("include") && !second.contains("top-level"), "{second}");
}
