//! Compiles the probe, and tells whether the committed object still matches its sources.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::{
    cargo::Workspace,
    host::toolchain,
    process::{Run, say},
};

const OBJECT: &str = "ebpf/prebuilt/probe.o";
const STAMP: &str = "ebpf/prebuilt/probe.stamp";
const CARGO_FLAGS: [&str; 5] =
    ["--package=cgflex-ebpf", "--features=probe", "--profile=probe", "--target=bpfel-unknown-none", "-Zbuild-std=core"];
const RUST_FLAGS: [&str; 3] = ["-Cdebuginfo=2", "-Clink-arg=--btf", "--cfg=bpf_target_arch=\"x86_64\""];
/// BTF is made from DWARF, which is of no use afterwards. This leaves `.BTF` and `.BTF.ext`.
const STRIP_FLAG: &str = "--strip-debug";

pub fn build(workspace: &Workspace) -> Result<()> {
    toolchain::ensure_linker(workspace)?;
    let objcopy = toolchain::objcopy()?;
    let library = toolchain::library_source(workspace)?;
    let target = workspace.cache("probe")?;
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));

    // Where several prefixes match, rustc takes the last.
    let mut local_paths = vec![(workspace.root.clone(), "cgflex"), (target.clone(), "target")];
    let registries = cargo_home.and_then(|home| fs::read_dir(home.join("registry/src")).ok());
    local_paths.extend(registries.into_iter().flatten().flatten().map(|registry| (registry.path(), "crates")));
    local_paths.push((library.clone(), "library"));
    let remaps = local_paths.iter().map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display()));
    let flags: Vec<String> = RUST_FLAGS.map(str::to_owned).into_iter().chain(remaps).collect();

    say("Compiling the probe");
    let mut cargo = workspace.cargo();
    cargo.args(["build", "--locked"]).args(CARGO_FLAGS).arg("--target-dir").arg(&target);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    // The only way to give cargo a standard library that is outside the sysroot.
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", &library).run()?;

    let stripped = target.join("probe.o");
    Command::new(objcopy).arg(STRIP_FLAG).arg(target.join("bpfel-unknown-none/probe/probe")).arg(&stripped).run()?;
    let object = read(&stripped)?;
    for (path, _) in &local_paths {
        let path = format!("{}/", path.display());
        ensure!(!contains(&object, path.as_bytes()), "the probe still holds the local path {path}");
    }
    ensure!(contains(&object, b".BTF.ext\0"), "the probe has no BTF; reinstall bpf-linker");

    fs::create_dir_all(workspace.root.join("ebpf/prebuilt"))?;
    // An untouched file spares the agent a rebuild.
    if read(&workspace.root.join(OBJECT)).ok().as_ref() != Some(&object) {
        fs::write(workspace.root.join(OBJECT), &object)?;
    }
    fs::write(workspace.root.join(STAMP), stamp(&workspace.root)?)?;
    say(format!("Wrote {OBJECT} ({} bytes) and {STAMP}; commit both", object.len()));
    Ok(())
}

/// Needs no eBPF toolchain.
pub fn check_fresh(root: &Path) -> Result<()> {
    let recorded = fs::read_to_string(root.join(STAMP)).unwrap_or_default();
    ensure!(recorded == stamp(root)?, "{OBJECT} is stale; run `cargo xtask probe` and commit ebpf/prebuilt");
    Ok(())
}

fn stamp(root: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    let mut add = |bytes: &[u8]| {
        hash.update((bytes.len() as u64).to_le_bytes());
        hash.update(bytes);
    };
    let mut files = files_under(&root.join("ebpf/src"))?;
    files.sort();
    for file in files.into_iter().chain([root.join("ebpf/Cargo.toml"), root.join(OBJECT)]) {
        add(file.strip_prefix(root)?.as_os_str().as_encoded_bytes());
        add(&read(&file)?);
    }
    CARGO_FLAGS.iter().chain(&RUST_FLAGS).chain(&[STRIP_FLAG]).for_each(|flag| add(flag.as_bytes()));
    let [manifest, lock] = ["Cargo.toml", "Cargo.lock"].map(|file| fs::read_to_string(root.join(file)));
    build_settings(&manifest?, &lock?).for_each(|setting| add(setting.as_bytes()));
    Ok(format!("{:x}\n", hash.finalize()))
}

/// The probe's profile, and the locked versions of the aya crates that are compiled into it.
fn build_settings<'a>(manifest: &'a str, lock: &'a str) -> impl Iterator<Item = &'a str> {
    let profile = manifest.lines().skip_while(|line| *line != "[profile.probe]").skip(1);
    let crates = lock.split("[[package]]\n").filter(|package| {
        ["aya-ebpf", "aya-log-ebpf", "aya-log-common"]
            .iter()
            .any(|name| package.starts_with(&format!("name = \"{name}")))
    });
    let profile = profile.take_while(|line| !line.starts_with('[')).filter(|line| !line.is_empty());
    profile.chain(crates.flat_map(|package| package.lines().take(2)))
}

fn files_under(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    Ok(files)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

fn contains(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes.windows(wanted.len()).any(|window| window == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: &str = "[[package]]\nname = \"aya-ebpf\"\nversion = \"0.2.1\"\n\n\
                        [[package]]\nname = \"clap\"\nversion = \"4.6.0\"\n";

    fn fresh_after_writing(file: &str, text: &str) -> bool {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for file in ["ebpf/src/main.rs", "ebpf/Cargo.toml", OBJECT] {
            write(file, "as built");
        }
        write("Cargo.toml", "[profile.probe]\ndebug = 2\n");
        write("Cargo.lock", LOCK);
        write(STAMP, &stamp(root.path()).unwrap());
        write(file, text);
        check_fresh(root.path()).is_ok()
    }

    #[test]
    fn any_change_to_an_input_or_the_object_makes_it_stale() {
        for file in ["ebpf/src/main.rs", "ebpf/src/new/module.rs", "ebpf/Cargo.toml", OBJECT, STAMP] {
            assert!(!fresh_after_writing(file, "changed"), "{file}");
        }
        assert!(!fresh_after_writing("Cargo.lock", &LOCK.replace("0.2.1", "0.2.2")));
        assert!(!fresh_after_writing("Cargo.toml", "[profile.probe]\ndebug = 1\n"));
    }

    #[test]
    fn unrelated_changes_leave_it_fresh() {
        assert!(fresh_after_writing("Cargo.lock", &LOCK.replace("4.6.0", "4.6.1")));
        assert!(fresh_after_writing("Cargo.toml", "[profile.probe]\ndebug = 2\n\n[profile.dev]\ndebug = 0\n"));
    }
}
