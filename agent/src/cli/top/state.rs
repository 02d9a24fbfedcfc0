//! What `top` shows, and what keys do to it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use cgflex_core::{
    model::CgroupPath,
    report::{
        hunger::by_suffering,
        status::{CgroupStatus, Status},
    },
};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

const KEPT_SAMPLES: usize = 120;
const PAGE: isize = 15;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Sort {
    Name,
    #[default]
    Use,
    Throttled,
    Delayed,
    Memory,
    Disk,
}

impl Sort {
    fn figure(self, cgroup: &CgroupStatus) -> f64 {
        match self {
            Self::Name => 0.0,
            Self::Disk => cgroup.recent.io_bytes_per_second.iter().sum(),
            Self::Use => cgroup.recent.cpu_cores,
            Self::Throttled => cgroup.recent.throttled_wait,
            Self::Delayed => cgroup.recent.neighbour_wait,
            Self::Memory => cgroup.memory.as_ref().map_or(0.0, |memory| memory.usage_bytes as f64),
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Trends {
    pub cores: VecDeque<f32>,
    pub wait: VecDeque<f32>,
}

#[derive(Default)]
pub struct State {
    pub status: Status,
    /// Why the status is stale.
    pub error: Option<String>,
    pub rows: Vec<Arc<CgroupStatus>>,
    pub trends: HashMap<CgroupPath, Trends>,
    pub sort: Sort,
    pub reversed: bool,
    /// It follows its cgroup as rows change places. Until a key picks one, it is the first row.
    picked: Option<CgroupPath>,
    pub first_visible: usize,
    /// How far the detail view is scrolled, if it is open.
    pub detail: Option<u16>,
}

impl State {
    pub fn new(status: Status) -> Self {
        let mut state = Self::default();
        state.update(Ok(status));
        state
    }

    pub fn update(&mut self, status: Result<Status, String>) {
        self.error = status.map(|status| self.status = status).err();
        if self.error.is_some() {
            return;
        }
        let mut old = std::mem::take(&mut self.trends);
        for cgroup in &self.status.cgroups {
            let mut trend = old.remove(&cgroup.cgroup).unwrap_or_default();
            for (samples, value) in
                [(&mut trend.cores, cgroup.recent.cpu_cores), (&mut trend.wait, cgroup.recent.outside_wait())]
            {
                samples.drain(..samples.len().saturating_sub(KEPT_SAMPLES - 1));
                samples.push_back(value as f32);
            }
            self.trends.insert(cgroup.cgroup.clone(), trend);
        }
        if self.picked.take_if(|picked| !self.trends.contains_key(picked)).is_some() {
            self.detail = None;
        }
        self.arrange();
    }

    fn arrange(&mut self) {
        let sort = self.sort;
        self.rows.clone_from(&self.status.cgroups);
        self.rows.sort_by(|first, second| {
            sort.figure(second).total_cmp(&sort.figure(first)).then_with(|| first.shown_name().cmp(second.shown_name()))
        });
        if matches!(sort, Sort::Throttled | Sort::Delayed) {
            self.rows.sort_by_cached_key(|row| by_suffering(&self.status, row, sort.figure(row)));
        }
        if self.reversed {
            self.rows.reverse();
        }
    }

    pub fn selected(&self) -> usize {
        self.rows.iter().position(|row| Some(&row.cgroup) == self.picked.as_ref()).unwrap_or(0)
    }

    fn step(&mut self, by: isize) {
        match &mut self.detail {
            Some(scroll) => *scroll = scroll.saturating_add_signed(by.clamp(-1000, 1000) as i16),
            None => {
                let index = self.selected().saturating_add_signed(by).min(self.rows.len().saturating_sub(1));
                self.picked = self.rows.get(index).map(|row| row.cgroup.clone());
            }
        }
    }

    /// Tells whether to go on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('q') => return false,
            KeyCode::Esc | KeyCode::Enter if self.detail.is_some() => self.detail = None,
            KeyCode::Enter => {
                self.step(0);
                self.detail = self.picked.as_ref().map(|_| 0);
            }
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE),
            KeyCode::PageDown => self.step(PAGE),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Char('n') => self.sort_by(Sort::Name),
            KeyCode::Char('u') => self.sort_by(Sort::Use),
            KeyCode::Char('t') => self.sort_by(Sort::Throttled),
            KeyCode::Char('d') => self.sort_by(Sort::Delayed),
            KeyCode::Char('m') => self.sort_by(Sort::Memory),
            KeyCode::Char('i') => self.sort_by(Sort::Disk),
            _ => {}
        }
        true
    }

    fn sort_by(&mut self, sort: Sort) {
        if self.detail.is_none() {
            self.reversed = sort == self.sort && !self.reversed;
            (self.sort, self.picked) = (sort, None);
            self.arrange();
        }
    }
}
