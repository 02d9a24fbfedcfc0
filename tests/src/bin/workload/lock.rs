//! A lock that loads in different cgroups share.

use std::{fs::File, path::Path, time::Duration};

use crate::burn;

/// The file is opened each time, since threads that shared a descriptor would share its `flock` too.
pub fn burn_holding(file: &Path, work: Duration) {
    let file = File::options().create(true).append(true).open(file).expect("a writable lock file");
    file.lock().expect("a file system with locks");
    burn::cpu_time(work);
}
