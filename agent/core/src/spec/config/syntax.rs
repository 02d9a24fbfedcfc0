//! The TOML layer: parsing, line numbers, and remedies for syntax errors.

use std::{ops::Range, sync::Arc};

use rustc_hash::FxHashSet;
use toml::{
    Spanned,
    de::{DeTable, Error},
};

use toml_parser::lexer::TokenKind;

use crate::model::{Diagnostic, Problem, Severity, without_commas};

/// The parser keeps every error that it recovers from, so a larger file is told only of its first.
const MOST_BYTES_RECOVERED: usize = 64 << 10;

/// The parser takes a kilobyte for each table. 10,000 rules need fewer.
const MOST_TABLES: usize = 100_000;

/// Where the text passes that limit, if it does. It is found without building anything.
fn first_excess(text: &str) -> Option<usize> {
    let (mut tables, mut key_start, mut is_value) = (0, 0, false);
    // The dotted keys that are known to have a table already.
    let mut known = FxHashSet::default();
    let mut tokens = toml_parser::Source::new(text).lex();
    let excess = tokens.find(|token| {
        match token.kind() {
            TokenKind::Equals => is_value = true,
            TokenKind::Newline | TokenKind::Comma => (key_start, is_value) = (token.span().end(), false),
            TokenKind::Dot if !is_value => {
                let key = &text[key_start..token.span().start()];
                tables += usize::from(key.len() > 100 || known.insert(key));
            }
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket | TokenKind::RightCurlyBracket => {
                let is_new =
                    token.kind() != TokenKind::RightCurlyBracket && !text[token.span().end()..].starts_with('[');
                (tables, key_start, is_value) = (tables + usize::from(is_new), token.span().end(), false);
                known = FxHashSet::default();
            }
            _ => {}
        }
        tables > MOST_TABLES
    });
    excess.map(|token| token.span().start())
}

/// Also drops a byte order mark. A lone carriage return is valid nowhere in TOML, so it can only be meant as a line end.
pub fn with_plain_line_ends(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

pub struct Source<'a> {
    /// `None` for the main file.
    pub file: Option<Arc<str>>,
    text: &'a str,
    line_starts: Vec<usize>,
    broken_lines: Vec<usize>,
}

impl<'a> Source<'a> {
    /// `text` must have been through [`with_plain_line_ends`].
    pub fn new(file: Option<Arc<str>>, text: &'a str) -> Self {
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { file, text, line_starts, broken_lines: Vec::new() }
    }

    pub fn line_of(&self, span: Range<usize>) -> usize {
        self.line_starts.partition_point(|start| *start <= span.start)
    }

    pub fn raw(&self, span: Range<usize>) -> &'a str {
        self.text.get(span).unwrap_or_default()
    }

    /// As much as can be read, and one error for each line that cannot.
    pub fn parse(&mut self) -> (DeTable<'a>, Vec<Diagnostic>) {
        if let Some(at) = first_excess(self.text) {
            let cause = format!("the file has more than {MOST_TABLES} tables and dotted keys");
            let problem = Problem::new(cause, "check the path, or let one pattern stand for many rules");
            return (DeTable::new(), vec![Diagnostic::new(Severity::Error, Some(self.line_of(at..at)), None, problem)]);
        }
        let (table, errors) = match self.text.len() {
            ..=MOST_BYTES_RECOVERED => DeTable::parse_recoverable(self.text),
            _ => match DeTable::parse(self.text) {
                Ok(table) => (table, Vec::new()),
                Err(first) => (Spanned::new(0..0, DeTable::new()), vec![first]),
            },
        };
        let mut errors: Vec<_> =
            errors.iter().map(|error| (error.span().map(|span| self.line_of(span)), error)).collect();
        errors.sort_by_key(|(line, _)| *line);
        errors.dedup_by_key(|(line, _)| *line);
        let diagnostics: Vec<_> = errors.into_iter().map(|(line, error)| self.diagnose(line, error)).collect();
        self.broken_lines = diagnostics.iter().filter_map(|diagnostic| diagnostic.line).collect();
        (table.into_inner(), diagnostics)
    }

    /// What the parser made of such a line is not worth a second error.
    pub fn is_broken(&self, line: usize) -> bool {
        self.broken_lines.binary_search(&line).is_ok()
    }

    fn diagnose(&self, line: Option<usize>, error: &Error) -> Diagnostic {
        let text = line.and_then(|line| self.text[self.line_starts[line - 1]..].lines().next()).unwrap_or_default();
        let assignment =
            text.split_once('=').map(|(key, value)| (key.trim(), value.split('#').next().unwrap_or_default().trim()));
        let invisible =
            text.chars().find(|c| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')));
        let remedy = match assignment {
            _ if let Some(c) = invisible => {
                format!("replace the invisible character U+{:04X} with a plain space", c as u32)
            }
            _ if error.message().contains("duplicate") => {
                "give each key and table once; start each group with [[group]]".to_owned()
            }
            Some((key, value)) if value.starts_with('"') && value.contains('\\') => {
                format!("single quotes keep backslashes: {key} = '{}'", value.trim_matches('"'))
            }
            Some((key, value)) if !value.is_empty() && !value.starts_with(['[', '{']) => {
                let bare = value.trim_end_matches([',', ';']).trim_matches(['"', '\'', '“', '”', '‘', '’']);
                let is_number = bare.starts_with(|c: char| c.is_ascii_digit());
                match if is_number { without_commas(bare) } else { Some(bare.to_owned()) } {
                    Some(meant) if let Some(switch) = switch_meant_by(&meant) => format!("write {key} = {switch}"),
                    Some(meant) => format!("write {key} = \"{meant}\""),
                    None => "write it in quotes, with a point for decimals and no mark for thousands".to_owned(),
                }
            }
            _ => "write each line as key = value, [table] or [[group]]".to_owned(),
        };
        let problem = Problem::new(format!("not valid TOML: {}", error.message()), remedy);
        Diagnostic::new(Severity::Error, line, assignment.map(|(key, _)| key), problem)
    }
}

/// As people write one for systemd, or in YAML.
fn switch_meant_by(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
