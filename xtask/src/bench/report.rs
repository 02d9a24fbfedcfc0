//! Turns results into named blocks of Markdown, and fills the marked places of a page with them.

use anyhow::{Context, Result};
use cgflex_tests::bench::Policy;

use super::{
    results::{Record, Results, policies},
    table, targets,
};

const OPEN: &str = "<!-- bench:";
const CLOSE: &str = "<!-- /bench -->";
/// Loads with no policies to compare, whose members share one table: `scale-1000` is in `scale`.
const FAMILIES: [(&str, &str); 5] =
    [("upgrade", "Seconds"), ("accuracy", "Linux"), ("busy", "Load"), ("scale", "Cgroups"), ("switch", "Load")];

/// A name, and its Markdown.
pub type Block = (String, String);

/// A block for each load or family that has results, with its targets.
pub fn blocks(loads: &[String], results: &Results) -> Vec<Block> {
    let measured = || loads.iter().filter_map(|load| Some((load.as_str(), results.get(load)?)));
    let mut blocks = Vec::new();
    for (load, record) in measured().filter(|(load, _)| !FAMILIES.iter().any(|(family, _)| load.starts_with(family))) {
        let (table, targets) = (table::of_runs(&record.runs), targets::table(&[load], results));
        let text = format!("{}\n\n{table}\n{}\n{targets}", record.description, provenance(record));
        blocks.push((load.to_owned(), text));
    }
    for (family, heading) in FAMILIES {
        let members: Vec<_> = measured().filter(|(load, _)| load.starts_with(family)).collect();
        let Some((_, first)) = members.first() else { continue };
        let rows = members.iter().map(|(load, record)| {
            (load.split_once('-').map_or(*load, |(_, member)| member), &record.runs[..], Policy::Elastic)
        });
        let notes: String = members.iter().map(|(_, record)| format!("- {}\n", provenance(record))).collect();
        let targets = targets::table(&Vec::from_iter(members.iter().map(|(load, _)| *load)), results);
        let text = format!("{}\n\n{}\n{notes}{targets}", first.description, table::of_rows(heading, rows.collect()));
        blocks.push((family.to_owned(), text));
    }
    blocks
}

fn provenance(record: &Record) -> String {
    let runs = match record.runs.len() / policies(&record.runs).len().max(1) {
        1 => "One run".to_owned(),
        repeats => format!("All {repeats} runs"),
    };
    format!("{runs} of `{}`: {}.", record.command, record.setting)
}

/// Replaces what lies between each `<!-- bench:NAME -->` and the next `<!-- /bench -->`.
pub fn fill(page: &str, blocks: &[Block]) -> Result<String> {
    let mut pieces = page.split(OPEN);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (marked, after) = piece.split_once(CLOSE).with_context(|| {
            format!("{OPEN}{} is not closed; add {CLOSE} after it", piece.lines().next().unwrap_or_default())
        })?;
        let name = marked.split("-->").next().unwrap_or_default().trim();
        match blocks.iter().find(|(block, _)| block == name) {
            Some((_, text)) => filled += &format!("{OPEN}{name} -->\n{text}{CLOSE}{after}"),
            None => filled += &format!("{OPEN}{piece}"),
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_blocks_with_results_are_replaced() {
        let page = "a\n<!-- bench:burst -->\nold\n<!-- /bench -->\nb\n<!-- bench:calm -->\nkept\n<!-- /bench -->\n";
        let blocks = [("burst".to_owned(), "new\n".to_owned())];
        assert_eq!(fill(page, &blocks).unwrap(), page.replace("old", "new"));
    }

    #[test]
    fn an_open_block_never_swallows_the_prose() {
        let page = "<!-- bench:burst -->\nprose\n<!-- bench:calm -->\n<!-- /bench -->\n";
        assert!(fill(page, &[]).unwrap_err().to_string().contains("bench:burst --> is not closed"));
    }
}
