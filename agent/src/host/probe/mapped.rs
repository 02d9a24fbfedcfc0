//! A BPF array, mapped into the agent's memory.

use std::{marker::PhantomData, num::NonZeroUsize, os::fd::AsFd, ptr::NonNull, sync::atomic::AtomicU64};

use anyhow::{Context, Result, bail, ensure};
use aya::{Ebpf, maps::Map};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

const WORD: usize = size_of::<u64>();

/// An array of `T`, seen as atomic words because the kernel writes it at any time.
pub struct Mapped<T> {
    words: NonNull<AtomicU64>,
    bytes: usize,
    cells: PhantomData<T>,
}

impl<T> Mapped<T> {
    pub fn new(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let Some(Map::Array(map)) = ebpf.map(name) else { bail!("the probe has no array {name}") };
        let info = map.info()?;
        ensure!(
            info.value_size() as usize == size_of::<T>(),
            "the probe's {name} is not what this agent was built for"
        );
        let length = NonZeroUsize::new(info.max_entries() as usize * size_of::<T>()).context("an empty array")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let address = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, map.fd().as_fd(), 0) }?;
        Ok(Self { words: address.cast(), bytes: length.get(), cells: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.bytes / size_of::<T>()
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr(), self.bytes / WORD) }
    }

    /// The word at `offset_of!(T, ..)` in one cell.
    pub fn word(&self, cell: usize, offset: usize) -> &AtomicU64 {
        &self.words()[(cell * size_of::<T>() + offset) / WORD]
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrowed `self`.
        let _ = unsafe { munmap(self.words.cast(), self.bytes) };
    }
}
