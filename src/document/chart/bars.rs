//! Horizontal bars, each with its name on the left and its value on the right.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Canvas, Drawn, INK, PALETTE, RULE, TEXT, WIDTH, failed, fitted, span, width_of};
use crate::document::figure;

const LINE: i32 = 27;
const AXIS_HEIGHT: i32 = 56;
const VALUE_WIDTH: i32 = 86;
const NAME_TEXT: i32 = 16;

#[derive(Clone, Debug)]
pub struct Bar {
    pub name: String,
    pub value: f64,
    /// Drawn as a whisker to either side.
    pub spread: f64,
    /// A place in the palette.
    pub colour: usize,
}

impl Bar {
    pub fn new(name: String, value: f64, colour: usize) -> Self {
        Self { name, value, spread: 0.0, colour }
    }
}

#[derive(Clone, Debug)]
pub struct Bars {
    pub label: &'static str,
    /// Dots on an axis that spans just the values, for differences that bars from zero would hide.
    pub as_dots: bool,
    pub bars: Vec<Bar>,
}

impl Bars {
    pub(super) fn height(&self) -> i32 {
        self.bars.len() as i32 * LINE + AXIS_HEIGHT
    }

    pub(super) fn draw<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let (scale, last) = (canvas.scale, self.bars.len().max(1) as f64 - 1.0);
        let names =
            self.bars.iter().map(|bar| width_of(&bar.name, NAME_TEXT) + 2).max().unwrap_or(0).min(WIDTH / 2);
        let ends = || self.bars.iter().flat_map(|bar| [bar.value - bar.spread, bar.value + bar.spread]);
        let values = if self.as_dots { span(ends(), 0.08) } else { 0.0..span(ends(), 0.0).end.max(1e-30) };
        // Row i lies at the height -i, so that the first is on top.
        let mut chart = ChartBuilder::on(&canvas.area)
            .margin_right(VALUE_WIDTH * scale)
            .x_label_area_size(AXIS_HEIGHT * scale)
            .y_label_area_size((names + 20) * scale)
            .build_cartesian_2d(values, -last - 0.5..0.5)
            .map_err(failed)?;
        let name = |height: &f64| {
            let bar = self.bars.get(-height as usize).filter(|_| height.fract() == 0.0);
            bar.map_or(String::new(), |bar| fitted(&bar.name, NAME_TEXT, names))
        };
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(RULE)
            .axis_style(RULE)
            .x_labels(5)
            .y_labels(self.bars.len() + 1)
            .x_label_formatter(&|&tick| figure(tick, 5))
            .y_label_formatter(&name)
            .label_style(canvas.font(NAME_TEXT))
            .x_desc(self.label)
            .axis_desc_style(canvas.font(TEXT))
            .draw()
            .map_err(failed)?;

        let (area, style) =
            (chart.plotting_area(), canvas.font(NAME_TEXT).pos(Pos::new(HPos::Left, VPos::Center)));
        for (&Bar { value, spread, colour, .. }, row) in self.bars.iter().zip(0..) {
            let (y, colour) = (-f64::from(row), PALETTE[colour % PALETTE.len()].filled());
            if self.as_dots {
                area.draw(&Circle::new((value, y), 6 * scale, colour))
            } else {
                area.draw(&Rectangle::new([(0.0, y + 0.33), (value, y - 0.33)], colour))
            }
            .map_err(failed)?;
            let whisker = PathElement::new(
                [(value - spread, y), (value + spread, y)],
                INK.stroke_width(2 * scale as u32),
            );
            (spread > 0.0).then(|| area.draw(&whisker)).transpose().map_err(failed)?;
            let text = Text::new(figure(value, if self.as_dots { 4 } else { 3 }), (10 * scale, 0), &style);
            area.draw(&(EmptyElement::at((value + spread, y)) + text)).map_err(failed)?;
        }
        Ok(())
    }
}
