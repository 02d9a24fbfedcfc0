//! The history of use on disk. Each workload has a line of JSON behind a checksum, so damage costs only the lines
//! that it touches. The format's version is in the file's name, so that no release overwrites a later one's.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Read, Write},
    path::Path,
};

use cgflex_core::model::{History, MOST_WORKLOADS, Past, Workload};

const NAME: &str = "usage.v1";
/// Several times what a full history takes.
const MOST_BYTES: u64 = 32 << 20;

fn checksum(json: &[u8]) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(json);
    format!("{:08x} ", crc.sum())
}

fn parse(line: &[u8]) -> Option<(Workload, Past)> {
    let (sum, json) = line.split_at_checked(checksum(&[]).len())?;
    serde_json::from_slice(json).ok().filter(|_| sum == checksum(json).as_bytes())
}

/// Gives what can be read, and how many lines cannot.
pub fn load(directory: &Path) -> io::Result<(History, usize)> {
    let mut bytes = Vec::new();
    match File::open(directory.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        file => _ = file?.take(MOST_BYTES).read_to_end(&mut bytes)?,
    }
    let (mut history, mut damaged) = (History::default(), 0);
    for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        match parse(line).filter(|_| history.0.len() < MOST_WORKLOADS) {
            Some((workload, past)) => _ = history.0.insert(workload, past),
            None => damaged += 1,
        }
    }
    Ok((history, damaged))
}

/// The old file stays until the new one is whole on the disk.
pub fn save(directory: &Path, history: &History) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!("{NAME}.new"));
    let write = || {
        let mut file = BufWriter::new(File::create(&draft)?);
        for workload in &history.0 {
            let json = serde_json::to_string(&workload)?;
            writeln!(file, "{}{json}", checksum(json.as_bytes()))?;
        }
        file.into_inner()?.sync_all()?;
        fs::rename(&draft, directory.join(NAME))
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

#[cfg(test)]
mod tests {
    use super::*;
    use cgflex_core::model::Observation;

    #[test]
    fn damage_anywhere_costs_two_workloads_at_most_and_falsifies_none() {
        let (directory, mut history) = (tempfile::tempdir().unwrap(), History::default());
        for name in ["a", "b\n\"", "c", "d"] {
            let second = Observation { watched: 1.0, elapsed: 1.0, used: 0.3, ..Observation::default() };
            history.add(20_000, Workload::Container(name.into()), second);
        }
        save(directory.path(), &history).unwrap();
        assert_eq!(load(directory.path()).unwrap(), (history.clone(), 0));
        let whole = fs::read(directory.path().join(NAME)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            fs::write(directory.path().join(NAME), flipped).unwrap();
            let (left, damaged) = load(directory.path()).unwrap();
            assert!(damaged > 0 && (2..4).contains(&left.0.len()), "byte {at}");
            assert!(left.0.iter().all(|(workload, past)| history.0[workload] == *past), "byte {at}");
        }
    }

    #[test]
    fn format_1_opens_whole() {
        let (history, damaged) = load(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/history-1").as_ref()).unwrap();
        let total = history.0[&Workload::Compose(["shop".into(), "db".into()])].total();
        assert_eq!((history.0.len(), damaged, total.used, total.ordinary()), (3, 0, 90.0, 180.0));
        assert_eq!((total.mean_working_set_bytes(), total.memory_peak_bytes), (100 << 20, 300 << 20));
    }
}
