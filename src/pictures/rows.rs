//! Puts glyphs in reading order: in rows, and within a row in words.

use super::filters::{median, quantile};
use super::finder::{Kind, Piece};
use super::strokes::{Patch, X, Y};

/// A digit is held against this many before it in its row, so that a row may bend.
const MEMORY: usize = 3;
/// From this probability on, the finder is sure.
pub const SURE: f32 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// The index of one of the page's digits.
    Digit(usize),
    /// A decimal point or a minus, and the finder's probability of that.
    Mark(&'static str, f32),
}

/// Something that is read.
#[derive(Clone)]
pub struct Glyph {
    pub sign: Sign,
    pub patch: Patch,
    /// From 0.
    pub row: usize,
    /// The group within the row, from 0.
    pub word: usize,
    /// Why it may be wrong whatever the model says.
    pub doubt: Option<&'static str>,
}

/// The glyphs in reading order, and the rest of the ink that may be writing.
pub fn read(digits: Vec<Glyph>, rest: Vec<Piece>) -> (Vec<Glyph>, Vec<Patch>) {
    let mut rows = arrange(digits);
    let (mut marks, mut left_out, mut is_unexplained) = (Vec::new(), Vec::new(), vec![false; rows.len()]);
    for Piece { patch, verdict } in rest.into_iter().filter(|piece| piece.verdict.of(Kind::Background) < 0.75)
    {
        let (mark, chance) = [(".", verdict.of(Kind::Point)), ("-", verdict.of(Kind::Minus))]
            .into_iter()
            .fold((".", 0.0), |best, mark| if mark.1 > best.1 { mark } else { best });
        match row_beside(&rows, &patch) {
            Some(row) if chance > 0.4 => {
                marks.push(Glyph {
                    sign: Sign::Mark(mark, chance),
                    patch,
                    row,
                    word: 0,
                    doubt: (chance < SURE).then_some("it may be a speck or a part of a digit"),
                });
            }
            row => {
                row.into_iter().for_each(|row| is_unexplained[row] = true);
                left_out.push(patch);
            }
        }
    }
    marks.into_iter().for_each(|mark| rows[mark.row].push(mark));
    for (number, row) in rows.iter_mut().enumerate() {
        row.sort_by(|a, b| a.patch.middle(X).total_cmp(&b.patch.middle(X)));
        for (word, glyph) in words(row).into_iter().zip(row) {
            (glyph.row, glyph.word) = (number, word);
            glyph.doubt =
                glyph.doubt.or(is_unexplained[number].then_some("its row has ink that was left out"));
        }
    }
    (rows.concat(), left_out)
}

/// The row of the nearest digit that a patch is about level with.
fn row_beside(rows: &[Vec<Glyph>], patch: &Patch) -> Option<usize> {
    let distance = |digit: &Glyph| {
        let [across, down] = [X, Y].map(|axis| digit.patch.gap(patch, axis).max(0.0) / digit.patch.height());
        // A point hangs below its row sooner than it floats above the next.
        let is_above = patch.middle(Y) < digit.patch.from[Y] as f32 + 0.2 * digit.patch.height();
        across + 4.0 * down + if is_above { 0.5 } else { 0.0 }
    };
    let distances = rows
        .iter()
        .enumerate()
        .flat_map(|(row, digits)| digits.iter().map(move |digit| (distance(digit), row)));
    distances.filter(|near| near.0 < 2.0).min_by(|a, b| a.0.total_cmp(&b.0)).map(|near| near.1)
}

/// The word of each glyph. A word ends at a gap that is wide for its row, but never beside a point or after
/// a minus.
fn words(row: &[Glyph]) -> Vec<usize> {
    let is_digit = |glyph: &Glyph| matches!(glyph.sign, Sign::Digit(_));
    let height = median(row.iter().filter(|glyph| is_digit(glyph)).map(|glyph| glyph.patch.height()));
    // A 1 is given the room of any other digit.
    let half_width = |glyph: &Glyph| glyph.patch.width().max(0.6 * height) / 2.0;
    let gap = |pair: &[Glyph]| {
        (pair[1].patch.middle(X) - pair[0].patch.middle(X) - half_width(&pair[0]) - half_width(&pair[1]))
            / height
    };
    let usual = quantile(row.windows(2).filter(|pair| pair.iter().all(is_digit)).map(gap), 0.2);
    let is_break = |pair: &[Glyph]| match is_digit(&pair[0]) && !matches!(pair[1].sign, Sign::Mark(".", _)) {
        true => gap(pair) > (usual + 0.45).clamp(0.55, 1.2),
        false => gap(pair) > 1.5,
    };
    let mut words = vec![0];
    row.windows(2).for_each(|pair| words.push(words[words.len() - 1] + usize::from(is_break(pair))));
    words
}

/// The rows from the top down, each from left to right.
fn arrange(mut digits: Vec<Glyph>) -> Vec<Vec<Glyph>> {
    digits.sort_by(|a, b| a.patch.middle(X).total_cmp(&b.patch.middle(X)));
    let slope = slope(&digits);
    let level = |patch: &Patch| patch.middle(Y) - slope * patch.middle(X);
    let mut rows: Vec<Vec<Glyph>> = Vec::new();
    for digit in digits {
        // In heights of the taller: beyond a half, neither's middle is level with the other.
        let offset = |earlier: &Glyph| {
            let (earlier, own) = (&earlier.patch, &digit.patch);
            (level(earlier) - level(own)).abs() / earlier.height().max(own.height())
        };
        let misfit = |row: &Vec<Glyph>| {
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
    let row_level = |row: &Vec<Glyph>| median(row.iter().map(|digit| level(&digit.patch)));
    rows.sort_by(|a, b| row_level(a).total_cmp(&row_level(b)));
    rows
}

fn is_stacked(a: &Patch, b: &Patch) -> bool {
    -a.gap(b, X) > 0.5 * a.width().min(b.width()) && a.gap(b, Y) > 0.0
}

/// How the rows rise or fall, going by each digit's nearest neighbour to the right.
fn slope(digits: &[Glyph]) -> f32 {
    let to_neighbour = |(index, digit): (usize, &Glyph)| {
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
