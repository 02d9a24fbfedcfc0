//! Hands out the values of one table by dotted key, and reports the keys that nobody asked for.

use std::collections::BTreeMap;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Lines, MOST_DIAGNOSTICS, syntax::Source};
use crate::model::{Diagnostic, Problem, Severity};

/// What the kernel, systemd, Docker and Kubernetes call the same thing.
const OTHER_NAMES: [(&str, &str); 36] = [
    ("pod.qosclass", "pod.qos"),
    ("pod.priorityclassname", "pod.priority_class"),
    ("pod.exclude", "pod.exclude_namespace"),
    ("namespaces", "pod.namespace"),
    ("io.max", "io.write_limit"),
    ("io.limit", "io.write_limit"),
    ("io.rbps", "io.read_limit"),
    ("io.wbps", "io.write_limit"),
    ("io.riops", "io.read_iops"),
    ("io.wiops", "io.write_iops"),
    ("ioreadbandwidthmax", "io.read_limit"),
    ("iowritebandwidthmax", "io.write_limit"),
    ("ioreadiopsmax", "io.read_iops"),
    ("iowriteiopsmax", "io.write_iops"),
    ("ioweight", "io.weight"),
    ("io.disk", "io.device"),
    ("tasks", "tasks.limit"),
    ("tasksmax", "tasks.limit"),
    ("tasks.max", "tasks.limit"),
    ("pids.max", "tasks.limit"),
    ("pids_limit", "tasks.limit"),
    ("container", "container.name"),
    ("pod", "pod.name"),
    ("cpu.max", "cpu.limit"),
    ("cpu.max.burst", "cpu.burst"),
    ("cpu.idle", "cpu.revocable"),
    ("cpus", "cpu.limit"),
    ("cpu", "cpu.limit"),
    ("memory", "memory.limit"),
    ("memory.max", "memory.limit"),
    ("memory.low", "memory.request"),
    ("memory.reservation", "memory.request"),
    ("memory.swap.max", "memory.swap"),
    ("path", "cgroup"),
    ("resources.limits.cpu", "cpu.limit"),
    ("resources.limits.memory", "memory.limit"),
];

/// No key of ours is nearly this long, and one table's name is copied into all of its keys.
const LONGEST_KEY: usize = 100;
/// Kubernetes allows a label's key 317 characters.
const LONGEST_LABEL: usize = 317;

const MOST_ITEMS: usize = 1000;

/// Such a line has an error of its own.
const BROKEN: &str = "broken line";

struct Entry {
    line: usize,
    /// A scalar as text, or the kind of thing that stands in its place.
    text: Result<String, &'static str>,
    /// Those of an array.
    items: Vec<Entry>,
}

impl Entry {
    fn new(source: &Source, line: usize, value: &Spanned<DeValue>) -> Self {
        let text = match value.get_ref() {
            _ if source.is_broken(line) => Err(BROKEN),
            DeValue::String(text) => Ok(keep_hex_escapes(source.raw(value.span())).unwrap_or_else(|| text.to_string())),
            DeValue::Integer(integer) => Ok(i128::from_str_radix(integer.as_str(), integer.radix())
                .map_or_else(|_| integer.as_str().to_owned(), |number| number.to_string())),
            DeValue::Float(float) => Ok(float.as_str().to_owned()),
            DeValue::Boolean(boolean) => Ok(boolean.to_string()),
            other => Err(other.type_str()),
        };
        let items = value.get_ref().as_array().into_iter().flat_map(|items| items.iter()).take(MOST_ITEMS + 1);
        Self { line, text, items: items.map(|item| Self::new(source, source.line_of(item.span()), item)).collect() }
    }

    fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Problem> {
        let not_scalar =
            |kind| Problem::new(format!("takes one value, not this {kind}"), "write a number, or text in quotes");
        parse(self.text.map_err(not_scalar)?.trim())
    }
}

pub struct Section<'a> {
    entries: BTreeMap<String, Entry>,
    known: Vec<&'static str>,
    lines: Lines,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl<'a> Section<'a> {
    pub fn new(source: &Source, table: &DeTable, line: Option<usize>, diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        let lines = Lines { file: source.file.clone(), table: line, ..Lines::default() };
        let mut section = Self { entries: BTreeMap::new(), known: Vec::new(), lines, diagnostics };
        section.flatten(source, table, "");
        section
    }

    fn flatten(&mut self, source: &Source, table: &DeTable, prefix: &str) {
        for (name, value) in table {
            let most = LONGEST_KEY + if prefix.contains("labels.") { LONGEST_LABEL } else { 0 };
            let key = format!("{:.most$}", format!("{prefix}{:.most$}", name.get_ref()));
            if let DeValue::Table(table) = value.get_ref() {
                self.flatten(source, table, &format!("{key}."));
                continue;
            }
            let line = source.line_of(name.span());
            if self.entries.insert(key.clone(), Entry::new(source, line, value)).is_some() && self.has_room() {
                let problem = Problem::new("given twice", "keep one");
                self.diagnostics.push(Diagnostic::new(Severity::Error, Some(line), Some(&key), problem));
            }
        }
    }

    pub fn get<T>(&mut self, key: &'static str, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Option<T> {
        self.known.push(key);
        let entry = self.entries.remove(key)?;
        self.lines.keys.insert(key, entry.line);
        entry.parse(parse).map_err(|problem| self.refuse(key, problem)).ok()
    }

    /// For a key that takes one value or a list of them. Each comes with its line.
    pub fn get_list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Option<Vec<(usize, T)>> {
        self.known.push(key);
        let entry = self.entries.remove(key)?;
        self.lines.keys.insert(key, entry.line);
        if entry.items.len() > MOST_ITEMS {
            let cause = format!("has more than {MOST_ITEMS} entries");
            self.refuse(key, Problem::new(cause, "let one pattern stand for many"));
            return None;
        }
        let items = if entry.text == Err("array") { entry.items } else { vec![entry] };
        let read = |item: Entry| {
            let line = item.line;
            item.parse(&parse).map(|value| (line, value)).map_err(|problem| (line, problem))
        };
        let values: Result<_, _> = items.into_iter().map(read).collect();
        values.map_err(|(line, problem)| self.refuse_at(Some(line), key, problem)).ok()
    }

    /// For a table whose keys are the user's. Those with dots in them may be in quotes or not.
    pub fn get_table<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, Problem>) -> Vec<(String, T)> {
        let remedy = format!("write it like {key} = {{ app = \"shop\" }}");
        if let Some(entry) = self.entries.get_mut(key) {
            entry.text = Ok(String::new());
        }
        self.get(key, |_| Err::<(), _>(Problem::new("is not a table", &remedy)));
        let prefix = format!("{key}.");
        let entries: Vec<_> = self.entries.extract_if(.., |name, _| name.starts_with(&prefix)).collect();
        let read = |(name, entry): (String, Entry)| {
            self.lines.keys.insert(key, entry.line);
            let name = &name[prefix.len()..];
            let value = match entry.text {
                _ if name.len() > LONGEST_LABEL => {
                    Err(Problem::new(format!("has a key of more than {LONGEST_LABEL} bytes"), "use a shorter label"))
                }
                Ok(text) => parse(&text),
                Err(kind) => Err(Problem::new(format!("{name:?} takes one value, not this {kind}"), &remedy)),
            };
            let value = value.map_err(|problem| self.has_room().then(|| self.refuse(key, problem))).ok()?;
            Some((name.to_owned(), value))
        };
        entries.into_iter().filter_map(read).collect()
    }

    pub fn has_keys_under(&self, table: &str) -> bool {
        self.entries.keys().any(|key| key.split('.').next() == Some(table))
    }

    pub fn require(&mut self, key: &'static str, example: &str) {
        if !self.entries.contains_key(key) {
            self.refuse(key, Problem::new("missing from this group", format!("add a line like {key} = \"{example}\"")));
        }
    }

    /// The one value given among keys that exclude each other.
    pub fn one_of<T, const N: usize>(&mut self, choices: [(&'static str, Option<T>); N]) -> Option<T> {
        let mut given = choices.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let (first, value) = given.next()?;
        for (key, _) in given {
            self.refuse(key, Problem::new(format!("{first} and {key} set the same thing"), "keep one of the two"));
        }
        Some(value)
    }

    pub fn refuse(&mut self, key: &'static str, problem: Problem) {
        self.refuse_at(self.lines.of(key), key, problem);
    }

    pub fn warn(&mut self, key: &'static str, problem: Problem) {
        if self.diagnostics.len() <= MOST_DIAGNOSTICS {
            self.diagnostics.push(self.lines.diagnose(Severity::Warning, key, problem));
        }
    }

    fn refuse_at(&mut self, line: Option<usize>, key: &'static str, problem: Problem) {
        self.lines.unreadable.push(key);
        self.diagnostics.push(Diagnostic::new(Severity::Error, line, Some(key), problem));
    }

    pub fn finish(mut self) -> Lines {
        let mut unknown: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.text != Err(BROKEN)).collect();
        unknown.sort_by_key(|(_, entry)| entry.line);
        for (key, entry) in unknown {
            if !self.has_room() {
                break;
            }
            let remedy = match self.meant_by(key) {
                _ if key == "include" || key.ends_with(".include") => {
                    "include goes at the top of the main file, above every [table] and [[group]]".to_owned()
                }
                Some(meant) => {
                    self.lines.unreadable.push(meant);
                    format!("did you mean {meant}?")
                }
                None if self.lines.table.is_none() && self.lines.file.is_some() => {
                    "an included file holds only [[group]] tables; other keys go in the main file".to_owned()
                }
                None if self.lines.table.is_none() => {
                    format!("a group's keys go under [[group]]; the others are {}", self.known.join(", "))
                }
                None => format!("a group's keys are {}", self.known.join(", ")),
            };
            let problem = Problem::new("unknown key", remedy);
            self.diagnostics.push(Diagnostic::new(Severity::Error, Some(entry.line), Some(key), problem));
        }
        self.lines
    }

    /// One more than is shown tells the reader that some were left out.
    fn has_room(&self) -> bool {
        self.diagnostics.iter().rev().filter(|it| it.is_error()).nth(MOST_DIAGNOSTICS).is_none()
    }

    fn meant_by(&self, key: &str) -> Option<&'static str> {
        let key = key.to_lowercase();
        let renamed = OTHER_NAMES.iter().find(|(other, ours)| *other == key && self.known.contains(ours));
        let unprefixed = || self.known.iter().find(|known| known.ends_with(&format!(".{key}")));
        renamed.map(|(_, ours)| *ours).or_else(|| unprefixed().copied()).or_else(|| nearest(&key, &self.known))
    }
}

pub fn nearest(word: &str, known: &[&'static str]) -> Option<&'static str> {
    let near_in_length = known.iter().filter(|candidate| candidate.len().abs_diff(word.len()) <= 3);
    let (distance, candidate) =
        near_in_length.map(|candidate| (strsim::osa_distance(word, candidate), *candidate)).min()?;
    (distance <= 3.min(candidate.len() / 2)).then_some(candidate)
}

/// TOML 1.1 reads `"\x2d"` as a dash. In a config it is a systemd name, pasted as it is.
fn keep_hex_escapes(raw: &str) -> Option<String> {
    if !raw.starts_with('"') || !raw.contains("\\x") {
        return None;
    }
    let doubled: Vec<_> = raw.split("\\\\").map(|piece| piece.replace("\\x", "\\\\x")).collect();
    Some(DeValue::parse(&doubled.join("\\\\")).ok()?.get_ref().as_str()?.to_owned())
}
