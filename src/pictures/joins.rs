//! Joins the strokes of a broken glyph. Near pieces are joined if the judge likes them better together.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::finder::{Judge, Kind, Piece, Verdict};
use super::scene::Scene;
use super::strokes::{X, Y};

/// A piece looks for its rest if it is a part with at least this probability.
const WORTH_TRYING: f32 = 0.02;
/// It tries so many of the pieces nearest to it.
const NEIGHBOURS: usize = 4;
/// What a join pays for a gap as wide as the larger piece.
const GAP_COST: f32 = 5.0;
const MOST_ROUNDS: usize = 12;
/// A picture has at most so many pairs judged. Parts beyond that stay apart, and uncertain.
const MOST_PAIRS: usize = 4000;

/// Each round joins the pairs that gain most, and each piece at most once.
pub fn joined(pieces: Vec<Piece>, scene: &Scene, judge: &dyn Judge) -> Vec<Piece> {
    let (mut fresh, mut next) = (0, pieces.len());
    let mut pieces: BTreeMap<usize, Piece> = pieces.into_iter().enumerate().collect();
    let (mut offers, mut allowance): (Vec<(f32, [usize; 2], Verdict)>, usize) = (Vec::new(), MOST_PAIRS);
    for _ in 0..MOST_ROUNDS {
        let pairs = pairs(&pieces, fresh, scene.usual_height);
        let offer = |pair: [usize; 2]| {
            let [a, b] = pair.map(|number| &pieces[&number]);
            let verdict = judge.judge(scene, &[&a.patch, &b.patch]);
            let size = a.patch.longest_side().max(b.patch.longest_side());
            let gap = a.patch.gap(&b.patch, X).max(a.patch.gap(&b.patch, Y)).max(0.0);
            let together = verdict.cost_as_writing() + GAP_COST * gap / size;
            (a.verdict.cost() + b.verdict.cost() - together, pair, verdict)
        };
        let pairs: Vec<[usize; 2]> = pairs.into_iter().take(allowance).collect();
        allowance -= pairs.len();
        offers.par_extend(pairs.into_par_iter().map(offer));
        offers.retain(|(gain, pair, verdict)| {
            *gain > 0.0
                && verdict.of(Kind::Several) < 0.5
                && pair.iter().all(|number| pieces.contains_key(number))
        });
        if offers.is_empty() {
            break;
        }
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        fresh = next;
        let mut spoken_for = BTreeSet::new();
        for &(_, pair, verdict) in &offers {
            let is_best_for_both = pair.map(|number| spoken_for.insert(number)) == [true; 2];
            if is_best_for_both
                && let [Some(Piece { mut patch, .. }), Some(other)] =
                    pair.map(|number| pieces.remove(&number))
            {
                patch.absorb(other.patch);
                pieces.insert(next, Piece { patch, verdict });
                next += 1;
            }
        }
    }
    pieces.into_values().collect()
}

/// The pairs to try, of which one piece has a number from `fresh` on.
fn pairs(pieces: &BTreeMap<usize, Piece>, fresh: usize, usual_height: f32) -> BTreeSet<[usize; 2]> {
    let nearest = |(&number, own): (&usize, &Piece)| {
        let distance = |(&other, Piece { patch, .. }): (&usize, &Piece)| {
            let gap = own.patch.gap(patch, X).max(own.patch.gap(patch, Y));
            let size = own.patch.longest_side().max(patch.longest_side());
            let joint_side = own.patch.joint_side(patch, X).max(own.patch.joint_side(patch, Y));
            let is_near =
                gap < 0.5 * size.max(0.5 * usual_height) && joint_side < 2.5 * size.max(usual_height);
            // A speck must not crowd out a stroke that is a little farther off.
            (other != number && is_near).then(|| (gap - 0.3 * patch.longest_side(), other))
        };
        let mut near: Vec<(f32, usize)> = pieces.iter().filter_map(distance).collect();
        near.sort_by(|a, b| a.0.total_cmp(&b.0));
        near.into_iter().take(NEIGHBOURS).map(move |(_, other)| [number.min(other), number.max(other)])
    };
    let parts = pieces.par_iter().filter(|(_, piece)| piece.verdict.of(Kind::Part) > WORTH_TRYING);
    parts.flat_map_iter(nearest).filter(|pair| pair[1] >= fresh).collect()
}
