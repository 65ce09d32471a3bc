//! Puts digits in reading order: in rows, and within a row in words.

use super::digits::Found;
use super::filters::{median, quantile};
use super::strokes::{Patch, X, Y};

/// A digit is held against this many before it in its row, so that a row may bend.
const MEMORY: usize = 3;

/// The rows from the top down, each from left to right.
pub fn arrange(mut digits: Vec<Found>) -> Vec<Vec<Found>> {
    digits.sort_by(|a, b| a.patch.middle(X).total_cmp(&b.patch.middle(X)));
    let slope = slope(&digits);
    let level = |patch: &Patch| patch.middle(Y) - slope * patch.middle(X);
    let mut rows: Vec<Vec<Found>> = Vec::new();
    for digit in digits {
        // In heights of the taller: beyond a half, neither's middle is level with the other.
        let offset = |earlier: &Found| {
            let (earlier, own) = (&earlier.patch, &digit.patch);
            (level(earlier) - level(own)).abs() / earlier.height().max(own.height())
        };
        let misfit = |row: &Vec<Found>| {
            let last = row.last().filter(|last| !is_stacked(&last.patch, &digit.patch))?;
            Some(offset(last).min(median(row.iter().rev().take(MEMORY).map(offset))))
                .filter(|&misfit| misfit < 0.65)
        };
        let fitting = rows.iter_mut().filter_map(|row| Some((misfit(row)?, row)));
        match fitting.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, row)) => row.push(digit),
            None => rows.push(vec![digit]),
        }
    }
    let row_level = |row: &Vec<Found>| median(row.iter().map(|digit| level(&digit.patch)));
    rows.sort_by(|a, b| row_level(a).total_cmp(&row_level(b)));
    rows
}

/// The word of each digit of a row. A word ends at a gap that is wide for its row, and holds no mark.
pub fn words(row: &[Found], marks: &[Patch]) -> Vec<usize> {
    let height = median(row.iter().map(|digit| digit.patch.height()));
    // A 1 is given the room of any other digit.
    let half_width = |digit: &Found| digit.patch.width().max(0.6 * height) / 2.0;
    let gap = |pair: &[Found]| {
        (pair[1].patch.middle(X) - pair[0].patch.middle(X) - half_width(&pair[0]) - half_width(&pair[1]))
            / height
    };
    let widest = (quantile(row.windows(2).map(gap), 0.2) + 0.45).clamp(0.55, 1.2);
    let is_break = |pair: &[Found]| {
        let between = pair[0].patch.middle(X)..pair[1].patch.middle(X);
        let is_between = |mark: &Patch| {
            between.contains(&mark.middle(X)) && pair.iter().all(|digit| is_beside(mark, &digit.patch))
        };
        gap(pair) > widest && !marks.iter().any(is_between)
    };
    let mut words = vec![0];
    row.windows(2).for_each(|pair| words.push(words[words.len() - 1] + usize::from(is_break(pair))));
    words
}

/// Whether a mark is near enough to a digit to belong to its number.
pub fn is_beside(mark: &Patch, digit: &Patch) -> bool {
    mark.gap(digit, X) < 1.5 * digit.height() && mark.gap(digit, Y) < 0.3 * digit.height()
}

fn is_stacked(a: &Patch, b: &Patch) -> bool {
    -a.gap(b, X) > 0.5 * a.width().min(b.width()) && a.gap(b, Y) > 0.0
}

/// How the rows rise or fall, going by each digit's nearest neighbour to the right.
fn slope(digits: &[Found]) -> f32 {
    let to_neighbour = |(index, digit): (usize, &Found)| {
        let own = &digit.patch;
        let steps = digits[index + 1..]
            .iter()
            .map(|next| [X, Y].map(|axis| next.patch.middle(axis) - own.middle(axis)));
        let beside = steps.filter(|step| step[Y].abs() < 0.5 * step[X] && step[Y].abs() < 0.6 * own.height());
        beside.map(|step| step[Y] / step[X]).next()
    };
    let slopes: Vec<f32> = digits.iter().enumerate().filter_map(to_neighbour).collect();
    if slopes.len() < 4 { 0.0 } else { median(slopes) }
}
