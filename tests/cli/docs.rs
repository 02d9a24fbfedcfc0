//! Keeps the manual true.

use std::{collections::BTreeSet, fs, path::PathBuf};

use crate::{check, repository};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let files = docs
        .filter(|file| file.extension().is_some_and(|extension| extension == "md"))
        .chain(["README.md", "SECURITY.md"].map(|name| repository().join(name)));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

#[test]
fn every_example_config_is_accepted() {
    let mut examples = Vec::new();
    for (file, text) in pages() {
        examples.extend(
            text.split("```toml\n").skip(1).map(|rest| (file.clone(), rest.split("```").next().unwrap().to_owned())),
        );
    }
    for name in ["config.toml", "example.toml"] {
        let file = repository().join("agent/packaging").join(name);
        examples.push((file.clone(), fs::read_to_string(file).unwrap()));
    }
    assert!(examples.len() > 2, "no example was found in the pages");
    for (file, example) in examples {
        let outcome = check(&example, &[]);
        assert_eq!(outcome.code, 0, "{}:\n{example}\n{}", file.display(), outcome.stderr);
    }
}

#[test]
fn every_link_to_a_file_leads_somewhere() {
    for (file, text) in pages() {
        let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.starts_with("http")) {
            assert!(file.with_file_name("").join(target).exists(), "{} links to {target}", file.display());
        }
    }
}

#[test]
fn the_reference_lists_every_key() {
    let reference = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    let errors = check("zzzzzzzz = 1\n[[group]]\nname = 'a'\ncgroup = 'a'\nzzzzzzzz = 1", &[]).stderr;
    let known: BTreeSet<_> = errors.lines().flat_map(|line| line.rsplit(" are ").next().unwrap().split(", ")).collect();
    let first_cells = reference.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    let listed = first_cells.flat_map(|cell| cell.split('`').step_by(2)).filter(|key| !key.is_empty());
    assert_eq!(listed.collect::<BTreeSet<_>>(), known);
}
