//! Groups strokes into digits. Sizes are judged by each stroke's neighbours, so they may vary.

use super::filters::{above, median, stroke_width};
use super::ink::Ink;
use super::strokes::{Patch, X, Y, connected};

/// More strokes than this are texture; the largest are kept.
const MOST_STROKES: usize = 3000;
/// A stroke with less than this share of the pen's contrast is faint, and with less than the
/// second it is a smudge or shows through from the back.
const FAINT: f32 = 0.55;
const UNSEEN: f32 = 0.28;
/// With this many clear digits it is a page, on which small and faint ones count too.
const PAGE: usize = 3;

pub struct Found {
    pub patch: Patch,
    /// Whether it was cut from its neighbour, or its shape is unlike one digit's.
    pub doubtful: bool,
}

/// The digits, in no order, and the marks that are too large for specks but are not digits.
pub fn group(ink: &Ink) -> (Vec<Found>, Vec<Patch>) {
    let Some(pen) = ink.pen() else { return Default::default() };
    let size = [ink.contrast.width() as f32, ink.contrast.height() as f32];
    let mut strokes = connected(&above(&ink.contrast, ink.faint(pen)));
    strokes.retain(|stroke| {
        stroke.area() >= 3.0 && stroke.pen(ink) > (UNSEEN * pen).max(4.5 * ink.noise).min(0.6 * pen)
    });
    strokes.truncate(MOST_STROKES);
    if !strokes.iter().all(|stroke| hugs_the_edge(stroke, size)) {
        let tallest = tallest(strokes.iter().filter(|stroke| !hugs_the_edge(stroke, size)));
        // In a row that is cropped tightly, the first or the last digit may be a 1.
        let is_a_one = |stroke: &Patch| tallest > 0.8 * size[Y] && stroke.height() > 0.7 * tallest;
        strokes.retain(|stroke| !hugs_the_edge(stroke, size) || is_a_one(stroke));
    }

    let patches = joined(strokes);
    let clear: Vec<&Patch> = patches
        .iter()
        .filter(|patch| patch.pen(ink) > FAINT * pen && has_a_digits_shape(patch, ink, size))
        .collect();
    let large: Vec<&Patch> = clear
        .iter()
        .filter(|patch| patch.height() > 0.35 * tallest(clear.iter().copied()))
        .copied()
        .collect();
    let (is_page, usual) = (clear.len() >= PAGE, median(large.iter().map(|patch| patch.height())));
    let is_digit = |patch: &Patch| {
        // A small 0 is common, where anything else that small is punctuation.
        let least = if patch.has_loop() { 0.25 } else { 0.42 };
        let is_dwarfed_by = |other: &&Patch| patch.height() < least * other.height();
        let is_beside = |other: &&Patch| {
            other.gap(patch, Y) < 0.3 * other.height() && other.gap(patch, X) < 1.5 * other.height()
        };
        let is_intricate =
            patch.height() > 8.0 * stroke_width(&patch.cropped(ink)) && patch.pen(ink) > FAINT * pen;
        let is_large_enough = if is_page {
            patch.height() > 0.12 * usual
                && (is_intricate
                    || !clear.iter().copied().filter(is_beside).any(|other| is_dwarfed_by(&other)))
        } else {
            patch.pen(ink) > FAINT * pen && !large.iter().any(is_dwarfed_by)
        };
        is_large_enough && has_a_digits_shape(patch, ink, size)
    };
    let (digits, marks): (Vec<Patch>, Vec<Patch>) = patches.iter().cloned().partition(is_digit);

    let smallest_mark = median(digits.iter().map(|digit| stroke_width(&digit.cropped(ink)))).powi(2);
    let is_mark = |mark: &Patch| mark.area() > smallest_mark.max(6.0) && mark.pen(ink) > FAINT * pen;
    let in_company = digits.len() > 1;
    let usual = median(digits.iter().map(Patch::height));
    let found = digits.into_iter().flat_map(|digit| parted(digit, in_company.then_some(usual)));
    (found.collect(), marks.into_iter().filter(is_mark).collect())
}

fn tallest<'a>(patches: impl Iterator<Item = &'a Patch>) -> f32 {
    patches.map(Patch::height).fold(0.0, f32::max)
}

/// What is left of a form's box or a scanner's edge.
fn hugs_the_edge(stroke: &Patch, size: [f32; 2]) -> bool {
    let margin = 0.07 * size[X].min(size[Y]);
    let is_near = |pixel: &&[u32; 2]| {
        [X, Y].iter().any(|&axis| (pixel[axis] as f32).min(size[axis] - 1.0 - pixel[axis] as f32) < margin)
    };
    let touches = [X, Y].iter().any(|&axis| {
        stroke.from[axis] as f32 <= margin / 4.0 || size[axis] - stroke.to[axis] as f32 <= margin / 4.0
    });
    let is_long = stroke.width().max(stroke.height()) > 3.0 * margin;
    (touches || is_long) && stroke.pixels.iter().filter(is_near).count() as f32 > 0.9 * stroke.area()
}

/// Not a speck, a dot or a dash.
fn has_a_digits_shape(patch: &Patch, ink: &Ink, size: [f32; 2]) -> bool {
    patch.height() >= (size[X].max(size[Y]) / 120.0).min(size[Y] / 4.0).max(5.0)
        && patch.height() > 2.8 * stroke_width(&patch.cropped(ink))
        && (patch.width() < 2.5 * patch.height() || patch.height() > 6.0 * stroke_width(&patch.cropped(ink)))
}

/// Joins each stroke to the nearest larger one that it belongs to, until none is left to join.
fn joined(mut patches: Vec<Patch>) -> Vec<Patch> {
    // On a page, the height of the writing tells two rows from the halves of a broken digit.
    let largest = patches.first().map_or(0.0, Patch::area);
    let heights: Vec<f32> =
        patches.iter().filter(|patch| patch.area() > largest / 6.0).map(Patch::height).collect();
    let usual = (heights.len() > PAGE + 1).then(|| median(heights));
    loop {
        let count = patches.len();
        let mut wholes: Vec<Patch> = Vec::new();
        for part in patches {
            let distances = wholes.iter_mut().filter_map(|whole| Some((reach(whole, &part, usual)?, whole)));
            match distances.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, whole)) => whole.absorb(part),
                None => wholes.push(part),
            }
        }
        if wholes.len() == count {
            return wholes;
        }
        patches = wholes;
    }
}

/// The distance between two patches, if they are parts of one digit.
fn reach(a: &Patch, b: &Patch, usual_height: Option<f32>) -> Option<f32> {
    let (tall, short) = if a.height() >= b.height() { (a, b) } else { (b, a) };
    let (width, height) = (a.joint_side(b, X), a.joint_side(b, Y));
    if a.gap(b, X).max(a.gap(b, Y)) > 0.3 * height {
        return None;
    }
    let overlap = -a.gap(b, X) / a.width().min(b.width());
    let is_flat = short.height() < 0.45 * tall.height() && short.width() > 1.3 * short.height();
    let is_speck = short.height().max(short.width()) < 0.2 * tall.height();
    let is_high = short.middle(Y) < tall.from[Y] as f32 + 0.3 * tall.height();
    let limit = if is_speck {
        0.06
    } else if is_flat {
        // The top of a 5, the bar of a 7 or the foot of a 1, but not a minus.
        if width < 2.0 * height && (is_high || overlap > 0.3) { 0.3 } else { 0.05 }
    } else if short.height() > 0.8 * height {
        // Side by side and both of full height: a 0 in two strokes, or two digits.
        if width < 0.9 * height && overlap > 0.2 { 0.04 } else { 0.0 }
    } else if usual_height.is_some_and(|usual| height > 1.5 * usual && short.height() > 0.6 * usual) {
        0.0
    } else if overlap > 0.5 {
        0.14
    } else if width > 1.15 * height {
        0.0
    } else if short.middle(Y) < tall.middle(Y) && !short.has_loop() {
        // The arm of a 4, or the flag of a 1.
        0.16
    } else {
        0.05
    };
    Some(a.distance(b)).filter(|&distance| distance < limit * height)
}

/// Cuts a patch that is too wide for one digit where its columns hold the least ink.
fn parted(patch: Patch, usual_height: Option<f32>) -> Vec<Found> {
    let aspect = patch.width() / patch.height();
    let is_several = match usual_height {
        Some(usual) => aspect > 1.3 && patch.width() > 1.3 * usual,
        None => aspect > 2.1,
    };
    if !is_several {
        return vec![Found { patch, doubtful: aspect > 1.15 }];
    }
    let mut columns = vec![0; patch.width() as usize];
    patch.pixels.iter().for_each(|pixel| columns[(pixel[X] - patch.from[X]) as usize] += 1);
    let count = ((aspect / 0.8).round() as usize).max(2);
    let each = columns.len() / count;
    let cut = |nth: usize| (nth * each - each / 3..=nth * each + each / 3).min_by_key(|&at| columns[at]);
    let cuts: Vec<u32> = (1..count).filter_map(cut).map(|at| patch.from[X] + at as u32).collect();
    let mut parts = vec![Vec::new(); count];
    patch.pixels.iter().for_each(|&pixel| parts[cuts.partition_point(|&cut| cut <= pixel[X])].push(pixel));
    let parts = parts.into_iter().filter(|pixels| !pixels.is_empty());
    parts.map(|pixels| Found { patch: Patch::new(pixels), doubtful: true }).collect()
}
