//! Scales the guest's memory down to the size of a scene.

use crate::{
    MIB, shell,
    system::{keyed_number, read},
};

const HUGE_PAGE_MIB: u64 = 2;

/// The usual limits are shares of memory, which a real backup reaches and a scene's small file would not.
pub fn limit_dirty_pages() {
    shell(&format!("cd /proc/sys/vm; echo {} >dirty_background_bytes; echo {} >dirty_bytes", 16 * MIB, 64 * MIB));
}

/// Takes memory from the whole host, as unused huge pages: they cost the emulator nothing, and cannot be killed.
pub struct Ballast(());

impl Ballast {
    pub fn leaving(free_mib: u64) -> Self {
        shell("sync; echo 3 >/proc/sys/vm/drop_caches");
        let available_mib = || keyed_number(&read("/proc/meminfo"), "MemAvailable").expect("a known key") / 1024;
        assert!(available_mib() > free_mib, "the guest has too little memory");
        // Pages that were just freed wait on each CPU's list, and count as available only once the host runs low.
        let mut pages = 0;
        for _ in 0..3 {
            pages += available_mib().saturating_sub(free_mib) / HUGE_PAGE_MIB;
            shell(&format!("echo {pages} >/proc/sys/vm/nr_hugepages"));
        }
        assert!(available_mib() < free_mib + free_mib / 10, "the ballast left {} MiB", available_mib());
        Self(())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        shell("echo 0 >/proc/sys/vm/nr_hugepages");
    }
}

pub fn oom_kills() -> u64 {
    keyed_number(&read("/proc/vmstat"), "oom_kill").expect("a known key")
}
