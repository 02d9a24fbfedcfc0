//! Commands as an operator would type them.

use std::process::Command;

use crate::require_guest;

/// Fails unless every command in `script` succeeds, and gives what they printed.
#[track_caller]
pub fn shell(script: &str) -> String {
    require_guest();
    let output = Command::new("sh").args(["-ec", script]).output().expect("a shell");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "`{script}` failed: {stdout}{stderr}");
    stdout.trim().to_owned()
}
