//! Random distortions: for each pixel of the output, the point of the original that it shows.

use cubecl::prelude::*;

use super::UNITS;
use crate::random;

/// The elastic field is drawn on a square lattice of this side, and interpolated between.
pub const LATTICE: usize = 5;

/// Lattice points a side, with the edge repeated once before and twice after for the cubic.
const BORDERED: usize = LATTICE + 3;

/// The largest distortions. Each image draws its own, uniformly within them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distortion {
    /// Radians.
    pub rotation: f32,
    /// The relative change of scale, drawn for each axis.
    pub zoom: f32,
    /// Pixels.
    pub shift: f32,
    /// The standard deviation, in pixels, by which the lattice's points move. 0 is purely affine.
    pub elastic: f32,
}

#[derive(CubeType)]
pub(super) struct Strength {
    pub key: u32,
    pub rotation: f32,
    pub zoom: f32,
    pub shift: f32,
    pub elastic: f32,
    /// Whether `elastic` may be above 0. The field is most of the kernel, and of the time to compile it.
    #[cube(comptime)]
    pub bends: bool,
}

/// One axis of a distortion: source = `by_row` · row + `by_col` · col + `offset`.
#[derive(CubeType)]
struct Axis {
    by_row: f32,
    by_col: f32,
    offset: f32,
    /// Lattice cells in a pixel.
    cells: f32,
}

#[derive(CubeType)]
pub(super) struct Distorter {
    y: Axis,
    x: Axis,
    /// Each lattice point's displacement, down and across.
    field: Shared<[Vector<f32, Const<2>>]>,
    #[cube(comptime)]
    elastic: bool,
}

#[cube]
impl Distorter {
    /// Draws the distortion of `sample`. Every unit of the cube must call it.
    pub fn new(strength: &Strength, sample: usize, unit: usize, height: usize, width: usize) -> Distorter {
        let key = random::draw(strength.key, sample as u32);
        let angle = strength.rotation * random::symmetric(key, 0u32);
        let zoom_y = 1.0f32 + strength.zoom * random::symmetric(key, 1u32);
        let zoom_x = 1.0f32 + strength.zoom * random::symmetric(key, 2u32);
        let (last_y, last_x) = (f32::cast_from(height - 1), f32::cast_from(width - 1));
        let (sin, cos) = (angle.sin(), angle.cos());
        let (shift_y, shift_x) =
            (strength.shift * random::symmetric(key, 3u32), strength.shift * random::symmetric(key, 4u32));
        let y = Axis::new(cos * zoom_y, sin * zoom_y, last_y, last_x, last_y, shift_y);
        let x = Axis::new(-sin * zoom_x, cos * zoom_x, last_y, last_x, last_x, shift_x);

        let mut field = Shared::new_slice(BORDERED * BORDERED);
        let elastic = comptime![strength.bends];
        if elastic {
            for at in range_stepped(unit, BORDERED * BORDERED, UNITS) {
                let point = inner(at / BORDERED) * LATTICE + inner(at % BORDERED);
                field[at] = normal_pair(key, 8 + 2 * point as u32) * Vector::new(strength.elastic);
            }
            sync_cube();
        }
        Distorter { y, x, field, elastic }
    }

    pub fn source(&self, row: usize, col: usize) -> (f32, f32) {
        let (row, col) = (f32::cast_from(row), f32::cast_from(col));
        let mut moved = Vector::<f32, Const<2>>::new(0.0f32);
        if comptime![self.elastic] {
            let (down, across) = (row * self.y.cells, col * self.x.cells);
            let corner = usize::cast_from(down) * BORDERED + usize::cast_from(across);
            let (by_row, by_col) =
                (cubic_weights(down - down.floor()), cubic_weights(across - across.floor()));
            #[unroll]
            for i in 0..4usize {
                #[unroll]
                for j in 0..4usize {
                    moved += self.field[corner + i * BORDERED + j] * Vector::new(by_row[i] * by_col[j]);
                }
            }
        }
        (self.y.at(row, col) + moved.extract(0usize), self.x.at(row, col) + moved.extract(1usize))
    }
}

#[cube]
impl Axis {
    /// The centre of the image goes to the centre of this axis, whose `last` pixel is given, plus `shift`.
    fn new(by_row: f32, by_col: f32, last_row: f32, last_col: f32, last: f32, shift: f32) -> Axis {
        let offset = 0.5f32 * (last - by_row * last_row - by_col * last_col) + shift;
        Axis { by_row, by_col, offset, cells: comptime![(LATTICE - 1) as f32] / last.max(1.0f32) }
    }

    fn at(&self, row: f32, col: f32) -> f32 {
        self.by_row * row + self.by_col * col + self.offset
    }
}

/// The lattice point that a bordered index stands for.
#[cube]
fn inner(bordered: usize) -> usize {
    bordered.clamp(1usize, LATTICE) - 1
}

/// Two standard normal numbers, by the Box-Muller transform.
#[cube]
fn normal_pair(key: u32, counter: u32) -> Vector<f32, Const<2>> {
    let radius = (-2.0f32 * (1.0f32 - random::uniform(key, counter)).ln()).max(0.0f32).sqrt();
    let angle = std::f32::consts::PI * random::symmetric(key, counter + 1);
    let mut pair = Vector::new(radius * angle.cos());
    pair.insert(1usize, radius * angle.sin());
    pair
}

/// Catmull-Rom weights of four neighbours, at `t` between the middle two.
#[cube]
fn cubic_weights(t: f32) -> Array<f32> {
    let mut weights = Array::new(4usize);
    weights[0] = ((1.0f32 - 0.5f32 * t) * t - 0.5f32) * t;
    weights[1] = (1.5f32 * t - 2.5f32) * t * t + 1.0f32;
    weights[2] = ((2.0f32 - 1.5f32 * t) * t + 0.5f32) * t;
    weights[3] = (0.5f32 * t - 0.5f32) * t * t;
    weights
}
