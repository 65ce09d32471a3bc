//! An axis of a chart of lines: linear or logarithmic, with ticks of its own or given ones.

use std::ops::Range;

use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint, Ranged};
use plotters::coord::types::RangedCoordf64;

use super::span;

#[derive(Clone)]
pub struct Axis {
    range: Range<f64>,
    is_log: bool,
    /// Empty if it is to choose them.
    ticks: Vec<f64>,
    highest_tick: f64,
}

impl Axis {
    /// Without given ticks, less than a decade is linear, which has more of them and looks much the same.
    pub fn of(
        values: impl Iterator<Item = f64> + Clone,
        wants_log: bool,
        margin: f64,
        ticks: Vec<f64>,
    ) -> Self {
        let decades = span(values.clone().map(f64::log10), margin);
        let is_wide = decades.end - decades.start > 1.0 || !ticks.is_empty();
        let is_log = wants_log && is_wide && values.clone().next().is_some();
        let range =
            if is_log { 10f64.powf(decades.start)..10f64.powf(decades.end) } else { span(values, margin) };
        Self { range, is_log, ticks, highest_tick: f64::INFINITY }
    }

    /// Its margin gets no ticks above `highest`, give or take their rounding.
    pub fn ticked_up_to(self, highest: Option<f64>) -> Self {
        Self { highest_tick: highest.map_or(f64::INFINITY, |highest| highest + 1e-6), ..self }
    }

    pub fn label(&self, label: &str) -> String {
        format!("{label}{}", if self.is_log { " (log scale)" } else { "" })
    }

    /// Plotters' own begin at the first power of ten, which can leave most of the axis bare.
    fn logarithmic_ticks(&self) -> Vec<f64> {
        let [low, high] = [self.range.start, self.range.end].map(|end| end.log10().floor() as i32);
        let factors = if high - low > 2 { &[1.0][..] } else { &[1.0, 2.0, 5.0] };
        let powers = (low..=high).step_by(1 + (high - low) as usize / 8);
        let ticks = powers.flat_map(|power| factors.iter().map(move |factor| factor * 10f64.powi(power)));
        ticks.filter(|tick| self.range.contains(tick)).collect()
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (first, last): (i32, i32)) -> i32 {
        let [low, value, high] =
            [self.range.start, value, self.range.end].map(|at| if self.is_log { at.ln() } else { at });
        first + (f64::from(last - first) * (value - low) / (high - low)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let mut ticks = match (self.ticks.is_empty(), self.is_log) {
            (false, _) => self.ticks.clone(),
            (true, true) => self.logarithmic_ticks(),
            (true, false) => RangedCoordf64::from(self.range.clone()).key_points(hint),
        };
        ticks.retain(|&tick| tick <= self.highest_tick);
        // Plotters computes its ticks with rounding errors, so zero can come out as -1.4e-20.
        let is_zero = |tick: f64| !self.is_log && tick.abs() < 1e-9 * (self.range.end - self.range.start);
        ticks.into_iter().map(|tick| if is_zero(tick) { 0.0 } else { tick }).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}
