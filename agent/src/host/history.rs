//! The history of use on disk. Each workload has a line of JSON behind a checksum, so damage costs only the lines
//! that it touches. The format's version is in the file's name, so that no release overwrites a later one's.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Read, Write},
    path::Path,
    time::SystemTime,
};

use cgflex_core::model::{History, MOST_WORKLOADS};

const NAME: &str = "usage.v1";
/// Several times what a full history takes.
const MOST_BYTES: u64 = 32 << 20;

pub fn checksum(json: &[u8]) -> String {
    let mut crc = flate2::Crc::new();
    crc.update(json);
    format!("{:08x} ", crc.sum())
}

#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub history: History,
    pub damaged_lines: usize,
    /// Those that are whole and cannot be understood, as of a kind of workload that a later version knows.
    pub foreign_lines: Vec<Vec<u8>>,
}

pub fn parse(bytes: &[u8]) -> Loaded {
    let mut loaded = Loaded::default();
    for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let whole = line.split_at_checked(checksum(&[]).len()).filter(|(sum, json)| *sum == checksum(json).as_bytes());
        match whole.filter(|_| loaded.history.0.len() < MOST_WORKLOADS).map(|(_, json)| serde_json::from_slice(json)) {
            Some(Ok((workload, past))) => _ = loaded.history.0.insert(workload, past),
            Some(Err(_)) => loaded.foreign_lines.push(line.to_vec()),
            None => loaded.damaged_lines += 1,
        }
    }
    loaded
}

pub fn load(directory: &Path) -> io::Result<Loaded> {
    let mut bytes = Vec::new();
    match File::open(directory.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        file => _ = file?.take(MOST_BYTES).read_to_end(&mut bytes)?,
    }
    Ok(parse(&bytes))
}

/// The old file stays until the new one is whole on the disk.
pub fn save(directory: &Path, history: &History, foreign_lines: &[Vec<u8>]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let draft = directory.join(format!("{NAME}.new"));
    let write = || {
        let mut file = BufWriter::new(File::create(&draft)?);
        for workload in &history.0 {
            let json = serde_json::to_string(&workload)?;
            writeln!(file, "{}{json}", checksum(json.as_bytes()))?;
        }
        foreign_lines.iter().try_for_each(|line| file.write_all(line).and_then(|()| writeln!(file)))?;
        file.into_inner()?.sync_all()?;
        fs::rename(&draft, directory.join(NAME))
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

/// In days from 1970.
pub fn today() -> u32 {
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 86_400) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use cgflex_core::model::{Observation, Workload};

    #[test]
    fn damage_anywhere_costs_two_workloads_at_most_and_falsifies_none() {
        let (directory, mut history) = (tempfile::tempdir().unwrap(), History::default());
        for name in ["a", "b\n\"", "c", "d"] {
            let second = Observation { watched: 1.0, elapsed: 1.0, used: 0.3, ..Observation::default() };
            history.add(20_000, Workload::Container(name.into()), second);
        }
        save(directory.path(), &history, &[]).unwrap();
        assert_eq!(load(directory.path()).unwrap(), Loaded { history: history.clone(), ..Loaded::default() });
        let whole = fs::read(directory.path().join(NAME)).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            fs::write(directory.path().join(NAME), flipped).unwrap();
            let Loaded { history: left, damaged_lines: damaged, .. } = load(directory.path()).unwrap();
            assert!(damaged > 0 && (2..4).contains(&left.0.len()), "byte {at}");
            assert!(left.0.iter().all(|(workload, past)| history.0[workload] == *past), "byte {at}");
        }
    }

    #[test]
    fn a_line_of_a_later_version_is_no_damage_and_is_kept() {
        let (directory, json) = (tempfile::tempdir().unwrap(), r#"[{"machine":"a"},{}]"#);
        let line = format!("{}{json}\n", checksum(json.as_bytes()));
        let loaded = parse(line.as_bytes());
        save(directory.path(), &loaded.history, &loaded.foreign_lines).unwrap();
        assert_eq!((loaded.damaged_lines, fs::read_to_string(directory.path().join(NAME)).unwrap()), (0, line));
    }

    #[test]
    fn format_1_opens_whole() {
        let Loaded { history, damaged_lines: damaged, .. } =
            load(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/history-1").as_ref()).unwrap();
        let total = history.0[&Workload::Compose(["shop".into(), "db".into()])].total();
        assert_eq!((history.0.len(), damaged, total.used, total.ordinary()), (3, 0, 90.0, 180.0));
        assert_eq!((total.mean_working_set_bytes(), total.memory_peak_bytes), (100 << 20, 300 << 20));
    }
}
