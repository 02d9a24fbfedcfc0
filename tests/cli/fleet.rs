//! Included files, lists of patterns, exclusions and shares of the host.

use std::fs;

use serde_json::Value;

use crate::{Outcome, cgflex};

/// The first file is the main one.
fn check_files(files: &[(&str, &str)]) -> (Outcome, Value) {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("conf.d")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let main = directory.path().join(files[0].0).display().to_string();
    let json = cgflex(&["check", "--json", "--config", &main]).stdout;
    (cgflex(&["check", "--config", &main]), serde_json::from_str(&json).unwrap())
}

fn group(name: &str, keys: &str) -> String {
    format!("[[group]]\nname = '{name}'\ncgroup = '{name}/*'\n{keys}\n")
}

#[test]
fn included_rules_come_first_in_the_order_of_their_files_names() {
    let (outcome, report) = check_files(&[
        ("main.toml", &format!("include = ['conf.d/*.toml', '*.toml']\nhost.cpu = 8\n{}", group("main", ""))),
        ("conf.d/20-b.toml", &group("b", "")),
        ("conf.d/10-a.toml", &format!("\u{feff}{}", group("a", "cpu.limit = '25% of host'").replace('\n', "\r\n"))),
        ("conf.d/.#10-a.toml", "an editor's"),
        ("conf.d/10-a.toml.bak", "a backup"),
    ]);
    let names = Vec::from_iter(report["groups"].as_array().unwrap().iter().map(|group| &group["name"]));
    assert_eq!((outcome.code, &report["groups"][0]["limit_cores"]), (0, &2.0.into()), "{}", outcome.stderr);
    assert_eq!(names, ["a", "b", "main"]);
}

#[test]
fn an_error_names_its_own_file_and_line() {
    let main = format!("include = 'conf.d/*.toml'\n{}", group("a", ""));
    let cases = [
        (group("b", "cpu.limt = 1"), "conf.d/x.toml:4: error: cpu.limt: unknown key"),
        (group("b", "cpu.limit = 1,5"), "conf.d/x.toml:4: error"),
        (group("b", "exclude = [\n  'b/c',\n  '../d',\n]"), "conf.d/x.toml:6: error: exclude"),
        ("\n[agent]\ndry_run = true".to_owned(), "conf.d/x.toml:3: error: agent.dry_run"),
        ("include = 'y.toml'".to_owned(), "conf.d/x.toml:1: error: include"),
        (group("a", ""), "main.toml:3: error: name: \"a\" also names the group on line 2 of "),
    ];
    for (included, error) in cases {
        let (outcome, _) = check_files(&[("main.toml", &main), ("conf.d/x.toml", &included)]);
        assert!(outcome.code == 2 && outcome.stderr.contains(error), "{error}: {}", outcome.stderr);
    }
    let (outcome, _) = check_files(&[("main.toml", "\ninclude = 'gone.toml'")]);
    assert!(outcome.code == 2 && outcome.stderr.contains("main.toml:2: error: include"), "{}", outcome.stderr);
}
