//! Lists the files of `releases` for `src/releases.rs`, since a guest has only what is compiled into its tests.

use std::{env, fs, io, path::Path};

fn list(directory: &Path, rows: &mut String) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            list(&path, rows)?;
        } else {
            *rows += &format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n");
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=releases");
    let mut rows = String::new();
    list("releases".as_ref(), &mut rows)?;
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("releases.rs"), format!("&[{rows}]"))
}
