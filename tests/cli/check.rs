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
