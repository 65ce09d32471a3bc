//! The shapes of glyphs: MNIST's digits, printed characters, and strokes that neither has.

use std::f32::consts::TAU;

use ab_glyph::{Font, FontRef};
use image::imageops::{self, FilterType};
use image::{GrayImage, Luma};
use mnist_gpu::internal::Dataset;
use mnist_gpu::internal::pictures::finder::Kind;

use crate::dice::Dice;

/// Shapes are traced on a grid with about so many points to a digit's height.
pub const DETAIL: f32 = 60.0;
/// Letters and signs, without those that many people write just like a digit.
const NO_DIGITS: &[u8] = b"AACEEFHKLMNNPRRTUVWXYBGaaacdeeefhhikmmnnprrttuvwxy+=#%&*?@:<>$";
/// These count as letters only in a printed word.
const LIKE_DIGITS: &[u8] = b"OSDQIZoooosssllgbqz";
pub const FONTS: [fn() -> &'static [u8]; 10] = [
    dejavu::sans::regular,
    dejavu::sans::bold,
    dejavu::sans::oblique,
    dejavu::sans::extra_light,
    dejavu::sans_condensed::regular,
    dejavu::sans_mono::regular,
    dejavu::serif::regular,
    dejavu::serif::bold,
    dejavu::serif::italic,
    dejavu::serif_condensed::regular,
];

pub type Point = [f32; 2];

/// A digit's top is at 0 and its foot at 1.
pub struct Shape {
    pub points: Vec<Point>,
    /// Whether the points fill the shape. Otherwise they are the path of a pen.
    pub is_filled: bool,
    pub class: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hand {
    /// MNIST's strokes as they are.
    Scanned,
    /// Their middle lines, for a pen to follow.
    Traced,
    Printed(usize),
}

impl Shape {
    /// Any digit, unless one is `wanted`.
    pub fn digit(wanted: Option<u32>, hand: Hand, mnist: &Dataset, dice: &mut Dice) -> Self {
        let mut sample = dice.below(mnist.len());
        while wanted.is_some_and(|wanted| mnist.labels[sample] != wanted) {
            sample = dice.below(mnist.len());
        }
        let class = mnist.labels[sample] as u8;
        match hand {
            Hand::Printed(font) => Self::printed((b'0' + class).into(), font, class, true),
            Hand::Traced if dice.chance(0.04) => {
                Self::printed((b'0' + class).into(), dice.pick(&[0, 3, 6]), class, false).bent(dice)
            }
            Hand::Traced
                if dice
                    .chance([0.35, 0.55, 0.05, 0.05, 0.25, 0.1, 0.05, 0.3, 0.03, 0.25][class as usize]) =>
            {
                Self::drawn(class, &school_form(class, dice)).bent(dice)
            }
            _ => Self::handwritten(mnist.image(sample), class, hand == Hand::Scanned, dice),
        }
    }

    pub fn other(hand: Hand, is_in_a_word: bool, dice: &mut Dice) -> Self {
        let (letter, class) = (dice.pick(NO_DIGITS).into(), Kind::Other as u8);
        match hand {
            Hand::Printed(font) if is_in_a_word && dice.chance(0.25) => {
                Self::printed(dice.pick(LIKE_DIGITS).into(), font, class, true)
            }
            Hand::Printed(font) => Self::printed(letter, font, class, true),
            _ if dice.chance(0.1) => {
                let scribble =
                    (0..7 + dice.below(8)).map(|_| [dice.between(0.0, 1.1), dice.between(0.0, 1.0)]);
                Self::drawn(class, &[rounded(scribble.collect())])
            }
            _ => Self::printed(letter, dice.pick(&[0, 2, 3, 3, 8]), class, false).bent(dice),
        }
    }

    pub fn mark(kind: Kind, hand: Hand, dice: &mut Dice) -> Self {
        let (tilt, level) =
            (dice.around_zero(0.2), if dice.chance(0.07) { 0.6 } else { dice.between(0.78, 1.06) });
        let path = match (kind, hand) {
            (Kind::Point, Hand::Printed(font)) => return Self::printed('.', font, kind as u8, true),
            (Kind::Minus, Hand::Printed(font)) => {
                return Self::printed(dice.pick(&['-', '−']), font, kind as u8, true);
            }
            (Kind::Point, _) if dice.chance(0.5) => vec![[0.0, level]; 2],
            (Kind::Point, _) => {
                (0..4).map(|_| [dice.around_zero(0.045), level + dice.around_zero(0.04)]).collect()
            }
            (Kind::Minus, _) => {
                let (length, level) = (dice.between(0.25, 0.8), dice.between(0.35, 0.8));
                vec![[0.0, level], [length, level + tilt * length]]
            }
            // A comma.
            _ => vec![[0.1, 0.88], [0.09, 1.05], [tilt / 3.0, dice.between(1.15, 1.3)]],
        };
        Self::drawn(kind as u8, &[path])
    }

    fn handwritten(sample: &[u8], class: u8, is_filled: bool, dice: &mut Dice) -> Self {
        let small = GrayImage::from_fn(28, 28, |x, y| Luma([sample[(y * 28 + x) as usize]]));
        let large = imageops::resize(&small, 84, 84, FilterType::CatmullRom);
        let mut points =
            traced(&large, dice.between(70.0, if is_filled { 190.0 } else { 130.0 }) as u8, is_filled);
        let top = points.iter().map(|point| point[1]).fold(f32::MAX, f32::min);
        points.iter_mut().for_each(|point| point[1] -= top);
        Self { points, is_filled, class }
    }

    fn printed(character: char, font: usize, class: u8, is_filled: bool) -> Self {
        let font = FontRef::try_from_slice(FONTS[font]()).expect("the fonts are whole");
        let glyph = font.glyph_id(character).with_scale_and_position(1.6 * DETAIL, (8.0, 1.25 * DETAIL));
        let outline = font.outline_glyph(glyph).expect("the fonts have these characters");
        let (mut image, corner) = (GrayImage::new(128, 110), outline.px_bounds().min);
        outline.draw(|x, y, ink| {
            let pixel = image.get_pixel_mut_checked(x + corner.x as u32, y + corner.y as u32);
            pixel.into_iter().for_each(|pixel| pixel[0] = (255.0 * ink) as u8);
        });
        let points = traced(&image, 110, is_filled).into_iter().map(|[x, y]| [x, y - 0.25]);
        Self { points: points.collect(), is_filled, class }
    }

    fn drawn(class: u8, paths: &[Vec<Point>]) -> Self {
        let segment = |ends: &[Point]| {
            let (from, to) = (ends[0], ends[1]);
            let steps = ((to[0] - from[0]).hypot(to[1] - from[1]) * DETAIL).ceil().max(1.0);
            (0..=steps as usize).map(move |step| {
                [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * step as f32 / steps)
            })
        };
        Self {
            points: paths.iter().flat_map(|path| path.windows(2).flat_map(segment)).collect(),
            is_filled: false,
            class,
        }
    }

    /// As an unsteady hand would copy it.
    fn bent(mut self, dice: &mut Dice) -> Self {
        let shakiness = dice.pick(&[0.0, 0.02, 0.045, 0.045]);
        for (moved, along) in [(0, 1), (1, 0), (0, 0), (1, 1)] {
            let (size, pace, phase) =
                (dice.between(0.0, shakiness), dice.between(2.0, 7.0), dice.between(0.0, TAU));
            self.points
                .iter_mut()
                .for_each(|point| point[moved] += size * (pace * point[along] + phase).sin());
        }
        self
    }
}

/// Digits as schools outside North America teach them, and as a mouse draws them. MNIST has few of those.
fn school_form(digit: u8, dice: &mut Dice) -> Vec<Vec<Point>> {
    let (flag, drop, bar) = (dice.between(0.1, 0.6), dice.between(0.12, 0.7), dice.between(0.45, 0.72));
    let (extra, rare) = (dice.chance(0.55), dice.chance(0.2));
    let (start, turn) = (dice.between(-0.6, 1.2), TAU * dice.between(0.76, 1.1));
    let mut path = |points: &[Point]| -> Vec<Point> {
        points.iter().map(|point| point.map(|at| at + dice.around_zero(0.04))).collect()
    };
    let paths = match digit {
        0 => {
            // The pen may stop short of where it began, or go past that.
            let place = |step: u8| (start - turn * f32::from(step) / 12.0).sin_cos();
            vec![Some(rounded(path(
                &(0..=12)
                    .map(place)
                    .map(|(sin, cos)| [bar * 0.65 * sin, 0.5 - 0.5 * cos])
                    .collect::<Vec<_>>(),
            )))]
        }
        1 if flag < 0.25 => vec![Some(path(&[[0.0, 0.0], [0.0, 1.0]]))],
        1 => {
            let mut stem = path(&[[0.75 - 1.2 * flag, drop.min(1.5 * flag)], [0.6, 0.0]]);
            stem.push([stem[1][0], 1.0]);
            vec![Some(stem), rare.then(|| path(&[[0.3, 1.0], [0.9, 1.0]]))]
        }
        2 => vec![Some(
            [
                rounded(path(&[[0.0, 0.25], [0.2, -0.05], [0.7, 0.05], [0.5, 0.55], [0.0, 1.0]])),
                path(&[[0.7, 1.0]]),
            ]
            .concat(),
        )],
        3 => vec![Some(
            [
                path(&[[0.0, 0.0], [0.6, 0.0]]),
                rounded(path(&[[0.2, 0.42], [0.7, 0.45], [0.6, 1.05], [0.0, 0.92]])),
            ]
            .concat(),
        )],
        4 if extra => vec![
            Some(path(&[[flag * 0.8, 0.0], [0.0, bar], [0.75, bar]])),
            Some(path(&[[0.52, drop * 0.55], [0.5, 1.0]])),
        ],
        4 => vec![Some(path(&[[0.5, 1.0], [0.52, 0.0], [0.0, bar], [0.75, bar]]))],
        5 => vec![Some(
            [
                path(&[[0.7, 0.0], [0.1, 0.0]]),
                rounded(path(&[[0.05, 0.45], [0.7, 0.35], [0.65, 1.05], [0.0, 0.92]])),
            ]
            .concat(),
        )],
        6 => vec![Some(rounded(path(&[
            [0.55, 0.0],
            [0.05, 0.25],
            [0.0, 1.05],
            [0.65, 1.0],
            [0.6, 0.4],
            [0.05, 0.65],
        ])))],
        7 => vec![
            Some(path(&[[0.0, if rare { 0.25 } else { 0.0 }], [0.0, 0.0], [0.65, 0.0], [flag * 0.8, 1.0]])),
            extra.then(|| path(&[[0.15, 0.52], [0.8, 0.5]])),
        ],
        8 => vec![Some(rounded(path(&[
            [0.55, 0.1],
            [0.2, -0.1],
            [-0.05, 0.3],
            [0.7, 0.7],
            [0.3, 1.15],
            [-0.1, 0.75],
            [0.58, 0.15],
        ])))],
        _ => {
            let tail: &[Point] = if extra {
                &[[0.62, 0.05], [0.62, 0.8], [0.35, 1.05], [0.0, 0.88]]
            } else {
                &[[0.6, 0.05], [0.55, 1.0]]
            };
            vec![Some(
                [
                    rounded(path(&[[0.6, 0.1], [0.2, -0.08], [-0.1, 0.3], [0.25, 0.6], [0.6, 0.25]])),
                    rounded(path(tail)),
                ]
                .concat(),
            )]
        }
    };
    paths.into_iter().flatten().collect()
}

/// Cuts the corners of a path three times over, as Chaikin does.
fn rounded(path: Vec<Point>) -> Vec<Point> {
    (0..3).fold(path, |path, _| {
        let along = |ends: &[Point], share: f32| {
            [0, 1].map(|axis| ends[0][axis] + share * (ends[1][axis] - ends[0][axis]))
        };
        let inner = path.windows(2).flat_map(|ends| [along(ends, 0.25), along(ends, 0.75)]);
        [path[0]].into_iter().chain(inner).chain([path[path.len() - 1]]).collect()
    })
}

/// The points brighter than a level, or only their middle lines, by Zhang and Suen's thinning.
fn traced(image: &GrayImage, level: u8, is_filled: bool) -> Vec<Point> {
    let pitch = image.width() as usize + 2;
    let lit = image.enumerate_pixels().filter(|pixel| pixel.2[0] > level);
    let mut places: Vec<usize> = lit.map(|(x, y, _)| (y as usize + 1) * pitch + x as usize + 1).collect();
    let mut is_on = vec![false; pitch * (image.height() as usize + 2)];
    places.iter().for_each(|&place| is_on[place] = true);
    for pass in [0, 4].into_iter().cycle().take(if is_filled { 0 } else { 20 }) {
        let stays = |&place: &usize| {
            let (above, below) = (place - pitch, place + pitch);
            let around = [above, above + 1, place + 1, below + 1, below, below - 1, place - 1, above - 1];
            let at = |nth: usize| is_on[around[(nth + pass) % 8]];
            let is_simple = (0..8).filter(|&nth| !at(nth) && at(nth + 1)).count() == 1;
            !is_simple
                || !(3..=6).contains(&(0..8).filter(|&nth| at(nth)).count())
                || at(2) && at(4) && (at(0) || at(6))
        };
        let worn: Vec<usize>;
        (places, worn) = places.into_iter().partition(stays);
        worn.into_iter().for_each(|place| is_on[place] = false);
    }
    places
        .into_iter()
        .map(|place| [(place % pitch) as f32 / DETAIL, (place / pitch) as f32 / DETAIL])
        .collect()
}
