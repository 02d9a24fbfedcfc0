//! Holds the agent's source to its architecture: pure modules do no I/O, and no import runs in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// Each may import only from those before it.
const LAYERS: [&str; 8] = ["model", "spec", "tuner", "engine", "report", "host", "daemon", "cli"];
const PURE_LAYERS: usize = 5;
/// All that pure code may use from outside the crate. `HashMap` is left out because it is seeded at random, and a
/// replay must meet things in the recorded order.
const PURE_PATHS: &str = "cgflex_ebpf derive_more humantime::parse_duration prometheus rustc_hash serde strsim toml \
    toml_edit anyhow wildmatch std::array std::borrow std::cmp std::error std::ffi std::fmt std::hash std::iter std::mem std::num \
    std::ops std::str std::collections::BinaryHeap std::collections::BTreeMap std::collections::BTreeSet \
    std::collections::VecDeque std::net::SocketAddr std::net::IpAddr std::net::Ipv4Addr std::net::Ipv6Addr \
    std::os::unix::ffi std::path::PathBuf std::sync::Arc std::time::Duration";
/// I/O that needs no path: printing, and a `PathBuf`'s looks at the disk.
const IMPURE_WORDS: &str =
    "print println eprint eprintln dbg exists try_exists is_dir is_file metadata canonicalize read_dir read_link";

type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that it imports stands for.
    imports: BTreeMap<String, Names>,
    /// Every path that it spells out.
    paths: Vec<Names>,
}

pub fn check(root: &Path) -> Result<()> {
    let manifest = fs::read_to_string(root.join("agent/Cargo.toml"))?;
    let crates = manifest.lines().filter_map(|line| line.split([' ', '.']).next()).map(|name| name.replace('-', "_"));
    let read = |file: &str| fs::read_to_string(root.join("agent/src").join(file)).ok();
    let faults = faults(&read, &crates.chain(["std", "core"].map(String::from)).collect())?;
    ensure!(faults.is_empty(), "the source departs from docs/architecture.md:\n{}", faults.join("\n"));
    Ok(())
}

fn faults(read: &impl Fn(&str) -> Option<String>, crates: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut modules = BTreeMap::new();
    load(Vec::new(), read, &mut modules)?;
    let layer = |name: &Names| LAYERS.iter().position(|layer| name.first().is_some_and(|first| first == layer));
    let (mut faults, mut edges) = (BTreeSet::new(), BTreeSet::new());
    for (name, module) in modules.iter().filter(|(name, _)| !name.is_empty()) {
        let (shown, own_layer) = (name.join("::"), layer(name).context("a top module is missing from LAYERS")?);
        for path in &module.paths {
            if let Some(home) = home_of(path, name, &modules) {
                if layer(&home) > Some(own_layer) {
                    faults.insert(format!("{shown} imports from {}, which is a later layer", home.join("::")));
                }
                // A module is part of those above it, so only imports between two branches count.
                let fork = name.iter().zip(&home).position(|(ours, theirs)| ours != theirs);
                edges.extend(fork.map(|fork| (name[..=fork].join("::"), home[..=fork].join("::"))));
            } else if own_layer < PURE_LAYERS && is_impure(path, crates) {
                faults.insert(format!("{shown} must be pure, but uses {}", path.join("::")));
            }
        }
    }
    let circles = edges.iter().filter(|(from, to)| leads(to, from, &edges));
    faults.extend(circles.map(|(from, to)| format!("{from} imports from {to}, which leads back to it")));
    Ok(faults.into_iter().collect())
}

fn is_impure(path: &Names, crates: &BTreeSet<String>) -> bool {
    let is_allowed =
        |allowed: &str| allowed.split("::").enumerate().all(|(at, name)| path.get(at).is_some_and(|it| it == name));
    match &path[..] {
        [word] => IMPURE_WORDS.split(' ').any(|impure| impure == word),
        _ => crates.contains(&path[0]) && !PURE_PATHS.split(' ').any(is_allowed),
    }
}

fn leads(from: &String, to: &String, edges: &BTreeSet<(String, String)>) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![from]);
    while let Some(here) = waiting.pop() {
        waiting.extend(edges.iter().filter(|(from, next)| from == here && seen.insert(next)).map(|(_, next)| next));
    }
    seen.contains(to)
}

/// The module that defines what `path` names in `module`, by way of any re-exports. `None` outside the crate.
fn home_of(path: &[String], module: &Names, modules: &BTreeMap<Names, Module>) -> Option<Names> {
    let (mut here, mut rest) = (module.clone(), path);
    while let [name, after @ ..] = rest {
        match name.as_str() {
            "crate" => here.clear(),
            "super" => _ = here.pop(),
            "self" => {}
            _ if modules.contains_key(&[&here[..], &rest[..1]].concat()) && path.len() > 1 => here.push(name.clone()),
            // A name that the module itself imports has been counted at its `use`.
            _ if rest.len() == path.len() => return None,
            _ => return modules[&here].imports.get(name).map_or(Some(here.clone()), |it| home_of(it, &here, modules)),
        }
        rest = after;
    }
    Some(here)
}

/// Tests are left out.
fn load(name: Names, read: &impl Fn(&str) -> Option<String>, modules: &mut BTreeMap<Names, Module>) -> Result<()> {
    let stem = if name.is_empty() { "main".to_owned() } else { name.join("/") };
    let text = read(&format!("{stem}.rs")).or_else(|| read(&format!("{stem}/mod.rs"))).context(stem.clone())?;
    let mut module = Module::default();
    for item in syn::parse_file(&text).context(stem)?.items {
        match item {
            Item::Mod(inner) if inner.attrs.iter().any(|it| it.to_token_stream().to_string() == "# [cfg (test)]") => {}
            Item::Mod(inner) if inner.content.is_none() => {
                load([&name[..], &[inner.ident.to_string()]].concat(), read, modules)?
            }
            Item::Use(import) => module.add_import(Vec::new(), &import.tree),
            item => module.add_paths(item.into_token_stream()),
        }
    }
    modules.insert(name, module);
    Ok(())
}

impl Module {
    fn add_import(&mut self, mut path: Names, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_import(path.clone(), tree)),
            UseTree::Path(step) => return self.add_import([path, vec![step.ident.to_string()]].concat(), &step.tree),
            UseTree::Glob(_) => ("*".to_owned(), "*".to_owned()),
            UseTree::Name(it) => (it.ident.to_string(), it.ident.to_string()),
            UseTree::Rename(it) => (it.ident.to_string(), it.rename.to_string()),
        };
        path.push(name);
        self.imports.insert(alias, path.clone());
        self.paths.push(path);
    }

    /// It goes by tokens, so that it also sees into macros. A lone word counts if it is called.
    fn add_paths(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Names::new(), 0);
        for token in tokens.into_iter().map(Some).chain([None]) {
            let is_call = match &token {
                Some(TokenTree::Punct(mark)) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                Some(TokenTree::Ident(word)) if std::mem::take(&mut colons) == 2 => {
                    path.push(word.to_string());
                    continue;
                }
                Some(TokenTree::Punct(mark)) => mark.as_char() == '!',
                token => matches!(token, Some(TokenTree::Group(_))),
            };
            self.paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > usize::from(!is_call)));
            match token {
                Some(TokenTree::Ident(word)) => path.push(word.to_string()),
                Some(TokenTree::Group(group)) => self.add_paths(group.stream()),
                _ => colons = 0,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults_with(file: &str, addition: &str) -> Vec<String> {
        let files = [
            ("main.rs", "mod engine; mod host;"),
            ("engine/mod.rs", "mod plan; mod table; pub use table::Table; pub struct Engine;"),
            ("engine/plan.rs", "use std::time::Duration; use super::{Engine, Table};"),
            ("engine/table.rs", "pub struct Table; #[cfg(test)] mod tests { use std::fs; }"),
            ("host.rs", "use std::fs; use crate::engine::Engine;"),
        ];
        let read = |wanted: &str| {
            let (name, text) = files.iter().find(|(name, _)| *name == wanted)?;
            Some(format!("{text}{}", if *name == file { addition } else { "" }))
        };
        faults(&read, &["std", "nix"].map(String::from).into()).unwrap()
    }

    #[test]
    fn io_is_found_in_pure_modules_however_it_is_spelled() {
        for impure in [
            "use std::time::{Duration, Instant};",
            "use std::{fs as disk};",
            "use std::net::*;",
            "fn f() { std::thread::sleep(x); }",
            "fn f() { vec![nix::unistd::getpid()]; }",
            "fn f() { println!(); }",
            "fn f() { path.exists(); }",
        ] {
            assert_eq!(faults_with("engine/plan.rs", impure).len(), 1, "{impure}");
            assert_eq!(faults_with("host.rs", impure), [""; 0], "{impure}");
        }
    }

    #[test]
    fn a_circle_is_found_through_a_re_export() {
        let faults = faults_with("engine/table.rs", "use super::plan::Plan;");
        assert_eq!(faults[0], "engine::plan imports from engine::table, which leads back to it");
    }

    #[test]
    fn a_later_layer_is_out_of_reach() {
        let faults = faults_with("engine/table.rs", "fn f() { crate::host::read(); }");
        assert!(faults.contains(&"engine::table imports from host, which is a later layer".to_owned()), "{faults:?}");
    }
}
