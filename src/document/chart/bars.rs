//! Horizontal bars, each with its name on the left and its value on the right.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Canvas, Drawn, INK, PALETTE, RULE, TEXT, WIDTH, fitted, tick_step, width_of};
use crate::document::figure;

const LINE: i32 = 27;
const AXIS_HEIGHT: i32 = 56;
const VALUE_WIDTH: i32 = 76;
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
        let names =
            self.bars.iter().map(|bar| width_of(&bar.name, NAME_TEXT) + 2).max().unwrap_or(0).min(WIDTH / 2);
        let (left, right, bottom) = (names + 16, WIDTH - VALUE_WIDTH - 10, self.bars.len() as i32 * LINE);
        let high = self.bars.iter().map(|bar| bar.value + bar.spread).fold(1e-30, f64::max);
        let low = self.bars.iter().map(|bar| bar.value - bar.spread).fold(high, f64::min);
        let room = ((high - low) * 0.08).max(high * 1e-4);
        let (low, high) = if self.as_dots { (low - room, high + room) } else { (0.0, high) };
        let x = |value: f64| left + ((value - low) / (high - low) * f64::from(right - left)).max(0.0) as i32;

        let step = tick_step(high - low, 4.0);
        for tick in
            (0..6).map(|index| ((low / step).ceil() + f64::from(index)) * step).filter(|&tick| tick <= high)
        {
            canvas.fill((x(tick), 0), (x(tick) + 1, bottom), RULE)?;
            canvas.write(&figure(tick, 5), (x(tick), bottom + 12), HPos::Center, &canvas.font(NAME_TEXT))?;
        }
        let half = width_of(self.label, TEXT) / 2;
        canvas.write(
            self.label,
            (((left + right) / 2).min(WIDTH - half - 4), bottom + 38),
            HPos::Center,
            &canvas.font(TEXT),
        )?;

        for (bar, row) in self.bars.iter().zip(0..) {
            let (y, end, colour) = (row * LINE + LINE / 2, x(bar.value), PALETTE[bar.colour % PALETTE.len()]);
            canvas.write(
                &fitted(&bar.name, NAME_TEXT, names),
                (left - 8, y),
                HPos::Right,
                &canvas.font(NAME_TEXT),
            )?;
            if self.as_dots {
                canvas.fill((end - 5, y - 5), (end + 5, y + 5), colour)
            } else {
                canvas.fill((left, y - 9), (end.max(left + 1), y + 9), colour)
            }?;
            if bar.spread > 0.0 {
                canvas.fill((x(bar.value - bar.spread), y - 1), (x(bar.value + bar.spread), y + 1), INK)?;
            }
            canvas.write(
                &figure(bar.value, if self.as_dots { 4 } else { 3 }),
                (x(bar.value + bar.spread) + 10, y),
                HPos::Left,
                &canvas.font(NAME_TEXT),
            )?;
        }
        Ok(())
    }
}
