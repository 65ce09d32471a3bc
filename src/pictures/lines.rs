//! Erases ruled lines, grids, frames and scanners' edges, and keeps the strokes that cross them.

use image::{GrayImage, Luma};
use imageproc::distance_transform::Norm;
use imageproc::morphology::dilate;

use super::filters::{above, median};
use super::ink::Ink;
use super::strokes::{Patch, X, Y, connected};

/// A line may step aside once in this many pixels, which allows a slant of 11°, and bends.
const STRAIGHTNESS: usize = 5;
/// A line from edge to edge covers at least this share of the picture.
const SPANNING: f32 = 0.88;
/// A line of a frame or a table covers at least this share of the whole.
const FRAMING: f32 = 0.6;
/// A patch this many times as wide as tall is no digit, nor two that touch.
const FLAT: f32 = 3.5;

/// Erases the lines, and gives their pixels.
pub fn erase(ink: &mut Ink) -> Vec<[u32; 2]> {
    let Some(pen) = ink.pen() else { return Vec::new() };
    // Printed lines are often faint, and must be seen whole.
    let mask = above(&ink.contrast, (ink.blank(pen) + ink.faint(pen)) / 2.0);
    let (size, patches) = ([mask.width() as f32, mask.height() as f32], connected(&mask));
    let is_notable =
        |patch: &&Patch| patch.height() > 0.03 * size[X].min(size[Y]) && patch.pen(ink) > 0.4 * pen;
    let notable: Vec<&Patch> = patches.iter().filter(is_notable).take(200).collect();

    let mut erased = Vec::new();
    for patch in
        patches.iter().filter(|patch| patch.width() > 0.1 * size[X] || patch.height() > SPANNING * size[Y])
    {
        let others = || notable.iter().filter(|other| !std::ptr::eq(**other, patch));
        let is_frame = others().any(|other| patch.encloses(other) && other.height() > 0.05 * patch.height());
        let shortest = |axis: usize| match is_frame || axis == X && patch.width() > FLAT * patch.height() {
            true => FRAMING * patch.side(axis),
            false => SPANNING * size[axis],
        };
        let lines = [X, Y].map(|axis| lines_along(patch, axis, shortest(axis), ink));
        let found = lines.concat();
        let is_bare_dash = patch.width() < 0.3 * size[X]
            && patch.height() < 0.3 * patch.width()
            && found.len() * 10 > patch.pixels.len() * 9;
        if !found.is_empty() && !is_bare_dash && !is_writing(patch, &lines, others().copied(), ink) {
            erased.extend(found);
        }
    }
    // The soft edges of a line go with it.
    let mut gone = GrayImage::new(mask.width(), mask.height());
    erased.iter().for_each(|&[x, y]| gone[(x, y)] = Luma([255]));
    if !erased.is_empty() {
        let near = dilate(&gone, Norm::LInf, 2);
        for (((contrast, gone), near), mask) in
            ink.contrast.iter_mut().zip(gone.iter()).zip(near.iter()).zip(mask.iter())
        {
            if *gone > 0 || *near > 0 && *mask == 0 {
                *contrast = 0.0;
            }
        }
    }
    erased
}

/// In a picture cropped to the writing, the stem of a 1 or the bar of a 7 runs from edge to edge too.
fn is_writing<'a>(
    patch: &Patch,
    lines: &[Vec<[u32; 2]>; 2],
    others: impl Iterator<Item = &'a Patch>,
    ink: &Ink,
) -> bool {
    let others: Vec<&Patch> = others
        .filter(|other| other.width() > 0.15 * other.height() || other.height() < 0.85 * patch.height())
        .collect();
    let tallest_other = others.iter().map(|other| other.height()).fold(0.0, f32::max);
    let is_taller = (0.12..0.85).contains(&(tallest_other / patch.height()));
    let is_fainter = others.first().is_some_and(|largest| patch.pen(ink) < 0.75 * largest.pen(ink));
    if patch.width() > 2.0 * patch.height() || is_taller || is_fainter {
        return false;
    }
    let lined: std::collections::HashSet<&[u32; 2]> = lines.iter().flatten().collect();
    let (line, rest): (Vec<_>, Vec<_>) = patch.pixels.iter().partition(|pixel| lined.contains(pixel));
    let (line, rest) = (Patch::new(line), Patch::new(rest));
    // A grid, or a box, has two lines far apart in one direction.
    let is_grid = [X, Y].iter().any(|&axis| {
        let lines = Patch::new(lines[axis].clone());
        lines.side(1 - axis) > 0.4 * patch.side(1 - axis) && lines.side(1 - axis) > 0.3 * lines.side(axis)
    });
    let (line_ink, rest_ink) = (weight(&line, ink), weight(&rest, ink));
    let is_lighter = line_ink < 0.6 * rest_ink;
    !(is_lighter || is_grid && rest.area() > 0.3 * line.area() && line_ink < 0.9 * rest_ink)
}

/// The ink in a cut across the strokes.
fn weight(patch: &Patch, ink: &Ink) -> f32 {
    if patch.pixels.is_empty() {
        return 0.0;
    }
    super::filters::stroke_width(&patch.cropped(ink)) * patch.pen(ink)
}

/// The pixels of a patch that lie on nearly straight paths of at least some length along an axis,
/// except where the ink is thicker or darker than the line's own.
fn lines_along(patch: &Patch, axis: usize, shortest: f32, ink: &Ink) -> Vec<[u32; 2]> {
    if patch.side(axis) < shortest {
        return Vec::new();
    }
    // Cuts across the line, one after the other, with a blank pixel at each end.
    let (cuts, across) = (patch.side(axis) as usize, patch.side(1 - axis) as usize + 2);
    let place = |pixel: &[u32; 2]| {
        (pixel[axis] - patch.from[axis]) as usize * across
            + (pixel[1 - axis] - patch.from[1 - axis]) as usize
            + 1
    };
    let mut contrast = vec![0.0; cuts * across];
    patch.pixels.iter().for_each(|pixel| contrast[place(pixel)] = ink.contrast[(pixel[X], pixel[Y])][0]);
    let forwards = path_lengths(&contrast, across, (0..cuts).collect());
    let backwards = path_lengths(&contrast, across, (0..cuts).rev().collect());

    let mut runs = Vec::new();
    let mut start = 0;
    for run in contrast.chunk_by(|a, b| (*a > 0.0) == (*b > 0.0)) {
        let places = start..start + run.len();
        start = places.end;
        if places.clone().any(|at| f32::from(forwards[at] + backwards[at]) > shortest) {
            runs.push((places, run.iter().sum::<f32>()));
        }
    }
    // Where a stroke crosses or runs along the line, a cut holds more ink than elsewhere.
    let usual = median(runs.iter().map(|run| run.1));
    let mut is_line = vec![false; contrast.len()];
    for (places, _) in
        runs.into_iter().filter(|(places, sum)| *sum < 1.8 * usual && (places.len() as f32) < 0.15 * shortest)
    {
        is_line[places].fill(true);
    }
    patch.pixels.iter().filter(|pixel| is_line[place(pixel)]).copied().collect()
}

/// For each pixel, the longest path through ink that ends there, taking the cuts in this order.
/// This is a path opening (Talbot and Appleton, 2007).
fn path_lengths(contrast: &[f32], across: usize, order: Vec<usize>) -> Vec<u16> {
    let mut lengths = vec![0; contrast.len()];
    let mut before = vec![0; across];
    for (turn, cut) in order.into_iter().enumerate() {
        let aside = usize::from(turn % STRAIGHTNESS == 0);
        for at in (1..across - 1).filter(|at| contrast[cut * across + at] > 0.0) {
            lengths[cut * across + at] = 1 + before[at - aside].max(before[at]).max(before[at + aside]);
        }
        before.copy_from_slice(&lengths[cut * across..][..across]);
    }
    lengths
}
