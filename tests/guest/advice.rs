//! For each cause that `explain` can name, doing as it says makes the waiting fall.

use std::{process::Command, thread::sleep};

use cgflex_tests::*;

use crate::explain::assert_explains;

/// Paths, and their keys as [`rule`] takes them.
type Rules<'a> = &'a [(&'a str, &'a str)];

fn config(rules: Rules) -> String {
    rules.iter().map(|(path, keys)| rule(path, keys)).collect()
}

/// By the kernel's count, in seconds for each second.
fn waiting(load: &Workload) -> f64 {
    let before = load.waited_seconds();
    sleep(seconds(1));
    load.waited_seconds() - before
}

/// Puts the keys of the line "For PATH, set KEYS." into that path's rule.
#[track_caller]
fn follow(agent: &mut Agent, rules: Rules, explanation: &str) {
    let line = explanation.lines().find_map(|line| line.trim().strip_prefix("For /")?.strip_suffix('.'));
    let (path, keys) = line.and_then(|line| line.split_once(", set ")).expect("advice that gives keys");
    let keys = keys.replace(" and ", "; ").replace(", ", "; ");
    let old = rules.iter().filter(|(own, _)| *own == path).flat_map(|(_, keys)| keys.split("; "));
    let kept = old.filter(|line| !keys.contains(line.split('=').next().unwrap()));
    let others = Vec::from_iter(rules.iter().copied().filter(|(own, _)| *own != path));
    agent.reload(&(rule(path, &Vec::from_iter(kept.chain([keys.as_str()])).join("; ")) + &config(&others)));
}

#[track_caller]
fn assert_falls(load: &Workload, change: impl FnOnce()) {
    let before = waiting(load);
    change();
    eventually(PATIENCE, &format!("it waits under half of {before:.2} s a second"), || waiting(load) < before / 2.0);
}

#[track_caller]
fn assert_helps(mut agent: Agent, rules: Rules, (name, load): (&str, &Workload), phrases: &[&str]) {
    // The figures are means, which must leave the quiet start behind.
    sleep(seconds(2));
    let explanation = assert_explains(&agent, name, phrases);
    assert_falls(load, || follow(&mut agent, rules, &explanation));
}

fn spin(group: &Cgroup, threads: usize) -> Workload {
    group.spawn(Load::Spin { threads })
}

/// It has shown its habit by the time that this returns.
fn serve(group: &Cgroup, cores: f64) -> Workload {
    let load = group.spawn(Load::poisson(cores, seconds(90)));
    sleep(seconds(2));
    load
}

#[test]
fn a_limit_of_its_own_its_owner_its_parent_or_its_child() {
    let groups = ["own", "owned", "tenant/team/api", "outer/inner"].map(Cgroup::create);
    let tenant = Cgroup::at("tenant");
    let cases: [(&Cgroup, Rules, &[&str]); 4] = [
        (&groups[0], &[("own", "cpu.limit = 0.3")], &["held back by its own limit", "use the elastic mode"]),
        (&groups[1], &[("owned", "")], &["held back by its own limit", "Someone else set this quota"]),
        (
            &groups[2],
            &[("tenant/team/api", "cpu.request = 0.5; cpu.limit = 1.5")],
            &["held back by the limit of its parent /tenant:", "Raise the CPU limit of /tenant,"],
        ),
        (
            &groups[3],
            &[("outer", ""), ("outer/inner", "cpu.limit = 0.3")],
            &["the limit of a cgroup below it", "For /outer/inner"],
        ),
    ];
    [&groups[1], &tenant].into_iter().for_each(|group| group.set_quota(0.3));
    for (group, rules, phrases) in cases {
        let load = spin(group, 1);
        assert_helps(Agent::start(&config(rules)), rules, (rules[0].0, &load), phrases);
    }
}

#[test]
fn spent_credit() {
    let (group, rules) = (Cgroup::create("api"), &[("api", "cpu.request = 0.3; cpu.limit = 2; cpu.credit = '1s'")]);
    let (agent, load) = (Agent::start(&config(rules)), serve(&group, 0.6));
    assert_helps(
        agent,
        rules,
        ("api", &load),
        &["held back by spent credit", "to 0.3 (credit_spent)", "raise cpu.request"],
    );
}

#[test]
fn a_recall() {
    let [group, victim] = ["api", "victim"].map(Cgroup::create);
    let rules = &[
        ("api", "cpu.request = 0.1; cpu.limit = 2; cpu.weight = 1000; cpu.demote = false"),
        (
            "victim",
            "cpu.request = 0.5; cpu.weight = 100; cpu.priority = 1; [tuning]; tolerated_slowdown = 0; tolerated_wait = '1ms'; return_after = '1m'",
        ),
    ];
    let (agent, load) = (Agent::start(&config(rules)), serve(&group, 0.4));
    let _service = victim.spawn(Load::poisson(0.2, seconds(60)));
    assert_helps(agent, rules, ("api", &load), &["held back by the recall of its loan", "A recall is in force on it"]);
}

#[test]
fn a_busy_host_without_the_probe() {
    let [group, hog] = ["api", "hog"].map(Cgroup::create);
    let (rules, mut unprivileged) =
        (&[("api", "cpu.request = 0.2; cpu.limit = 2; cpu.weight = 1000")], Command::new("cgflex"));
    drop_capabilities(&mut unprivileged);
    let (_hog, load) = (spin(&hog, 2), spin(&group, 1));
    assert_helps(
        Launch::by(unprivileged).config(&config(rules)).start(),
        rules,
        ("api", &load),
        &["held back by a busy host"],
    );
}

#[test]
fn a_hog_in_another_slice() {
    let [group, hog] = ["front/api", "back/hog"].map(Cgroup::create);
    let rules = &[("front/api", "cpu.weight = 5000"), ("back", "cpu.weight = 300"), ("**", "")];
    let (agent, load, _hog) = (Agent::start(&config(rules)), serve(&group, 0.4), spin(&hog, 4));
    let phrases = ["held back by a hungry neighbour, /back/hog:", "For /front/api, set protect = true."];
    assert_helps(agent, rules, ("api", &load), &phrases);
}

#[test]
fn a_service_in_another_slice() {
    let [group, other] = ["front/api", "back/db"].map(Cgroup::create);
    let rules = &[("front", "cpu.weight = 10"), ("**", "")];
    let (agent, load, _other) = (Agent::start(&config(rules)), serve(&group, 0.2), serve(&other, 1.2));
    let phrases = ["held back by a neighbour, /back/db:", "Those that count are of /front and of /back"];
    assert_helps(agent, rules, ("api", &load), &phrases);
}

#[test]
fn a_hold_and_then_its_own_threads() {
    let group = Cgroup::create("api");
    let (agent, mut crowd) = (Agent::start(&rule("api", "")), spin(&group, 3));
    agent.command("hold api --cpu 0.1");
    assert_explains(&agent, "api", &["held back by an operator's hold", "End the hold with `cgflex resume /api`"]);
    assert_falls(&crowd, || drop(agent.command("resume /api")));
    assert_explains(&agent, "api", &["held back by its own threads", "Run fewer threads"]);
    let before = waiting(&crowd);
    crowd.kill();
    assert!(waiting(&spin(&group, 1)) < before / 2.0);
}

#[test]
fn memory() {
    let (group, rules) = (Cgroup::create("api"), &[("api", "memory.high = '16MiB'; memory.swap = 0")]);
    let (mut agent, mut load) = (Agent::start(&config(rules)), group.spawn(Load::Hold { bytes: 28 * MIB }));
    let explanation =
        assert_explains(&agent, "api", &["held back by its own memory limit", "It is at its memory.high"]);
    follow(&mut agent, rules, &explanation);
    eventually(PATIENCE, "it gets its memory", || group.stat("memory.stat", "anon") >= 28 * MIB);
    load.wait_until_holding();
}
