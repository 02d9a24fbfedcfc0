//! The last config that an agent accepted in this boot, so that a typo cannot keep the next one down.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use cgflex_core::{
    model::{Diagnostic, Problem, Severity},
    spec::{
        Policy,
        config::{self, Texts},
    },
};
use serde::{Deserialize, Serialize};

use super::{DEFAULT_FILE, Loaded, Refused, on_this_host, read_text, this_machine};
use crate::host::{machine, state_file};

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    boot_id: String,
    texts: T,
}

/// Each config file has its own, so that a bad draft never starts an agent on the installed rules.
fn place(state_dir: &Path, file: Option<&Path>) -> PathBuf {
    let (file, mut crc) = (file.unwrap_or(DEFAULT_FILE.as_ref()), flate2::Crc::new());
    crc.update(path::absolute(file).as_deref().unwrap_or(file).as_os_str().as_bytes());
    state_dir.join(format!("config-{:08x}.v1.json", crc.sum()))
}

pub fn save(file: &Path, policy: &Policy) {
    let state_dir = &policy.config.agent.state_dir;
    let (place, stored) = (place(state_dir, Some(file)), Stored { boot_id: machine::boot_id(), texts: &policy.texts });
    if state_file::read(&place).ok().flatten() == serde_json::to_vec(&stored).ok() {
        return;
    }
    if let Err(error) = fs::create_dir_all(state_dir).and_then(|()| state_file::write(&place, &stored)) {
        // An older one would bring back rules that have been changed since.
        _ = state_file::remove(&place);
        log::warn!(
            "cannot keep a copy of the config in {} ({error}), so a restart needs a good file; make that a writable \
             directory with some room",
            state_dir.display()
        );
    }
}

pub fn forget(state_dir: &Path, file: Option<&Path>) {
    _ = state_file::remove(&place(state_dir, file));
}

/// It is looked for in the `state_dir` that can be made out in the file, and then in the default one.
pub fn load(file: Option<&Path>) -> Option<Loaded> {
    let state_dir_in = |text: &str| config::read(&text.into(), this_machine()).0.agent.state_dir;
    let text = read_text(file).map(|(_, text)| text).unwrap_or_default();
    let bytes = [&text, ""].into_iter().find_map(|text| state_file::read(&place(&state_dir_in(text), file)).ok()?)?;
    let stored = serde_json::from_slice::<Stored<Texts>>(&bytes).ok().filter(|it| it.boot_id == machine::boot_id())?;
    let policy = Arc::new(on_this_host(stored.texts).0?);
    let file = Some(file.unwrap_or(DEFAULT_FILE.as_ref()).to_owned());
    Some(Loaded { policy, file, warnings: Vec::new(), absent_folders: Vec::new() })
}

/// The config to start on, and why that is not the one that was `read`, if it is not.
pub fn stand_in_for(read: Result<Loaded, Refused>, file: Option<&Path>) -> Result<(Loaded, Option<Refused>), Refused> {
    let Some(last) = load(file) else { return read.map(|loaded| (loaded, None)) };
    let checked = read.and_then(|loaded| match loaded.file {
        _ if last.policy.only_observes() => Ok(loaded),
        Some(_) => loaded.check_keeps(&last.policy).map(|()| loaded),
        None => {
            let remedy = "put it back; to lift every limit on purpose, stop the agent and run `cgflex restore`";
            let problem = Problem::new("is gone, while its rules are in force", remedy);
            Err(last.refusal(vec![Diagnostic::new(Severity::Error, None, None, problem)]))
        }
    });
    Ok(checked.map_or_else(|refusal| (last, Some(refusal)), |loaded| (loaded, None)))
}
