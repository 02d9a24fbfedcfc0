//! Recording what the agent learns, and deciding again from that alone.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use cgflex_tests::*;

/// With no capability, and with no cgroup v2 or BTF in sight.
fn replay_without_a_kernel(file: &str) -> (Option<i32>, String) {
    let script = r#"umount -l /sys && ! grep cgroup2 /proc/self/mounts &&
        exec unshare -U cgflex replay "$0""#;
    let output = Command::new("unshare").args(["-m", "sh", "-c", script, file]).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_recorded_recall_is_decided_again_where_there_is_no_cgroup_v2() {
    run_first();
    let [hog, victim] = ["hog", "victim"].map(Cgroup::create);
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("recording").to_str().unwrap().to_owned();
    let config = rule("hog", "cpu.request = 0.3; cpu.limit = 1.8; cpu.weight = 100; cpu.demote = false")
        + &rule("victim", "cpu.request = 1.2; cpu.weight = 100");
    let mut agent = Launch::new().config(&config).arg("--record").arg(&file).start();
    let (mut neighbour, _spinners) =
        (victim.spawn(Load::poisson(1.0, seconds(60))), hog.spawn(Load::Spin { threads: 8 }));
    eventually(PATIENCE, "the hog is recalled", || hog.quota() < 0.9);
    neighbour.kill();
    agent.reload(&config.replace("1.8", "1.5"));
    hog.wait_for("cpu.max", "150000 100000");
    assert!(agent.stop().success());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let decisions = |text: &str| -> Vec<String> {
        text.lines().filter(|line| line.contains(" -> ")).map(|line| line[line.find('/').unwrap()..].into()).collect()
    };
    let (code, replayed) = replay_without_a_kernel(&file);
    assert_eq!((code, decisions(&replayed)), (Some(0), decisions(&agent.log())), "{replayed}");
    assert!(replayed.contains("/victim waited") && replayed.contains("(harm_ended: "), "{replayed}");

    // One number is changed: the size of a page, a cgroup's id, or the time.
    for change in [
        r#"s/"page_size":4096/"page_size":0/"#,
        r#"s/"open",{"Ok":{"id":/&9/"#,
        r#"s/"secs":0/"secs":18446744073709551615/"#,
    ] {
        let changed = format!("{file}.changed");
        shell(&format!("zcat <{file} | sed '{change}' | gzip >{changed}"));
        let outcome = cgflex(&["replay", &changed]);
        assert!(
            outcome.code.is_some_and(|code| code <= 1) && !outcome.stderr.contains("panicked"),
            "{change}: {outcome:?}"
        );
    }

    let forged = format!("{file}.forged");
    let forge = format!("zcat <{file} | sed 's/\"reason\":\"config\"/\"reason\":\"whim\"/' | gzip >{forged}");
    assert!(Command::new("sh").args(["-c", &forge]).status().unwrap().success());
    let (code, said) = replay_without_a_kernel(&forged);
    assert!(code == Some(1) && said.contains("(whim: ") && said.contains("this build decides"), "{said}");

    let again = cgflex(&["run", "--config", &agent.config_file(), "--record", &file]);
    assert!(again.code == Some(1) && again.stderr.contains("does not exist yet"), "{again:?}");
    assert_eq!(replay_without_a_kernel(&file).1, replayed);
}
