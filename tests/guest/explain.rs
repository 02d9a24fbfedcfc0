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
    let _loads =
        [hog.spawn(HOG), modest.spawn(Load::poisson(0.1, seconds(60))), victim.spawn(Load::poisson(0.7, seconds(60)))];
    assert_explains(&agent, "apps/api", &["held back by a neighbour, /apps/hog:", "Make /apps/hog elastic"]);
    assert_explains(&agent, "apps/*", &["\"apps/*\" matches 3 cgroups", "/apps/modest matches the rule"]);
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
            && String::from_utf8_lossy(&output.stdout).contains("FAIL  capabilities: no CAP_BPF")
    );
}
