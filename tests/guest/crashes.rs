//! The journal: inheriting, being killed, stopping, and giving values back.

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use cgflex_tests::*;

const INHERIT: &str = "cpu.request = 'inherit'; cpu.relax = 3";
const EVERYTHING: &str = "cpu.request = 0.2; cpu.limit = 1.2; cpu.burst = '10ms'; memory.min = '4MiB'; \
                          memory.request = '8MiB'; memory.high = '90MiB'; memory.limit = '100MiB'; memory.swap = 0; \
                          memory.oom_group = true";

fn restore(agent: &Agent) -> Outcome {
    cgflex(&["restore", "--config", &agent.config_file()])
}

fn request_of(agent: &Agent, group: &Cgroup) -> Option<f64> {
    agent.metrics().get("cpu_request_cores", &[("cgroup", group.path())])
}

/// Keys and their knobs, with sizes in MiB. Each round adds its number, so every agent has all these to write.
const CHANGING: [(&str, &str, u64); 5] = [
    ("memory.min", "memory.min", 4),
    ("memory.request", "memory.low", 8),
    ("memory.high", "memory.high", 90),
    ("memory.swap", "memory.swap.max", 1),
    ("memory.limit", "memory.max", 100),
];

fn config_for(round: u64) -> String {
    let sizes = CHANGING.map(|(key, _, mib)| format!("{key} = '{}MiB'", mib + round)).join("; ");
    let keys = format!("cpu.request = 0.2; cpu.limit = 1.2; cpu.burst = '10ms'; memory.oom_group = true; {sizes}");
    // The other borrower gives way by its weight, and this one by its quota.
    let keys = keys + "; cpu.demote = false";
    // A short-lived agent finds nobody hungry, but recalls loans for a neighbour that has a request.
    rule("inherited", INHERIT) + &rule("elastic", &keys) + &rule("victim", "cpu.request = 1.5; cpu.weight = 50")
}

/// Reading the kernel's BTF takes most of an agent's start, even where it may not load the probe.
fn without_btf() -> Command {
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", r#"mount -t tmpfs tmpfs /sys/kernel/btf && exec cgflex "$@""#, "sh"]);
    command
}

/// Looks far more often than [`eventually`], since an agent's writes are only microseconds apart.
#[track_caller]
fn wait_for_writes(watches: [&Watch; 2], total: usize) {
    let deadline = Instant::now() + PATIENCE;
    while watches.iter().map(|watch| watch.count()).sum::<usize>() < total {
        assert!(Instant::now() < deadline, "the agent stopped short of its writes");
        sleep(Duration::from_micros(10));
    }
}

#[test]
fn a_hundred_kills_raise_nothing_and_restore_gives_every_value_back() {
    run_first();
    let groups @ [inherited, elastic, victim] = &["inherited", "elastic", "victim"].map(Cgroup::create);
    inherited.set_quota(0.3);
    elastic.set_quota(1.1);
    elastic.write("cpu.weight", 77);
    elastic.write("memory.max", "300M");
    let originals = groups.each_ref().map(Cgroup::knobs);
    let watches = [inherited.watch(), elastic.watch()];
    let mut agent = Agent::start(&config_for(0));
    let journal = Watch::start(&agent.state_dir().join("journal"));
    let pulse = Load::Pulse { threads: 2, on: millis(300), off: millis(700) };
    let mut loads =
        [inherited.spawn(Load::Spin { threads: 2 }), elastic.spawn(Load::Spin { threads: 2 }), victim.spawn(pulse)];

    let (mut random, mut with_writes, mut cut_short) = (fastrand::Rng::with_seed(seed()), 0, 0);
    for round in 1..=100 {
        let is_tuning = round % 8 == 1;
        // Under load an agent is slow to start, and most are killed before they look at any.
        loads.iter_mut().for_each(|load| load.signal(Signal::SIGSTOP));
        let writes_before = journal.count() + watches[1].count();
        agent.write_config(&config_for(round));
        agent.respawn_by(if is_tuning { Command::new("cgflex") } else { without_btf() });
        if is_tuning {
            agent.wait_ready(PATIENCE);
            assert_eq!(request_of(&agent, inherited), Some(0.3), "in round {round}");
            // Under load, the hard limit can put this raise off until after the kill.
            eventually(PATIENCE, "the loan is open", || elastic.quota() == 1.2);
            loads.iter_mut().for_each(|load| load.signal(Signal::SIGCONT));
            sleep(millis(random.u64(..1200)));
        } else {
            // A trial file and an entry come before the knobs.
            wait_for_writes([&journal, &watches[1]], writes_before + random.usize(2..=2 + CHANGING.len()));
        }
        agent.kill();

        assert!(inherited.quota() <= 0.9 && elastic.quota() <= 1.2, "in round {round}");
        let written = CHANGING.iter().filter(|(_, knob, mib)| elastic.read(knob) == ((mib + round) * MIB).to_string());
        let written = written.count();
        with_writes += usize::from(written > 0);
        cut_short += usize::from((1..CHANGING.len()).contains(&written));
        // The next agent would paper over an entry that lags behind its knobs. The last rounds go
        // without, so that the originals must also outlast a long run of kills.
        if round <= 60 && round % 2 == 0 {
            assert_eq!(restore(&agent).code, Some(0));
            assert_eq!(groups.each_ref().map(Cgroup::knobs), originals, "in round {round}");
        }
    }
    println!("{with_writes} agents wrote knobs, and {cut_short} of them died between two");
    assert!(with_writes >= 50 && cut_short >= 20, "the kills missed the writes");
    agent.restart();
    assert_eq!(request_of(&agent, inherited), Some(0.3));
    agent.kill();
    for (watch, (original, limit)) in watches.iter().zip([(0.3, 0.9), (1.1, 1.2)]) {
        let quotas: Vec<_> = watch.writes_to("cpu.max").iter().map(|write| cores_of(&write.value)).collect();
        let raises = quotas.iter().filter(|quota| **quota > original).count();
        assert!(raises > 5 && quotas.iter().all(|quota| *quota <= limit), "{quotas:?}");
    }
    assert_eq!(restore(&agent).code, Some(0));
    assert_eq!(groups.each_ref().map(Cgroup::knobs), originals);
    assert_eq!(restore(&agent).stdout, "nothing to restore\n");
}

#[test]
fn an_owners_new_quota_is_adopted_even_if_it_is_what_the_loan_stood_at() {
    let [limited, unlimited] = ["owned/limited", "owned/unlimited"].map(Cgroup::create);
    limited.write("cpu.max", "10000 50000");
    let watch = unlimited.watch();
    let mut agent = Agent::start(&rule("owned/*", INHERIT));
    limited.wait_for("cpu.max", "29999 50000");
    limited.write("cpu.max", "30000 50000");
    limited.wait_for("cpu.max", "89999 50000");

    agent.kill();
    limited.write("cpu.max", "90000 50000");
    agent.restart();
    assert_eq!((request_of(&agent, &limited), request_of(&agent, &unlimited)), (Some(1.8), None));
    limited.write("cpu.max", "max");
    eventually(PATIENCE, "it is only observed", || request_of(&agent, &limited).is_none());
    assert!(agent.stop().success());
    assert_eq!(limited.read("cpu.max"), "max 50000");
    assert!(watch.writes().is_empty());
}

#[test]
fn a_damaged_journal_is_set_aside_and_a_raised_quota_is_still_known() {
    let group = Cgroup::create("owned");
    group.set_quota(0.3);
    let mut agent = Agent::start(&rule("owned", INHERIT));
    group.wait_for("cpu.max", "89999 100000");
    agent.kill();
    for file in fs::read_dir(agent.state_dir().join("journal")).unwrap() {
        fs::write(file.unwrap().path(), "{\"vers").unwrap();
    }
    agent.restart();
    assert!(agent.log().contains("set aside"));
    assert_eq!(
        (agent.metrics().value("journal_damaged_files_total", &[]), request_of(&agent, &group)),
        (1.0, Some(0.3))
    );
    agent.stop();
    assert_eq!(group.read("cpu.max"), "30000 100000");
}

#[test]
fn stopping_leaves_limits_in_force_and_restore_spares_what_others_changed() {
    let [group, batch] = ["kept", "batch"].map(Cgroup::create);
    batch.write("cpu.weight", 300);
    let mut agent = Agent::start(&(rule("kept", EVERYTHING) + &rule("batch", "cpu.revocable = true")));
    let refused = restore(&agent);
    assert!(refused.code == Some(1) && refused.stderr.contains("stop it first"), "{refused:?}");
    assert!(agent.stop().success());
    assert_eq!(
        [group.read("cpu.max"), group.read("memory.max"), batch.read("cpu.idle")],
        ["120000 100000", "104857600", "1"]
    );

    group.write("cpu.weight", 555);
    // A config that has been broken since must not stand in the way.
    agent.write_config("[[group]]\nnonsense");
    assert_eq!(restore(&agent).code, Some(0));
    assert_eq!(
        [group.read("cpu.max"), group.read("memory.max"), group.read("cpu.weight")],
        ["max 100000", "max", "555"]
    );
    assert_eq!([batch.read("cpu.idle"), batch.read("cpu.weight")], ["0", "300"]);
}

#[test]
fn a_new_cgroup_at_an_old_path_gets_nothing_from_the_journal() {
    let first = Cgroup::create("reborn");
    first.write("cpu.weight", 300);
    let mut agent = Agent::start(&rule("reborn", "cpu.weight = 50"));
    agent.kill();
    assert_eq!(first.read("cpu.weight"), "50");
    assert_eq!(fs::read_dir(agent.state_dir().join("journal")).unwrap().count(), 1);
    drop(first);
    let second = Cgroup::create("reborn");
    second.write("cpu.weight", 50);
    assert_eq!((restore(&agent).code, second.read("cpu.weight").as_str()), (Some(0), "50"));
}

#[test]
fn what_a_cgroups_maker_sets_just_after_the_agent_is_the_original() {
    let mut agent = Agent::start(&rule("late", "memory.limit = '64MiB'"));
    let group = Cgroup::create("late");
    group.wait_for("memory.max", "67108864");
    group.write("memory.max", 300 * MIB);
    group.wait_for("memory.max", "67108864");
    agent.stop();
    assert_eq!((restore(&agent).code, group.read("memory.max").as_str()), (Some(0), "314572800"));
}
