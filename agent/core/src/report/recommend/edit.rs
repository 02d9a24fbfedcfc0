//! Adds rules, keys and comments to a config's text, and leaves all else in it as it is.

use std::collections::BTreeMap;

use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, TomlError};

use crate::{model::printable, spec::config::with_plain_line_ends};

/// Starts each comment of ours, so that the next run can replace it.
const MARK: &str = "#>";

/// For one rule of the file. Keys are lines of TOML.
#[derive(Default)]
pub struct Edit {
    pub comments: Vec<String>,
    pub keys: Vec<String>,
    /// New rules that go before it.
    pub before: Vec<Edit>,
}

fn commented(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{MARK} {}\n", printable(line))).collect()
}

/// `edits` go by the place of their rule in the file. Those past its end are for the built-in rules.
pub fn apply(text: &str, heading: &[String], edits: &BTreeMap<usize, Edit>) -> Result<String, TomlError> {
    let text = with_plain_line_ends(text);
    let theirs: String = text.split_inclusive('\n').filter(|line| !line.starts_with(MARK)).collect();
    let mut document: DocumentMut = theirs.parse()?;
    if !edits.is_empty()
        && let Ok(old) = document.get("group").cloned().map_or(Ok(ArrayOfTables::new()), Item::into_array_of_tables)
    {
        let (mut new, count) = (ArrayOfTables::new(), old.len());
        for (index, mut rule) in old.into_iter().enumerate() {
            if let Some(edit) = edits.get(&index) {
                insert_before(&mut rule, &edit.before, &mut new)?;
                add_to(&mut rule, edit)?;
            }
            new.push(rule);
        }
        for edit in edits.range(count..).flat_map(|(_, edit)| &edit.before) {
            let mut rule = Table::new();
            add_to(&mut rule, edit)?;
            new.push(rule);
        }
        document.insert("group", new.into());
    }
    Ok(format!("{}\n{}", commented(heading), document.to_string().trim_start_matches('\n')))
}

fn text_above(rule: &Table) -> String {
    rule.decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("\n").to_owned()
}

/// Comments that a blank line parts from `rule` are about more than it, and stay on top.
fn insert_before(rule: &mut Table, others: &[Edit], rules: &mut ArrayOfTables) -> Result<(), TomlError> {
    for other in others {
        let (above, mut table) = (text_above(rule), Table::new());
        let (general, own) = above.split_at(above.rfind("\n\n").map_or(0, |at| at + 1));
        table.decor_mut().set_prefix(format!("{general}\n"));
        rule.decor_mut().set_prefix(format!("\n{}", own.trim_start_matches('\n')));
        table.set_position(rule.position());
        add_to(&mut table, other)?;
        rules.push(table);
    }
    Ok(())
}

fn add_to(rule: &mut Table, edit: &Edit) -> Result<(), TomlError> {
    let above = text_above(rule);
    rule.decor_mut().set_prefix(above.trim_end_matches([' ', '\t']).to_owned() + &commented(&edit.comments));
    for (key, value) in edit.keys.join("\n").parse::<DocumentMut>()?.into_table() {
        if rule.get(&key).is_none_or(|present| present.as_table_like().is_some_and(|table| table.is_empty())) {
            rule.insert(&key, value);
        }
    }
    Ok(())
}
