//! The journal: inheriting, being killed, stopping, and giving values back.

use std::{fs, process::Command, thread::sleep};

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

#[test]
fn a_hundred_kills_raise_nothing_and_restore_gives_every_value_back() {
    let groups @ [inherited, elastic, victim] = &["inherited", "elastic", "victim"].map(Cgroup::create);
    inherited.set_quota(0.3);
    elastic.write("cpu.weight", 77);
    elastic.write("memory.max", "200M");
    let originals = groups.each_ref().map(Cgroup::knobs);
    // A short-lived agent sees only bursts, and recalls those for a neighbour that has a request.
    let victims_rule = rule("victim", "cpu.request = 1.5; cpu.weight = 50");
    let mut agent =
        Launch::new().config(&(rule("inherited", INHERIT) + &rule("elastic", EVERYTHING) + &victims_rule)).spawn();
    let pulse = Load::Pulse { threads: 2, on: millis(300), off: millis(700) };
    let _loads =
        [inherited.spawn(Load::Spin { threads: 2 }), elastic.spawn(Load::Spin { threads: 2 }), victim.spawn(pulse)];
    let watches = [inherited.watch(), elastic.watch()];

    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..100 {
        // Loading the probe takes a second here, so most go without and die while they are writing.
        if round % 8 == 0 {
            agent.wait_ready(PATIENCE);
            assert_eq!(request_of(&agent, inherited), Some(0.3), "after {round} kills");
            sleep(millis(random.u64(..1200)));
        } else {
            sleep(millis(random.u64(..350)));
        }
        agent.kill();
        assert!(inherited.quota() <= 0.9 && (elastic.quota() <= 1.2 || round == 0), "after {round} kills");
        let mut command = Command::new("cgflex");
        if round % 8 != 7 {
            drop_capabilities(&mut command);
        }
        agent.respawn_by(command);
    }
    agent.wait_ready(PATIENCE);
    assert_eq!(request_of(&agent, inherited), Some(0.3));
    agent.kill();
    for (watch, limit) in watches.iter().zip([0.9, 1.2]) {
        let quotas: Vec<_> = watch.writes_to("cpu.max").iter().map(|write| cores_of(&write.value)).collect();
        assert!(quotas.len() > 5 && quotas.iter().all(|quota| *quota <= limit), "{quotas:?}");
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
        ["20000 100000", "104857600", "1"]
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
