//! The distortions of `batch::gather`, on the host.

use std::f64::consts::PI;

use super::random::{draw, symmetric, uniform};
use crate::batch::{Distortion, LATTICE, Recipe};

/// The network's input for `image`, which is sample number `sample`.
pub fn input(recipe: &Recipe, sample: usize, image: &[u8], size: [usize; 2]) -> Vec<f64> {
    let greys = match recipe.distortion {
        Some((key, distortion)) => distorted(draw(key, sample as u32), distortion, image, size),
        None => image.iter().map(|&grey| f64::from(grey)).collect(),
    };
    greys.into_iter().map(|grey| (grey / 255.0 - f64::from(recipe.mean)) / f64::from(recipe.std)).collect()
}

fn distorted(key: u32, distortion: Distortion, image: &[u8], [height, width]: [usize; 2]) -> Vec<f64> {
    let drawn = |limit: f32, counter| f64::from(limit) * symmetric(key, counter);
    let (sin, cos) = drawn(distortion.rotation, 0).sin_cos();
    let zoom = [1.0 + drawn(distortion.zoom, 1), 1.0 + drawn(distortion.zoom, 2)];
    let shift = [drawn(distortion.shift, 3), drawn(distortion.shift, 4)];
    let centre = [height, width].map(|side| (side - 1) as f64 / 2.0);
    let field = (distortion.elastic > 0.0).then(|| lattice(key, f64::from(distortion.elastic)));
    let grey = |y: f64, x: f64| {
        let inside = y >= 0.0 && x >= 0.0 && y < height as f64 && x < width as f64;
        if inside { f64::from(image[y as usize * width + x as usize]) } else { 0.0 }
    };
    let pixel = |row: usize, col: usize| {
        let (down, across) = (row as f64 - centre[0], col as f64 - centre[1]);
        let moved =
            field.as_ref().map_or([0.0; 2], |field| displacement(field, cell(row, height), cell(col, width)));
        let y = zoom[0] * (cos * down + sin * across) + centre[0] + shift[0] + moved[0];
        let x = zoom[1] * (cos * across - sin * down) + centre[1] + shift[1] + moved[1];
        let (top, left) = (y.floor(), x.floor());
        let line = |y: f64| grey(y, left) * (left + 1.0 - x) + grey(y, left + 1.0) * (x - left);
        line(top) * (top + 1.0 - y) + line(top + 1.0) * (y - top)
    };
    (0..height).flat_map(|row| (0..width).map(move |col| pixel(row, col))).collect()
}

fn cell(pixel: usize, side: usize) -> f64 {
    (pixel * (LATTICE - 1)) as f64 / (side - 1).max(1) as f64
}

fn lattice(key: u32, deviation: f64) -> Vec<[f64; 2]> {
    let point = |index: u32| {
        let radius = deviation * (-2.0 * (1.0 - uniform(key, 8 + 2 * index)).ln()).sqrt();
        let (sin, cos) = (PI * symmetric(key, 9 + 2 * index)).sin_cos();
        [radius * cos, radius * sin]
    };
    (0..(LATTICE * LATTICE) as u32).map(point).collect()
}

/// Convolves the lattice with the Catmull-Rom kernel, repeating its edge.
fn displacement(field: &[[f64; 2]], down: f64, across: f64) -> [f64; 2] {
    let taps = |at: f64| {
        [-1.0, 0.0, 1.0, 2.0].map(|offset| {
            let point = at.floor() + offset;
            let d = (at - point).abs();
            let weight = if d < 1.0 {
                1.5 * d.powi(3) - 2.5 * d * d + 1.0
            } else {
                -0.5 * d.powi(3) + 2.5 * d * d - 4.0 * d + 2.0
            };
            ((point.max(0.0) as usize).min(LATTICE - 1), weight)
        })
    };
    let (rows, cols) = (taps(down), taps(across));
    [0, 1].map(|axis| {
        rows.iter()
            .flat_map(|&(i, u)| cols.iter().map(move |&(j, v)| u * v * field[i * LATTICE + j][axis]))
            .sum()
    })
}
