//! Parts glyphs that touch. Many cuts are proposed, and those are made whose pieces the judge likes best.

use std::collections::HashSet;

use rayon::prelude::*;

use super::finder::{Judge, Kind, Piece};
use super::scene::Scene;
use super::strokes::{Patch, X, Y};

/// A piece is tried if it is several glyphs with at least this probability.
const WORTH_TRYING: f32 = 0.04;
/// A glyph's height is divided into this many cells, in which cuts are planned.
const CELLS: f32 = 36.0;
/// A glyph takes at most this many slices between cuts.
const WIDEST: usize = 10;
/// What a cut pays for each step aside. A cell of the darkest ink costs 1.
const STEP_COST: f32 = 0.06;
/// Each further piece costs this much, so that what is in doubt stays whole.
const PIECE_COST: f32 = 0.15;
/// If the pieces of one way to cut cost less than this on average, no other way is tried.
const CONVINCING: f32 = 0.25;
/// A part reaches beyond its cuts by this share of its height.
const SHARED: f32 = 0.07;
/// The margins of the boxes that are offered in its place, as shares of its height.
const BOX_MARGINS: [f32; 2] = [0.05, 0.12];
/// A picture has at most so many slices judged, and one piece a fifth of them. Pieces beyond that stay whole,
/// and uncertain.
const MOST_SLICES: usize = 900;

/// One way to propose cuts.
struct Style {
    /// The cells from one cut to the next.
    spacing: f32,
    /// A pixel costs its ink to this power, so a high power lets a cut follow the pale seam between two strokes.
    ink_power: i32,
    /// What a cut pays for each cell that it strays from where it begins.
    straying_cost: f32,
}

const STYLES: [Style; 2] = [
    Style { spacing: 5.0, ink_power: 6, straying_cost: 0.012 },
    Style { spacing: 4.0, ink_power: 1, straying_cost: 0.02 },
];

/// Only pieces for which `may_be_several` holds are tried.
pub fn parted(
    pieces: Vec<Piece>,
    may_be_several: impl Fn(&Patch) -> bool,
    scene: &Scene,
    judge: &dyn Judge,
) -> Vec<Piece> {
    let mut allowance = MOST_SLICES;
    let part = |piece: Piece| {
        if piece.verdict.of(Kind::Several) < WORTH_TRYING || !may_be_several(&piece.patch) {
            return vec![piece];
        }
        let is_stacked = piece.patch.height() > 1.4 * scene.usual_height;
        let ways = STYLES.iter().flat_map(|style| [(style, X), (style, Y)]);
        // A wide piece that stays whole leaves several glyphs unread.
        let glyphs = (piece.patch.width() / piece.patch.height() / 0.75).max(1.0);
        let (mut least, mut best) = (glyphs * piece.verdict.cost() + PIECE_COST, Vec::new());
        for (style, axis) in ways.filter(|&(_, axis)| axis == X || is_stacked) {
            if allowance == 0 || least < CONVINCING * best.len() as f32 {
                break;
            }
            let slices = sliced(&piece.patch, axis, style, scene);
            let affordable = allowance.min(MOST_SLICES / 5);
            allowance -= affordable.min(slices.len());
            if slices.len() <= affordable
                && let (cost, parts) = grouped(&slices, scene, judge)
                && parts.len() > 1
                && cost < least
            {
                (least, best) = (cost, parts);
            }
        }
        if best.is_empty() {
            return vec![piece];
        }
        best.into_par_iter().map(|part| completed(part, &piece.patch, scene, judge)).collect()
    };
    pieces.into_iter().flat_map(part).collect()
}

/// Glyphs that touch share some ink, so a part takes in what lies just beyond its cuts. Where a whole stroke is
/// shared, as between linked zeros, the judge may prefer all the ink in and around the part's box.
fn completed(part: Piece, whole: &Patch, scene: &Scene, judge: &dyn Judge) -> Piece {
    let mut best = Piece { patch: grown(&part.patch, whole), ..part };
    for margin in BOX_MARGINS {
        if best.verdict.cost() > CONVINCING - PIECE_COST {
            let patch = Patch::new(around(&part.patch, whole, margin).collect());
            let verdict = judge.judge(scene, &[&patch]);
            if verdict.cost() < best.verdict.cost() {
                best = Piece { patch, verdict };
            }
        }
    }
    best
}

/// The pixels of `whole` in the box of a part, with a margin that is a share of the part's height.
fn around(part: &Patch, whole: &Patch, margin: f32) -> impl Iterator<Item = [u32; 2]> {
    let margin = (margin * part.height()).round() as u32;
    let is_within = move |pixel: [u32; 2], axis: usize| {
        part.from[axis] <= pixel[axis] + margin && pixel[axis] < part.to[axis] + margin
    };
    whole.pixels.iter().copied().filter(move |&pixel| is_within(pixel, X) && is_within(pixel, Y))
}

/// A part with its strokes continued a little beyond its cuts.
fn grown(part: &Patch, whole: &Patch) -> Patch {
    let steps = (SHARED * part.height()).round() as u32;
    let mut others: HashSet<[u32; 2]> = around(part, whole, SHARED).collect();
    let mut pixels = part.pixels.clone();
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

/// Cuts a patch into slices that follow each other along an axis.
fn sliced(patch: &Patch, axis: usize, style: &Style, scene: &Scene) -> Vec<Patch> {
    let glyph_height =
        if axis == X { patch.height().min(1.5 * scene.usual_height) } else { scene.usual_height };
    let cell = (glyph_height.max(patch.side(1 - axis) / 3.0) / CELLS).max(1.0);
    let spacing = ((style.spacing * glyph_height / CELLS / cell).round() as usize).max(2);
    let cell_of = |pixel: &[u32; 2]| {
        [axis, 1 - axis].map(|axis| ((pixel[axis] - patch.from[axis]) as f32 / cell) as usize)
    };
    let [columns, rows] = cell_of(&patch.to).map(|last| last + 1);
    let mut ink = vec![vec![0.0; columns]; rows];
    for pixel in &patch.pixels {
        let [column, row] = cell_of(pixel);
        ink[row][column] += scene.ink_at(*pixel).powi(style.ink_power) / (cell * cell);
    }

    let mut bounds = vec![Vec::new(); rows];
    for start in (spacing..columns.saturating_sub(spacing / 2)).step_by(spacing) {
        bounds
            .iter_mut()
            .zip(seam(&ink, start, 2 * spacing, style))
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
fn seam(ink: &[Vec<f32>], start: usize, reach: usize, style: &Style) -> Vec<usize> {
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
            distance => step(&table[row], at).0 + inks[column] + style.straying_cost * distance as f32,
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
