//! Puts the main file and those that it includes together as one config.

use std::sync::Arc;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Capacity, Config, Machine, Rule, Texts,
    read::{
        neighbours, other_pods, parse_include, read_agent, read_floor, read_host, read_kubernetes, read_rule,
        read_tuning,
    },
    section::Section,
    syntax::{Source, with_plain_line_ends},
};
use crate::model::{Diagnostic, Problem, Severity};

const MOST_RULES: usize = 10_000;

/// The config leaves out what could not be read, so that the rest can still be judged. It knows no disks yet.
pub fn read(texts: &Texts, machine: Machine) -> (Config, Vec<Diagnostic>) {
    let (mut config, mut diagnostics) = read_file(None, &texts.main, |mut top, groups| {
        top.get_list("include", parse_include);
        let agent = read_agent(&mut top, texts.chart);
        let host = read_host(&mut top, machine);
        let (floor, tuning) = (read_floor(&mut top, host), read_tuning(&mut top));
        let kubernetes = Some(read_kubernetes(&mut top, texts.chart))
            .filter(|_| groups.file.contains_key("kubernetes") || texts.chart.is_some());
        let (lines, is_blank, blank_includes) = (top.finish(), groups.is_blank() && texts.chart.is_none(), Vec::new());
        let rules = groups.read(0, host);
        let disks = Default::default();
        Config { agent, machine, disks, host, floor, tuning, kubernetes, rules, is_blank, blank_includes, lines }
    });
    let own_rules = std::mem::take(&mut config.rules);
    for (name, text) in &texts.included {
        let (rules, found) = read_file(Some(name.clone()), text, |top, groups| {
            top.finish();
            config.blank_includes.extend(groups.is_blank().then(|| name.clone()));
            groups.read(own_rules.len() + config.rules.len(), config.host)
        });
        config.rules.extend(rules);
        diagnostics.extend(found);
    }
    config.rules.extend(own_rules);
    config.rules.extend(config.kubernetes.as_ref().map(|_| other_pods()));
    config.rules.extend(neighbours(&config.rules, config.host));
    (config, diagnostics)
}

/// The entries of the `include` key, with their lines. [`read`] reports what is wrong with them.
pub fn includes(main: &str) -> Vec<(usize, String)> {
    read_file(None, main, |mut top, _| top.get_list("include", parse_include)).0.unwrap_or_default()
}

/// `read` gets the keys at the top of the file, and its rules.
fn read_file<T>(
    file: Option<Arc<str>>,
    text: &str,
    read: impl FnOnce(Section, &mut Groups) -> T,
) -> (T, Vec<Diagnostic>) {
    let text = with_plain_line_ends(text);
    let mut source = Source::new(file.clone(), &text);
    let (mut table, syntax_errors) = source.parse();
    let (tables, mut diagnostics) = (table.remove("group"), Vec::new());
    let mut groups = Groups { source: &source, file: &table, tables: tables.as_ref(), diagnostics: Vec::new() };
    let result = read(Section::new(&source, &table, None, &mut diagnostics), &mut groups);
    diagnostics.extend(groups.diagnostics);
    diagnostics.retain(|found| found.line.is_none_or(|line| !source.is_broken(line)));
    let in_file = |found| Diagnostic { file: file.clone(), ..found };
    (result, diagnostics.into_iter().chain(syntax_errors).map(in_file).collect())
}

/// The `[[group]]` tables of one file.
struct Groups<'a> {
    source: &'a Source<'a>,
    /// The rest of the file.
    file: &'a DeTable<'a>,
    tables: Option<&'a Spanned<DeValue<'a>>>,
    diagnostics: Vec<Diagnostic>,
}

impl Groups<'_> {
    fn is_blank(&self) -> bool {
        self.file.is_empty() && self.tables.is_none()
    }

    /// `others` is how many rules the other files have had so far.
    fn read(&mut self, others: usize, host: Capacity) -> Vec<Rule> {
        let Some(tables) = self.tables else { return Vec::new() };
        let (source, items) = (self.source, tables.get_ref().as_array());
        let mut refuse = |at: &Spanned<DeValue>, problem| {
            let line = Some(source.line_of(at.span()));
            self.diagnostics.push(Diagnostic::new(Severity::Error, line, Some("group"), problem));
            Vec::new()
        };
        if let Some(surplus) = items.and_then(|items| items.get(MOST_RULES - others)) {
            let cause = format!("there are more than {MOST_RULES} rules");
            return refuse(surplus, Problem::new(cause, "let one pattern stand for many"));
        }
        let Some(items) = items.filter(|items| items.iter().all(|item| item.get_ref().is_table())) else {
            let remedy = "start each group with [[group]], in double brackets";
            return refuse(tables, Problem::new("is not a list of tables", remedy));
        };
        let read = |(index, item): (usize, &Spanned<DeValue>)| {
            let line = Some(source.line_of(item.span()));
            let group = Section::new(source, item.get_ref().as_table()?, line, &mut self.diagnostics);
            read_rule(group, others + index + 1, host)
        };
        items.iter().enumerate().filter_map(read).collect()
    }
}
