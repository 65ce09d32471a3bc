//! What the finder is shown: a piece of ink in its surroundings, as two square panels side by side.
//!
//! The left panel is filled by the piece, and the right one shows the writing around it. In both, the piece
//! is bright, other ink is dim, and erased lines and whatever lies outside the picture are dimmer still.

use image::{GrayImage, Luma};
use imageproc::definitions::Image;
use imageproc::integral_image::integral_image;

use super::ink::Ink;
use super::strokes::{Patch, X, Y};

pub const PANEL: usize = 24;
/// The height and the width of a window.
pub const WINDOW: [usize; 2] = [PANEL, 2 * PANEL];
/// The piece is drawn from about this many of its pixels at most.
const DRAWN_PIXELS: usize = 6000;
const OWN_BRIGHTNESS: f32 = 0.65;
const OUTSIDE_BRIGHTNESS: f32 = 0.1;
const ERASED_STRENGTH: u8 = 6;

pub type Window = Vec<u8>;

pub struct Scene {
    /// The ink of each pixel, where 255 is the pen's.
    ink: GrayImage,
    sums: Image<Luma<u32>>,
    /// The height of the writing, or 0 while that is unknown.
    pub usual_height: f32,
}

/// A square of the picture, cut into the pixels of a panel.
struct View {
    corner: [f32; 2],
    cell: f32,
}

impl Scene {
    pub fn new(ink: &Ink, pen: f32) -> Self {
        let (blank, mut shown) =
            (ink.blank(pen), GrayImage::new(ink.contrast.width(), ink.contrast.height()));
        for (shown, contrast) in shown.iter_mut().zip(ink.contrast.iter()) {
            *shown = ((contrast - blank) / (pen - blank) * 255.0) as u8;
        }
        Self { sums: integral_image(&shown), ink: shown, usual_height: 0.0 }
    }

    /// Dims whatever has been erased from the ink since the scene was made.
    pub fn after_erasing(mut self, ink: &Ink, usual_height: f32) -> Self {
        let erased = self.ink.iter_mut().zip(ink.contrast.iter()).filter(|(_, left)| **left == 0.0);
        erased.for_each(|(shown, _)| *shown /= ERASED_STRENGTH);
        Self { sums: integral_image(&self.ink), ink: self.ink, usual_height }
    }

    /// The ink of a pixel, from 0 to 1.
    pub fn ink_at(&self, [x, y]: [u32; 2]) -> f32 {
        f32::from(self.ink[(x, y)][0]) / 255.0
    }

    /// Shows these patches as one piece.
    pub fn window(&self, parts: &[&Patch]) -> Window {
        let from = [X, Y].map(|axis| parts.iter().map(|part| part.from[axis]).min().unwrap_or(0) as f32);
        let to = [X, Y].map(|axis| parts.iter().map(|part| part.to[axis]).max().unwrap_or(0) as f32);
        let side = (to[X] - from[X]).max(to[Y] - from[Y]).max(4.0);
        let wide = (3.0 * side).max((2.5 * self.usual_height).min(40.0 * side));
        let [near, far] = [1.25 * side, wide].map(|side| {
            let corner = [X, Y].map(|axis| (from[axis] + to[axis] - side) / 2.0);
            self.panel(parts, &View { corner, cell: side / PANEL as f32 })
        });
        near.chunks(PANEL).zip(far.chunks(PANEL)).flat_map(|(near, far)| [near, far].concat()).collect()
    }

    /// The square root of a cell's share of ink keeps a hairline visible.
    fn panel(&self, parts: &[&Patch], view: &View) -> Vec<u8> {
        let edge = |axis: usize, nth: usize| view.corner[axis] + nth as f32 * view.cell;
        let sums: Vec<f64> = (0..=PANEL)
            .flat_map(|row| (0..=PANEL).map(move |column| self.sum_up_to(edge(X, column), edge(Y, row))))
            .collect();
        let sides = [self.ink.width() as f32, self.ink.height() as f32];
        let shade = |(at, own): (usize, f32)| {
            let (cell, first) = ([at % PANEL, at / PANEL], at + at / PANEL);
            let all = sums[first + PANEL + 2] - sums[first + PANEL + 1] - sums[first + 1] + sums[first];
            let share = |ink: f32| (ink / (255.0 * view.cell * view.cell)).clamp(0.0, 1.0).sqrt();
            let is_outside =
                |&axis: &usize| !(0.0..sides[axis]).contains(&(edge(axis, cell[axis]) + view.cell / 2.0));
            let ground = if [X, Y].iter().any(is_outside) { OUTSIDE_BRIGHTNESS } else { 0.0 };
            let ink = OWN_BRIGHTNESS * share(own) + (1.0 - OWN_BRIGHTNESS) * share(all as f32);
            (255.0 * ink.max(ground)) as u8
        };
        self.own_ink(parts, view).into_iter().enumerate().map(shade).collect()
    }

    /// The ink of these patches in each cell.
    fn own_ink(&self, parts: &[&Patch], view: &View) -> Vec<f32> {
        let step = parts.iter().map(|part| part.pixels.len()).sum::<usize>() / DRAWN_PIXELS + 1;
        let mut cells = vec![0.0; PANEL * PANEL];
        for pixel in parts.iter().flat_map(|part| part.pixels.iter().step_by(step)) {
            // The cells that the pixel overlaps along an axis, and by how much.
            let overlaps = |axis: usize| {
                let start = pixel[axis] as f32 - view.corner[axis];
                let cells = (start / view.cell) as usize..PANEL.min(((start + 1.0) / view.cell) as usize + 1);
                cells.map(move |nth| {
                    (nth, (start + 1.0).min((nth + 1) as f32 * view.cell) - start.max(nth as f32 * view.cell))
                })
            };
            let ink = f32::from(self.ink[(pixel[X], pixel[Y])][0]) * step as f32;
            for (row, height) in overlaps(Y) {
                overlaps(X).for_each(|(column, width)| cells[row * PANEL + column] += ink * width * height);
            }
        }
        cells
    }

    /// The ink to the left of and above a point, which may lie within a pixel or outside the picture.
    fn sum_up_to(&self, x: f32, y: f32) -> f64 {
        let split = |at: f32, side: u32| {
            let whole = (at as u32).min(side - 1);
            (whole, f64::from((at - whole as f32).clamp(0.0, 1.0)))
        };
        let ((x, right), (y, down)) = (split(x, self.ink.width()), split(y, self.ink.height()));
        let row = |y: u32| {
            f64::from(self.sums[(x, y)][0]) * (1.0 - right) + f64::from(self.sums[(x + 1, y)][0]) * right
        };
        row(y) * (1.0 - down) + row(y + 1) * down
    }
}

/// The window of the same piece, were the picture turned a quarter clockwise.
pub fn turned(window: &Window) -> Window {
    let source = |at: usize| {
        let (row, panel, column) = (at / WINDOW[1], at % WINDOW[1] / PANEL, at % PANEL);
        window[(PANEL - 1 - column) * WINDOW[1] + panel * PANEL + row]
    };
    (0..window.len()).map(source).collect()
}
