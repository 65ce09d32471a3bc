//! Finds the sheet on a desk, or the picture within a frame, and lays it flat.

use std::collections::BTreeMap;

use image::imageops;
use image::{GrayImage, Luma, Rgb, RgbImage};
use imageproc::contrast::{ThresholdType, otsu_level, threshold};
use imageproc::distance_transform::Norm;
use imageproc::drawing::draw_polygon_mut;
use imageproc::geometric_transformations::{Border, Interpolation, Projection, warp_into};
use imageproc::geometry::{contour_area, convex_hull};
use imageproc::morphology::{erode, open};
use imageproc::point::Point;

use super::filters::median;
use super::strokes::{X, Y, connected};

/// The sheet is looked for in a copy of this size, in which strokes and grain hardly show.
const SMALL_SIDE: u32 = 240;
/// The paper's colour is judged in squares of this side, in that copy.
const CELL: u32 = 20;
/// The least step in brightness between a sheet and what it lies on.
const LEAST_STEP: f32 = 22.0;

pub struct Sheet {
    pub image: RgbImage,
    /// White on the paper, short of its edge.
    pub paper: GrayImage,
    pub to_picture: Projection,
}

/// The largest region of one brightness that is solid, straight-edged and unlike its surroundings.
pub fn find(picture: &RgbImage) -> Option<Sheet> {
    let shrink = (picture.width().max(picture.height()) as f32 / SMALL_SIDE as f32).max(1.0);
    let [width, height] = [picture.width(), picture.height()].map(|side| (side as f32 / shrink) as u32);
    if width.min(height) < 16 {
        return None;
    }
    let small = imageops::thumbnail(picture, width, height);
    // Paper has no colour, so its weakest channel is still bright, where wood's is not.
    let grey =
        GrayImage::from_fn(width, height, |x, y| Luma([small[(x, y)].0.into_iter().min().unwrap_or(0)]));
    let level = otsu_level(&grey);
    let (outline, mask) = [ThresholdType::Binary, ThresholdType::BinaryInverted]
        .into_iter()
        .find_map(|side| region(&grey, &open(&threshold(&grey, level, side), Norm::LInf, 1)))?;

    let corners = match corners(&outline) {
        corners if contour_area(&corners) > 0.95 * contour_area(&outline) && !is_cut_off(&corners, &grey) => {
            corners
        }
        _ => [(0, 0), (width, 0), (width, height), (0, height)].map(|(x, y)| Point::new(x as i32, y as i32)),
    };
    let corners = corners.map(|corner| (corner.x as f32 * shrink, corner.y as f32 * shrink));
    let length = |a: usize, b: usize| (corners[a].0 - corners[b].0).hypot(corners[a].1 - corners[b].1);
    let (wide, tall) = (length(0, 1).max(length(3, 2)), length(0, 3).max(length(1, 2)));
    let flatten =
        Projection::from_control_points(corners, [(0.0, 0.0), (wide, 0.0), (wide, tall), (0.0, tall)])?;

    let (mut image, mut paper) =
        (RgbImage::new(wide as u32, tall as u32), GrayImage::new(wide as u32, tall as u32));
    warp_into(picture, flatten, Interpolation::Bilinear, Border::Replicate, &mut image);
    let (inner, enlarge) = (erode(&mask, Norm::LInf, 2), flatten * Projection::scale(shrink, shrink));
    warp_into(&inner, enlarge, Interpolation::Nearest, Border::Replicate, &mut paper);
    let mut blank = image.clone();
    warp_into(&blank_paper(&small, &inner), enlarge, Interpolation::Bilinear, Border::Replicate, &mut blank);
    for ((pixel, blank), _) in
        image.pixels_mut().zip(blank.pixels()).zip(paper.iter()).filter(|(_, on)| **on == 0)
    {
        *pixel = *blank;
    }
    Some(Sheet { image, paper, to_picture: flatten.invert() })
}

/// The paper's colour without the ink, carried on beyond its edge. One colour for all would leave a
/// step where the light is uneven, which reads as ink.
fn blank_paper(small: &RgbImage, paper: &GrayImage) -> RgbImage {
    let mut cells: BTreeMap<[u32; 2], Vec<Rgb<u8>>> = BTreeMap::new();
    for (x, y, &pixel) in small.enumerate_pixels().filter(|&(x, y, _)| paper[(x, y)][0] > 0) {
        cells.entry([x / CELL, y / CELL]).or_default().push(pixel);
    }
    let colour = |pixels: &Vec<Rgb<u8>>| {
        Rgb([0, 1, 2].map(|channel| median(pixels.iter().map(|pixel| f32::from(pixel[channel]))) as u8))
    };
    let coarse = RgbImage::from_fn(small.width().div_ceil(CELL), small.height().div_ceil(CELL), |x, y| {
        let nearest = cells.iter().min_by_key(|(at, _)| at[X].abs_diff(x).pow(2) + at[Y].abs_diff(y).pow(2));
        nearest.map_or(Rgb([255; 3]), |(_, pixels)| colour(pixels))
    });
    imageops::resize(&coarse, coarse.width() * CELL, coarse.height() * CELL, imageops::Triangle)
}

/// The outline and the mask of the largest part of `candidates`, if it can be a sheet.
fn region(grey: &GrayImage, candidates: &GrayImage) -> Option<(Vec<Point<i32>>, GrayImage)> {
    let part =
        connected(candidates).into_iter().next().filter(|part| part.area() > 0.08 * grey.len() as f32)?;
    // Only the ends of a row can be corners.
    let rows = part.pixels.chunk_by(|a, b| a[Y] == b[Y]);
    let ends = rows.flat_map(|row| row.iter().step_by((row.len() - 1).max(1)));
    let outline = convex_hull(ends.map(|&[x, y]| Point::new(x as i32, y as i32)).collect::<Vec<_>>());
    if outline.len() < 4 {
        return None;
    }
    let mut mask = GrayImage::new(grey.width(), grey.height());
    draw_polygon_mut(&mut mask, &outline, Luma([255]));
    let greys = |mask: &GrayImage, inside: bool| -> Vec<f32> {
        grey.iter()
            .zip(mask.iter())
            .filter(|(_, on)| (**on > 0) == inside)
            .map(|(&grey, _)| grey.into())
            .collect()
    };
    let (inside, outside) = (greys(&mask, true), greys(&mask, false));
    let is_solid = part.area() > 0.6 * inside.len() as f32 && outside.len() * 30 > grey.len();
    let is_straight = contour_area(&corners(&outline)) > 0.85 * contour_area(&outline);
    if !(is_solid && is_straight) {
        return None;
    }
    // Paper goes out to its outline all round, where a bold digit has bays.
    let (edge, inner) = (erode(&mask, Norm::LInf, 1), erode(&mask, Norm::LInf, 2));
    let along_edge =
        || candidates.iter().zip(edge.iter().zip(inner.iter())).filter(|(_, (edge, inner))| edge > inner);
    let has_bays = along_edge().filter(|(on, _)| **on == 0).count() * 6 > along_edge().count();
    // A desk reaches the picture's edge, where a bold digit beside some blank paper does not.
    let is_border = |x: u32, y: u32| x.min(y) == 0 || x + 1 == grey.width() || y + 1 == grey.height();
    let border = grey.enumerate_pixels().filter(|&(x, y, _)| is_border(x, y) && mask[(x, y)][0] == 0);
    let (paper, desk) = (median(inside), median(border.map(|(.., grey)| grey[0].into())));

    // The edge of a sheet is a sharp step all along, where light fades gradually.
    let (core, rim) = (erode(&mask, Norm::LInf, 3), imageproc::morphology::dilate(&mask, Norm::LInf, 3));
    let band = |outer: &GrayImage, inner: &GrayImage| -> Vec<f32> {
        let within =
            grey.iter().zip(outer.iter().zip(inner.iter())).filter(|(_, (outer, inner))| outer > inner);
        within.map(|(&grey, _)| grey.into()).collect()
    };
    let (just_inside, just_outside) = (band(&mask, &core), band(&rim, &mask));
    let edge_share = just_outside.len() as f32 / (6.0 * (part.width() + part.height()));
    let is_step =
        (median(just_inside) - median(just_outside)).abs() > LEAST_STEP.max(0.5 * (paper - desk).abs());
    // A shadow across the page has a sharp edge too, but is not as dark, and does not lie all round.
    let is_shadow = edge_share < 0.45 && desk > 0.45 * paper && paper > 0.45 * desk;
    let is_distinct = (paper - desk).abs() > LEAST_STEP;
    (!has_bays && is_step && is_distinct && !is_shadow).then_some((outline, mask))
}

/// The four points of a convex outline that keep most of its area, clockwise from the top left.
fn corners(outline: &[Point<i32>]) -> [Point<i32>; 4] {
    let mut points = outline.to_vec();
    while points.len() > 4 {
        let count = points.len();
        let loss = |&at: &usize| contour_area(&[count - 1, 0, 1].map(|step| points[(at + step) % count]));
        let least = (0..count).min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(0);
        points.remove(least);
    }
    let mut corners = [0, 1, 2, 3].map(|at| points[at]);
    // The top edge is the one that points most nearly to the right.
    let rightness = |&at: &usize| {
        let edge = corners[(at + 1) % 4] - corners[at];
        f64::from(edge.x) / f64::from(edge.x).hypot(edge.y.into())
    };
    let first = (0..4).max_by(|a, b| rightness(a).total_cmp(&rightness(b))).unwrap_or(0);
    corners.rotate_left(first);
    corners
}

/// Whether a corner is the picture's doing, and not the sheet's.
fn is_cut_off(corners: &[Point<i32>], picture: &GrayImage) -> bool {
    let inside = |at: i32, side: u32| (1..side as i32 - 1).contains(&at);
    corners.iter().any(|corner| !inside(corner.x, picture.width()) || !inside(corner.y, picture.height()))
}
