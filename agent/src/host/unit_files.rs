//! Finds a unit's files where systemd looks for them; see systemd.unit(5). Asking systemd could block.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
};

use cgflex_core::{
    model::{CgroupPath, Knob, Unit, UnitFile, UnitFiles, Values, drop_in_name},
    port::Event,
};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::sync::mpsc::UnboundedSender;

use super::{disks, machine, state_file::unless_absent, threads};

/// Where runtime properties go. Those of a transient unit, such as a container's scope, go to the second.
const RUNTIME: [&str; 2] = ["/run/systemd/system.control", "/run/systemd/transient"];
/// A file hides those of its name in later folders.
const FOLDERS: [&str; 13] = [
    "/etc/systemd/system.control",
    RUNTIME[0],
    RUNTIME[1],
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
];

fn runtime_drop_ins(unit: &Unit, knob: Knob) -> impl Iterator<Item = PathBuf> {
    let in_folder = move |folder| {
        knob.unit_settings().iter().map(move |it| format!("{folder}/{}.d/{}", unit.name(), drop_in_name(it)).into())
    };
    RUNTIME.into_iter().flat_map(in_folder)
}

pub fn read(unit: &Unit) -> UnitFiles {
    read_in(&FOLDERS, unit).unwrap_or_default()
}

/// They lie under `/run`, so this touches no disk.
pub fn runtime_properties(unit: &Unit) -> Option<Values> {
    read_in(&RUNTIME, unit).ok().map(|files| files.runtime)
}

fn read_in(folders: &[&str], unit: &Unit) -> io::Result<UnitFiles> {
    let (names, runtime) = (unit.names(), Vec::from_iter(Knob::kinds().flat_map(|knob| runtime_drop_ins(unit, knob))));
    let places = |name: &String| Vec::from_iter(folders.iter().map(|folder| Path::new(folder).join(name)));
    let main = names.iter().filter(|name| unit.may_be_defined_by(name)).flat_map(places).find(|file| file.is_file());
    // By name, and then by whether it is a runtime property, which is wanted even if another file hides it.
    let mut paths = BTreeMap::from_iter(main.map(|file| ((String::new(), false), file)));
    for folder in folders.iter().flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}.d"))) {
        for file in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
            let file = file?;
            let (name, path) = (file.file_name().to_string_lossy().into_owned(), file.path());
            // A link to /dev/null masks the drop-ins of its name.
            if name.ends_with(".conf") && !name.starts_with('.') && !path.is_dir() {
                paths.entry((name, runtime.contains(&path))).or_insert(path);
            }
        }
    }
    let mut files = Vec::new();
    for ((name, is_runtime), path) in paths.into_iter().filter(|(_, path)| path.is_file()) {
        let text = String::from_utf8_lossy(&unless_absent(fs::read(&path))?.unwrap_or_default()).into_owned();
        files.push(UnitFile { path: path.display().to_string(), name, is_runtime, text });
    }
    let disks_at = |path: &str| Vec::from_iter(disks::limited_by_systemd(path));
    Ok(UnitFiles::of(unit, &files, machine::physical_memory(), &disks_at))
}

/// A unit is in the queue at most once, which bounds it.
type Queued = Arc<Mutex<FxHashSet<CgroupPath>>>;

/// Reads on a thread of its own, so that a slow disk delays no recall.
pub struct UnitReader {
    queue: mpsc::Sender<(CgroupPath, Unit)>,
    queued: Queued,
}

impl UnitReader {
    pub fn start(events: UnboundedSender<Event>) -> io::Result<Self> {
        let queued = Queued::default();
        let unread = queued.clone();
        let answer = move |(path, unit)| {
            unread.lock().remove(&path);
            _ = events.send(Event::UnitRead(path, read(&unit)));
        };
        Ok(Self { queue: threads::serve("unit files", answer)?, queued })
    }

    pub fn ask(&self, path: &CgroupPath, unit: &Unit) {
        if self.queued.lock().insert(path.clone()) {
            self.queue.send((path.clone(), unit.clone())).expect("the thread lives as long as its queue");
        }
    }
}

/// Lets the unit's own files decide again, from the next time that systemd reads them.
pub fn erase_runtime_properties(unit: &Unit, knobs: &[Knob]) {
    for file in knobs.iter().flat_map(|knob| runtime_drop_ins(unit, *knob)) {
        // What is left holds the original value, so a failure does no harm.
        let _ = fs::remove_file(&file).and_then(|()| fs::remove_dir(file.with_file_name("")));
    }
}
