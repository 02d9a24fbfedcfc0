//! `cgflex replay`: gives a new engine the events and answers of a recording, and compares its decisions with the
//! recorded ones.

use std::{
    any::Any,
    io::{self, Write},
    panic::{self, AssertUnwindSafe, resume_unwind},
    path::Path,
};

use anyhow::Result;
use cgflex_core::{
    engine::Engine,
    model::{Problem, Time, printable},
    port::{Action, Host, Relay},
};
use serde::de::DeserializeOwned;

use crate::host::recording::{Line, Recording};

pub fn run(file: &Path) -> Result<()> {
    // The engine trusts its host, so a recording that has been changed can fail any of its checks.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|info| log::debug!("{info}")));
    let replayed = panic::catch_unwind(|| replay(file));
    panic::set_hook(hook);
    replayed.unwrap_or_else(|cause| {
        let cause = format!("{} leads to a state that no host could be in ({})", file.display(), message_of(&*cause));
        Err(Problem::new(cause, "replay an unchanged copy; if it is one, attach it to a bug report").into())
    })
}

fn message_of(panic: &dyn Any) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or_default()
}

fn replay(file: &Path) -> Result<()> {
    let ((setup, policy), recording) = Recording::open(file)?;
    let mut replay = Replay { recording, now: Time::ZERO, confirmed: 0 };
    let Err(unwound) = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut engine = Engine::start(setup, policy, &mut replay);
        loop {
            match replay.next_line() {
                Line::Event(_, event) => engine.handle(event, &mut replay),
                line => replay.diverge(&line, "decides nothing"),
            }
        }
    }));
    unwound.downcast::<End>().unwrap_or_else(|panic| resume_unwind(panic)).0?;
    let (seconds, confirmed) = (replay.now.as_secs_f64(), replay.confirmed);
    Ok(writeln!(io::stdout(), "{seconds:.1}s replayed; decisions: {confirmed}, all as recorded")?)
}

struct Replay {
    recording: Recording,
    now: Time,
    confirmed: u64,
}

/// A recording can end, or part from the engine, in the middle of a question. The engine is then unwound with this.
struct End(Result<()>);

fn end(outcome: Result<()>) -> ! {
    resume_unwind(Box::new(End(outcome)))
}

impl Replay {
    fn next_line(&mut self) -> Line {
        let line = self.recording.next_line().unwrap_or_else(|problem| end(Err(problem.into())));
        if let Some(Line::Event(now, _) | Line::Answer(now, ..)) = line {
            self.now = self.now.max(now);
        }
        line.unwrap_or_else(|| end(Ok(())))
    }

    fn diverge(&self, recorded: &Line, replayed: &str) -> ! {
        let recorded = match recorded {
            Line::Event(..) => "nothing".to_owned(),
            Line::Answer(_, question, _) => format!("an answer to {question:.40}"),
            Line::Decision(decision) => format!("\"{decision}\""),
        };
        let cause =
            format!("at {:.3}s the recording has {recorded}, and this build {replayed}", self.now.as_secs_f64());
        let remedy = "to see the recorded decisions, replay an unchanged copy with the very build that made it";
        end(Err(Problem::new(cause, remedy).into()))
    }
}

impl Relay for Replay {
    fn time(&self) -> Time {
        self.now
    }

    fn relay_action(&mut self, action: Action) {
        let Action::Decided(decision) = action else { return };
        match self.next_line() {
            Line::Decision(recorded) if recorded == decision => self.confirmed += 1,
            line => self.diverge(&line, &format!("decides \"{decision}\"")),
        }
        let printed = writeln!(io::stdout(), "{:9.3}s  {}", self.now.as_secs_f64(), printable(&decision.to_string()));
        printed.unwrap_or_else(|error| end(Err(error.into())));
    }

    fn relay<T: DeserializeOwned>(&mut self, question: &str, _: impl FnOnce(&mut dyn Host) -> T) -> T {
        match self.next_line() {
            Line::Answer(_, recorded, answer) if recorded == question => {
                serde_json::from_value(answer).unwrap_or_else(|error| end(Err(self.recording.unreadable(error).into())))
            }
            line => self.diverge(&line, &format!("asks {question}")),
        }
    }
}
