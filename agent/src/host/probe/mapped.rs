//! A BPF array, mapped into the agent's memory.

use std::{marker::PhantomData, os::fd::AsFd, sync::atomic::AtomicU64};

use anyhow::{Result, bail, ensure};
use aya::{Ebpf, maps::Map};
use memmap2::{MmapOptions, MmapRaw};

const WORD: usize = size_of::<u64>();

/// An array of `T`, seen as atomic words because the kernel writes it at any time.
pub struct Mapped<T> {
    bytes: MmapRaw,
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
        let bytes = MmapOptions::new().len(info.max_entries() as usize * size_of::<T>()).map_raw(&map.fd().as_fd())?;
        Ok(Self { bytes, cells: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.bytes.len() / WORD) }
    }

    /// The word at `offset_of!(T, ..)` in one cell.
    pub fn word(&self, cell: usize, offset: usize) -> &AtomicU64 {
        &self.words()[(cell * size_of::<T>() + offset) / WORD]
    }
}
