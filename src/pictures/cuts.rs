//! Parts glyphs that touch. Many cuts are proposed, and those are made whose pieces the judge likes best.

use std::collections::HashSet;

use rayon::prelude::*;

use super::finder::{Judge, Kind, Piece};
use super::scene::Scene;
use super::strokes::{Patch, X, Y};

/// A piece is tried if it is several glyphs with at least this probability.
const WORTH_TRYING: f32 = 0.04;
/// A glyph's height is divided into this many cells, in which cuts are planned...
const CELLS: f32 = 36.0;
/// ...and a cut begins every so many of them.
const SPACING: usize = 5;
/// A glyph takes at most this many slices between cuts.
const WIDEST: usize = 10;
/// What a cut pays for each step aside, and for each cell away from where it begins. A cell of ink costs 1.
const STEP_COST: f32 = 0.06;
const DISTANCE_COST: f32 = 0.004;
/// Each further piece costs this much, so that what is in doubt stays whole.
const PIECE_COST: f32 = 0.15;
/// A part reaches beyond its cuts by this share of its height.
const SHARED: f32 = 0.07;
/// A picture has at most so many slices judged. Pieces beyond that stay whole, and uncertain.
const MOST_SLICES: usize = 700;

/// Only pieces for which `may_be_several` holds are tried.
pub fn parted(
    pieces: Vec<Piece>,
    may_be_several: impl Fn(&Patch) -> bool,
    scene: &Scene,
    judge: &dyn Judge,
) -> Vec<Piece> {
    let mut allowance = MOST_SLICES;
    let mut plan = |piece: &Piece, axis: usize| {
        let is_stacked = piece.patch.height() > 1.4 * scene.usual_height;
        if allowance == 0
            || piece.verdict.of(Kind::Several) < WORTH_TRYING
            || !may_be_several(&piece.patch)
            || axis == Y && !is_stacked
        {
            return None;
        }
        let height =
            if axis == X { piece.patch.height().min(1.5 * scene.usual_height) } else { scene.usual_height };
        let slices = sliced(&piece.patch, axis, height);
        allowance = allowance.saturating_sub(slices.len());
        (slices.len() <= MOST_SLICES).then_some(slices)
    };
    let plans: Vec<_> = pieces.iter().map(|piece| [X, Y].map(|axis| plan(piece, axis))).collect();
    let best = |(piece, plans): (Piece, [Option<Vec<Patch>>; 2])| {
        let ways = plans.into_iter().flatten().map(|slices| grouped(&slices, scene, judge));
        match ways.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((cost, parts)) if parts.len() > 1 && cost < piece.verdict.cost() + PIECE_COST => parts
                .into_iter()
                .map(|part| Piece { patch: grown(part.patch, &piece.patch), ..part })
                .collect(),
            _ => vec![piece],
        }
    };
    pieces.into_par_iter().zip(plans).flat_map_iter(best).collect()
}

/// Glyphs that touch share some ink, so a part takes in what lies just beyond its cuts.
fn grown(part: Patch, whole: &Patch) -> Patch {
    let steps = (SHARED * part.height()).round() as u32;
    let is_near = |pixel: &&[u32; 2]| {
        [X, Y]
            .iter()
            .all(|&axis| part.from[axis] <= pixel[axis] + steps && pixel[axis] < part.to[axis] + steps)
    };
    let mut others: HashSet<[u32; 2]> = whole.pixels.iter().filter(is_near).copied().collect();
    let mut pixels = part.pixels;
    pixels.retain(|pixel| others.remove(pixel));
    let mut newest = 0;
    for _ in 0..steps {
        for at in std::mem::replace(&mut newest, pixels.len())..pixels.len() {
            let [x, y] = pixels[at];
            let around = [[x + 1, y], [x.wrapping_sub(1), y], [x, y + 1], [x, y.wrapping_sub(1)]];
            pixels.extend(around.into_iter().filter(|pixel| others.remove(pixel)));
        }
    }
    Patch::new(pixels)
}

/// The cheapest way to gather neighbouring slices into pieces, and its cost.
fn grouped(slices: &[Patch], scene: &Scene, judge: &dyn Judge) -> (f32, Vec<Piece>) {
    let ending_at = |end: usize| -> Vec<_> {
        let judged =
            |start: usize| (start, judge.judge(scene, &slices[start..end].iter().collect::<Vec<_>>()));
        (end.saturating_sub(WIDEST)..end).map(judged).collect()
    };
    let spans: Vec<Vec<_>> = (1..=slices.len()).into_par_iter().map(ending_at).collect();
    let (mut costs, mut choices) = (vec![0.0], Vec::new());
    for spans in spans {
        let totals = spans.into_iter().map(|span| (costs[span.0] + span.1.cost() + PIECE_COST, span));
        let Some((cost, choice)) = totals.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        costs.push(cost);
        choices.push(choice);
    }
    let (mut pieces, mut end) = (Vec::new(), slices.len());
    while end > 0 {
        let (start, verdict) = choices[end - 1];
        let pixels = slices[start..end].iter().flat_map(|slice| &slice.pixels).copied();
        pieces.push(Piece { patch: Patch::new(pixels.collect()), verdict });
        end = start;
    }
    (costs[slices.len()], pieces)
}

/// Cuts a patch into slices that follow each other along an axis. `height` is that of one glyph.
fn sliced(patch: &Patch, axis: usize, height: f32) -> Vec<Patch> {
    let cell = (height.max(patch.side(1 - axis) / 3.0) / CELLS).max(1.0);
    let spacing = ((SPACING as f32 * height / CELLS / cell).round() as usize).max(2);
    let cell_of = |pixel: &[u32; 2]| {
        [axis, 1 - axis].map(|axis| ((pixel[axis] - patch.from[axis]) as f32 / cell) as usize)
    };
    let [columns, rows] = cell_of(&patch.to).map(|last| last + 1);
    let mut ink = vec![vec![0.0; columns]; rows];
    patch.pixels.iter().map(cell_of).for_each(|[column, row]| ink[row][column] += 1.0 / (cell * cell));

    let mut bounds = vec![Vec::new(); rows];
    for start in (spacing..columns.saturating_sub(spacing / 2)).step_by(spacing) {
        bounds
            .iter_mut()
            .zip(seam(&ink, start, 2 * spacing))
            .for_each(|(bounds, column)| bounds.push(column));
    }
    // Seams may cross, so each row puts its own in order.
    bounds.iter_mut().for_each(|bounds| bounds.sort_unstable());
    let mut slices = vec![Vec::new(); bounds[0].len() + 1];
    for pixel in &patch.pixels {
        let [column, row] = cell_of(pixel);
        slices[bounds[row].partition_point(|&bound| bound <= column)].push(*pixel);
    }
    slices.into_iter().filter(|pixels| !pixels.is_empty()).map(Patch::new).collect()
}

/// The column in each row of the cut that crosses the least ink, passes `start` in the middle row, and stays
/// within `reach` of it.
fn seam(ink: &[Vec<f32>], start: usize, reach: usize) -> Vec<usize> {
    let columns = start.saturating_sub(reach)..ink[0].len().min(start + reach + 1);
    let step = |costs: &[f32], to: usize| {
        let sources = to.saturating_sub(1)..costs.len().min(to + 2);
        let priced = sources.map(|from| (costs[from] + STEP_COST * from.abs_diff(to) as f32, from));
        priced.fold((f32::INFINITY, to), |best, way| if way.0 < best.0 { way } else { best })
    };
    let mut table = vec![vec![0.0; columns.len()]];
    for (row, inks) in ink.iter().enumerate() {
        let cost = |(at, column): (usize, usize)| match column.abs_diff(start) {
            distance if row == ink.len() / 2 && 4 * distance > reach => f32::INFINITY,
            distance => step(&table[row], at).0 + inks[column] + DISTANCE_COST * distance as f32,
        };
        table.push(columns.clone().enumerate().map(cost).collect());
    }
    let last = &table[ink.len()];
    let mut at = (0..last.len()).min_by(|&a, &b| last[a].total_cmp(&last[b])).unwrap_or(0);
    let mut seam = vec![0; ink.len()];
    for row in (0..ink.len()).rev() {
        seam[row] = columns.start + at;
        at = step(&table[row], at).1;
    }
    seam
}
