//! Keeps holds and pauses in `state_dir`, where they outlive the agent but not the boot.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use cgflex_core::model::{Overrides, Problem};
use serde::{Deserialize, Serialize};

use super::{journal, machine};

const NAME: &str = "overrides.v1.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    overrides: Overrides,
}

/// Those that have expired are among them.
pub fn load(state_dir: &Path) -> Overrides {
    let file = state_dir.join(NAME);
    match fs::read(&file).and_then(|bytes| Ok(serde_json::from_slice::<Stored>(&bytes)?)) {
        Ok(stored) if stored.boot_id == machine::boot_id() => return stored.overrides,
        Err(error)
            if !matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::NotADirectory
            ) =>
        {
            log::warn!("cannot read {} ({error}), so every hold and pause is over; give them again", file.display());
        }
        _ => {}
    }
    Overrides::default()
}

pub fn save(state_dir: &Path, overrides: &Overrides) -> Result<(), Problem> {
    let (file, draft) = (state_dir.join(NAME), state_dir.join("overrides.new"));
    let write = || -> io::Result<()> {
        if overrides.0.is_empty() {
            return if file.exists() { fs::remove_file(&file) } else { Ok(()) };
        }
        fs::write(&draft, serde_json::to_vec(&Stored { boot_id: machine::boot_id(), overrides: overrides.clone() })?)?;
        fs::rename(&draft, &file)
    };
    write().map_err(|error| journal::failure(&error, state_dir))
}
