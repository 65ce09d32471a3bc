//! The confusion matrix as a grid of shaded cells.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Canvas, Drawn, PALETTE, TEXT, WIDTH, fitted, width_of};
use crate::scoring::Confusion;

const LEGEND: &str = "blue: right; orange: wrong, darker for more";

#[derive(Clone, Debug)]
pub struct Grid {
    names: Vec<String>,
    /// [true][predicted].
    counts: Vec<Vec<usize>>,
}

impl Grid {
    /// Beyond this many classes, only those that are confused most are shown.
    pub const MOST_CLASSES: usize = 64;

    pub fn new(names: &[String], confusion: &Confusion) -> Self {
        let shown = confusion.most_missed(Self::MOST_CLASSES);
        let row = |&class: &usize| shown.iter().map(|&other| confusion.count(class, other)).collect();
        Self {
            names: shown.iter().map(|&class| names[class].clone()).collect(),
            counts: shown.iter().map(row).collect(),
        }
    }

    pub fn classes(&self) -> usize {
        self.names.len()
    }

    /// The side of a cell, the size of a name, and the room for names to the left and below.
    fn measures(&self) -> (i32, i32, i32, i32) {
        let cell = (460 / self.names.len() as i32).clamp(15, 70);
        let text = TEXT.min(cell - 2);
        let names = self.names.iter().map(|name| width_of(name, text) + 2).max().unwrap_or(0).min(110);
        (cell, text, names, if names > cell + 2 { names } else { text })
    }

    pub(super) fn size(&self) -> (i32, i32) {
        let (cell, _, names, below) = self.measures();
        let side = cell * self.names.len() as i32;
        ((names + side + 60).max(WIDTH), side + below + 70)
    }

    pub(super) fn draw<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Drawn {
        let ((cell, text, names, below), (width, _)) = (self.measures(), self.size());
        let side = cell * self.names.len() as i32;
        let left = (width - side + names + 30) / 2;
        let off_diagonal = self
            .counts
            .iter()
            .enumerate()
            .flat_map(|(row, counts)| counts.iter().enumerate().filter(move |(col, _)| *col != row));
        let worst = off_diagonal.map(|(_, &count)| count).max().unwrap_or(0).max(1);
        let turned = |size| canvas.font(size).transform(FontTransform::Rotate270);

        for (counts, row) in self.counts.iter().zip(0..) {
            let (name, middle) = (fitted(&self.names[row as usize], text, names), row * cell + cell / 2);
            canvas.write(&name, (left - 6, middle), HPos::Right, &canvas.font(text))?;
            if below > text {
                canvas.write(&name, (left + middle, side + 6), HPos::Right, &turned(text))?;
            } else {
                canvas.write(
                    &name,
                    (left + middle, side + 4 + text / 2),
                    HPos::Center,
                    &canvas.font(text),
                )?;
            }
            for (&count, col) in counts.iter().zip(0..).filter(|(count, _)| **count > 0) {
                let (colour, most) =
                    if row == col { (PALETTE[0], counts.iter().sum()) } else { (PALETTE[1], worst) };
                let depth = 0.1 + 0.5 * (count as f64 / most as f64).sqrt();
                let shade = |channel: u8| (255.0 - depth * f64::from(255 - channel)) as u8;
                let corner = (left + col * cell, row * cell);
                canvas.fill(
                    corner,
                    (corner.0 + cell - 1, corner.1 + cell - 1),
                    RGBColor(shade(colour.0), shade(colour.1), shade(colour.2)),
                )?;
                if width_of(&count.to_string(), text - 2) < cell {
                    canvas.write(
                        &count.to_string(),
                        (corner.0 + cell / 2, middle),
                        HPos::Center,
                        &canvas.font(text - 2),
                    )?;
                }
            }
        }
        canvas.write("true class", (left - names - 22, side / 2), HPos::Center, &turned(TEXT))?;
        canvas.write(
            "predicted class",
            (left + side / 2, side + below + 24),
            HPos::Center,
            &canvas.font(TEXT),
        )?;
        canvas.write(LEGEND, (width / 2, side + below + 52), HPos::Center, &canvas.font(15))
    }
}
