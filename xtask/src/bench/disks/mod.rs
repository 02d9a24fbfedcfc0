//! `cargo xtask bench disks`: cgflex and its rivals where a neighbour takes a database's disk or its memory.

mod scenes;
mod standing;
mod tables;

use std::fs;

use anyhow::{Result, ensure};
use cgflex_tests::bench::disks::{Fixture, Outcome, Rival};
use scenes::{CPUS, KERNEL, Scene};
use standing::{Standing, fingerprint};

use super::{
    MANUAL, Rig, publish,
    rig::Boot,
    suite::{self, Run, RunFile},
};
use crate::{
    cargo::Workspace,
    guest::{self, Tree},
    process::say,
};

const PAGE: &str = "xtask/results/disks.md";

#[derive(clap::Args)]
#[group(id = "disks")]
pub struct Options {
    /// Scenes to play, and rivals to play them under [default: all]
    #[arg(value_name = "SCENE|RIVAL")]
    filters: Vec<String>,
    /// List the scenes, and run nothing
    #[arg(long)]
    list: bool,
    /// Run nothing, and report on the runs saved earlier
    #[arg(long)]
    saved: bool,
    /// Make only each rival's first run, to try a scene out; it counts among the scene's runs
    #[arg(long, conflicts_with_all = ["saved", "publish"])]
    first: bool,
    /// Show each second's figures and knobs, and the agent's log with this RUST_LOG
    #[arg(long, value_name = "FILTER", num_args = 0..=1, require_equals = true, default_missing_value = "info")]
    log: Option<String>,
    /// Once every run is made, write xtask/results/disks.md and the medians in docs/performance.md
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let all = scenes::all();
    let (scenes, rivals) = suite::choose((&all, |scene| &scene.name), (&Rival::ALL, Rival::name), &options.filters)?;
    if options.list {
        scenes.iter().for_each(|scene| println!("{}\n    {}", scene.name, scene.description));
        return Ok(());
    }

    let rig = Rig::build(workspace, &options.guest)?;
    let file = RunFile::new(workspace.cache("bench")?.join("disks.jsonl"), rig.agent())?;
    say(format!("Runs are saved in {}, and only those that it lacks are made", file.path.display()));
    let mut failures = Vec::new();
    if !options.saved {
        let before = standings(&scenes, &file)?;
        let families = before.chunk_by(|a, b| a.scene.family == b.scene.family).collect();
        let played = guest::side_by_side(families, |family| {
            let fixture = fixture(family, &rivals, options.first, options.log.clone());
            play(&rig, family, &fixture, &file).map_err(|error| format!("{}: {error:#}", family[0].scene.family))
        });
        failures.extend(played.into_iter().filter_map(Result::err));
    }

    let chosen = standings(&scenes, &file)?;
    println!("\n{}\n{}", tables::medians(&chosen), tables::targets(&chosen));
    ensure!(failures.is_empty(), "some runs failed; the same command makes them again\n{}", failures.join("\n"));
    if options.publish {
        let everything = standings(&Vec::from_iter(&all), &file)?;
        let is_whole = everything.iter().all(|it| Rival::ALL.iter().all(|rival| it.runs_missing(*rival) == 0));
        ensure!(is_whole, "runs are missing, so nothing is published; run it with no scene, rival or --saved");
        fs::write(workspace.root.join(PAGE), tables::page(&everything, &rig.agent_version()?))?;
        say(format!("Wrote {PAGE}"));
        publish(&workspace.root, MANUAL, &[("disks".to_owned(), tables::medians(&everything))])?;
    }
    Ok(())
}

fn standings<'a>(scenes: &[&'a Scene], file: &RunFile) -> Result<Vec<Standing<'a>>> {
    let saved = file.read()?;
    Ok(scenes.iter().map(|scene| Standing::new(scene, &saved, &file.agent_digest)).collect())
}

/// The runs that a family lacks.
fn fixture(family: &[Standing], rivals: &[Rival], only_first: bool, log: Option<String>) -> Fixture {
    let has_fixed = rivals.iter().any(|rival| rival.fixed_share().is_some());
    let is_wanted = |rival: &Rival| rivals.contains(rival) || (has_fixed && *rival == Rival::NoAgent);
    let mut fixture = Fixture { runs: Vec::new(), free_rates: [].into(), log };
    for (index, standing) in family.iter().enumerate() {
        let Scene { name, stage, .. } = standing.scene;
        let free_rate = standing.median(Rival::NoAgent, |run| run.neighbour_mib_per_second);
        fixture.free_rates.extend(free_rate.map(|rate| (name.clone(), rate)));
        for rival in Rival::ALL.into_iter().filter(is_wanted).filter(|rival| index == 0 || *rival != Rival::Alone) {
            let count = match standing.runs_missing(rival) {
                missing if only_first => usize::from(missing > 0 && standing.outcomes(rival).next().is_none()),
                missing => missing,
            };
            fixture.runs.extend(vec![(name.clone(), *stage, rival); count]);
        }
    }
    fixture
}

fn play(rig: &Rig, family: &[Standing], fixture: &Fixture, file: &RunFile) -> Result<()> {
    let (name, runs, mut kept) = (&family[0].scene.family, fixture.runs.len(), Vec::new());
    if runs == 0 {
        return Ok(());
    }
    let boot = Boot { suite: "disks", name, kernel: KERNEL, cpus: CPUS, system: Tree::servers, runs };
    rig.play(&boot, fixture, |(scene, outcome): (String, Outcome)| {
        let standing = family.iter().find(|it| it.scene.name == scene).expect("a scene of the fixture");
        let fingerprint = fingerprint(standing.scene, outcome.rival, &file.agent_digest);
        kept.push(file.add(&Run { scene, fingerprint, outcome }));
    })?;
    kept.into_iter().collect()
}
