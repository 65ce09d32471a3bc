//! Curves, with the legend below them, where it can hide nothing.

use plotters::coord::ranged1d::Ranged;
use plotters::prelude::*;

use super::axis::Axis;
use super::{Canvas, Drawn, PALETTE, RULE, TEXT, WIDTH, characters_within, failed, fitted};
use crate::document::figure;

const PLOT_HEIGHT: i32 = 330;
const LEGEND_LINE: i32 = 22;
/// Room for the vertical axis's figures and label.
const LEFT: i32 = 90;
/// Up to this many points are each marked with a dot.
const MARKED_POINTS: usize = 30;
const LEGEND_WIDTH: i32 = WIDTH - LEFT - 40;
const MOST_LEGEND_LINES: usize = 4;
const FAINT: RGBColor = RGBColor(190, 190, 190);
const GUIDE: RGBColor = RGBColor(110, 110, 110);

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    /// For each point, how far its error bar reaches to either side. Empty for none.
    pub spreads: Vec<f64>,
    pub stroke: Stroke,
}

/// How a series is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stroke {
    /// In the colour that its place in the chart gives it.
    Next,
    /// In this colour of the palette, whatever else the chart shows.
    Solid(usize),
    Dashed(usize),
    /// In pale grey behind the others, and without a line in the legend.
    Faint,
}

impl Series {
    pub fn new(name: impl Into<String>, points: Vec<(f64, f64)>) -> Self {
        Self { name: name.into(), points, spreads: Vec::new(), stroke: Stroke::Next }
    }

    /// Its pen, and whether that is dashed. Past the palette's end, the colours come round again in dashes.
    fn style(&self, place: usize, scale: i32) -> (ShapeStyle, bool) {
        let (colour, is_dashed) = match self.stroke {
            Stroke::Next => (place, place >= PALETTE.len()),
            Stroke::Solid(colour) => (colour, false),
            Stroke::Dashed(colour) => (colour, true),
            Stroke::Faint => return (FAINT.stroke_width(scale as u32), false),
        };
        (PALETTE[colour % PALETTE.len()].stroke_width(2 * scale as u32), is_dashed)
    }

    /// A long name is wrapped, since names may differ anywhere.
    fn legend(&self) -> Vec<String> {
        let lines = if self.stroke == Stroke::Faint { 0 } else { MOST_LEGEND_LINES };
        let name = fitted(&self.name, TEXT, (MOST_LEGEND_LINES as i32 - 1) * LEGEND_WIDTH);
        textwrap::wrap(&name, characters_within(TEXT, LEGEND_WIDTH))
            .into_iter()
            .take(lines)
            .map(Into::into)
            .collect()
    }

    /// Each error bar's place, and its lower and upper end.
    fn bars(&self) -> impl Iterator<Item = (f64, [f64; 2])> + Clone {
        self.points.iter().zip(&self.spreads).map(|(&(x, y), spread)| (x, [y - spread, y + spread]))
    }
}

/// A dashed line to read the curves against.
#[derive(Clone, Copy, Debug)]
pub enum Guide {
    AtX(f64),
    AtY(f64),
    /// y = x, from 0 to this.
    Diagonal(f64),
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub x_label: String,
    pub y_label: &'static str,
    pub log_x: bool,
    pub log_y: bool,
    /// Places and their names, if the horizontal axis is to have these ticks alone.
    pub x_ticks: Vec<(f64, String)>,
    /// Points below this are left out.
    pub y_floor: Option<f64>,
    /// What no value can exceed, such as 100%.
    pub y_limit: Option<f64>,
    pub series: Vec<Series>,
    /// With its name in the legend.
    pub guide: Option<(Guide, String)>,
}

impl Lines {
    /// An empty chart of accuracies in percent.
    pub fn of_accuracy(x_label: &str) -> Self {
        Self { x_label: x_label.into(), y_label: "accuracy (%)", y_limit: Some(100.0), ..Self::default() }
    }

    pub(super) fn height(&self) -> i32 {
        let names: usize = self.series.iter().map(|series| series.legend().len()).sum();
        PLOT_HEIGHT + (names + usize::from(self.guide.is_some())) as i32 * LEGEND_LINE + 14
    }

    /// What is drawn for a series: what the axes can show, above the floor.
    fn points<'a>(&'a self, series: &'a Series) -> impl Iterator<Item = (f64, f64)> + Clone + 'a {
        let fits = |value: f64, is_log: bool| value.is_finite() && (value > 0.0 || !is_log);
        let is_shown = move |&(x, y): &(f64, f64)| {
            fits(x, self.log_x) && fits(y, self.log_y) && self.y_floor.is_none_or(|floor| y >= floor)
        };
        series.points.iter().copied().filter(is_shown)
    }

    fn axes(&self) -> [Axis; 2] {
        let points = self.series.iter().flat_map(|series| self.points(series));
        let (mut xs, mut ys): (Vec<f64>, Vec<f64>) = points.unzip();
        ys.extend(self.series.iter().flat_map(Series::bars).flat_map(|(_, ends)| ends));
        match self.guide {
            Some((Guide::AtX(x), _)) => xs.push(x),
            Some((Guide::AtY(y), _)) => ys.push(y),
            Some((Guide::Diagonal(end), _)) => {
                [&mut xs, &mut ys].into_iter().for_each(|all| all.extend([0.0, end]))
            }
            None => {}
        }
        let ticks: Vec<f64> = self.x_ticks.iter().map(|tick| tick.0).collect();
        xs.extend(ticks.iter().copied().chain((!self.log_x && ticks.is_empty()).then_some(0.0)));
        let margin = if ticks.is_empty() { 0.02 } else { 0.5 / ticks.len() as f64 };
        [
            Axis::of(xs.into_iter(), self.log_x, margin, ticks),
            Axis::of(ys.into_iter(), self.log_y, 0.04, Vec::new()).ticked_up_to(self.y_limit),
        ]
    }

    fn x_tick(&self, place: f64) -> String {
        let named = self.x_ticks.iter().find(|tick| tick.0 == place);
        let room = (WIDTH - LEFT - 40) / self.x_ticks.len().max(1) as i32;
        named.map_or_else(|| figure(place, 4), |(_, name)| fitted(name, TEXT, room))
    }

    pub(super) fn draw<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let (plot, legend) = canvas.area.split_vertically(PLOT_HEIGHT * canvas.scale);
        let [plot, legend] = [plot, legend].map(|area| Canvas { area, scale: canvas.scale });
        self.draw_plot(&plot)?;
        self.draw_legend(&legend)
    }

    fn draw_plot<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let (scale, [x, y]) = (canvas.scale, self.axes());
        let mut chart = ChartBuilder::on(&canvas.area)
            .margin(6 * scale)
            .margin_right(26 * scale)
            .x_label_area_size(48 * scale)
            .y_label_area_size((LEFT - 6) * scale)
            .build_cartesian_2d(x.clone(), y.clone())
            .map_err(failed)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RULE)
            .x_labels(8)
            .y_labels(8)
            .x_label_formatter(&|&tick| self.x_tick(tick))
            .y_label_formatter(&|&tick| figure(tick, 5))
            .label_style(canvas.font(TEXT))
            .x_desc(x.label(&self.x_label))
            .y_desc(y.label(self.y_label))
            .axis_desc_style(canvas.font(TEXT))
            .draw()
            .map_err(failed)?;
        if let Some((guide, _)) = self.guide {
            let ends = match guide {
                Guide::AtX(x) => [(x, y.range().start), (x, y.range().end)],
                Guide::AtY(y) => [(x.range().start, y), (x.range().end, y)],
                Guide::Diagonal(end) => [(0.0, 0.0), (end, end)],
            };
            let dashes = DashedLineSeries::new(ends, 6 * scale, 5 * scale, GUIDE.stroke_width(scale as u32));
            chart.draw_series(dashes).map_err(failed)?;
        }
        let (faint, named): (Vec<_>, Vec<_>) =
            self.series.iter().enumerate().partition(|(_, series)| series.stroke == Stroke::Faint);
        for (index, series) in faint.into_iter().chain(named) {
            let (points, (stroke, is_dashed)) =
                (self.points(series).collect::<Vec<_>>(), series.style(index, scale));
            let cap = || PathElement::new([(-5 * scale, 0), (5 * scale, 0)], stroke);
            for (x, ends) in series.bars().filter(|(_, [low, high])| low < high) {
                chart.draw_series([PathElement::new(ends.map(|y| (x, y)), stroke)]).map_err(failed)?;
                chart.draw_series(ends.map(|y| EmptyElement::at((x, y)) + cap())).map_err(failed)?;
            }
            if points.len() <= if series.stroke == Stroke::Faint { 1 } else { MARKED_POINTS } {
                chart
                    .draw_series(points.iter().map(|&point| Circle::new(point, 3 * scale, stroke.filled())))
                    .map_err(failed)?;
            }
            if is_dashed {
                chart.draw_series(DashedLineSeries::new(points, 9 * scale, 5 * scale, stroke))
            } else {
                // Plotters mitres the corners of a PNG's paths, which grow spikes where they are sharp.
                let piece = if scale > 1 { 2 } else { points.len().max(2) };
                chart.draw_series(points.windows(piece).map(|path| PathElement::new(path, stroke)))
            }
            .map_err(failed)?;
        }
        Ok(())
    }

    /// Plotters puts a legend within a chart, so it gets an empty one.
    fn draw_legend<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let scale = canvas.scale;
        let mut chart = ChartBuilder::on(&canvas.area)
            .margin_left(LEFT * scale)
            .build_cartesian_2d(0..1, 0..1)
            .map_err(failed)?;
        let series = self
            .series
            .iter()
            .enumerate()
            .map(|(index, series)| (series.legend(), series.style(index, scale)));
        let guide =
            self.guide.iter().map(|(_, name)| (vec![name.clone()], (GUIDE.stroke_width(scale as u32), true)));
        for (lines, (stroke, is_dashed)) in series.chain(guide) {
            let dash =
                move |from: i32, to: i32| PathElement::new([(from * scale, 0), (to * scale, 0)], stroke);
            for (nth, line) in lines.into_iter().enumerate() {
                let entry = chart.draw_series(LineSeries::new([], stroke)).map_err(failed)?.label(line);
                if nth == 0 {
                    entry.legend(move |at| {
                        EmptyElement::at(at) + dash(0, if is_dashed { 9 } else { 14 }) + dash(14, 23)
                    });
                }
            }
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::Coordinate(0, 0)).margin(2 * scale).legend_area_size(30 * scale);
        legend.label_font(canvas.font(TEXT)).draw().map_err(failed)
    }
}
