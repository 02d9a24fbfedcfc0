//! `cgflex recommend`, from what the agent has read of a real kernel.

use std::{fs, process::Command, thread::sleep};

use cgflex_tests::*;

const INSTALLED: &str = include_str!("../../agent/packaging/config.toml");

/// The lines above and in the rule of this name.
#[track_caller]
fn advice_for<'a>(text: &'a str, name: &str) -> &'a str {
    let heading = format!("\nname = \"{name}\"\n");
    text.split("\n\n").find(|rule| rule.contains(&heading)).unwrap_or_else(|| panic!("{name} has no rule: {text}"))
}

fn mebibytes_after(key: &str, advice: &str) -> u64 {
    advice
        .split_once(&format!("{key} = \""))
        .and_then(|(_, rest)| rest.split("MiB").next()?.parse().ok())
        .expect(advice)
}

/// `start_hog` fills the cgroup that it is given.
fn assert_advises_well<T>(start_hog: impl FnOnce(&Cgroup) -> T) {
    let slice = Cgroup::create("system.slice");
    let names = ["db", "batch", "snap.microk8s.daemon-kubelite", "nightly"];
    let [db, batch, control_plane, nightly] = names.map(|name| Cgroup::create(&format!("system.slice/{name}.service")));
    // The kernel records this peak before any agent runs.
    db.spawn(Load::Hold { bytes: 150 * MIB }).wait_until_holding();
    let mut agent = Agent::start(INSTALLED);
    let mut memory = db.spawn(Load::Hold { bytes: 30 * MIB });
    memory.wait_until_holding();
    let _service = db.spawn(Load::poisson(0.3, seconds(90)));
    sleep(seconds(2));
    let (_hog, others) = (start_hog(&batch), [&control_plane, &nightly].map(|it| it.spawn(Load::Spin { threads: 1 })));
    sleep(seconds(33));
    drop((others, nightly));
    sleep(seconds(2));

    let whole = agent.command("recommend").stdout;
    println!("{whole}");
    let [of_db, of_batch, of_job] = ["db", "batch", "nightly"].map(|name| advice_for(&whole, name));
    assert!(of_db.contains("\nprotect = true") && (30..40).contains(&mebibytes_after("memory.request", of_db)));
    assert!(mebibytes_after("memory.limit", of_db) > 150 && !whole.contains("microk8s"));
    for hog in [of_batch, of_job] {
        assert!(
            hog.contains("always hungry") && hog.contains("cpu.request = 0.1\n") && hog.contains("cpu.weight = 100"),
            "{hog}"
        );
    }

    let (fragment, folder) = (agent.command("recommend --fragment").stdout, agent.state_dir().with_file_name("conf.d"));
    assert!(advice_for(&fragment, "batch").contains("\"5% of host\"") && !fragment.contains("include"), "{fragment}");
    fs::create_dir(&folder).and_then(|()| fs::write(folder.join("role.toml"), fragment)).unwrap();
    assert!(agent.command("recommend").stderr.contains("reload the agent"));
    agent.signal(Signal::SIGHUP);
    eventually(PATIENCE, "the hog gives way, and the memory is protected", || {
        batch.weight() < 100 && [&db, &slice].iter().all(|it| it.read("memory.low") != "0")
    });
    agent.stop();
    assert_eq!(batch.weight(), 100);
}

#[test]
fn a_build_is_a_hog_and_the_service_beside_it_gets_protection_and_its_memory() {
    assert_advises_well(|cgroup| cgroup.spawn(Load::Build { jobs: 4 }));
}

#[test]
fn so_is_a_loop_of_real_gzip() {
    assert!(Command::new("sh").args(["-c", "head -c 300000 /dev/urandom >/tmp/noise"]).status().unwrap().success());
    let script = "while :; do seq 16 | xargs -P4 -I{} gzip -c /tmp/noise >/dev/null; done";
    assert_advises_well(|cgroup| Process::spawn(cgroup.command("sh").args(["-c", script])));
}
