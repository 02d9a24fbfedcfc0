//! Tests of the built binary that need neither root nor cgroup v2.

mod check;
mod compatibility;
mod docs;
mod fleet;
mod no_agent;
mod replay;
mod report;

use std::{fs, path::Path, process::Command};

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

fn cgflex(arguments: &[&str]) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_cgflex")).args(arguments).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

fn check(config: impl AsRef<[u8]>, options: &[&str]) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("config.toml");
    fs::write(&file, config).unwrap();
    cgflex(&[&["check", "--config", file.to_str().unwrap()], options].concat())
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
