//! `explain`, `status` and `doctor`, on staged causes.

use cgflex_tests::*;

const HOG: Load = Load::Spin { threads: 4 };

#[track_caller]
pub fn assert_explains(agent: &Agent, name: &str, phrases: &[&str]) -> String {
    let mut said = String::new();
    let says = within(PATIENCE, || {
        said = cgflex(&["explain", "--config", &agent.config_file(), name]).stdout;
        let says = phrases.iter().all(|phrase| said.contains(phrase));
        if !says {
            // Asking without a break would itself be a noisy neighbour.
            std::thread::sleep(seconds(1));
        }
        says
    });
    assert!(says, "{phrases:?} is not in:\n{said}");
    println!("{said}");
    said
}

#[test]
fn its_own_limit() {
    let group = Cgroup::create("api");
    let agent = Agent::start(&rule("api", "cpu.limit = 0.3"));
    assert_explains(
        &agent,
        "api",
        &[
            "matches the rule \"api\"",
            "config.toml:4",
            "Nothing holds it back",
            "30000 100000 (strict: cpu.limit = 0.3)",
        ],
    );
    let _load = group.spawn(HOG);
    assert_explains(&agent, "/api", &["held back by its own limit", "use the elastic mode"]);

    let table = cgflex(&["status", "--config", &agent.config_file()]).stdout;
    assert!(table.lines().any(|line| line.starts_with("/api") && line.ends_with("own limit")), "{table}");
    let json: serde_json::Value =
        serde_json::from_str(&cgflex(&["status", "--json", "--config", &agent.config_file()]).stdout).unwrap();
    assert_eq!(json["cgroups"][0]["cpu"]["quota_cores"], 0.3);
    let unknown = cgflex(&["explain", "--config", &agent.config_file(), "apu"]);
    assert!(unknown.code == Some(1) && unknown.stderr.contains("did you mean api?"), "{unknown:?}");
}

#[test]
fn a_neighbour() {
    let [victim, hog, modest] = ["apps/api", "apps/hog", "apps/modest"].map(Cgroup::create);
    let agent = Agent::start(&rule("apps/*", ""));
    let _services = [modest.spawn(Load::poisson(0.1, seconds(60))), victim.spawn(Load::poisson(0.7, seconds(60)))];
    let _hog = hog.spawn(HOG);
    assert_explains(&agent, "apps/api", &["held back by a hungry neighbour, /apps/hog:", "set protect = true"]);
    assert_explains(&agent, "apps/*", &["\"apps/*\" matches 3 cgroups", "/apps/modest matches the rule"]);
}

#[test]
fn beside_a_hog_every_command_takes_the_services_side() {
    let [db, hog] = ["system/db", "user/hog"].map(Cgroup::create);
    let mut agent = Agent::start(&rule("**", ""));
    let _service = db.spawn(Load::poisson(0.7, seconds(120)));
    let _hog = hog.spawn(Load::Spin { threads: 16 });
    let phrases =
        ["is hungry: its threads never sleep. It makes /system/db wait", "For /system/db, set protect = true."];
    for name in ["/user/hog", "/user"] {
        let said = assert_explains(&agent, name, &phrases);
        assert!(!["cpu.weight", "cpu.request", "cpu.priority"].iter().any(|key| said.contains(key)), "{said}");
    }
    assert_explains(&agent, "/system/db", &["held back by a hungry neighbour, /user/hog:", phrases[1]]);
    let hunger = ["/system/db", "/user/hog"].map(|path| agent.metrics().value("cpu_hungry", &[("cgroup", path)]));
    assert_eq!(hunger, [0.0, 1.0]);

    agent.reload(&(rule("system/db", "protect = true") + &rule("**", "")));
    assert_explains(&agent, "/system/db", &["It is protected"]);
    assert_explains(&agent, "/user/hog", &["It gives way because a higher rank waited", "as hungry work is meant to"]);
    let table = agent.command("status").stdout;
    let row = |path: &str| table.lines().find(|line| line.starts_with(path)).unwrap();
    assert!(row("/system/db ").contains(" protected ") && row("/user/hog ").contains(" hungry "), "{table}");
    assert!(row("/user/hog ").ends_with("gives way") && table.contains("\n/user/hog is hungry: "), "{table}");
}

#[test]
fn a_storm_of_forks_is_hungry_and_is_offered_nothing() {
    let [db, storm] = ["db", "storm"].map(Cgroup::create);
    let agent = Agent::start(&(rule("db", "") + &rule("storm", "cpu.request = 0.1; cpu.limit = 2")));
    let _service = db.spawn(Load::poisson(0.7, seconds(60)));
    let forking = "for loop in $(seq 24); do while :; do (:); done & done; wait";
    let _storm = Process::spawn(storm.command("sh").args(["-c", forking]));
    let said = assert_explains(&agent, "storm", &["It is hungry: its threads"]);
    let advice = said.split("What to change").nth(1).and_then(|rest| rest.split("\n\n").next()).unwrap();
    assert!(!["cpu.weight", "cpu.request", "cpu.priority"].iter().any(|key| advice.contains(key)), "{said}");
    holds_for(seconds(4), "it stays hungry", || agent.metrics().value("cpu_hungry", &[("group", "storm")]) == 1.0);
}

#[test]
fn doctor_passes_a_whole_host_and_names_what_a_user_lacks() {
    let healthy = cgflex(&["doctor"]);
    assert_eq!(healthy.code, Some(0), "{healthy:?}");
    for subject in ["cgroup mode: unified", "cpu controller", "kernel burst", "BTF", "capabilities", "PSI"] {
        assert!(healthy.stdout.contains(&format!("ok    {subject}")), "{subject}: {}", healthy.stdout);
    }
    assert!(healthy.stdout.contains("note  swap: none\n      effect:"), "{}", healthy.stdout);

    let mut limited = std::process::Command::new("cgflex");
    drop_capabilities(&mut limited);
    let output = limited.arg("doctor").output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stdout)
                .contains("FAIL  capabilities: not permitted to load eBPF without CAP_BPF")
    );
}
