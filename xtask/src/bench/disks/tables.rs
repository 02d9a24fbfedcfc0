//! The results as Markdown. Each function gives a table for the disk's scenes, and one for memory's.

use cgflex_tests::bench::disks::{Outcome, RETURN_SPAN, Rival};

use super::standing::Standing;
use crate::bench::{ratio::Ratio, table::markdown};

pub fn medians(standings: &[Standing]) -> String {
    let of_disk = |standing: &Standing| {
        let fixed = standing.best_of(&[Rival::Fixed75, Rival::Fixed50]);
        let cell = |rival: Option<Rival>| {
            let p95 = standing.median(rival?, |run| run.p95_ms)?;
            let rate = standing.median(rival?, |run| run.neighbour_mib_per_second)?;
            Some(if rival == Some(Rival::Alone) { format!("{p95:.1}") } else { format!("{p95:.1} ({rate:.0})") })
        };
        let rivals = [Some(Rival::Alone), Some(Rival::NoAgent), fixed, Some(Rival::IoCost), Some(Rival::Cgflex)];
        rivals.map(|rival| cell(rival).unwrap_or("-".to_owned())).into()
    };
    let of_memory = |standing: &Standing| {
        let cell = |rival| {
            let least = standing.median(rival, |run| run.least_cache_mib)?;
            let mean = standing.median(rival, |run| run.mean_cache_mib)?;
            let kills = standing.median(rival, |run| run.killed.len() as f64)?;
            let mut killed: Vec<_> = standing.outcomes(rival).flat_map(|run| run.killed.clone()).collect();
            killed.sort();
            killed.dedup();
            let kills =
                if killed.is_empty() { String::new() } else { format!(", {kills} killed: {}", killed.join(", ")) };
            Some(format!("{least:.0} ({mean:.0}){kills}"))
        };
        [Rival::Alone, Rival::NoAgent, Rival::Cgflex].map(|rival| cell(rival).unwrap_or("-".to_owned())).into()
    };
    let disk = "A commit's p95 in ms, with the neighbour's MiB/s in brackets:";
    let memory = "The database's least cache in MiB, with its mean in brackets, and the OOM killer's victims:";
    let tables = [
        table(standings, false, disk, &["alone", "no-agent", "best fixed", "io-cost", "cgflex"], of_disk),
        table(standings, true, memory, &["alone", "no-agent", "cgflex"], of_memory),
    ];
    Vec::from_iter(tables.into_iter().flatten()).join("\n")
}

pub fn targets(standings: &[Standing]) -> String {
    let cells = |it: &Standing| it.ratios().iter().map(Ratio::cell).chain([it.verdict()]).collect::<Vec<_>>();
    let of_disk = |it: &Standing| [vec![it.best_rival().map_or("-", Rival::name).to_owned()], cells(it)].concat();
    let [from, to] = RETURN_SPAN;
    let disk = format!(
        "The medians of cgflex divided by its rivals', with targets in brackets and misses in bold. Of the first two,\n\
         either will do. \"Later\" is from {from} to {to} s after the client stops."
    );
    let header = [
        "Best rival",
        "p95 to alone",
        "p95 to best rival",
        "p95 to no-agent",
        "Neighbour to no-agent",
        "Later to no-agent",
        "Targets",
    ];
    let memory = "The database's cache under cgflex, divided by its cache alone:";
    let tables = [
        table(standings, false, &disk, &header, of_disk),
        table(standings, true, memory, &["Least", "Mean", "Targets"], cells),
    ];
    Vec::from_iter(tables.into_iter().flatten()).join("\n")
}

fn table(
    standings: &[Standing],
    of_memory: bool,
    caption: &str,
    header: &[&str],
    cells: impl Fn(&Standing) -> Vec<String>,
) -> Option<String> {
    let chosen = standings.iter().filter(|standing| standing.scene.is_about_memory() == of_memory);
    let rows: Vec<_> = chosen.map(|it| [vec![format!("`{}`", it.scene.name)], cells(it)].concat()).collect();
    let header = ["Scene"].iter().chain(header).map(|word| word.to_string()).collect();
    (!rows.is_empty()).then(|| format!("{caption}\n\n{}", markdown(header, rows)))
}

fn every_run(Standing { scene, runs }: &Standing) -> String {
    let header = ["Rival", "p50 ms", "p95 ms", "Neighbour's MiB/s", "Later", "Least cache MiB", "Mean", "Killed"];
    let row = |run: &Outcome| {
        let figures = [run.p50_ms, run.p95_ms, run.neighbour_mib_per_second].map(Some).into_iter();
        let figures = figures.chain([run.later_mib_per_second, Some(run.least_cache_mib), Some(run.mean_cache_mib)]);
        let cells = figures.map(|figure| figure.map_or("-".to_owned(), |figure| format!("{figure:.1}")));
        [run.rival.name().to_owned()].into_iter().chain(cells).chain([run.killed.join(", ")]).collect()
    };
    let table = markdown(header.map(str::to_owned).into(), runs.iter().map(row).collect());
    format!("\n### {}\n\n{}\n\n{table}", scene.name, scene.description)
}

pub fn page(standings: &[Standing], agent: &str) -> String {
    let kernel = standings.iter().flat_map(|standing| &standing.runs).next().map_or("", |run| &run.kernel);
    format!(
        "# Disks and memory\n\n\
         `cargo xtask bench disks --publish` wrote this page for {agent}, on Linux {kernel}, in guests of 2 CPUs\n\
         whose clock counts instructions. The scenes are in `xtask/src/bench/disks/scenes.rs`.\n\n\
         - The disks are `null_blk` devices. The fast one is a token bucket of 110 MiB/s. The slow one works on 4\n  \
         requests of up to 32 KiB at once, for 6 ms each, behind `mq-deadline`. Dirty pages are limited to 64 MiB.\n\
         - The client is open-loop, and the neighbour starts as the window begins. A transaction that was never begun\n  \
         counts with the time that it had waited at the window's end, so a p95 of many seconds is a lower bound.\n\
         - `fixed-75` and `fixed-50` set the neighbour's `io.max` to that percentage of its rate with no agent.\n  \
         `io-cost` enables `io.cost` with its defaults. `cgflex` has one rule, `protect = true` for the database.\n\n\
         Runs are saved in `target/xtask/bench/disks.jsonl`, and only the missing ones are made. A run counts until its\n\
         scene changes, or for cgflex its binary. Delete that file to measure afresh.\n\n\
         ## Medians\n\n{}\n## Targets\n\n{}\n## Every run\n{}",
        medians(standings),
        targets(standings),
        standings.iter().map(every_run).collect::<String>()
    )
}
