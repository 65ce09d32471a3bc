//! `eval --robustness`: the accuracy on test images that are distorted in one way at a time.

use std::f64::consts::TAU;

use mnist_gpu_kernels::random::host::{draw, uniform};
use rayon::prelude::*;
use serde::{Serialize, Serializer};

use super::scores::Scored;
use crate::data::Dataset;
use crate::document::chart::{Chart, Lines, MOST_SERIES, Series};
use crate::document::{Block, Table, accuracy};
use crate::engine::Predictor;
use crate::scoring::predict::classify;
use crate::{Error, Result};

const NOISE_KEY: u32 = 0x0153;

#[derive(Clone, Copy, PartialEq)]
enum Distortion {
    Rotation,
    Shift,
    Scale,
    Noise,
    Thickness,
}

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    distortion: Distortion,
    amount: f64,
    accuracy: f64,
}

impl Serialize for Distortion {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Distortion {
    const ALL: [Self; 5] = [Self::Rotation, Self::Shift, Self::Scale, Self::Noise, Self::Thickness];

    fn name(self) -> &'static str {
        match self {
            Self::Rotation => "rotation",
            Self::Shift => "shift",
            Self::Scale => "scale",
            Self::Noise => "noise",
            Self::Thickness => "thickness",
        }
    }

    /// What an amount means, and the amounts that are tried.
    fn amounts(self) -> (&'static str, &'static [f64]) {
        match self {
            Self::Rotation => ("degrees anticlockwise", &[-45.0, -30.0, -15.0, 0.0, 15.0, 30.0, 45.0]),
            Self::Shift => ("pixels to the right", &[-6.0, -4.0, -2.0, 0.0, 2.0, 4.0, 6.0]),
            Self::Scale => ("times the size", &[0.5, 0.625, 0.75, 1.0, 1.25, 1.5]),
            Self::Noise => ("standard deviation (white is 1)", &[0.0, 0.1, 0.2, 0.3, 0.4, 0.5]),
            Self::Thickness => ("pixels of stroke width added", &[-2.0, -1.0, 0.0, 1.0, 2.0, 3.0]),
        }
    }

    /// The grey level of the distorted image at a pixel.
    fn pixel(self, amount: f64, image: &Image, x: f64, y: f64) -> f64 {
        let [centre_x, centre_y] = [image.width, image.height].map(|side| (side - 1) as f64 / 2.0);
        let (right, down) = (x - centre_x, y - centre_y);
        match self {
            Self::Rotation => {
                let (sin, cos) = amount.to_radians().sin_cos();
                image.interpolated(centre_x + cos * right - sin * down, centre_y + sin * right + cos * down)
            }
            Self::Shift => image.at(x - amount, y),
            Self::Scale => image.interpolated(centre_x + right / amount, centre_y + down / amount),
            Self::Noise => {
                // The Box-Muller transform gives a standard normal number.
                let counter = 2 * (y as u32 * image.width as u32 + x as u32);
                let radius = (-2.0 * (1.0 - uniform(image.key, counter)).ln()).sqrt();
                image.at(x, y) + 255.0 * amount * radius * (TAU * uniform(image.key, counter + 1)).cos()
            }
            Self::Thickness => {
                let side = amount.abs() as i32 + 1;
                let offsets = (0..side).map(move |step| f64::from(step - side / 2));
                let window =
                    offsets.clone().flat_map(|dy| offsets.clone().map(move |dx| image.at(x + dx, y + dy)));
                window.reduce(if amount > 0.0 { f64::max } else { f64::min }).unwrap_or(0.0)
            }
        }
    }

    fn apply(self, amount: f64, set: &Dataset) -> Dataset {
        let [height, width] = set.size;
        let mut pixels = vec![0; set.pixels.len()];
        pixels.par_chunks_mut(height * width).enumerate().for_each(|(sample, distorted)| {
            let image =
                Image { greys: set.image(sample), width, height, key: draw(NOISE_KEY, sample as u32) };
            for (y, row) in distorted.chunks_mut(width).enumerate() {
                for (x, grey) in row.iter_mut().enumerate() {
                    *grey = (self.pixel(amount, &image, x as f64, y as f64) + 0.5) as u8;
                }
            }
        });
        Dataset { pixels: pixels.into(), ..set.clone() }
    }
}

struct Image<'a> {
    greys: &'a [u8],
    width: usize,
    height: usize,
    /// The key of this image's noise.
    key: u32,
}

impl Image<'_> {
    /// The pixels of the edge continue beyond it.
    fn at(&self, x: f64, y: f64) -> f64 {
        self.greys[(y as usize).min(self.height - 1) * self.width + (x as usize).min(self.width - 1)].into()
    }

    fn interpolated(&self, x: f64, y: f64) -> f64 {
        let [x, y] = [x.max(0.0), y.max(0.0)];
        let [right, down] = [x, y].map(|at| at - (at as usize) as f64);
        let row = |y: f64| self.at(x, y) * (1.0 - right) + self.at(x + 1.0, y) * right;
        row(y) * (1.0 - down) + row(y + 1.0) * down
    }
}

pub fn measure(predictor: &dyn Predictor, set: &Dataset) -> Result<Vec<Point>> {
    if set.size[0] == 1 {
        return Err(Error::usage(
            "--robustness needs images, and this data is rows of numbers with no known shape",
        )
        .fix("Give it as an IDX, npy or npz array of [samples, height, width]."));
    }
    let mut points = Vec::new();
    for distortion in Distortion::ALL {
        for &amount in distortion.amounts().1 {
            let answers = classify(predictor, set.classes.len(), &distortion.apply(amount, set), false)?;
            let right = answers
                .iter()
                .zip(set.labels.iter())
                .filter(|(answer, label)| answer.class == **label as usize);
            points.push(Point { distortion, amount, accuracy: right.count() as f64 / set.len() as f64 });
        }
    }
    Ok(points)
}

/// A chart for each distortion with a line for each model, and the same figures as a table.
pub fn blocks(all: &[Scored]) -> Vec<Block> {
    let chart = |distortion: Distortion| {
        let line = |scored: &Scored| {
            let points = scored.robustness.iter().filter(|point| point.distortion == distortion);
            Series::new(scored.name(), points.map(|point| (point.amount, 100.0 * point.accuracy)).collect())
        };
        let (unit, amounts) = distortion.amounts();
        let x_ticks = amounts.iter().map(|&amount| (amount, amount.to_string())).collect();
        let series = all.iter().take(MOST_SERIES).map(line).collect();
        Chart::lines(
            format!("Accuracy against {}", distortion.name()),
            Lines { series, x_ticks, ..Lines::of_accuracy(unit) },
        )
    };
    let row = |(index, point): (usize, &Point)| {
        let accuracies =
            all.iter().map(|scored| accuracy(scored.robustness[index].accuracy, scored.set.samples.len()));
        [point.distortion.name().into(), point.amount.to_string(), point.distortion.amounts().0.into()]
            .into_iter()
            .chain(accuracies)
            .collect()
    };
    let header =
        ["distortion", "amount", "unit"].map(String::from).into_iter().chain(all.iter().map(Scored::name));
    let mut blocks = vec![
        Block::Heading("Robustness".into()),
        Block::Charts("robustness", Distortion::ALL.map(chart).into()),
        Block::Table(Table::new(header, all[0].robustness.iter().enumerate().map(row))),
    ];
    if all.len() > MOST_SERIES {
        blocks.insert(
            1,
            Block::Text(format!("The charts have the first {MOST_SERIES} models, and the table has all.")),
        );
    }
    blocks
}
