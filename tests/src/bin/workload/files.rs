//! Loads on a disk.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
use cgflex_tests::{Load, MIB, Stream};
use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    libc,
};

use crate::{forever_on, service};

const BLOCK: u64 = MIB;
const RECORD: usize = 8 << 10;
const LOG_BYTES: u64 = MIB;
const SERVICE_THREADS: usize = 4;
/// Of a buffer for direct I/O.
const ALIGNMENT: usize = 4096;

/// Writes what the load's file lacks, past the cache, so that no page is charged to the wrong cgroup.
pub fn lay_out(load: &Load) -> Result<()> {
    // One that another cgroup has made would be written back in that cgroup's name.
    if let Load::Stream { file, kind: Stream::BufferedWrite, .. } | Load::Commits { file, .. } = load
        && file.is_file()
    {
        fs::remove_file(file)?;
    }
    let (path, bytes) = match load {
        Load::Stream { kind: Stream::BufferedWrite, .. } => return Ok(()),
        Load::Stream { file, bytes, .. } | Load::Lookups { file, bytes, .. } => (file, *bytes),
        Load::Commits { file, .. } => (file, LOG_BYTES),
        _ => return Ok(()),
    };
    let (file, block) = (open(path, libc::O_DIRECT)?, aligned_block());
    let blocks = fs::metadata(path)?.len() / BLOCK..bytes.div_ceil(BLOCK);
    blocks.into_iter().try_for_each(|index| file.write_all_at(block, index * BLOCK))?;
    Ok(file.sync_all()?)
}

pub fn stream(path: &Path, bytes: u64, kind: Stream, threads: usize) -> Result<()> {
    let is_direct = matches!(kind, Stream::DirectWrite | Stream::DirectRead);
    let (file, blocks) = (open(path, if is_direct { libc::O_DIRECT } else { 0 })?, bytes.div_ceil(BLOCK));
    if kind == Stream::BufferedWrite {
        return write_anew(&file, blocks, threads);
    }
    let (sink, next) = (File::options().write(true).open("/dev/null")?, AtomicU64::new(0));
    forever_on(threads, || {
        let block = aligned_block();
        loop {
            let offset = next.fetch_add(1, Ordering::Relaxed) % blocks * BLOCK;
            let done = match kind {
                Stream::DirectWrite | Stream::BufferedWrite => file.write_all_at(block, offset),
                Stream::DirectRead => file.read_exact_at(block, offset),
                Stream::CachedRead => send_block(&file, offset, &sink),
            };
            done.expect("a working disk");
        }
    });
    Ok(())
}

/// Without the sync, a file that is smaller than the limit on dirty pages would hardly reach the disk.
fn write_anew(file: &File, blocks: u64, threads: usize) -> Result<()> {
    let block = &*aligned_block();
    loop {
        file.set_len(0)?;
        thread::scope(|scope| {
            for first in 0..threads as u64 {
                let own = (first..blocks).step_by(threads);
                scope.spawn(|| own.for_each(|index| file.write_all_at(block, index * BLOCK).expect("room on disk")));
            }
        });
        file.sync_data()?;
    }
}

/// It goes through the cache like a `read`, and spares the emulator the copying.
fn send_block(file: &File, offset: u64, sink: &File) -> io::Result<()> {
    let mut offset = offset as libc::off_t;
    // SAFETY: both descriptors are open, and the offset outlives the call.
    let sent = unsafe { libc::sendfile(sink.as_raw_fd(), file.as_raw_fd(), &raw mut offset, BLOCK as usize) };
    if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn commits(path: &Path, arrivals: &[f64]) -> Result<Vec<f64>> {
    let (file, next) = (open(path, 0)?, AtomicU64::new(0));
    Ok(service::serve(SERVICE_THREADS, arrivals, |_| {
        let offset = next.fetch_add(RECORD as u64, Ordering::Relaxed) % LOG_BYTES;
        file.write_all_at(&[1; RECORD], offset).and_then(|()| file.sync_data()).expect("a working disk");
    }))
}

pub fn lookups(path: &Path, bytes: u64, arrivals: &[f64]) -> Result<Vec<f64>> {
    let (file, next) = (open(path, 0)?, AtomicU64::new(0));
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
    Ok(service::serve(SERVICE_THREADS, arrivals, |_| {
        let record = fastrand::Rng::with_seed(next.fetch_add(1, Ordering::Relaxed)).u64(..bytes / RECORD as u64);
        file.read_exact_at(&mut [0; RECORD], record * RECORD as u64).expect("a working disk");
    }))
}

pub fn nanos_per_read(device: &Path, reads: u32) -> Result<f64> {
    let (device, page) = (open(device, libc::O_DIRECT)?, &mut aligned_block()[..ALIGNMENT]);
    let start = Instant::now();
    (0..reads).try_for_each(|_| device.read_exact_at(page, 0))?;
    Ok(start.elapsed().as_nanos() as f64 / f64::from(reads))
}

fn open(path: &Path, flags: i32) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).custom_flags(flags).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

fn aligned_block() -> &'static mut [u8] {
    let memory = vec![1; BLOCK as usize + ALIGNMENT].leak();
    let start = memory.as_ptr().align_offset(ALIGNMENT);
    &mut memory[start..][..BLOCK as usize]
}
