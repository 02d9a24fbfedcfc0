//! `cgflex replay` on files that it cannot use.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};

use crate::{Outcome, cgflex};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn replay(bytes: &[u8]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    cgflex(&["replay", file.path().to_str().unwrap()])
}

fn packed(text: &str) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    gzip.finish().unwrap()
}

#[test]
fn what_is_no_recording_of_this_version_is_refused_with_the_cause() {
    let header = |version: &str| format!("{{\"cgflex_recording\":\"{version}\"}}\n");
    for (bytes, cause) in [
        (Vec::new(), "is not a recording"),
        (b"[[group]]\n".to_vec(), "is not a recording"),
        (packed(&header("0.0.1")), "was recorded by cgflex 0.0.1"),
        (packed(&header(VERSION)), "ends before its config"),
        (packed(&(header(VERSION) + "nonsense\n")), "line 2 of"),
        (packed(&(header(VERSION) + &" ".repeat(33 << 20))), "longer than 32MiB"),
    ] {
        let outcome = replay(&bytes);
        assert!(outcome.code == 1 && outcome.stderr.contains(cause), "{cause}: {}", outcome.stderr);
    }
}
