//! SVG plots of one load's runs.

use anyhow::Result;
use cgflex_tests::bench::{Figure, Point, Policy, Run, stats::windows};
use plotters::prelude::*;

use super::results::{policies, spread};

const WIDTH: u32 = 860;
const FONT: (&str, u32) = ("sans-serif", 16);
// Told apart with any kind of colour vision.
const DARK_BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(230, 159, 0);
const VERMILION: RGBColor = RGBColor(213, 94, 0);
const GRID: RGBColor = RGBColor(228, 228, 228);

/// A row for each policy, with a dot at each percentile's median and a line over its range.
pub fn latency(load: &str, runs: &[Run]) -> Result<Option<String>> {
    let Some(most) = runs.iter().filter_map(|run| run.figure(Figure::P99)).reduce(f64::max) else { return Ok(None) };
    let rows: Vec<Policy> = policies(runs).into_iter().rev().collect();
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, 110 + 40 * rows.len() as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        // Rows lie on whole numbers; the room to the right is for the legend.
        let mut chart = ChartBuilder::on(&area)
            .caption(format!("Latency: {load}"), ("sans-serif", 20))
            .margin(12)
            .x_label_area_size(44)
            .y_label_area_size(210)
            .build_cartesian_2d((3.0..most * 4.0).log_scale(), -0.6..rows.len() as f64 - 0.4)?;
        let row_label = |row: &f64| {
            let policy = rows.get(row.round() as usize).filter(|_| (row - row.round().abs()).abs() < 0.01);
            policy.map_or("", |policy| policy.label()).to_owned()
        };
        let mut mesh = chart.configure_mesh();
        mesh.label_style(FONT).bold_line_style(GRID).light_line_style(TRANSPARENT).disable_y_mesh();
        mesh.y_labels(rows.len() + 1).y_label_formatter(&row_label);
        mesh.x_desc("milliseconds (log scale)").x_label_formatter(&|ms| format!("{ms:.0}")).draw()?;

        for (figure, colour, lift) in
            [(Figure::P50, DARK_BLUE, 0.2), (Figure::P95, ORANGE, 0.0), (Figure::P99, VERMILION, -0.2)]
        {
            let place = |(row, policy): (usize, &Policy)| Some((row as f64 + lift, spread(runs, *policy, figure)?));
            let spreads: Vec<_> = rows.iter().enumerate().filter_map(place).collect();
            let ranges =
                spreads.iter().map(|(y, s)| PathElement::new([(s.least, *y), (s.most, *y)], colour.stroke_width(2)));
            chart.draw_series(ranges)?;
            chart
                .draw_series(spreads.iter().map(|(y, spread)| Circle::new((spread.median, *y), 4, colour.filled())))?
                .label(figure.label().trim_end_matches(" ms"))
                .legend(move |(x, y)| Circle::new((x + 10, y), 4, colour.filled()));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font(FONT).background_style(WHITE).draw()?;
    }
    Ok(Some(svg))
}

/// A panel for the first run of each policy that tunes, and of strict for contrast.
pub fn timeline(load: &str, runs: &[Run]) -> Result<Option<String>> {
    let shown = policies(runs).into_iter().filter(|policy| policy.is_tuned() || *policy == Policy::Strict);
    let first = |policy| runs.iter().find(|run| run.policy == policy && !run.timeline.is_empty());
    let panels: Vec<&Run> = shown.filter_map(first).collect();
    let Some(end) = panels.iter().filter_map(|run| Some(run.timeline.last()?.at)).reduce(f64::max) else {
        return Ok(None);
    };
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, 40 + 180 * panels.len() as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        let area = area.titled(&format!("Quota and use: {load}"), ("sans-serif", 20))?;
        for (panel, run) in area.split_evenly((panels.len(), 1)).iter().zip(panels) {
            let mut chart = ChartBuilder::on(panel)
                .caption(run.policy.label(), FONT)
                .margin(8)
                .x_label_area_size(26)
                .y_label_area_size(52)
                .build_cartesian_2d(0.0..end * 1.14, 0.0..2.1)?;
            let mut mesh = chart.configure_mesh();
            mesh.label_style(FONT).bold_line_style(GRID).light_line_style(TRANSPARENT).y_labels(5).y_desc("cores");
            mesh.x_label_formatter(&|seconds| format!("{seconds:.0} s")).draw()?;
            // About two periods, since within one a throttled group is either flat out or still.
            let used: Vec<_> = windows(&run.timeline, 0.19).collect();
            for (name, colour, line) in [("quota", VERMILION, quota_steps(&run.timeline)), ("use", DARK_BLUE, used)] {
                chart
                    .draw_series(LineSeries::new(line, colour.stroke_width(2)))?
                    .label(name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2)));
            }
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).background_style(WHITE).draw()?;
        }
    }
    Ok(Some(svg))
}

fn quota_steps(timeline: &[Point]) -> Vec<(f64, f64)> {
    let step = |pair: &[Point]| pair[0].quota.map(|quota| [(pair[0].at, quota), (pair[1].at, quota)]);
    timeline.windows(2).filter_map(step).flatten().collect()
}
