//! Each release's configs, flags, exit codes and stored values; see `tests/releases`. The guest tests hold the rest.

use std::{net::TcpListener, path::PathBuf};

use cgflex_core::model::{Entry, Overrides};
use cgflex_tests::{
    releases::{Release, keeps},
    surface,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{cgflex, repository};

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/releases").join(name)
}

/// Each released config, with what `check --json` said of it then and what it says now.
fn reports() -> Vec<(String, [Value; 2])> {
    let mut reports = Vec::new();
    for release in Release::all_with("configs/default.toml") {
        let names = release.files.keys().filter_map(|file| file.strip_prefix("configs/")?.strip_suffix(".toml"));
        for name in names.filter(|name| !name.contains('/')) {
            let config = format!("{}/configs/{name}.toml", release.name);
            let outcome = cgflex(&["check", "--json", "--config", fixture(&config).to_str().unwrap()]);
            let texts = [release.file(&format!("configs/{name}.json")), &outcome.stdout];
            let [released, now] = texts.map(|text| serde_json::from_str::<Value>(text).expect(&outcome.stderr));
            assert_eq!(outcome.code, if released["valid"] == true { 0 } else { 2 }, "{config}: {now:#}");
            reports.push((config, [released, now]));
        }
    }
    reports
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
    for (config, [released, now]) in reports() {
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
    for (config, reports) in reports() {
        let [released, now] = reports.each_ref().map(surface::of_json);
        assert_eq!(surface::breaches(&released, &now), [""; 0], "{config}");
    }
}

#[test]
fn every_released_command_and_flag_is_accepted() {
    // Arguments are parsed in order, so a `--help` at the end tries them all and runs nothing.
    let parse = |line: &str| cgflex(&line.split(' ').chain(["--help"]).collect::<Vec<_>>());
    for line in Release::all_with("commands.txt").iter().flat_map(|release| release.file("commands.txt").lines()) {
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
    let [valid, invalid] = ["example", "invalid"].map(|name| fixture(&format!("8b0fc17/configs/{name}.toml")));
    let [valid, invalid] = [&valid, &invalid].map(|file| file.to_str().unwrap());
    let vacant = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let cases: [(&[&str], i32); 12] = [
        (&["check", "--config", valid], 0),
        (&["status", "--address", &vacant], 1),
        (&["top", "--address", &vacant], 1),
        (&["explain", "--address", &vacant, "api"], 1),
        (&["recommend", "--address", &vacant], 1),
        (&["check", "--config", invalid], 2),
        (&["check", "--config", "/no/such/file"], 2),
        (&["status", "--config", "/no/such/file"], 2),
        (&["replay", "/no/such/file"], 1),
        (&["diff", "--config", invalid], 2),
        (&["explain"], 2),
        (&[], 2),
    ];
    for (arguments, code) in cases {
        let outcome = cgflex(arguments);
        assert_eq!(outcome.code, code, "{arguments:?}: {}", outcome.stderr);
    }
}

/// A field that was renamed would otherwise open as its default, and nothing would fail.
#[track_caller]
fn assert_opens_whole<T: Serialize + DeserializeOwned>(released: &Value) {
    let opened = serde_json::to_value(T::deserialize(released).unwrap()).unwrap();
    assert!(keeps(&opened, released), "{released} opens as {opened}");
}

#[test]
fn released_journals_and_holds_open_with_every_value() {
    for file in ["journal/entries.jsonl", "journal/units.jsonl"] {
        for line in Release::all_with(file).iter().flat_map(|release| release.file(file).lines()) {
            let mut entry: Value = serde_json::from_str(&line.replace("$INODE", "42")).unwrap();
            entry.as_object_mut().unwrap().retain(|field, _| field != "version" && field != "boot_id");
            assert_opens_whole::<Entry>(&entry);
        }
    }
    let file = "holds/overrides.v1.json";
    for release in Release::all_with(file) {
        assert_opens_whole::<Overrides>(&serde_json::from_str::<Value>(release.file(file)).unwrap()["overrides"]);
    }
}
