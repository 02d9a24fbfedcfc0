//! Processes that are light enough for a small guest to hold ten thousand.

use std::{fs, path::PathBuf, thread, time::Duration};

use anyhow::Result;
use nix::{
    errno::Errno,
    libc::{CLONE_FILES, CLONE_FS, CLONE_VM, SIGCHLD, c_int, c_void, clone},
    sys::{prctl::set_pdeathsig, signal::Signal},
};

const STACK_BYTES: usize = 16 << 10;
const SHARED: c_int = CLONE_VM | CLONE_FILES | CLONE_FS;

extern "C" fn doze(times: *mut c_void) -> c_int {
    // SAFETY: this is what `start` passes.
    let [phase, interval] = unsafe { *times.cast::<[Duration; 2]>() };
    let _ = set_pdeathsig(Signal::SIGKILL);
    thread::sleep(phase);
    loop {
        thread::sleep(interval);
    }
}

/// They wake one after another, and die with this process.
pub fn start(directories: &[PathBuf], interval: Duration) -> Result<()> {
    cgflex_tests::require_guest();

    for (index, directory) in directories.iter().enumerate() {
        let times = Box::leak(Box::new([interval * index as u32 / directories.len() as u32, interval]));
        let stack = vec![0u128; STACK_BYTES / size_of::<u128>()].leak().as_mut_ptr_range().end;
        // SAFETY: the child only sleeps, and neither its stack nor its argument is ever freed.
        let child = Errno::result(unsafe { clone(doze, stack.cast(), SHARED | SIGCHLD, times.as_mut_ptr().cast()) })?;
        fs::write(directory.join("cgroup.procs"), child.to_string())?;
    }
    Ok(())
}
