//! The first release's configs, flags and exit codes; see `tests/release-1`. The guest tests hold the rest.

use std::{fs, net::TcpListener, path::PathBuf};

use cgflex_tests::surface;
use serde_json::{Value, json};

use crate::{cgflex, repository};

const CONFIGS: [(&str, i32); 5] =
    [("default", 0), ("example", 0), ("every-key", 0), ("overcommitted", 0), ("invalid", 2)];

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/release-1").join(name)
}

/// What `check --json` said of a config then, and what it says now.
fn reports(config: &str, code: i32) -> [Value; 2] {
    let outcome =
        cgflex(&["check", "--json", "--config", fixture(&format!("configs/{config}.toml")).to_str().unwrap()]);
    assert_eq!(outcome.code, code, "{config}: {}{}", outcome.stdout, outcome.stderr);
    let released = fs::read_to_string(fixture(&format!("configs/{config}.json"))).unwrap();
    [released, outcome.stdout].map(|text| serde_json::from_str(&text).unwrap())
}

/// Without wording and added fields. An added knob stays, since the agent would write it.
fn meanings(report: &Value) -> Vec<Value> {
    let meaning = |group: &Value| {
        let fields = ["name", "cgroup", "mode", "inherits", "request_cores", "limit_cores"].map(|name| &group[name]);
        let knobs = group["settings"].as_object().unwrap().iter().map(|(knob, setting)| (knob, &setting["value"]));
        json!([fields, knobs.collect::<Vec<_>>()])
    };
    report["groups"].as_array().unwrap().iter().map(meaning).collect()
}

fn places_of_diagnostics(report: &Value) -> Vec<[&Value; 3]> {
    let diagnostics = report["diagnostics"].as_array().unwrap().iter();
    diagnostics.map(|diagnostic| ["severity", "line", "key"].map(|name| &diagnostic[name])).collect()
}

#[test]
fn released_configs_mean_the_same_kernel_values() {
    for (config, code) in CONFIGS {
        let [released, now] = reports(config, code);
        assert_eq!((&now["valid"], meanings(&now)), (&released["valid"], meanings(&released)), "{config}");
        for (figure, value) in released["allocation"].as_object().into_iter().flatten() {
            assert_eq!(&now["allocation"][figure], value, "{config}: {figure}");
        }
        for place in places_of_diagnostics(&released) {
            assert!(places_of_diagnostics(&now).contains(&place), "{config}: {place:?} is not in {now:#}");
        }
    }
}

#[test]
fn check_keeps_every_released_field_and_its_type() {
    for (config, code) in CONFIGS {
        let [released, now] = reports(config, code).each_ref().map(surface::of_json);
        assert_eq!(surface::breaches(&released, &now), [""; 0], "{config}");
    }
}

#[test]
fn every_released_command_and_flag_is_accepted() {
    // Arguments are parsed in order, so a `--help` at the end tries them all and runs nothing.
    let parse = |line: &str| cgflex(&line.split(' ').chain(["--help"]).collect::<Vec<_>>());
    for line in include_str!("../release-1/commands.txt").lines() {
        let outcome = parse(line);
        let usage = format!("Usage: cgflex {}", line.split(' ').next().unwrap());
        assert!(outcome.code == 0 && outcome.stdout.contains(&usage), "{line}: {}", outcome.stderr);
    }
    for line in ["no-such-command", "status --no-such-flag", "status --json surplus", "status --address nowhere"] {
        assert_eq!(parse(line).code, 2, "{line}");
    }
    for (line, start) in [("--version", "cgflex "), ("-V", "cgflex "), ("--help", ""), ("-h", ""), ("help check", "")] {
        let outcome = cgflex(&line.split(' ').collect::<Vec<_>>());
        assert!(outcome.code == 0 && outcome.stdout.starts_with(start) && !outcome.stdout.is_empty(), "{line}");
    }
}

#[test]
fn released_exit_codes_keep_their_cases() {
    let [valid, invalid] = ["example", "invalid"].map(|name| fixture(&format!("configs/{name}.toml")));
    let [valid, invalid] = [&valid, &invalid].map(|file| file.to_str().unwrap());
    let vacant = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let cases: [(&[&str], i32); 10] = [
        (&["check", "--config", valid], 0),
        (&["status", "--address", &vacant], 1),
        (&["top", "--address", &vacant], 1),
        (&["explain", "--address", &vacant, "api"], 1),
        (&["recommend", "--address", &vacant], 1),
        (&["check", "--config", invalid], 2),
        (&["check", "--config", "/no/such/file"], 2),
        (&["status", "--config", "/no/such/file"], 2),
        (&["explain"], 2),
        (&[], 2),
    ];
    for (arguments, code) in cases {
        let outcome = cgflex(arguments);
        assert_eq!(outcome.code, code, "{arguments:?}: {}", outcome.stderr);
    }
}
