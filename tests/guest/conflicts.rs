//! An operator lowers a limit that cgflex manages.

use cgflex_tests::*;

const LIMITS: &str = "cpu.request = 0.3; cpu.limit = 1.5; memory.limit = '256MiB'";
/// The quota is just the request, which cgflex might have written itself.
const LOWERED: [(&str, &str); 2] = [("cpu.max", "30000 100000"), ("memory.max", "67108864")];

fn stands(group: &Cgroup) -> bool {
    LOWERED.iter().all(|(knob, value)| group.read(knob) == *value)
}

#[test]
fn with_enforce_it_is_raised_again_with_a_warning_that_names_the_key() {
    let group = Cgroup::create("runaway");
    let agent = Agent::start(&rule("runaway", &format!("{LIMITS}; on_conflict = 'enforce'")));
    group.write("memory.max", "1G");
    group.wait_for("memory.max", "268435456");
    assert!(!agent.log().contains("on_conflict"));
    group.write("memory.max", "64M");
    group.wait_for("memory.max", "268435456");
    agent.wait_for_log(
        "had set memory.max to 67108864, and cgflex raised it again; to let a lower limit stand, remove on_c",
    );
}

#[test]
fn by_default_it_stands_through_reloads_restarts_and_restore_until_it_is_lifted() {
    let group = Cgroup::create("runaway");
    group.set_quota(0.1);
    let config = rule("runaway", LIMITS);
    let mut agent = Agent::start(&config);
    assert_eq!(group.read("cpu.max"), "150000 100000", "what it had before is no conflict");
    LOWERED.iter().for_each(|(knob, value)| group.write(knob, value));
    for (knob, _) in LOWERED {
        agent.wait_for_metric("lowered_by_others", &[("knob", knob)], |flag| flag == 1.0);
    }
    let shown = cgflex(&["status", "--config", &agent.config_file()]).stdout;
    assert!(shown.contains("someone else lowered memory.max to 67108864"), "{shown}");
    assert_eq!(agent.metrics().value("enforced", &[]), 1.0);
    agent.reload(&config.replace("1.5", "1.6"));
    agent.wait_for_metric("cpu_limit_cores", &[], |cores| cores == 1.6);
    agent.restart();
    holds_for(seconds(1), "the lower limits stand", || stands(&group));

    group.write("cpu.max", "max");
    group.wait_for("cpu.max", "160000 100000");
    agent.kill();
    group.set_quota(0.2);
    agent.restart();
    agent.stop();
    assert_eq!(cgflex(&["restore", "--config", &agent.config_file()]).code, Some(0));
    assert_eq!([group.read("cpu.max"), group.read("memory.max")], ["20000 100000", "67108864"]);
}
