use cgflex_core::model::{CgroupPath, Knob, Value};

use super::*;

/// As released. Every later version must go on reading it.
const FORMAT_1: &str = r#"{"version":1,"boot_id":"BOOT","inode":42,"cgroup":"/a.service","created":true,
    "knobs":{"cpu.max":{"original":"max 100000","ours":["30000 100000"]}},"unit_values":{"cpu.max":"90000 100000"},
    "unit_presets":["cpu.max"]}"#;

fn journal_holding(text: &str) -> (tempfile::TempDir, Journal) {
    let state_dir = tempfile::tempdir().unwrap();
    let journal = Journal::open(state_dir.path(), None).unwrap();
    fs::write(journal.file(42).unwrap(), text.replace("BOOT", &journal.boot_id)).unwrap();
    (state_dir, journal)
}

#[test]
fn format_1_opens_whole_and_is_what_gets_written() {
    let (_state_dir, mut journal) = journal_holding(FORMAT_1);
    let mut expected = Entry::new(42, CgroupPath::new("a.service"));
    expected.created = true;
    expected.expect(Knob::CpuMax, "max 100000".parse().unwrap(), &[Value::quota(30_000, 100_000)]);
    expected.unit_values.insert(Knob::CpuMax, Value::quota(90_000, 100_000));
    expected.unit_presets.insert(Knob::CpuMax);
    assert_eq!(journal.load_all().0, [expected.clone()]);

    let json = |journal: &Journal| {
        serde_json::from_slice::<serde_json::Value>(&fs::read(journal.file(42).unwrap()).unwrap()).unwrap()
    };
    let released = json(&journal);
    journal.save(&expected, None).unwrap();
    assert_eq!(json(&journal), released);
}

#[test]
fn resting_values_are_kept_within_format_1() {
    let with_resting = FORMAT_1.replace(r#""created""#, r#""resting":{"cpu.weight":"30"},"created""#);
    let (_state_dir, mut journal) = journal_holding(&with_resting);
    let entry = journal.load(42).unwrap().unwrap();
    assert_eq!(entry.resting, [(Knob::CpuWeight, Value::number(30))].into());
    journal.save(&entry, None).unwrap();
    assert_eq!(journal.load_all().0, [entry]);
}

#[test]
fn an_entry_from_another_boot_is_dropped() {
    let (_state_dir, mut journal) = journal_holding(&FORMAT_1.replace("BOOT", "earlier"));
    assert_eq!((journal.load(42), journal.damaged), (Ok(None), 0));
    assert!(!journal.file(42).unwrap().exists());
}

#[test]
fn a_damaged_file_is_kept_aside() {
    for text in ["", &FORMAT_1[..60], &FORMAT_1.replace(":42", ":43")] {
        let (_state_dir, mut journal) = journal_holding(text);
        assert_eq!((journal.load_all(), journal.damaged), ((vec![], None), 1), "{text}");
        assert!(journal.file(42).unwrap().with_extension("damaged").exists());
    }
}

#[test]
fn a_later_format_or_knob_is_no_damage_and_is_left_as_it_is() {
    for text in [FORMAT_1.replace("\"version\":1", "\"version\":9"), FORMAT_1.replace("cpu.max", "io.max")] {
        let (_state_dir, mut journal) = journal_holding(&text);
        assert!(journal.load(42).unwrap_err().cause.contains("from a later cgflex") && journal.load_all().1.is_some());
        assert!(journal.damaged == 0 && journal.file(42).unwrap().exists());
    }
}

#[test]
fn a_file_that_cannot_be_read_for_a_while_is_not_lost() {
    let (state_dir, mut journal) = journal_holding(FORMAT_1);
    let (file, away) = (journal.file(42).unwrap(), state_dir.path().join("away"));
    fs::rename(&file, &away).and_then(|()| fs::create_dir(&file)).unwrap();
    assert!(journal.load(42).is_err() && journal.load_all().1.is_some() && journal.damaged == 0);
    fs::remove_dir(&file).and_then(|()| fs::rename(away, file)).unwrap();
    assert!(journal.load(42).unwrap().is_some());
}

#[test]
fn a_second_writer_is_refused_until_the_first_ends() {
    let state_dir = tempfile::tempdir().unwrap();
    let first = Lock::sole(state_dir.path()).unwrap();
    assert!(Lock::sole(state_dir.path()).err().unwrap().cause.contains("another cgflex agent"));
    drop(first);
    assert!(Lock::sole(state_dir.path()).is_ok());
}
