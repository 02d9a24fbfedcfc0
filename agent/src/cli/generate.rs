//! `cgflex generate`: the man page and shell completions, for packagers.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap_complete::Shell;

pub fn run(mut command: clap::Command, directory: &Path) -> Result<()> {
    let mut write = || {
        let manual = directory.join("man");
        fs::create_dir_all(&manual)?;
        clap_mangen::generate_to(command.clone(), manual)?;
        [Shell::Bash, Shell::Zsh, Shell::Fish]
            .into_iter()
            .try_for_each(|shell| clap_complete::generate_to(shell, &mut command, "cgflex", directory).map(drop))
    };
    write().with_context(|| format!("cannot write into {}", directory.display()))
}
