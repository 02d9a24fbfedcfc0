//! Draws `top`.

use std::collections::VecDeque;

use cgflex_core::{
    model::printable,
    report::{self, Cause, cores, status::CgroupStatus},
};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize},
    text::Line,
    widgets::{Cell, Paragraph, Row, Table, TableState, Wrap},
};

use super::state::{Sort, State};
use crate::cli::cells;

const LIST_KEYS: &str = "q quit  ↑↓ select  enter explain  sort: n name u use t thr d delay m mem i disk";
const DETAIL_KEYS: &str = "q quit  ↑↓ scroll  esc back";
const LEAST_NAME_WIDTH: u16 = 14;
/// Findings stand under the list, one for so many lines of the screen.
const LINES_FOR_A_FINDING: u16 = 8;

type Figure = fn(&CgroupStatus) -> String;

struct Column {
    heading: &'static str,
    width: u16,
    /// It is shown only in a terminal at least this wide.
    needs: u16,
    sort: Option<Sort>,
    figure: Figure,
}

const fn column(heading: &'static str, (width, needs): (u16, u16), sort: Option<Sort>, figure: Figure) -> Column {
    Column { heading, width, needs, sort, figure }
}

const FIGURES: [Column; 8] = [
    column("USE", (5, 0), Some(Sort::Use), |cgroup| cores(cgroup.recent.cpu_cores)),
    column("REQ", (5, 72), None, |cgroup| cells::optional_cores(cgroup.cpu.request_cores)),
    column("QUOTA", (5, 52), None, |cgroup| cells::optional_cores(cgroup.cpu.quota_cores)),
    column("LIMIT", (5, 90), None, |cgroup| cells::optional_cores(cgroup.cpu.limit_cores)),
    column("THR", (5, 40), Some(Sort::Throttled), |cgroup| cells::wait(cgroup.recent.throttled_wait)),
    column("DELAY", (6, 46), Some(Sort::Delayed), cells::neighbour_wait),
    column("MEM", (5, 60), Some(Sort::Memory), cells::memory),
    column("DISK", (5, 96), Some(Sort::Disk), cells::disk),
];

pub fn draw(frame: &mut Frame, state: &mut State, colour: bool) {
    let paint = |shade| if colour { Style::new().fg(shade) } else { Style::new() };
    let notice = match &state.error {
        Some(error) => Some(format!("STALE: {error}")),
        None => cells::notices(&state.status).into_iter().next(),
    };
    let heights = [1, if notice.is_some() { 2 } else { 1 }].map(Constraint::Length);
    let [summary, notes, body, keys] =
        Layout::vertical([heights[0], heights[1], Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    frame.render_widget(Line::from(vec!["cgflex  ".bold(), cells::summary(&state.status).into()]), summary);
    let note = notice.map_or_else(
        || Line::from("CPU in cores; THR (throttled) and DELAY (behind others) in ms each second").dim(),
        |notice| Line::styled(printable(&notice), paint(Color::Red).bold()),
    );
    frame.render_widget(Paragraph::new(note).wrap(Wrap { trim: true }), notes);
    frame.render_widget(Line::from(if state.detail.is_some() { DETAIL_KEYS } else { LIST_KEYS }).dim(), keys);
    if state.detail.is_some() { draw_detail(frame, body, state, paint) } else { draw_list(frame, body, state, paint) }
}

fn draw_list(frame: &mut Frame, area: Rect, state: &mut State, paint: impl Fn(Color) -> Style) {
    let findings = cells::findings(&state.status, (area.height / LINES_FOR_A_FINDING).into());
    let height: usize = findings.iter().map(|line| 1 + Line::raw(line).width() / usize::from(area.width.max(1))).sum();
    let height = Constraint::Length(height.min(usize::from(area.height / 3)) as u16);
    let [area, foot] = Layout::vertical([Constraint::Fill(1), height]).areas(area);
    frame.render_widget(Paragraph::new(findings.join("\n")).wrap(Wrap { trim: true }), foot);

    let figures: Vec<_> = FIGURES.iter().filter(|column| area.width >= column.needs).collect();
    let longest = state.rows.iter().map(|cgroup| cells::holdup(&state.status, cgroup).len() as u16).fold(12, u16::max);
    let (holdup_width, history_width) = (longest, if area.width >= 80 { 8 + (area.width - 80) / 5 } else { 0 });
    let taken: u16 = figures.iter().map(|column| column.width + 1).sum::<u16>() + holdup_width + history_width + 2;
    let name_width = area.width.saturating_sub(taken).max(LEAST_NAME_WIDTH);

    let heading = |text: &str, sort| match (sort == Some(state.sort), state.reversed == (state.sort == Sort::Name)) {
        (false, _) => text.to_owned(),
        (true, descending) => format!("{text}{}", if descending { '▼' } else { '▲' }),
    };
    let right = |text: String| Cell::from(Line::from(text).right_aligned());
    let headings = std::iter::once(Cell::from(heading("NAME", Some(Sort::Name))))
        .chain(figures.iter().map(|column| right(heading(column.heading, column.sort))))
        .chain(["HELD BACK BY", "HISTORY"].map(Cell::from));
    let rows = state.rows.iter().map(|cgroup| {
        let holdup = cells::holdup(&state.status, cgroup);
        let is_well = [Cause::Nothing, Cause::GivesWay].map(Cause::brief).contains(&holdup);
        let shade = if cgroup.enforced == Some(false) { Color::Red } else { Color::Yellow };
        let history =
            sparkline(&state.trends[&cgroup.cgroup].cores, history_width, cgroup.cpu.limit_cores.unwrap_or(0.1));
        let ends = [
            Cell::from(holdup).style(if is_well { Style::new() } else { paint(shade) }),
            Cell::from(history).style(paint(Color::Cyan)),
        ];
        let kind = cells::kind(cgroup).map(|kind| format!(" ({kind})")).unwrap_or_default();
        let name = Cell::from(tail(&printable(cgroup.shown_name()), name_width - kind.len() as u16) + &kind);
        Row::new(std::iter::once(name).chain(figures.iter().map(|column| right((column.figure)(cgroup)))).chain(ends))
    });
    let widths = std::iter::once(name_width)
        .chain(figures.iter().map(|column| column.width))
        .chain([holdup_width, history_width]);
    let table = Table::new(rows, widths).header(Row::new(headings).bold()).row_highlight_style(Style::new().reversed());
    let mut position = TableState::new().with_offset(state.first_visible).with_selected(state.selected());
    frame.render_stateful_widget(table, area, &mut position);
    state.first_visible = position.offset();
}

fn draw_detail(frame: &mut Frame, area: Rect, state: &mut State, paint: impl Fn(Color) -> Style) {
    let Some(cgroup) = state.rows.get(state.selected()) else { return };
    let history = &state.trends[&cgroup.cgroup];
    let graph = |label: &'static str, samples, least_top, shade| {
        Line::from(vec![
            label.bold(),
            ratatui::text::Span::styled(sparkline(samples, area.width.saturating_sub(5), least_top), paint(shade)),
        ])
    };
    let mut lines = vec![
        graph("use  ", &history.cores, cgroup.cpu.limit_cores.unwrap_or(0.1), Color::Cyan),
        graph("wait ", &history.wait, 0.1, Color::Yellow),
    ];
    for (index, line) in report::explain(&state.status, cgroup).into_iter().enumerate() {
        lines.push(if index > 0 && !line.starts_with(' ') { Line::from(line).bold() } else { Line::from(line) });
    }
    let height: usize = lines.iter().map(|line| 1 + line.width() / usize::from(area.width.max(2) - 1)).sum();
    let scroll = state.detail.unwrap_or(0).min((height as u16).saturating_sub(area.height / 2));
    state.detail = Some(scroll);
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((scroll, 0)), area);
}

/// The end of a path says most.
fn tail(text: &str, width: u16) -> String {
    let fits = |text: &str, width: u16| Line::raw(text).width() <= usize::from(width);
    if fits(text, width) {
        return text.to_owned();
    }
    let end = text.char_indices().map(|(at, _)| &text[at..]).find(|end| fits(end, width.saturating_sub(1)));
    format!("…{}", end.unwrap_or_default())
}

/// The newest samples that fit. A full bar is `least_top`, or the largest sample if that is more.
fn sparkline(samples: &VecDeque<f32>, width: u16, least_top: f64) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let shown = samples.iter().skip(samples.len().saturating_sub(width.into()));
    let top = shown.clone().copied().fold(least_top as f32, f32::max);
    shown.map(|sample| BARS[((sample / top * 7.0).round() as usize).min(7)]).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};

    use super::*;
    use cgflex_core::{model::CgroupPath, report::status::Status};

    #[test]
    fn the_hungry_are_marked_and_never_lead_those_that_wait() {
        let cgroup = |(path, wait): (&str, f64)| {
            let mut it = CgroupStatus { protected: path == "db", ..CgroupStatus::new(CgroupPath::new(path)) };
            (it.cpu.hungry, it.recent.neighbour_wait) = (Some(path == "bomb"), wait);
            Arc::new(it)
        };
        let cgroups = [("bomb", 90.0), ("calm", 0.0), ("db", 0.1)].map(cgroup).into();
        let mut state = State::new(Status { cgroups, ..Status::default() });
        state.press(KeyCode::Char('d').into());
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        let drawn = terminal.draw(|frame| draw(frame, &mut state, false)).unwrap();
        let lines = Vec::from_iter(
            drawn.buffer.content.chunks(80).map(|it| String::from_iter(it.iter().map(|cell| cell.symbol()))),
        );
        assert!(lines[3].starts_with("/db (protected)") && lines[4].starts_with("/bomb (hungry)"), "{lines:#?}");
        assert!(lines[21].starts_with("/bomb is hungry: "), "{lines:#?}");
    }

    #[test]
    fn it_draws_at_any_size_with_or_without_rows() {
        for paths in [&[][..], &["a", "日本語の長い名前/\x1b[2J"]] {
            let cgroups = paths.iter().map(|path| Arc::new(CgroupStatus::new(CgroupPath::new(path)))).collect();
            let mut state = State::new(Status { cgroups, ..Status::default() });
            for key in [KeyCode::End, KeyCode::Enter, KeyCode::End] {
                state.press(key.into());
                for (width, height) in [(0, 0), (1, 1), (20, 5), (80, 24), (300, 2)] {
                    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                    let drawn = terminal.draw(|frame| draw(frame, &mut state, false)).unwrap();
                    assert!(
                        drawn
                            .buffer
                            .content
                            .iter()
                            .all(|cell| !cell.symbol().contains('\x1b') && cell.fg == Color::Reset)
                    );
                }
            }
        }
    }
}
