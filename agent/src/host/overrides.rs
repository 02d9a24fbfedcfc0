//! Keeps holds and pauses in `state_dir`, where they outlive the agent but not the boot.

use std::path::Path;

use cgflex_core::model::{Overrides, Problem};
use serde::{Deserialize, Serialize};

use super::{journal, machine, state_file};

const NAME: &str = "overrides.v1.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    overrides: Overrides,
}

/// Those that have expired are among them.
pub fn load(state_dir: &Path) -> Result<Overrides, Problem> {
    let file = state_dir.join(NAME);
    let bytes = state_file::read(&file).map_err(|error| journal::failure(&error, &file))?;
    match bytes.map(|bytes| serde_json::from_slice::<Stored>(&bytes)) {
        Some(Ok(stored)) if stored.boot_id == machine::boot_id() => return Ok(stored.overrides),
        Some(Err(error)) => {
            log::warn!("{} is damaged ({error}), so every hold and pause is over; give them again", file.display());
        }
        _ => {}
    }
    Ok(Overrides::default())
}

pub fn save(state_dir: &Path, overrides: &Overrides) -> Result<(), Problem> {
    let (file, stored) = (state_dir.join(NAME), Stored { boot_id: machine::boot_id(), overrides: overrides.clone() });
    let saved = if overrides.0.is_empty() { state_file::remove(&file) } else { state_file::write(&file, &stored) };
    saved.map_err(|error| journal::failure(&error, state_dir))
}
