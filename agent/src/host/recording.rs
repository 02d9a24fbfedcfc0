//! A recording is gzip-compressed JSON, one [`Line`] to a line: all that an engine was told, and what it decided.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender, TrySendError},
    },
    thread::JoinHandle,
};

use cgflex_core::{
    model::{MIB, Problem, TICK, Time, show_bytes},
    port::{Decision, Event, Setup},
    spec::Policy,
};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use super::threads;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MOST_BYTES: u64 = 64 * MIB;
/// Of one line when it is read back, and of all that waits for the disk.
const MOST_BYTES_IN_MEMORY: usize = 32 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// The first line, which every version can read.
#[derive(Serialize, Deserialize)]
struct Header {
    cgflex_recording: String,
}

/// The second line.
pub type Start = (Setup, Arc<Policy>);

/// Every other line. It is written from references, and read into values.
#[derive(Serialize, Deserialize)]
pub enum Line<E = Event, Q = String, A = serde_json::Value, D = Decision> {
    Event(Time, E),
    /// With the name of the question.
    Answer(Time, Q, A),
    Decision(D),
}

/// Its thread does the compressing and the writing, so that a slow disk never delays the engine.
pub struct Recorder {
    chunk: Vec<u8>,
    handed_over_at: Time,
    /// `None` once recording has stopped.
    chunks: Option<SyncSender<Vec<u8>>>,
    writer: JoinHandle<()>,
}

impl Recorder {
    pub fn create(path: &Path, start: &Start) -> Result<Self, Problem> {
        let refuse = |error: io::Error| {
            let remedy = "give --record a file that does not exist yet, in a directory that can be written";
            Problem::new(format!("cannot record to {}: {error}", path.display()), remedy)
        };
        // It has the config and the names of all cgroups.
        let file = File::options().write(true).create_new(true).mode(0o600).open(path).map_err(refuse)?;
        Self::new(file, MOST_BYTES, start).map_err(refuse)
    }

    fn new(file: File, most_bytes: u64, start: &Start) -> io::Result<Self> {
        let (chunks, received) = mpsc::sync_channel(MOST_BYTES_IN_MEMORY / CHUNK_BYTES);
        let write = move || compress(received, file, most_bytes).unwrap_or_else(warn_of_stop);
        let writer = threads::spawn("recorder", write)?;
        let mut recorder = Self { chunk: Vec::new(), handed_over_at: Time::ZERO, chunks: Some(chunks), writer };
        recorder.add(&Header { cgflex_recording: VERSION.to_owned() });
        recorder.add(start);
        Ok(recorder)
    }

    pub fn add_event(&mut self, now: Time, event: &Event) {
        self.hand_over_if_due(now);
        self.add(&Line::<_, (), (), ()>::Event(now, event));
    }

    pub fn add_answer(&mut self, now: Time, question: &str, answer: &impl Serialize) {
        self.hand_over_if_due(now);
        self.add(&Line::<(), _, _, ()>::Answer(now, question, answer));
    }

    fn hand_over_if_due(&mut self, now: Time) {
        if self.chunk.len() >= CHUNK_BYTES || now >= self.handed_over_at + TICK / 2 {
            self.handed_over_at = now;
            self.hand_over();
        }
    }

    pub fn add_decision(&mut self, decision: &Decision) {
        self.add(&Line::<(), (), (), _>::Decision(decision));
    }

    fn add(&mut self, line: &impl Serialize) {
        if self.chunks.is_some() {
            serde_json::to_writer(&mut self.chunk, line).expect("every line can be JSON");
            self.chunk.push(b'\n');
        }
    }

    fn hand_over(&mut self) {
        let Some(Err(error)) = self.chunks.as_ref().map(|it| it.try_send(std::mem::take(&mut self.chunk))) else {
            return;
        };
        // A recording with a gap could not be replayed.
        self.chunks = None;
        if matches!(error, TrySendError::Full(_)) {
            warn_of_stop(io::Error::other("the disk does not keep up"));
        }
    }

    pub fn finish(mut self) {
        self.hand_over();
        drop(self.chunks);
        // The thread has said for itself why it failed, if it did.
        let _ = self.writer.join();
    }
}

fn warn_of_stop(cause: io::Error) {
    log::warn!("recording has stopped ({cause}); the file can be replayed as far as it goes");
}

/// Each chunk is flushed, so that the file is readable however the agent ends.
fn compress(chunks: Receiver<Vec<u8>>, mut file: File, most_bytes: u64) -> io::Result<()> {
    let mut room = most_bytes;
    let mut append = |bytes: &[u8]| {
        let is_full = || io::Error::other(format!("it has reached {}", show_bytes(most_bytes)));
        room = room.checked_sub(bytes.len() as u64).ok_or_else(is_full)?;
        file.write_all(bytes)
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    for chunk in chunks {
        gzip.write_all(&chunk)?;
        gzip.flush()?;
        append(&std::mem::take(gzip.get_mut()))?;
    }
    append(&gzip.finish()?)
}

pub struct Recording {
    name: String,
    text: BufReader<GzDecoder<File>>,
    lines_read: u64,
}

impl Recording {
    pub fn open(path: &Path) -> Result<(Start, Self), Problem> {
        let name = path.display().to_string();
        let refuse = |cause: String| Problem::new(cause, "give a file that `cgflex run --record` wrote");
        let file = File::open(path).map_err(|error| refuse(format!("cannot read {name}: {error}")))?;
        let mut recording = Self { name: name.clone(), text: BufReader::new(GzDecoder::new(file)), lines_read: 0 };
        let Ok(Some(Header { cgflex_recording: version })) = recording.read() else {
            return Err(refuse(format!("{name} is not a recording")));
        };
        if version != VERSION {
            let cause = format!("{name} was recorded by cgflex {version}, and this is {VERSION}");
            return Err(Problem::new(cause, "replay it with the version that made it"));
        }
        let start = recording.read()?.ok_or_else(|| refuse(format!("{name} ends before its config")))?;
        Ok((start, recording))
    }

    pub fn next_line(&mut self) -> Result<Option<Line>, Problem> {
        self.read()
    }

    /// A recording that was cut off ends with its last whole line.
    fn read<T: for<'a> Deserialize<'a>>(&mut self) -> Result<Option<T>, Problem> {
        self.lines_read += 1;
        let mut line = Vec::new();
        let parsed = match self.text.by_ref().take(MOST_BYTES_IN_MEMORY as u64).read_until(b'\n', &mut line) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.to_string()),
            Ok(MOST_BYTES_IN_MEMORY) => Err(format!("it is longer than {}", show_bytes(MOST_BYTES_IN_MEMORY as u64))),
            _ if !line.ends_with(b"\n") => return Ok(None),
            _ => serde_json::from_slice(&line).map_err(|error| error.to_string()),
        };
        parsed.map(Some).map_err(|cause| self.unreadable(cause))
    }

    /// Of the last line.
    pub fn unreadable(&self, cause: impl ToString) -> Problem {
        let cause = format!("line {} of {} cannot be read: {:.200}", self.lines_read, self.name, cause.to_string());
        Problem::new(cause, "replay an unchanged copy, with the very build that made it")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::machine;

    /// The size of a recording of so many events, and how many of them can be read back.
    fn record(events: u32, most_bytes: u64) -> (u64, u32) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let start = (Setup::default(), Arc::new(Policy::empty(machine::read(None))));
        let mut recorder = Recorder::new(file.reopen().unwrap(), most_bytes, &start).unwrap();
        let time = |index: u32| Time::from_nanos(u64::from(index) * 1_000_003);
        (0..events).for_each(|index| recorder.add_event(time(index), &Event::Timer));
        recorder.finish();
        let (_, mut recording) = Recording::open(file.path()).unwrap();
        let mut read = 0;
        while let Some(line) = recording.next_line().unwrap() {
            assert!(matches!(line, Line::Event(at, Event::Timer) if at == time(read)));
            read += 1;
        }
        (file.as_file().metadata().unwrap().len(), read)
    }

    #[test]
    fn a_recording_stops_at_its_bound_and_is_readable_up_to_there() {
        let (whole_bytes, whole_events) = record(20_000, MOST_BYTES);
        assert_eq!(whole_events, 20_000);
        let (bytes, events) = record(20_000, whole_bytes / 2);
        assert!(bytes <= whole_bytes / 2 && (9_000..=10_500).contains(&events), "{bytes} bytes, {events} events");
    }
}
