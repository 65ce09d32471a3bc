//! Composes a page whose every pixel is known: rows of glyphs, lines, specks, and then a photo of it.

use std::collections::HashMap;
use std::f32::consts::TAU;

use image::{GrayImage, ImageBuffer, Luma, Rgb, RgbImage};
use imageproc::filter::gaussian_blur_f32;
use mnist_gpu::internal::Dataset;
use mnist_gpu::internal::pictures::finder::Kind;

use crate::dice::Dice;
use crate::shapes::{DETAIL, FONTS, Hand, Point, Shape};

/// What owns a pixel, besides the glyphs, which count from 1.
pub const PAPER: u8 = 0;
pub const BACKGROUND: u8 = 254;
pub const SHARED: u8 = 255;

pub struct Page {
    ink: ImageBuffer<Luma<f32>, Vec<f32>>,
    pub owners: GrayImage,
    /// The class of each glyph. It is `None` where the edge of the page leaves that in doubt.
    pub classes: Vec<Option<u8>>,
    /// The most that a photo of it is blurred, in pixels. A drawing with hard edges has 0.
    blur: f32,
}

/// A glyph in the page's pixels.
struct Placed {
    points: Vec<Point>,
    radius: f32,
    class: u8,
}

impl Placed {
    /// The shift to the right at which this glyph just touches the one on its left.
    fn shift_to_touch(&self, left: &Self) -> Option<f32> {
        let reach = self.radius + left.radius;
        let mut ends = HashMap::new();
        for &[x, y] in &left.points {
            let end = ends.entry((y / reach) as i32).or_insert(x);
            *end = x.max(*end);
        }
        self.points
            .iter()
            .filter_map(|&[x, y]| Some(ends.get(&((y / reach) as i32))? + reach - x))
            .reduce(f32::max)
    }
}

/// How the whole page is written.
#[derive(Clone, Copy)]
struct Writer {
    hand: Hand,
    height: f32,
    pen: f32,
    slant: f32,
    stretch: f32,
    slope: f32,
    /// How much sizes and places vary.
    unsteadiness: f32,
    /// The side of the boxes, if each glyph is written in one.
    cell: Option<f32>,
}

impl Page {
    pub fn compose(mnist: &Dataset, dice: &mut Dice) -> Self {
        let hand = match dice.below(14) {
            0..=1 => Hand::Printed(dice.below(FONTS.len())),
            2..=5 => Hand::Scanned,
            _ => Hand::Traced,
        };
        let (rows, longest) = dice.pick(&[
            (1, 1),
            (1, 1),
            (1, 1),
            (1, 2),
            (1, 4),
            (1, 6),
            (1, 9),
            (2, 2),
            (2, 5),
            (3, 4),
            (3, 7),
            (5, 6),
        ]);
        // Only large writing can be drawn with a hairline, and much of that would take long.
        let is_large = rows * longest <= 4 && dice.chance(0.2);
        let height = if is_large { dice.scale(70.0, 220.0) } else { dice.scale(12.0, 80.0) };
        let is_printed = matches!(hand, Hand::Printed(_));
        let is_steady = dice.chance(0.15);
        let writer = Writer {
            hand,
            height,
            pen: (height * if is_large { dice.scale(0.004, 0.04) } else { dice.scale(0.025, 0.23) }).max(1.0),
            slant: if is_printed || is_steady { 0.0 } else { dice.between(-0.15, 0.3) },
            stretch: dice.scale(0.7, 1.25),
            slope: if is_steady { 0.0 } else { dice.around_zero(0.12) * dice.between(0.0, 1.0) },
            unsteadiness: if is_printed {
                0.0
            } else if is_steady {
                0.02
            } else {
                dice.between(0.03, 0.22)
            },
            cell: dice.chance(0.1).then(|| height * dice.between(1.15, 2.2)),
        };
        let pitch = writer.cell.unwrap_or(height * dice.between(1.05, 2.2));
        let is_uneven = rows > 1 && writer.cell.is_none() && dice.chance(0.2);
        let written: Vec<Vec<Placed>> = (0..rows)
            .map(|row| writer.shrunk(is_uneven, dice).row(longest, row as f32 * pitch, mnist, dice))
            .collect();

        // A crop of the middle row shows bits of its neighbours.
        let shown = if rows == 3 && dice.chance(0.5) { &written[1..2] } else { &written[..] };
        let extent = |axis: usize| span(shown.iter().flatten().flat_map(|glyph| &glyph.points), axis);
        let is_sparse = height < 40.0 && dice.chance(if writer.cell.is_some() { 0.6 } else { 0.12 });
        let widest_margin =
            height * if is_sparse { 8.0 } else { dice.pick(&[0.05, 0.15, 0.3, 0.5, 0.8, 1.5]) };
        let [(left, width), (top, tall)] = [0, 1].map(|axis| {
            let [before, after] = [(); 2].map(|()| dice.between(0.0, widest_margin) + writer.pen / 2.0);
            (
                extent(axis)[0] - before,
                (extent(axis)[1] - extent(axis)[0] + before + after).clamp(8.0, 900.0) as u32,
            )
        });
        let mut page = Self {
            ink: ImageBuffer::new(width, tall),
            owners: GrayImage::new(width, tall),
            classes: Vec::new(),
            blur: if dice.chance(if is_large { 0.4 } else { 0.08 }) {
                0.0
            } else {
                (writer.pen / 4.0).clamp(1.1, 2.5)
            },
        };
        let (fading, breaking) =
            (dice.between(0.0, 0.7) * dice.between(0.0, 1.0), dice.pick(&[0.0, 0.0, 0.0, 0.1, 0.4]));
        for mut glyph in written.into_iter().flatten() {
            glyph.points.iter_mut().for_each(|point| *point = [point[0] - left, point[1] - top]);
            page.write(glyph, fading, breaking, height, dice);
        }
        if writer.cell.is_some() || dice.chance(0.45) {
            page.rule(&writer, [-left, height - top], pitch, dice);
        }
        page.soil(&writer, mnist, dice);
        page
    }

    fn write(&mut self, mut glyph: Placed, fading: f32, breaking: f32, height: f32, dice: &mut Dice) {
        let size = [self.ink.width() as f32, self.ink.height() as f32];
        let inside =
            glyph.points.iter().filter(|point| (0..2).all(|axis| (-1.0..=size[axis]).contains(&point[axis])));
        let visible = inside.count() as f32 / glyph.points.len() as f32;
        while glyph.points.len() > 50 && dice.chance(breaking) {
            let (middle, reach) =
                (dice.pick(&glyph.points), glyph.radius + height * dice.between(0.03, 0.08));
            glyph.points.retain(|point| (point[0] - middle[0]).hypot(point[1] - middle[1]) > reach);
        }
        self.classes.push((visible > 0.8).then_some(glyph.class));
        let owner = if visible < 0.55 { BACKGROUND } else { self.classes.len() as u8 };
        let (pace, phase) = ([(); 2].map(|()| dice.around_zero(7.0) / height), dice.between(0.0, TAU));
        let darkness = dice.between(0.8, 1.0);
        for point in glyph.points {
            let lightness = fading * (0.5 + 0.5 * (pace[0] * point[0] + pace[1] * point[1] + phase).sin());
            self.dab(point, glyph.radius * (1.0 - 0.4 * lightness), darkness * (1.0 - lightness), owner);
        }
    }

    /// Ruled lines, a grid, a box or the edge of a scan. `origin` is where the first baseline begins.
    fn rule(&mut self, writer: &Writer, origin: Point, row_pitch: f32, dice: &mut Dice) {
        let size = [self.ink.width() as f32, self.ink.height() as f32];
        let darkness = dice.scale(0.15, 1.1).min(1.0);
        let radius = (writer.pen * dice.scale(0.12, 0.6)).min(0.05 * writer.height).max(0.5);
        let (slope, gaps) = (writer.slope + dice.around_zero(0.02), dice.pick(&[0.0, 0.0, 0.0, 0.3, 0.9]));
        let pitch = writer.cell.unwrap_or(if dice.chance(0.5) {
            row_pitch
        } else {
            writer.height * dice.scale(0.5, 2.5)
        });
        let first = match writer.cell {
            Some(cell) => origin[1] + (cell - writer.height) / 2.0 - slope * origin[0],
            None if dice.chance(0.6) => origin[1] + writer.height * dice.between(-0.1, 0.2),
            None => dice.between(0.0, pitch),
        };
        let every = |first: f32, side: f32| {
            (-1..=(side / pitch) as i32 + 1).map(move |nth| first.rem_euclid(pitch) + nth as f32 * pitch)
        };
        let first_upright = origin[0] + slope * size[1] / 2.0;
        let mut lines: Vec<(usize, f32)> = Vec::new();
        let style = if writer.cell.is_some() { 0 } else { dice.below(10) };
        match style {
            0..=5 => lines.extend(every(first, size[1]).map(|at| (0, at))),
            6 => lines.push((0, first)),
            _ => {
                for (axis, is_far) in [(0, false), (0, true), (1, false), (1, true)] {
                    let inset = writer.height * dice.between(-0.02, 0.2);
                    lines.extend(
                        dice.chance(0.6)
                            .then_some((axis, if is_far { size[1 - axis] - inset } else { inset })),
                    );
                }
            }
        }
        match style {
            0..=2 => lines.extend(every(first_upright, size[0]).map(|at| (1, at))),
            3 => lines.push((1, dice.between(0.0, size[0]))),
            _ => {}
        }
        let radius = if style == 9 { radius * dice.between(1.0, 4.0) } else { radius };
        // A form has one row of boxes.
        let boxes = writer.cell.filter(|_| dice.chance(0.5)).map(|cell| [first - cell, first]);
        let sides = boxes.map(|_| [0.0, (4 + dice.below(8)) as f32].map(|nth| first_upright + nth * pitch));
        lines.retain(|&(axis, at)| {
            [boxes, sides][axis].is_none_or(|[from, to]| (from - 1.0..to + 1.0).contains(&at))
        });
        for (axis, at) in lines {
            let (pace, phase, bend) =
                (dice.scale(0.03, 1.0), dice.between(0.0, TAU), dice.around_zero(0.012 * writer.height));
            let is_partial = style >= 6 && axis == 0 && dice.chance(0.3);
            // An upright line that is as thick as the pen is a 1, unless it lies on the edge or between boxes.
            let is_like_a_one =
                axis == 1 && writer.cell.is_none() && (radius..size[0] - radius).contains(&at);
            let radius = if is_like_a_one { radius.min(0.25 * writer.pen).max(0.5) } else { radius };
            let [from, to] =
                [0.0, 1.0].map(|end| size[axis] * if is_partial { end + dice.around_zero(0.2) } else { end });
            let [from, to] = [sides, boxes][axis]
                .map_or([from, to], |ends| ends.map(|end| end + [-slope, slope][axis] * at));
            for along in (from as i32..=to as i32).map(|along| along as f32) {
                let across =
                    at + along * [slope, -slope][axis] + bend * (along / writer.height + phase).sin();
                let strength = 1.0 - gaps * (0.5 + 0.5 * (pace * along + phase).sin());
                self.dab([[along, across], [across, along]][axis], radius, darkness * strength, BACKGROUND);
            }
        }
    }

    /// Specks, blots at the edge, and writing that shows through from the back.
    fn soil(&mut self, writer: &Writer, mnist: &Dataset, dice: &mut Dice) {
        let size = [self.ink.width() as f32, self.ink.height() as f32];
        for _ in 0..dice.pick(&[0, 0, 0, 0, 1, 2, 4, 12]) {
            let (place, radius) =
                (size.map(|side| dice.between(0.0, side)), (writer.pen * dice.scale(0.12, 0.55)).max(0.6));
            let (darkness, step) = (dice.scale(0.2, 0.9), [(); 2].map(|()| dice.around_zero(0.5)));
            for along in 0..dice.pick(&[1, 1, 2, 4, 12]) {
                self.dab(
                    [0, 1].map(|axis| place[axis] + step[axis] * along as f32),
                    radius,
                    darkness,
                    BACKGROUND,
                );
            }
        }
        if dice.chance(0.08) {
            let (axis, radius, darkness) =
                (dice.below(2), writer.height * dice.scale(0.04, 0.2), dice.scale(0.3, 1.0));
            let mut place = size.map(|side| dice.between(0.0, side));
            place[axis] = dice.pick(&[0.0, size[axis]]);
            for _ in 0..dice.below(40) {
                self.dab(place, radius * dice.between(0.5, 1.0), darkness, BACKGROUND);
                place[1 - axis] += radius / 2.0;
            }
        }
        if dice.chance(0.06) {
            let darkness = dice.between(0.1, 0.28);
            for glyph in writer.row(5, dice.between(-writer.height, size[1]), mnist, dice) {
                glyph
                    .points
                    .iter()
                    .for_each(|&[x, y]| self.dab([size[0] - x, y], glyph.radius + 0.5, darkness, BACKGROUND));
            }
        }
    }

    fn dab(&mut self, [x, y]: Point, radius: f32, darkness: f32, owner: u8) {
        let reach = |at: f32, side: u32| (at - radius - 0.5) as u32..side.min((at + radius + 1.5) as u32);
        for row in reach(y, self.ink.height()) {
            for column in reach(x, self.ink.width()) {
                let distance = ((column as f32 - x).powi(2) + (row as f32 - y).powi(2)).sqrt();
                let cover = (radius + 0.5 - distance).clamp(0.0, 1.0);
                let cover = if self.blur == 0.0 { (cover + 0.05).round() } else { cover };
                let (ink, known) = (&mut self.ink[(column, row)][0], &mut self.owners[(column, row)][0]);
                // A faint line takes nothing from a dark stroke.
                if cover > 0.25 && *known != owner && cover * darkness > 0.5 * *ink {
                    *known = if *known == PAPER { owner } else { SHARED };
                }
                *ink = ink.max(cover * darkness);
            }
        }
    }

    pub fn photographed(&self, dice: &mut Dice) -> RgbImage {
        let ink = if self.blur > 0.0 && dice.chance(0.65) {
            gaussian_blur_f32(&self.ink, dice.between(0.4, self.blur))
        } else {
            self.ink.clone()
        };
        let (paper, contrast) = (dice.between(150.0, 255.0), dice.between(0.35, 1.0));
        let noise = dice.pick(&[0.0, 1.0, 3.0, 8.0]) * contrast;
        RgbImage::from_fn(ink.width(), ink.height(), |x, y| {
            let grain = dice.around_zero(noise) + dice.around_zero(noise);
            Rgb([(paper * (1.0 - contrast * ink[(x, y)][0]) + grain) as u8; 3])
        })
    }
}

impl Writer {
    /// On an uneven page, some rows are written much smaller.
    fn shrunk(self, is_uneven: bool, dice: &mut Dice) -> Self {
        let share =
            if is_uneven && dice.chance(0.5) { dice.scale(0.2, 0.8).max(10.0 / self.height) } else { 1.0 };
        Self { height: self.height * share, pen: self.pen * share.powf(0.8), ..self }
    }

    fn row(&self, longest: usize, top: f32, mnist: &Dataset, dice: &mut Dice) -> Vec<Placed> {
        let (count, letters) =
            (longest - dice.below(longest.div_ceil(2)), dice.pick(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.2, 1.0]));
        let is_decimal = self.cell.is_none() && dice.chance(0.4);
        // Numbers such as 1000 and 111 are commoner than chance makes them.
        let repeated = dice.chance(0.2).then(|| dice.pick(&[0, 0, 0, 0, 1, 1, 4, 7]));
        let leading = (repeated.is_some() && dice.chance(0.4)).then_some(1);
        let point = if dice.chance(0.08) { 0 } else { 1 + dice.below(count.max(2) - 1) };
        let mut shapes: Vec<Shape> =
            Vec::from_iter(dice.chance(0.15).then(|| Shape::mark(Kind::Minus, self.hand, dice)));
        for place in 0..count {
            if is_decimal && place == point {
                let kind = if dice.chance(0.1) { Kind::Other } else { Kind::Point };
                shapes.push(Shape::mark(kind, self.hand, dice));
            } else if place > 0 && dice.chance(0.015) {
                shapes.push(Shape::mark(Kind::Minus, self.hand, dice));
            }
            shapes.push(match dice.chance(letters) {
                true => Shape::other(self.hand, letters == 1.0 && count > 3, dice),
                false => Shape::digit(if place == 0 { leading } else { repeated }, self.hand, mnist, dice),
            });
        }

        let spacing = dice.pick(&[-0.1, 0.0, 0.08, 0.15, 0.25, 0.4, 0.6]);
        let touching = if dice.chance(if repeated == Some(0) { 0.6 } else { 0.3 }) { 0.75 } else { 0.0 };
        let zero_size =
            if dice.chance(0.3) && self.unsteadiness > 0.0 { dice.between(0.55, 0.85) } else { 1.0 };
        let (mut right, mut was_mark) = (dice.between(0.0, self.height), true);
        let mut row: Vec<Placed> = Vec::new();
        for shape in shapes {
            let is_mark = [Kind::Point as u8, Kind::Minus as u8].contains(&shape.class);
            let size = if shape.class == 0 { zero_size } else { 1.0 };
            let mut glyph = self.sized(shape, size, dice);
            let [from, to] = span(&glyph.points, 0);
            let level = top
                + self.slope * self.cell.map_or(right, |cell| cell * row.len() as f32)
                + self.height * dice.around_zero(if is_mark { 0.0 } else { 0.7 * self.unsteadiness });
            glyph.points.iter_mut().for_each(|point| point[1] += level);

            let gap = self.height
                * (spacing
                    + dice.around_zero(0.03 + 0.6 * self.unsteadiness)
                    + if dice.chance(0.07) { 0.9 } else { 0.0 });
            let least = if is_mark || was_mark {
                dice.between(-0.04, 0.2) * self.height
            } else {
                -0.35 * (to - from)
            };
            let neighbour = row.last().filter(|_| !is_mark && !was_mark && dice.chance(touching));
            let shift = match (self.cell, neighbour.and_then(|neighbour| glyph.shift_to_touch(neighbour))) {
                (Some(cell), _) => {
                    cell * (row.len() as f32 + 0.5 + dice.around_zero(0.12)) - (from + to) / 2.0
                }
                (None, Some(shift)) => {
                    shift
                        - self.height
                            * dice.pick(&[0.02, 0.05, 0.05, 0.1, 0.15, 0.45])
                            * dice.between(0.0, 1.0)
                }
                (None, None) => right + gap.max(least) + glyph.radius - from,
            };
            glyph.points.iter_mut().for_each(|point| point[0] += shift);
            (right, was_mark) = (right.max(to + shift + glyph.radius), is_mark);
            row.push(glyph);
        }
        row
    }

    fn sized(&self, Shape { points, is_filled, class }: Shape, size: f32, dice: &mut Dice) -> Placed {
        let size = size * (1.0 + dice.around_zero(self.unsteadiness));
        let (slant, stretch) = (
            self.slant + dice.around_zero(self.unsteadiness),
            self.stretch + dice.around_zero(self.unsteadiness),
        );
        let (tilt, anchor) = (self.slope + dice.around_zero(self.unsteadiness / 2.0), dice.between(0.3, 1.0));
        let place = |[x, y]: Point| {
            [(x * stretch - slant * y) * size, anchor + (y - anchor + tilt * (x - 0.5)) * size]
                .map(|at| at * self.height)
        };
        let pen = if self.hand == Hand::Scanned { self.height * dice.between(0.07, 0.16) } else { self.pen };
        let weight =
            if class == Kind::Point as u8 { dice.between(0.95, 1.7) } else { dice.between(0.9, 1.1) };
        let radius = if is_filled { 0.75 * self.height / DETAIL } else { weight * pen / 2.0 };
        let points = if is_filled { points } else { linked(&points, (self.height / 45.0) as usize) };
        Placed { points: points.into_iter().map(place).collect(), radius: radius.max(0.5), class }
    }
}

/// Adds so many points between each two that are neighbours, lest a fine pen draw only dots.
fn linked(points: &[Point], between: usize) -> Vec<Point> {
    let mut all = points.to_vec();
    for (nth, from) in points.iter().enumerate().filter(|_| between > 0) {
        let is_neighbour =
            |to: &&Point| (to[0] - from[0]).powi(2) + (to[1] - from[1]).powi(2) < (1.7 / DETAIL).powi(2);
        for to in points[..nth].iter().filter(is_neighbour) {
            let shares = (1..=between).map(|step| step as f32 / (between + 1) as f32);
            all.extend(shares.map(|share| [0, 1].map(|axis| from[axis] + share * (to[axis] - from[axis]))));
        }
    }
    all
}

/// The least and the greatest of the points' places along an axis.
fn span<'a>(points: impl IntoIterator<Item = &'a Point>, axis: usize) -> [f32; 2] {
    let span = points
        .into_iter()
        .fold([f32::MAX, f32::MIN], |[low, high], point| [low.min(point[axis]), high.max(point[axis])]);
    if span[0] <= span[1] { span } else { [0.0; 2] }
}
