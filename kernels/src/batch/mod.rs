//! Builds batches on the device: shuffle, unpack, distort and normalise, one cube a sample.
//!
//! The data set stays in memory as packed bytes. One launch prepares the batches of many steps,
//! so a step pays for no launch of its own here.

mod distortion;
mod order;
mod recipe;

use cubecl::prelude::*;

pub use distortion::{Distortion, LATTICE};
pub use order::Window;
pub use recipe::{Recipe, Recipes};

use crate::error::{Result, expect_at_least, expect_eq};
use crate::gpu::units;
use crate::narrow::narrow;
use crate::{Buffer, Element, Gpu, Matrix, Quad};
use distortion::Distorter;
use order::Order;
use recipe::{Chosen, RecipeList};

/// The label of a row that only pads a batch.
pub const NO_LABEL: u32 = u32::MAX;

/// Each of them works out the sample's place in the shuffle, so more would repeat more.
const UNITS: usize = 32;

/// Labelled greyscale images on the device, in pieces that each fit one buffer.
#[derive(Clone)]
pub struct Samples {
    pieces: Vec<Buffer>,
    piece_len: usize,
    labels: Buffer,
    count: usize,
    height: usize,
    width: usize,
}

impl Samples {
    pub fn upload(gpu: &Gpu, pixels: &[u8], labels: &[u32], [height, width]: [usize; 2]) -> Result<Self> {
        let size = height * width;
        expect_at_least("pixels", 1, size * labels.len())?;
        expect_eq("pixels", size * labels.len(), pixels.len())?;
        // Each piece costs every gather a launch, so they are as few as they can be.
        let piece_len = ((gpu.capabilities.max_buffer_bytes as usize - 4) / size).max(1);
        let pieces = pixels.chunks(piece_len * size).map(|piece| gpu.upload_bytes(Element::U32, piece));
        Ok(Self {
            pieces: pieces.collect::<Result<_>>()?,
            piece_len,
            labels: gpu.upload_words(labels)?,
            count: labels.len(),
            height,
            width,
        })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

#[derive(CubeLaunch, CubeType)]
struct Piece {
    words: Box<[u32]>,
    labels: Box<[u32]>,
    first: usize,
    len: usize,
    height: usize,
    width: usize,
}

#[cube]
impl Piece {
    fn byte(&self, at: usize) -> f32 {
        f32::cast_from((self.words[at / 4] >> (at as u32 % 4 * 8)) & 255)
    }

    /// Black outside the image.
    fn pixel(&self, image: usize, y: i32, x: i32) -> f32 {
        let inside = (y as u32 as usize) < self.height && (x as u32 as usize) < self.width;
        let at = select(inside, y * self.width as i32 + x, 0i32) as usize;
        select(inside, self.byte(image + at), 0.0f32)
    }

    fn bilinear(&self, image: usize, y: f32, x: f32) -> f32 {
        let (top, left) = (i32::cast_from(y.floor()), i32::cast_from(x.floor()));
        let (down, right) = (y - y.floor(), x - x.floor());
        let above =
            self.pixel(image, top, left) * (1.0f32 - right) + self.pixel(image, top, left + 1) * right;
        let below = self.pixel(image, top + 1, left) * (1.0f32 - right)
            + self.pixel(image, top + 1, left + 1) * right;
        above * (1.0f32 - down) + below * down
    }
}

#[derive(CubeLaunch, CubeType)]
struct Inputs<E: Float> {
    values: Box<[Quad<E>]>,
    labels: Box<[u32]>,
    /// Quads in a row.
    quads: usize,
}

/// The common case needs no arithmetic on positions, and one load for four pixels.
#[cube]
fn write_whole_words<E: Float>(
    piece: &Piece,
    image: usize,
    unit: usize,
    recipe: &Chosen,
    inputs: &mut Inputs<E>,
) {
    for quad in range_stepped(unit, inputs.quads, UNITS) {
        let mut values = Quad::new(0.0f32);
        if quad * 4 < piece.height * piece.width {
            let word = piece.words[image / 4 + quad];
            #[unroll]
            for lane in 0..4usize {
                values.insert(
                    lane,
                    recipe.normalise(f32::cast_from((word >> comptime![8 * lane as u32]) & 255)),
                );
            }
        }
        inputs.values[CUBE_POS * inputs.quads + quad] = narrow::<E, Const<4>>(values);
    }
}

#[cube]
fn write_sample<E: Float>(
    piece: &Piece,
    sample: usize,
    unit: usize,
    recipe: &Chosen,
    inputs: &mut Inputs<E>,
) {
    let size = piece.height * piece.width;
    let image = (sample - piece.first) * size;
    if !recipe.distorts && size.is_multiple_of(4) {
        write_whole_words::<E>(piece, image, unit, recipe, inputs);
    } else {
        let distorter = Distorter::new(&recipe.strength, sample, unit, piece.height, piece.width);
        for quad in range_stepped(unit, inputs.quads, UNITS) {
            let mut values = Quad::new(0.0f32);
            #[unroll]
            for lane in 0..4usize {
                let at = quad * 4 + lane;
                if at < size {
                    let mut grey = piece.byte(image + at);
                    if recipe.distorts {
                        let (y, x) = distorter.source(at / piece.width, at % piece.width);
                        grey = piece.bilinear(image, y, x);
                    }
                    values.insert(lane, recipe.normalise(grey));
                }
            }
            inputs.values[CUBE_POS * inputs.quads + quad] = narrow::<E, Const<4>>(values);
        }
    }
    if unit == 0 {
        inputs.labels[CUBE_POS] = piece.labels[sample];
    }
}

#[cube(launch_unchecked)]
fn gather_kernel<E: Float>(
    piece: Piece,
    order: Order,
    recipes: RecipeList,
    mut inputs: Inputs<E>,
    #[define(E)] _element: StorageType,
) {
    // Read once, up here: CubeCL can emit invalid SPIR-V for a position that is first read in a
    // branch and again after it.
    let unit = UNIT_POS_X as usize;
    if CUBE_POS < order.rows {
        let (recipe, sample) = order.of_row(CUBE_POS, &recipes);
        if sample < order.count {
            // Samples of other pieces are written by those pieces' launches.
            if sample >= piece.first && sample < piece.first + piece.len {
                write_sample::<E>(&piece, sample, unit, &recipe, &mut inputs);
            }
        } else {
            for quad in range_stepped(unit, inputs.quads, UNITS) {
                inputs.values[CUBE_POS * inputs.quads + quad] = Quad::cast_from(Quad::new(0.0f32));
            }
            if unit == 0 {
                inputs.labels[CUBE_POS] = NO_LABEL;
            }
        }
    }
}

/// Overwrites all of `inputs`, and a label for each of its rows.
pub fn gather(
    gpu: &Gpu,
    samples: &Samples,
    recipes: &Recipes,
    window: Window,
    inputs: &Matrix,
    labels: &Buffer,
) -> Result<()> {
    let (rows, count) = (inputs.rows(), samples.count);
    expect_at_least("width of the inputs", samples.height * samples.width, inputs.cols())?;
    labels.expect("labels", Element::U32, rows)?;
    for (index, words) in samples.pieces.iter().enumerate() {
        let piece = PieceLaunch::new(
            words.arg(),
            samples.labels.arg(),
            index * samples.piece_len,
            samples.piece_len,
            samples.height,
            samples.width,
        );
        let order = window.arg(count, rows)?;
        let target = InputsLaunch::new(inputs.arg(), labels.arg(), inputs.cols() / 4);
        // SAFETY: samples are below `count` and within their piece, pixels outside an image are
        // not read, and the outputs were checked against the rows.
        unsafe {
            gather_kernel::launch_unchecked(
                &gpu.client,
                gpu.grid(rows),
                units(UNITS),
                piece,
                order,
                recipes.arg(),
                target,
                inputs.element().storage(),
            )
        };
    }
    Ok(())
}

#[cube(launch_unchecked)]
fn list_kernel(all_labels: &[u32], order: Order, recipes: RecipeList, rows: &mut [u32], labels: &mut [u32]) {
    let row = ABSOLUTE_POS;
    if row < order.rows {
        let (_, sample) = order.of_row(row, &recipes);
        rows[row] = sample.min(order.count - 1) as u32;
        labels[row] = select(sample < order.count, all_labels[sample.min(order.count - 1)], NO_LABEL);
    }
}

/// Like [`gather`], but it overwrites `rows` with the samples' numbers instead of copying them. A row of padding
/// names the last sample.
pub fn list(
    gpu: &Gpu,
    samples: &Samples,
    recipes: &Recipes,
    window: Window,
    rows: &Buffer,
    labels: &Buffer,
) -> Result<()> {
    [rows, labels].iter().try_for_each(|list| list.expect("rows and labels", Element::U32, rows.len()))?;
    let ((grid, cube), order) = (gpu.one_unit_each(rows.len()), window.arg(samples.count, rows.len())?);
    // SAFETY: samples are below `count`, and the outputs were checked against the rows.
    unsafe {
        list_kernel::launch_unchecked(
            &gpu.client,
            grid,
            cube,
            samples.labels.arg(),
            order,
            recipes.arg(),
            rows.arg(),
            labels.arg(),
        )
    };
    Ok(())
}
