//! `cargo xtask bench league`: cgflex and its rivals on hosts of many CPUs, in guests whose clock counts instructions.

mod saved;
mod scenes;
mod tables;
mod targets;

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use cgflex_tests::bench::league::{Fixture, Rival};
use saved::Saved;
use scenes::Scene;
use tables::Standing;

use super::{
    MANUAL, Rig,
    arrivals::Traces,
    publish,
    rig::Boot,
    suite::{self, RunFile},
};
use crate::{cargo::Workspace, guest, process::say};

#[derive(clap::Args)]
#[group(id = "league")]
pub struct Options {
    /// Scenes to play, and rivals to play them under [default: all]
    #[arg(value_name = "SCENE|RIVAL")]
    filters: Vec<String>,
    /// A folder with AzureLLMInferenceTrace_code.csv [default: built-in seeded loads]
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// List the scenes and their runs, and run nothing
    #[arg(long)]
    list: bool,
    /// Run nothing, and report on the runs saved earlier
    #[arg(long)]
    saved: bool,
    /// Make only each rival's first run, to try a scene out; it counts among the scene's runs
    #[arg(long, conflicts_with_all = ["saved", "publish"])]
    first: bool,
    /// Once every run is made, write xtask/results and the league's tables in docs/performance.md and the README
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let all = scenes::all(Traces(options.traces.as_deref()))?;
    let (scenes, rivals) = choose(&all, &options.filters)?;
    if options.list {
        for scene in scenes {
            let runs: Vec<_> = scene.rivals.iter().map(|it| format!("{} x{}", it.name(), scene.runs_of(*it))).collect();
            println!("{} [{}]\n    {}", scene.name, runs.join(", "), scene.description);
        }
        return Ok(());
    }

    let (rig, file) = (Rig::build(workspace, &options.guest)?, workspace.cache("bench")?.join("league.jsonl"));
    say(format!("Runs are saved in {}, and only those that it lacks are made", file.display()));
    let saved = Saved(RunFile::new(file, rig.agent())?);
    let mut failures = Vec::new();
    if !options.saved {
        if options.traces.is_none() {
            say("No --traces given, so built-in seeded loads stand in for the Azure trace");
        }
        let boots = boots(&standings(&scenes, &saved)?, &rivals, options.first);
        let played = guest::side_by_side(boots, |(scene, rivals)| {
            play(&rig, scene, rivals, &saved).map_err(|error| format!("{}: {error:#}", scene.name))
        });
        failures.extend(played.into_iter().filter_map(Result::err));
    }

    let chosen = standings(&scenes, &saved)?;
    println!("\nThe worst service's p99 in ms, and the hogs' cores:\n\n{}", tables::medians(&chosen));
    println!(
        "The medians of cgflex, divided by those of its rivals, and their targets:\n\n{}",
        tables::ratios(&chosen)
    );
    ensure!(failures.is_empty(), "some runs failed; the same command makes them again\n{}", failures.join("\n"));
    if options.publish {
        let everything = standings(&Vec::from_iter(&all), &saved)?;
        publish_all(workspace, &everything, &rig.agent_version()?, options.traces.is_some())?;
    }
    Ok(())
}

fn standings<'a>(scenes: &[&'a Scene], saved: &Saved) -> Result<Vec<Standing<'a>>> {
    scenes.iter().map(|scene| Ok(Standing { scene, runs: saved.of(scene)? })).collect()
}

fn choose<'a>(all: &'a [Scene], words: &[String]) -> Result<(Vec<&'a Scene>, Vec<Rival>)> {
    suite::choose((all, |scene| scene.name), (&Rival::ALL, Rival::name), words)
}

/// The missing runs. A boot costs about as much as a run, so a scene is split only to keep every core busy.
fn boots<'a>(standings: &[Standing<'a>], rivals: &[Rival], only_first: bool) -> Vec<(&'a Scene, Vec<Rival>)> {
    let missing = |standing: &Standing<'a>| {
        let count = |rival| match standing.runs_missing(rival) {
            missing if only_first => usize::from(missing > 0 && standing.outcomes(rival).next().is_none()),
            missing => missing,
        };
        let runs: Vec<_> = rivals.iter().flat_map(|rival| vec![*rival; count(*rival)]).collect();
        (!runs.is_empty()).then_some((standing.scene, runs))
    };
    let unfinished: Vec<_> = standings.iter().filter_map(missing).collect();
    let mut boots = Vec::new();
    for (scene, runs) in &unfinished {
        let parts = cgflex_tests::cpus().div_ceil(unfinished.len());
        boots.extend(runs.chunks(runs.len().div_ceil(parts)).map(|part| (*scene, part.to_vec())));
    }
    boots
}

fn play(rig: &Rig, scene: &Scene, rivals: Vec<Rival>, saved: &Saved) -> Result<()> {
    let (fixture, mut kept) = (Fixture { stage: scene.stage.clone(), rivals }, Vec::new());
    let boot = Boot {
        suite: "league",
        name: scene.name,
        kernel: scene.kernel,
        cpus: scene.cpus,
        system: super::rig::system_with(scene.stage.needs_servers()),
        runs: fixture.rivals.len(),
    };
    rig.play(&boot, &fixture, |outcome| kept.push(saved.add(scene, outcome)))?;
    kept.into_iter().collect()
}

fn publish_all(workspace: &Workspace, standings: &[Standing], agent: &str, has_traces: bool) -> Result<()> {
    let missing: usize = standings.iter().flat_map(|it| Rival::ALL.map(|rival| it.runs_missing(rival))).sum();
    ensure!(
        missing == 0,
        "{missing} runs are missing, so nothing is published; run it with no scene, rival or --saved"
    );
    let command = format!("cargo xtask bench league{} --publish", if has_traces { " --traces DIR" } else { "" });
    let runs = standings.iter().flat_map(|standing| &standing.runs);
    let lines: Result<String> = runs.map(|run| Ok(serde_json::to_string(run)? + "\n")).collect();
    let directory = workspace.root.join("xtask/results");
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("league.jsonl"), lines?)?;
    fs::write(directory.join("league.md"), tables::page(standings, &command, agent))?;
    publish(&workspace.root, MANUAL, &[("league".to_owned(), tables::medians(standings))])?;
    publish(&workspace.root, "README.md", &[("league".to_owned(), tables::headline(standings))])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(words: &[&str]) -> Result<(Vec<&'static str>, Vec<Rival>)> {
        let all = scenes::all(Traces(None))?;
        let (scenes, rivals) = choose(&all, &Vec::from_iter(words.iter().map(|word| word.to_string())))?;
        Ok((scenes.iter().map(|scene| scene.name).collect(), rivals))
    }

    #[test]
    fn words_choose_scenes_and_rivals() {
        assert_eq!(chosen(&["wide", "oracle", "surge"]).unwrap(), (vec!["surge", "wide"], vec![Rival::Oracle]));
        assert_eq!(chosen(&["surge"]).unwrap().1, Rival::ALL);
        assert_eq!(chosen(&["cgflex"]).unwrap().0, chosen(&[]).unwrap().0);
    }

    #[test]
    fn an_unknown_word_is_refused_with_the_choices() {
        let error = chosen(&["surges"]).unwrap_err().to_string();
        assert!(error.contains("late-hog") && error.contains("weight-1"), "{error}");
    }
}
