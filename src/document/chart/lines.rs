//! Curves, with the legend below them, where it can hide nothing.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Canvas, Drawn, PALETTE, RULE, TEXT, WIDTH, failed, fitted, tick_step, width_of};
use crate::document::figure;

const PLOT_HEIGHT: i32 = 330;
const LEGEND_LINE: i32 = 22;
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

/// The range of an axis and the places of its ticks, in the coordinates that are drawn.
fn axis(values: impl Iterator<Item = f64>, log: bool, margin: f64) -> (f64, f64, Vec<f64>) {
    let (low, high) = values
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| (low.min(value), high.max(value)));
    let (low, high) = if low > high { (0.0, 1.0) } else { (low, high) };
    let room = if high > low { (high - low) * margin } else { (low.abs() * 0.1).max(1e-9) };
    let (low, high) = (low - room, high + room);
    let within =
        |ticks: Vec<f64>| ticks.into_iter().filter(|tick| (low..=high).contains(tick)).collect::<Vec<_>>();
    let even = |low: f64, high: f64| {
        let step = tick_step(high - low, 7.0);
        (0..9).map(move |index| ((low / step).floor() + f64::from(index)) * step)
    };
    let decades = |factors: &[f64]| {
        (low.floor() as i32..=high.ceil() as i32)
            .flat_map(|power| factors.iter().map(move |factor| f64::from(power) + factor.log10()))
            .collect()
    };
    let ticks = match high - low {
        _ if !log => even(low, high).collect(),
        ..0.9 => even(10f64.powf(low), 10f64.powf(high)).map(f64::log10).collect(),
        ..2.5 => decades(&[1.0, 2.0, 5.0]),
        ..8.0 => decades(&[1.0]),
        _ => even(low, high).collect(),
    };
    (low, high, within(ticks))
}

impl Lines {
    fn legend_columns(&self) -> usize {
        let widest = self.series.iter().map(|series| width_of(&series.name, TEXT)).max().unwrap_or(0);
        (((WIDTH - 90) / (widest + 50)).max(1) as usize).min(self.series.len().max(1))
    }

    pub(super) fn height(&self) -> i32 {
        PLOT_HEIGHT + self.series.len().div_ceil(self.legend_columns()) as i32 * LEGEND_LINE + 10
    }

    /// What is drawn for a series: finite, on the axes' scales, and within the floor.
    fn points(&self, series: &Series) -> Vec<(f64, f64)> {
        let scaled = |value: f64, log: bool| if log { value.log10() } else { value };
        let shown = series.points.iter().filter(|(_, y)| self.y_floor.is_none_or(|floor| *y >= floor));
        shown
            .map(|&(x, y)| (scaled(x, self.log_x), scaled(y, self.log_y)))
            .filter(|(x, y)| x.is_finite() && y.is_finite())
            .collect()
    }

    pub(super) fn draw<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let scale = canvas.scale;
        let curves: Vec<_> = self.series.iter().map(|series| self.points(series)).collect();
        let origin = (!self.log_x).then_some(0.0);
        let (left, right, x_ticks) =
            axis(curves.iter().flatten().map(|point| point.0).chain(origin), self.log_x, 0.02);
        let (bottom, top, y_ticks) = axis(curves.iter().flatten().map(|point| point.1), self.log_y, 0.04);
        let (plot, _) = canvas.area.split_vertically(PLOT_HEIGHT * scale);
        let mut chart = ChartBuilder::on(&plot)
            .margin(6 * scale)
            .margin_right(26 * scale)
            .x_label_area_size(48 * scale)
            .y_label_area_size(84 * scale)
            .build_cartesian_2d(left..right, bottom..top)
            .map_err(failed)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh()
            .x_labels(0)
            .y_labels(0)
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .axis_desc_style(canvas.font(TEXT))
            .draw()
            .map_err(failed)?;

        let label = |tick: f64, log: bool| figure(if log { 10f64.powf(tick) } else { tick }, 4);
        let base = canvas.area.get_base_pixel();
        let place = |pixel: (i32, i32), dx: i32, dy: i32| {
            ((pixel.0 - base.0) / scale + dx, (pixel.1 - base.1) / scale + dy)
        };
        for tick in x_ticks {
            chart.draw_series([PathElement::new([(tick, bottom), (tick, top)], RULE)]).map_err(failed)?;
            canvas.write(
                &label(tick, self.log_x),
                place(chart.backend_coord(&(tick, bottom)), 0, 14),
                HPos::Center,
                &canvas.font(TEXT),
            )?;
        }
        for tick in y_ticks {
            chart.draw_series([PathElement::new([(left, tick), (right, tick)], RULE)]).map_err(failed)?;
            canvas.write(
                &label(tick, self.log_y),
                place(chart.backend_coord(&(left, tick)), -7, 0),
                HPos::Right,
                &canvas.font(TEXT),
            )?;
        }

        let columns = self.legend_columns();
        let column_width = (WIDTH - 90) / columns as i32;
        for (index, (series, points)) in self.series.iter().zip(curves).enumerate() {
            let colour = PALETTE[index % PALETTE.len()];
            // Past the palette's end, the colours come round again in dashes.
            let (dashed, stroke) = (index >= PALETTE.len(), colour.stroke_width(2 * scale as u32));
            if points.len() <= MARKED_POINTS {
                chart
                    .draw_series(points.iter().map(|&point| Circle::new(point, 3 * scale, colour.filled())))
                    .map_err(failed)?;
            }
            // Plotters mitres the corners of a PNG's paths, which grow spikes where they are sharp.
            let piece = if scale > 1 { 2 } else { points.len().max(2) };
            if dashed {
                let run = (points.len() / 50).max(1);
                let dashes = points.windows(2).enumerate().filter(|(at, _)| at / run % 3 < 2);
                chart.draw_series(dashes.map(|(_, pair)| PathElement::new(pair, stroke)))
            } else {
                chart.draw_series(points.windows(piece).map(|path| PathElement::new(path, stroke)))
            }
            .map_err(failed)?;

            let (x, y) = (
                84 + (index % columns) as i32 * column_width,
                PLOT_HEIGHT + (index / columns) as i32 * LEGEND_LINE + LEGEND_LINE / 2,
            );
            canvas.fill((x, y - 2), (x + if dashed { 9 } else { 14 }, y + 2), colour)?;
            canvas.fill((x + 14, y - 2), (x + 23, y + 2), colour)?;
            canvas.write(
                &fitted(&series.name, TEXT, column_width - 34),
                (x + 30, y),
                HPos::Left,
                &canvas.font(TEXT),
            )?;
        }
        Ok(())
    }
}
