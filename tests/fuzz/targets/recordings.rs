//! Any recording is replayed or refused, in bounded time and memory. It is compressed here, so the input is its text.

#![no_main]
#![allow(dead_code, reason = "only the reading side is fuzzed")]

#[path = "../../../agent/src/host"]
mod host {
    pub mod recording;

    /// The real module would bring tokio in.
    pub mod threads {
        use std::{io, thread};

        pub fn spawn(_: &str, work: impl FnOnce() + Send + 'static) -> io::Result<thread::JoinHandle<()>> {
            thread::Builder::new().spawn(work)
        }
    }
}
#[path = "../../../agent/src/cli/replay.rs"]
mod replay;

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    let mut gzip = GzEncoder::new(&file, Compression::none());
    gzip.write_all(text).and_then(|()| gzip.finish()).expect("room for a scratch file");
    _ = replay::run(file.path());
});
