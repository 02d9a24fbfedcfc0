//! `cgflex top`: the status, live.

mod state;
mod view;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use cgflex_core::report::status::Status;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyEventKind},
};
use state::State;

use super::client::Client;

const REFRESH: Duration = Duration::from_secs(1);
const KEY_POLL: Duration = Duration::from_millis(100);

pub fn run(client: Client) -> Result<()> {
    let state = State::new(client.status()?);
    ensure!(io::stdout().is_terminal(), "top needs a terminal; use `cgflex status` in a script");
    // Asking has its own thread, so that keys work while the agent hangs.
    let (sender, updates) = mpsc::sync_channel(1);
    thread::spawn(move || {
        thread::sleep(REFRESH);
        while sender.send(client.status()).is_ok() {
            thread::sleep(REFRESH);
        }
    });
    let result = ratatui::try_init().and_then(|mut terminal| show(&mut terminal, state, &updates));
    ratatui::restore();
    Ok(result?)
}

fn show(terminal: &mut DefaultTerminal, mut state: State, updates: &Receiver<Result<Status>>) -> io::Result<()> {
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    loop {
        terminal.draw(|frame| view::draw(frame, &mut state, colour))?;
        loop {
            if event::poll(KEY_POLL)? {
                match event::read()? {
                    Event::Key(key) if key.kind == KeyEventKind::Press && !state.press(key) => return Ok(()),
                    _ => break,
                }
            }
            if let Ok(update) = updates.try_recv() {
                state.update(update.map_err(|error| error.to_string()));
                break;
            }
        }
    }
}
