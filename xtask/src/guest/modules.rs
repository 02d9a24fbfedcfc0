//! Picks the modules that guests may load out of a kernel's package.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use cgflex_tests::modules;

use crate::{host, process::Run};

/// A series may have any of them built in.
const WANTED: [&str; 9] = ["null_blk", "configfs", "xfs", "dm_mod", "md_mod", "raid1", "loop", "bfq", "mq_deadline"];

/// Puts them and what they depend on below `root`, where a guest looks. They are uncompressed here, which spares
/// the emulator that work.
pub fn extract(package: &Path, root: &Path) -> Result<()> {
    let directory = root.join(modules::DIRECTORY.trim_start_matches('/'));
    fs::create_dir_all(&directory)?;
    let mut files = BTreeMap::new();
    index(package, &mut files)?;
    let built_in = files.get("modules").context("the package lists no built-in modules")?;
    fs::copy(built_in.with_file_name(modules::BUILT_IN), directory.join(modules::BUILT_IN))?;

    let mut wanted = Vec::from(WANTED.map(str::to_owned));
    while let Some(name) = wanted.pop() {
        let Some(file) = files.remove(&name) else { continue };
        let module = directory.join(format!("{name}.ko"));
        if file.extension().is_some_and(|it| it == "xz") {
            let mut xz = Command::new(host::installed_program("xz", "xz-utils")?);
            xz.arg("-dc").arg(file).stdout(File::create(&module)?).read()?;
        } else {
            fs::copy(file, &module)?;
        }
        wanted.extend(modules::dependencies(&fs::read(module)?));
    }
    Ok(())
}

fn index(directory: &Path, files: &mut BTreeMap<String, PathBuf>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            index(&entry.path(), files)?;
        } else if name.contains(".ko") || name == modules::BUILT_IN {
            files.insert(modules::name_of(&name), entry.path());
        }
    }
    Ok(())
}
