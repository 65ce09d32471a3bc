//! In a table without names, whether the label is the first column or the last.
//!
//! The other end is a corner of the image, so its values are spread like those of the other
//! corners, or of the pixels beside them. A label's are not.

use super::rows::Rows;
use crate::{Result, limits};

/// A clear answer is taken after this many rows, and looked for again at each doubling.
const FIRST_LOOK: usize = 2048;

/// `columns` are a square image's and one more. Gives the label's, if that is clear.
pub fn find(rows: &mut Rows, columns: &[usize]) -> Result<Option<usize>> {
    let (last, side) = (columns.len() - 1, (columns.len() - 1).isqrt());
    let watched = [0, last, 1, last - 1, side - 1, side, last - side, last + 1 - side].map(|at| columns[at]);
    let mut values = watched.map(|_| Vec::new());
    for count in 1.. {
        let numbers = watched.map(|column| rows.number(column));
        match [0, 1].map(|end| numbers[end].is_none() && !rows.cell(watched[end]).is_empty()) {
            // A word in the first row is a label. Further down it may be a fault among the pixels.
            [true, false] if count == 1 => return Ok(Some(watched[0])),
            [false, true] if count == 1 => return Ok(Some(watched[1])),
            _ => values.iter_mut().zip(numbers).for_each(|(values, number)| values.extend(number)),
        }
        let is_all = count == limits::SAMPLES || !rows.advance()?;
        if is_all || count >= FIRST_LOOK && count.is_power_of_two() {
            let end = clear_end(&mut values, is_all);
            if end.is_some() || is_all {
                return Ok(end.map(|end| watched[end]));
            }
        }
    }
    Ok(None)
}

fn clear_end(values: &mut [Vec<f64>; 8], is_all: bool) -> Option<usize> {
    values.iter_mut().for_each(|values| values.sort_by(f64::total_cmp));
    let (ends, pixels) = values.split_at(2);
    let oddness =
        [0, 1].map(|end| pixels.iter().map(|pixel| distance(&ends[end], pixel)).fold(1.0, f64::min));
    (0..2).find(|&end| {
        let (own, other, values) = (oddness[end], oddness[1 - end], &ends[end]);
        let distinct = values.chunk_by(|a, b| a == b).count();
        let are_whole = values.iter().all(|value| value.fract() == 0.0);
        // Where nearly all samples are of class 0 and the corners are black, little tells them apart.
        let is_numbering = distinct > 1 && values[values.len() - 1] - values[0] < 2.0 * distinct as f64;
        let is_index = distinct == values.len() && distinct > 12;
        are_whole
            && !is_index
            && (own > 0.3 && own > 2.0 * other || is_all && is_numbering && own > 10.0 * other)
    })
}

/// Kolmogorov and Smirnov's: the largest gap between the cumulative shares of two sorted samples.
fn distance(a: &[f64], b: &[f64]) -> f64 {
    let share = |sorted: &[f64], up_to: f64| {
        sorted.partition_point(|&value| value <= up_to) as f64 / sorted.len() as f64
    };
    let steps = a.chunk_by(|x, y| x == y).chain(b.chunk_by(|x, y| x == y));
    steps.map(|run| (share(a, run[0]) - share(b, run[0])).abs()).fold(0.0, f64::max)
}
