//! Guests are prepared side by side, and two that need the same thing must not both fetch it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// Calls `make` unless `thing` is there. If another thread or run is making it, this waits instead.
pub fn made_once(thing: PathBuf, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _alone = claim(&thing)?;
    if !thing.exists() {
        make(&thing)?;
    }
    Ok(thing)
}

/// Other claims on `thing` wait until the result is dropped.
pub fn claim(thing: &Path) -> Result<File> {
    let path = thing.with_added_extension("lock");
    let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Barrier, thread, time::Duration};

    use anyhow::bail;

    use super::*;

    #[test]
    fn of_many_that_need_a_thing_one_makes_it_and_all_find_it_whole() {
        let (cache, start) = (tempfile::tempdir().unwrap(), Barrier::new(4));
        let download = |tree: &Path| {
            fs::create_dir(tree)?;
            thread::sleep(Duration::from_millis(50));
            Ok(fs::write(tree.join("program"), "whole")?)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    let tree = made_once(cache.path().join("tree"), download).unwrap();
                    assert_eq!(fs::read_to_string(tree.join("program")).unwrap(), "whole");
                });
            }
        });
    }

    #[test]
    fn what_failed_is_tried_again() {
        let cache = tempfile::tempdir().unwrap();
        let image = || cache.path().join("vmlinuz-6.1");
        assert!(made_once(image(), |_| bail!("the mirror is down")).is_err());
        assert!(made_once(image(), |image| Ok(fs::write(image, "")?)).unwrap().exists());
    }
}
