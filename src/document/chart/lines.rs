//! Curves, with the legend below them, where it can hide nothing.

use std::ops::Range;

use plotters::coord::combinators::WithKeyPoints;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::{Canvas, Drawn, PALETTE, RULE, TEXT, WIDTH, failed, fitted, span};
use crate::document::figure;

const PLOT_HEIGHT: i32 = 330;
const LEGEND_LINE: i32 = 22;
/// Room for the vertical axis's figures and label.
const LEFT: i32 = 90;
/// Up to this many points are each marked with a dot.
const MARKED_POINTS: usize = 30;

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub log_x: bool,
    pub log_y: bool,
    /// Points below this are left out.
    pub y_floor: Option<f64>,
    pub series: Vec<Series>,
}

struct Axis {
    range: Range<f64>,
    is_log: bool,
}

impl Axis {
    /// A range of less than a decade is linear, which has more ticks and looks much the same.
    fn of(values: impl Iterator<Item = f64> + Clone, wants_log: bool, margin: f64) -> Self {
        let decades = span(values.clone().map(f64::log10), margin);
        if wants_log && decades.end - decades.start > 1.0 && values.clone().next().is_some() {
            Self { range: 10f64.powf(decades.start)..10f64.powf(decades.end), is_log: true }
        } else {
            Self { range: span(values, margin), is_log: false }
        }
    }

    /// Plotters' own ticks begin at the first power of ten, which can leave most of the axis bare.
    fn logarithmic(self) -> WithKeyPoints<LogCoord<f64>> {
        let [low, high] = [self.range.start, self.range.end].map(|end| end.log10().floor() as i32);
        let factors = if high - low > 3 { &[1.0][..] } else { &[1.0, 2.0, 5.0] };
        let powers = (low..=high).step_by(1 + (high - low) as usize / 8);
        let ticks = powers.flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power)));
        let ticks = ticks.filter(|tick| self.range.contains(tick)).collect();
        self.range.log_scale().with_key_points(ticks)
    }

    fn label(&self, label: &str) -> String {
        format!("{label}{}", if self.is_log { " (log scale)" } else { "" })
    }
}

/// Past the palette's end, the colours come round again in dashes.
fn style(series: usize, scale: i32) -> (ShapeStyle, bool) {
    (PALETTE[series % PALETTE.len()].stroke_width(2 * scale as u32), series >= PALETTE.len())
}

impl Lines {
    pub(super) fn height(&self) -> i32 {
        PLOT_HEIGHT + self.series.len() as i32 * LEGEND_LINE + 14
    }

    /// What is drawn for a series: what the axes can show, above the floor.
    fn points<'a>(&'a self, series: &'a Series) -> impl Iterator<Item = (f64, f64)> + Clone + 'a {
        let fits = |value: f64, is_log: bool| value.is_finite() && (value > 0.0 || !is_log);
        let is_shown = move |&(x, y): &(f64, f64)| {
            fits(x, self.log_x) && fits(y, self.log_y) && self.y_floor.is_none_or(|floor| y >= floor)
        };
        series.points.iter().copied().filter(is_shown)
    }

    pub(super) fn draw<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let points = self.series.iter().flat_map(|series| self.points(series));
        let x = Axis::of(
            points.clone().map(|point| point.0).chain((!self.log_x).then_some(0.0)),
            self.log_x,
            0.02,
        );
        let y = Axis::of(points.map(|point| point.1), self.log_y, 0.04);
        let labels = [x.label(self.x_label), y.label(self.y_label)];
        let (plot, legend) = canvas.area.split_vertically(PLOT_HEIGHT * canvas.scale);
        let [plot, legend] = [plot, legend].map(|area| Canvas { area, scale: canvas.scale });
        match (x.is_log, y.is_log) {
            (false, false) => self.draw_plot(&plot, x.range, y.range, labels),
            (false, true) => self.draw_plot(&plot, x.range, y.logarithmic(), labels),
            (true, false) => self.draw_plot(&plot, x.logarithmic(), y.range, labels),
            (true, true) => self.draw_plot(&plot, x.logarithmic(), y.logarithmic(), labels),
        }?;
        self.draw_legend(&legend)
    }

    fn draw_plot<B: DrawingBackend, X, Y>(
        &self,
        canvas: &Canvas<B>,
        x: X,
        y: Y,
        [x_label, y_label]: [String; 2],
    ) -> Drawn
    where
        X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
        Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let scale = canvas.scale;
        let mut chart = ChartBuilder::on(&canvas.area)
            .margin(6 * scale)
            .margin_right(26 * scale)
            .x_label_area_size(48 * scale)
            .y_label_area_size((LEFT - 6) * scale)
            .build_cartesian_2d(x, y)
            .map_err(failed)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .light_line_style(TRANSPARENT)
            .bold_line_style(RULE)
            .x_labels(8)
            .y_labels(8)
            .x_label_formatter(&|&tick| figure(tick, 4))
            .y_label_formatter(&|&tick| figure(tick, 4))
            .label_style(canvas.font(TEXT))
            .x_desc(x_label)
            .y_desc(y_label)
            .axis_desc_style(canvas.font(TEXT))
            .draw()
            .map_err(failed)?;
        for (index, series) in self.series.iter().enumerate() {
            let (points, (stroke, is_dashed)) =
                (self.points(series).collect::<Vec<_>>(), style(index, scale));
            if points.len() <= MARKED_POINTS {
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
        for (index, series) in self.series.iter().enumerate() {
            let (stroke, is_dashed) = style(index, scale);
            let dash =
                move |from: i32, to: i32| PathElement::new([(from * scale, 0), (to * scale, 0)], stroke);
            chart
                .draw_series(LineSeries::new([], stroke))
                .map_err(failed)?
                .label(fitted(&series.name, TEXT, WIDTH - LEFT - 40))
                .legend(move |at| {
                    EmptyElement::at(at) + dash(0, if is_dashed { 9 } else { 14 }) + dash(14, 23)
                });
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::Coordinate(0, 0)).margin(2 * scale).legend_area_size(30 * scale);
        legend.label_font(canvas.font(TEXT)).draw().map_err(failed)
    }
}
