//! Proposes every long, nearly straight stroke as a ruled line, and erases those that the judge takes for one.
//! Strokes that cross a line or run along it are kept.

use image::{GrayImage, Luma};
use imageproc::distance_transform::Norm;
use imageproc::morphology::dilate;
use rayon::prelude::*;

use super::filters::{above, quantile};
use super::finder::{Judge, Kind, Verdict};
use super::ink::Ink;
use super::scene::Scene;
use super::strokes::{Patch, X, Y, connected};

/// A line may step aside once in this many pixels, which allows a slant of 11°, and bends.
const STRAIGHTNESS: usize = 5;
/// The largest so many are judged along each axis.
const MOST_PROPOSALS: usize = 500;
/// A pixel that is this many times as dark as a line belongs to the writing.
const DARKER: f32 = 2.5;

/// A long, nearly straight stroke.
struct Proposal {
    axis: usize,
    path: Patch,
    /// The path without the places where other strokes meet it.
    bare: Patch,
    verdict: Verdict,
}

/// Erases the lines, and gives their pixels.
pub fn erase(ink: &mut Ink, pen: f32, scene: &Scene, judge: &dyn Judge) -> Vec<[u32; 2]> {
    // Printed lines are often faint, and must be seen whole.
    let mask = above(&ink.contrast, (ink.blank(pen) + ink.faint(pen)) / 2.0);
    let along = |axis: usize| {
        let (paths, mask, ink) = (connected(&on_long_paths(&mask, axis)), &mask, &*ink);
        paths.into_par_iter().take(MOST_PROPOSALS).map(move |path| {
            let bare = bare(&path, axis, mask, ink);
            Proposal { axis, verdict: judge.judge(scene, &[&bare]), path, bare }
        })
    };
    let (mut lines, others): (Vec<_>, Vec<_>) =
        [X, Y].into_par_iter().flat_map(along).partition(|proposal| proposal.verdict.is_a_line());
    if lines.is_empty() {
        return Vec::new();
    }
    spare_digits(&mut lines, &mask, scene, judge);

    // A pixel gets one bit for each axis along which a line passes it. Where two lines cross, neither is bare.
    let mut gone = GrayImage::new(mask.width(), mask.height());
    let mark = |gone: &mut GrayImage, Proposal { axis, path, bare, .. }: &Proposal| {
        let contrast = |&[x, y]: &[u32; 2]| ink.contrast[(x, y)][0];
        let darkest = DARKER * quantile(bare.pixels.iter().map(contrast), 0.75);
        for (patch, bits) in [(bare, 3), (path, 1 << axis)] {
            patch
                .pixels
                .iter()
                .filter(|pixel| contrast(pixel) <= darkest)
                .for_each(|&[x, y]| gone[(x, y)][0] |= bits);
        }
    };
    lines.iter().for_each(|line| mark(&mut gone, line));
    let sides: Vec<_> = others.iter().filter(|other| is_side_of_a_box(other, &gone)).collect();
    sides.into_iter().for_each(|side| mark(&mut gone, side));
    gone.iter_mut().for_each(|gone| *gone = u8::from(*gone == 3));
    let erased: Vec<[u32; 2]> =
        gone.enumerate_pixels().filter(|pixel| pixel.2[0] > 0).map(|(x, y, _)| [x, y]).collect();
    // The soft edges of a line go with it.
    let near = dilate(&gone, Norm::LInf, 2);
    for (((contrast, gone), near), mask) in
        ink.contrast.iter_mut().zip(gone.iter()).zip(near.iter()).zip(mask.iter())
    {
        if *gone > 0 || *near > 0 && *mask == 0 {
            *contrast = 0.0;
        }
    }
    erased
}

/// Where the judge wavers between a line and a 1, a stroke that runs from one line to another is a line.
fn is_side_of_a_box(Proposal { axis, path, verdict, .. }: &Proposal, lines: &GrayImage) -> bool {
    let ends_on_a_line = |end: u32| {
        let is_at_the_end = |pixel: &&[u32; 2]| 20.0 * pixel[*axis].abs_diff(end) as f32 <= path.side(*axis);
        path.pixels.iter().filter(is_at_the_end).any(|&[x, y]| lines[(x, y)][0] > 0)
    };
    verdict.of(Kind::Background) > 0.15 && ends_on_a_line(path.from[*axis]) && ends_on_a_line(path.to[*axis])
}

/// A straight stretch of a thin stroke can look just like a line. So it stays if it is only a stretch of a
/// connected stroke that is a digit as a whole.
fn spare_digits(lines: &mut Vec<Proposal>, mask: &GrayImage, scene: &Scene, judge: &dyn Judge) {
    for stroke in connected(mask).iter().take(MOST_PROPOSALS) {
        let is_stretch = |Proposal { axis, path, .. }: &Proposal| {
            let [x, y] = path.pixels[0];
            path.side(*axis) < 0.9 * stroke.side(*axis)
                && stroke.pixels.binary_search_by_key(&[y, x], |&[x, y]| [y, x]).is_ok()
        };
        if lines.iter().any(is_stretch) && judge.judge(scene, &[stroke]).digit() > 0.5 {
            lines.retain(|line| !is_stretch(line));
        }
    }
}

/// The place of a pixel that lies so far along an axis, and so far across it.
fn place(axis: usize, along: u32, across: u32) -> (u32, u32) {
    if axis == X { (along, across) } else { (across, along) }
}

/// The pixels that lie on long, nearly straight paths through the mask along an axis.
/// This is a path opening (Talbot and Appleton, 2007).
fn on_long_paths(mask: &GrayImage, axis: usize) -> GrayImage {
    let (length, breadth) = place(axis, mask.width(), mask.height());
    let shortest = (0.04 * length.max(breadth) as f32).min(0.6 * length as f32).max(16.0) as u16;
    // Cuts across the paths, one after the other, with a blank pixel at each end.
    let pitch = breadth as usize + 2;
    let index = |x: u32, y: u32| {
        let (along, across) = place(axis, x, y);
        along as usize * pitch + across as usize + 1
    };
    let mut is_ink = vec![false; length as usize * pitch];
    mask.enumerate_pixels().filter(|pixel| pixel.2[0] > 0).for_each(|(x, y, _)| is_ink[index(x, y)] = true);
    let forwards = path_lengths(&is_ink, pitch, 0..length as usize);
    let backwards = path_lengths(&is_ink, pitch, (0..length as usize).rev());
    GrayImage::from_fn(mask.width(), mask.height(), |x, y| {
        Luma([u8::from(mask[(x, y)][0] > 0 && forwards[index(x, y)] + backwards[index(x, y)] > shortest)])
    })
}

/// For each pixel, the longest path through ink that ends there, taking the cuts in this order.
fn path_lengths(is_ink: &[bool], pitch: usize, order: impl Iterator<Item = usize>) -> Vec<u16> {
    let mut lengths = vec![0; is_ink.len()];
    let mut before = vec![0; pitch];
    for (turn, cut) in order.enumerate() {
        let aside = usize::from(turn % STRAIGHTNESS == 0);
        for at in (1..pitch - 1).filter(|at| is_ink[cut * pitch + at]) {
            lengths[cut * pitch + at] = 1 + before[at - aside].max(before[at]).max(before[at + aside]);
        }
        before.copy_from_slice(&lengths[cut * pitch..][..pitch]);
    }
    lengths
}

/// The ink of a path, but for the places where a cut across it holds more ink than the line's own.
fn bare(path: &Patch, axis: usize, mask: &GrayImage, ink: &Ink) -> Patch {
    let mut pixels: Vec<[u32; 2]> = path.pixels.iter().map(|pixel| [pixel[axis], pixel[1 - axis]]).collect();
    pixels.sort_unstable();
    let cuts: Vec<&[[u32; 2]]> = pixels.chunk_by(|a, b| a[0] == b[0] && a[1] + 1 == b[1]).collect();
    let widened = |cut: &&[[u32; 2]]| {
        let ([along, first], last, reach) = (cut[0], cut[cut.len() - 1][1], 2 * cut.len() + 4);
        let is_ink = |across: &u32| {
            let (x, y) = place(axis, along, *across);
            mask.get_pixel_checked(x, y).is_some_and(|pixel| pixel[0] > 0)
        };
        let from = (0..first).rev().take(reach).take_while(is_ink).last().unwrap_or(first);
        let to = (last + 1..).take(reach).take_while(is_ink).last().unwrap_or(last);
        let places = (from..=to).map(move |across| place(axis, along, across));
        (places.clone().map(|place| ink.contrast[place][0]).sum::<f32>(), places)
    };
    let cuts: Vec<_> = cuts.iter().map(widened).collect();
    let usual = quantile(cuts.iter().map(|cut| cut.0), 0.4);
    Patch::new(
        cuts.into_iter().filter(|cut| cut.0 <= 1.8 * usual).flat_map(|cut| cut.1).map(Into::into).collect(),
    )
}
