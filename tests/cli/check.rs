//! `cgflex check`.

use serde_json::{Value, json};

use crate::{cgflex, check};

const GROUP: &str = "host.cpu = 4\n[[group]]\nname = 'api'\ncgroup = 'apps/api'\ncreate = true\n";

#[test]
fn it_prints_kernel_values_and_the_allocation() {
    let outcome = check(format!("{GROUP}cpu.mode = 'strict'\ncpu.request = 0.29\nmemory.swap = 0"), &[]);
    assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""));
    let words = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in ["cpu.max 29000 100000", "cpu.weight 29", "memory.swap.max 0", "cpu 4 0.29 3.71"] {
        assert!(words.contains(expected), "{expected} is not in {}", outcome.stdout);
    }
}

#[test]
fn its_json_has_the_released_fields() {
    let report: Value =
        serde_json::from_str(&check(format!("{GROUP}cpu.request = 0.1\ncpu.limit = 1"), &["--json"]).stdout).unwrap();
    let expected = [
        ("/valid", json!(true)),
        ("/diagnostics", json!([])),
        ("/groups/0/name", json!("api")),
        ("/groups/0/cgroup", json!("/apps/api")),
        ("/groups/0/mode", json!("elastic")),
        ("/groups/0/inherits", json!(false)),
        ("/groups/0/request_cores", json!(0.1)),
        ("/groups/0/limit_cores", json!(1.0)),
        ("/groups/0/settings/cpu.max/value", json!("10000 100000")),
        ("/allocation/cpu_free_cores", json!(3.9)),
        ("/allocation/memory_allocated_bytes", json!(0)),
    ];
    for (pointer, value) in expected {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
}

#[test]
fn it_says_what_protecting_and_managing_parents_mean() {
    let config = format!("host.manage_parents = true\n{GROUP}protect = true");
    let [said, plain] = [config.as_str(), GROUP].map(|config| check(config, &[]).stdout);
    for phrase in ["it comes first", "even under a rule that only observes", "host.manage_parents lets", "(neighbours)"]
    {
        assert!(said.contains(phrase) && !plain.contains(phrase), "{phrase}:\n{said}\n{plain}");
    }
    assert!(!said.lines().next().unwrap().contains("only observed"), "{said}");
    assert_eq!(check(&config, &[]).stderr, "", "the rule that cgflex adds is not warned of");
    let report: Value = serde_json::from_str(&check(config, &["--json"]).stdout).unwrap();
    let flags = [&report["manage_parents"], &report["groups"][0]["protect"], &report["groups"][1]["protect"]];
    assert_eq!(flags, [true, true, false]);
}

#[test]
fn errors_exit_2_with_file_line_key_and_remedy() {
    let config = format!("{GROUP}cpu.limt = 1\nmemory.limit = 512");
    let outcome = check(&config, &[]);
    assert_eq!((outcome.code, outcome.stdout.as_str()), (2, ""));
    assert!(
        outcome.stderr.contains("config.toml:6: error: cpu.limt: unknown key; did you mean cpu.limit?"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("config.toml:7: error: memory.limit:"), "{}", outcome.stderr);

    let outcome = check(&config, &["--json"]);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let first = json!({"severity": "error", "line": 6, "key": "cpu.limt", "message": "unknown key", "remedy": "did you mean cpu.limit?"});
    assert_eq!((outcome.code, &report["valid"], &report["diagnostics"][0]), (2, &json!(false), &first));
}

#[test]
fn what_is_no_config_is_refused() {
    let cases = [
        (cgflex(&["check", "--config", "/no/such/file"]), "No such file"),
        (cgflex(&["check", "--config", "/"]), "directory"),
        (cgflex(&["check", "--config", "/dev/zero"]), "larger than 4 MiB"),
        (check("#".repeat((4 << 20) + 1), &[]), "larger than 4 MiB"),
        (check(b"\n\xff\xfe", &[]), ":2: error: is not UTF-8"),
    ];
    for (outcome, cause) in cases {
        assert!(outcome.code == 2 && outcome.stderr.contains(cause), "{cause}: {}", outcome.stderr);
    }
    assert_eq!(check("#".repeat(4 << 20), &[]).code, 0);
}

/// Fails if the agent needs more memory than that.
fn check_within_400_mib(config: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -d 409600 && exec "$0" check --config "$1""#, env!("CARGO_BIN_EXE_cgflex")]);
    let output = limited.arg(file.path()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.len() < 100_000, "{}: {said:.500}", output.status);
    said
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory_and_few_words() {
    let numbered = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let rule = |path: &str| format!("[[group]]\nname = 'a'\ncgroup = '{path}'\n");
    let cases = [
        ("x\n".repeat(2 << 20), ":1: error: not valid TOML"),
        ("x\n".repeat(30_000), "only the first 50 errors are shown"),
        ("= ".repeat(30_000), ":1: error"),
        (numbered(300_000, |n| format!("k{n} = 1\n")), "only the first 50 errors are shown"),
        (format!("[{}]\n{}", "t".repeat(1 << 20), numbered(50_000, |n| format!("k{n} = 1\n"))), "error"),
        (numbered(25_000, |n| format!("k{n}{} = 1\n", ".a".repeat(70))), "more than 100000 tables"),
        (numbered(300_000, |n| format!("k{n}.a=1\n")), "more than 100000 tables"),
        (format!("x = [{}]", "{a=1},".repeat(600_000)), "more than 100000 tables"),
        (format!("x = [{}]", "1,".repeat(2_000_000)), "unknown key"),
        (rule(&"*a".repeat(100)), "more than 64 wildcards"),
        (rule(&"a/".repeat(32_000)), "more than 64 names deep"),
        (rule(&"a".repeat(3 << 20)), "error: cgroup"),
        (numbered(10_001, |n| format!("[[group]]\nname = '{n}'\ncgroup = '{n}/*'\n")), "more than 10000 rules"),
    ];
    for (config, cause) in cases {
        let said = check_within_400_mib(&config);
        assert!(said.contains(cause), "{cause}: {said:.500}");
    }
    let repeated = |n| format!("[[group]]\nname = '{n}'\ncgroup = [{}]\n", "'*',".repeat(1000));
    let long = |n| format!("[[group]]\nname = '{n}'\ncgroup = '{n}{}*'\n", format!("/{}", "a".repeat(60)).repeat(63));
    for costly in [numbered(950, repeated), numbered(1050, long)] {
        assert!(check_within_400_mib(&(costly + "typo = 1")).contains("unknown key"));
    }
    assert_eq!(check(rule(&"a/".repeat(64)), &[]).code, 0);
    assert_eq!(check(numbered(10_000, |n| format!("[[group]]\nname = '{n}'\ncgroup = '**/{n}-*'\n")), &[]).code, 0);
}

#[test]
fn values_from_docker_or_kubernetes_that_mean_something_else_here_get_a_warning() {
    let floors = "floor = { cpu = 0.1, memory = '8MiB' }\n[kubernetes]\n[[group]]\nname = 'a'\n";
    for (keys, warning) in [
        ("pod.name = 'a'; memory.limit = '500M'", "write \"500Mi\""),
        ("cgroup = 'a'; memory.limit = '1g'; memory.swap = '1g'", "subtract memory.limit"),
        ("cgroup = 'a'; memory.limit = 0", "no limit in Docker"),
        ("cgroup = 'a'; cpu.limit = 0", "no limit in Docker"),
        ("cgroup = 'a'; cpu.shares = 0", "the default in Docker"),
        ("cgroup = 'a'; cpu.weight = 1024", "cpu.shares = 1024"),
        ("cgroup = 'a'; cpu.quota = '500m'", "means minutes"),
    ] {
        let outcome = check(floors.to_owned() + &keys.replace("; ", "\n"), &[]);
        assert!(outcome.code == 0 && outcome.stderr.contains(warning), "{keys}: {}", outcome.stderr);
    }
    let plain =
        check(floors.to_owned() + "pod.name = 'a'\nmemory.limit = '500Mi'\nmemory.swap = 0\ncpu.quota = '50ms'", &[]);
    assert_eq!(plain.stderr, "");
}

#[test]
fn systemds_spellings_mean_what_ours_do() {
    let settings = |keys: &str| {
        let outcome = check(format!("[[group]]\nname = 'a'\ncgroup = 'a'\n{}", keys.replace("; ", "\n")), &["--json"]);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(outcome.code, 0, "{report:#}");
        let settings = report["groups"][0]["settings"].as_object().unwrap().clone();
        Vec::from_iter(settings.into_iter().map(|(knob, setting)| (knob, setting["value"].clone())))
    };
    assert_eq!(
        settings("cpu.request = '2 cores'; cpu.quota = 'infinity'; cpu.credit = '1h 30min'; memory.limit = 'infinity'"),
        settings("cpu.request = 2; cpu.limit = 'max'; cpu.credit = '90m'; memory.limit = 'max'")
    );
    let said = check("[[group]]\nname = 'a'\ncgroup = 'a'\nmemory.limit = 1,024M", &[]).stderr;
    assert!(said.contains("no mark for thousands") && !said.contains("1.024"), "{said}");
}
