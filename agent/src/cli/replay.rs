//! `cgflex replay`: gives a new engine the events of a recording, and holds its decisions against the recorded ones.

use std::{
    collections::VecDeque,
    io::{self, Write},
    path::Path,
};

use anyhow::Result;
use cgflex_core::{
    engine::{
        Engine,
        protocol::{Decision, Effect},
    },
    model::problem::{Problem, printable},
};

use crate::host::recording::{Line, Recording};

pub fn run(file: &Path) -> Result<()> {
    let ((setup, policy), mut recording) = Recording::open(file)?;
    let mut engine = Engine::new(setup, policy);
    // The decisions made at the last event, less those that the recording has confirmed.
    let mut unconfirmed = VecDeque::new();
    let mut confirmed = 0;
    while let Some(line) = recording.next_line()? {
        match line {
            Line::Event(now, event) => {
                compare(&engine, None, unconfirmed.front())?;
                let decided = |effect| if let Effect::Decided(decision) = effect { Some(decision) } else { None };
                unconfirmed.extend(engine.handle(now, event).into_iter().filter_map(decided));
            }
            Line::Decision(recorded) => {
                compare(&engine, Some(&recorded), unconfirmed.pop_front().as_ref())?;
                confirmed += 1;
                writeln!(io::stdout(), "{:9.3}s  {}", engine.now().as_secs_f64(), printable(&recorded.to_string()))?;
            }
        }
    }
    let seconds = engine.now().as_secs_f64();
    Ok(writeln!(io::stdout(), "{seconds:.1}s replayed; decisions: {confirmed}, all as recorded")?)
}

fn compare(engine: &Engine, recorded: Option<&Decision>, replayed: Option<&Decision>) -> Result<(), Problem> {
    if recorded == replayed {
        return Ok(());
    }
    let [recorded, replayed] = [recorded, replayed].map(|it| it.map_or("nothing".to_owned(), |it| format!("\"{it}\"")));
    Err(Problem::new(
        format!(
            "at {:.3}s the recording has {recorded}, and this build decides {replayed}",
            engine.now().as_secs_f64()
        ),
        "to see the recorded decisions, replay an unchanged copy with the very build that made it",
    ))
}
