//! The charts of a finished sweep.

use super::Journal;
use super::journal::{Score, Trial};
use super::ranking::Rank;
use crate::document::chart::{Bar, Bars, Chart, Lines, MOST_SERIES, Plot, Series, Stroke};
use crate::document::{Block, Curve, curves};
use crate::engine::Tally;

/// Where there are too many curves to tell apart, only this many get a colour and a name.
const NAMED_CURVES: usize = 6;
const DOTS: usize = 40;
/// More numbers than this get an axis with round ticks.
const MOST_TICKS: usize = 8;

/// `ranks` has the winner first.
pub fn all(journal: &Journal, ranks: &[Rank]) -> Vec<Block> {
    let axes = axes(journal);
    let effects: Vec<Chart> = axes.iter().map(|axis| effect(journal, ranks, axis, &axes)).collect();
    let mut blocks = Vec::new();
    if !effects.is_empty() {
        let held =
            if axes.len() > 2 { " Flags that a chart does not name have the winner's values." } else { "" };
        let about =
            format!("Each point is the mean over the seeds, and its bar is their standard deviation.{held}");
        blocks.extend([Block::Charts("effects", effects), Block::Caption(about)]);
    }
    blocks.push(Block::Charts("ranking", vec![ranking(journal, ranks)]));
    let mut by_setting = vec![Vec::new(); journal.settings.len()];
    journal.trials.iter().for_each(|trial| by_setting[trial.setting].extend(&trial.score));
    let curve = |rank: &Rank| (journal.settings[rank.setting].name(), mean_curve(&by_setting[rank.setting]));
    blocks.extend(validation_curves("Mean validation", ranks.iter().map(curve).collect()));
    blocks
}

/// The validation curves of each seed.
pub fn seeds(journal: &Journal) -> Vec<Block> {
    let curve = |trial: &Trial| Some((format!("seed {}", trial.seed), mean_curve(&[trial.score.as_ref()?])));
    validation_curves("Validation", journal.trials.iter().filter_map(curve).collect())
}

/// A flag that takes several values.
struct Axis<'a> {
    /// Its place among a setting's values.
    index: usize,
    flag: &'a str,
    values: Vec<&'a str>,
}

fn axes(journal: &Journal) -> Vec<Axis<'_>> {
    let axis = |index: usize| {
        let mut values: Vec<&str> = Vec::new();
        for setting in &journal.settings {
            let value = setting.values[index].1.as_str();
            values.extend((!values.contains(&value)).then_some(value));
        }
        Axis { index, flag: &journal.settings[0].values[index].0, values }
    };
    (0..journal.settings[0].values.len()).map(axis).filter(|axis| axis.values.len() > 1).collect()
}

impl Axis<'_> {
    /// Where each value lies, and whether on a log axis. Values that are no numbers stand side by side.
    fn places(&self) -> (Vec<f64>, bool) {
        let numbers: Option<Vec<f64>> = self.values.iter().map(|value| value.parse().ok()).collect();
        let side_by_side = || ((0..self.values.len()).map(|nth| nth as f64).collect(), false);
        let Some(numbers) = numbers else { return side_by_side() };
        // The share of the axis between the two values that lie closest.
        let least_gap = |scale: fn(f64) -> f64| {
            let mut sorted: Vec<f64> = numbers.iter().copied().map(scale).collect();
            sorted.sort_by(f64::total_cmp);
            let gaps = sorted.windows(2).map(|pair| pair[1] - pair[0]);
            gaps.fold(f64::INFINITY, f64::min) / (sorted[sorted.len() - 1] - sorted[0])
        };
        let linear = least_gap(|value| value);
        let log = if numbers.iter().all(|&number| number > 0.0) { least_gap(f64::ln) } else { 0.0 };
        // As with 0, 1e-4, 1e-3 and 1e-2, which neither kind of axis can hold apart.
        if linear.max(log) < 0.08 && numbers.len() <= MOST_TICKS {
            return side_by_side();
        }
        (numbers, log > linear + 1e-9)
    }
}

/// The accuracy against one flag's values, with a line for each value of another.
fn effect(journal: &Journal, ranks: &[Rank], axis: &Axis, axes: &[Axis]) -> Chart {
    let value = |rank: &Rank, axis: &Axis| journal.settings[rank.setting].values[axis.index].1.as_str();
    let mut others = axes.iter().filter(|other| other.index != axis.index);
    let (second, held) = (others.next(), others.collect::<Vec<_>>());
    let (places, log_x) = axis.places();
    let validation =
        |rank: &Rank| Some((rank.validation_accuracy?, rank.validation_accuracy_spread.unwrap_or(0.0)));
    let training = |rank: &Rank| Some((rank.train_accuracy?, 0.0));
    let line = |name: String, is_on_it: &dyn Fn(&Rank) -> bool, accuracy: fn(&Rank) -> Option<(f64, f64)>| {
        let is_held = |rank: &Rank| held.iter().all(|axis| value(rank, axis) == value(&ranks[0], axis));
        let point = |rank: &Rank| {
            let place = places[axis.values.iter().position(|&own| own == value(rank, axis))?];
            accuracy(rank).map(|(mean, spread)| ((place, 100.0 * mean), 100.0 * spread))
        };
        let mut points: Vec<_> =
            ranks.iter().filter(|rank| is_on_it(rank) && is_held(rank)).filter_map(point).collect();
        points.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let (points, spreads) = points.into_iter().unzip();
        Series { spreads, ..Series::new(name, points) }
    };
    let series = match second {
        None => vec![
            line("validation".into(), &|_| true, validation),
            line("training".into(), &|_| true, training),
        ],
        Some(second) => {
            let of_value = |&own: &&str| {
                line(format!("{}={own}", second.flag), &|rank| value(rank, second) == own, validation)
            };
            second.values.iter().step_by(second.values.len().div_ceil(MOST_SERIES)).map(of_value).collect()
        }
    };
    let are_numbers = axis.values.iter().all(|value| value.parse::<f64>().is_ok());
    let named = places.iter().zip(&axis.values).map(|(&place, &name)| (place, name.into()));
    let x_ticks = if are_numbers && places.len() > MOST_TICKS { Vec::new() } else { named.collect() };
    let y_label = if second.is_some() { "validation accuracy (%)" } else { "accuracy (%)" };
    let lines = Lines { y_label, log_x, x_ticks, series, ..Lines::of_accuracy(axis.flag) };
    Chart::lines(format!("Accuracy against {}", axis.flag), lines)
}

fn ranking(journal: &Journal, ranks: &[Rank]) -> Chart {
    let dot = |rank: &Rank| {
        Some(Bar {
            name: journal.settings[rank.setting].name(),
            value: rank.validation_accuracy? * 100.0,
            spread: rank.validation_accuracy_spread.unwrap_or(0.0) * 100.0,
            colour: usize::from(rank.rank > 1 && !rank.tied_with_winner),
        })
    };
    let bars = ranks.iter().filter_map(dot).take(DOTS).collect();
    let dots = Bars { label: "mean accuracy (%) ± standard deviation", as_dots: true, bars };
    Chart { title: "Validation accuracy (blue: level with the winner)".into(), plot: Plot::Bars(dots) }
}

fn mean_curve(scores: &[&Score]) -> Vec<(f64, Tally)> {
    let epochs = scores.iter().map(|score| score.by_epoch.len()).max().unwrap_or(0);
    let sum = |epoch: usize| scores.iter().filter_map(|score| score.by_epoch.get(epoch).copied()).sum();
    (0..epochs).map(|epoch| ((epoch + 1) as f64, sum(epoch))).collect()
}

fn validation_curves(title: &str, mut all: Vec<Curve>) -> Vec<Block> {
    all.retain(|(_, points)| !points.is_empty());
    if all.is_empty() {
        return Vec::new();
    }
    let named = if all.len() > MOST_SERIES { &all[..NAMED_CURVES] } else { &all[..] };
    let stroke =
        |name: &str| if named.iter().any(|curve| curve.0 == name) { Stroke::Next } else { Stroke::Faint };
    let titled =
        |(chart, measure)| Chart { title: format!("{title} {measure}"), ..Chart::stroked(chart, stroke) };
    let mut blocks = vec![Block::Charts(
        "curves",
        curves(&all, None).into_iter().zip(["loss", "accuracy"]).map(titled).collect(),
    )];
    if named.len() < all.len() {
        blocks.push(Block::Caption(format!("The other {} curves are grey.", all.len() - named.len())));
    }
    blocks
}
