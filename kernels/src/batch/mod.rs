//! Builds batches on the device: shuffle, unpack, distort and normalise, one cube a sample.
//!
//! The data set stays in memory as packed bytes. One launch prepares the batches of many steps,
//! so a step pays for no launch of its own here.

mod distortion;

use cubecl::prelude::*;

pub use distortion::{Distortion, LATTICE};

use crate::error::{Result, expect_at_least, expect_eq};
use crate::gpu::units;
use crate::narrow::narrow;
use crate::{Buffer, Element, Gpu, Matrix, Quad, random};
use distortion::{Distorter, Strength, StrengthLaunch};

/// The label of a row that only pads a batch.
pub const NO_LABEL: u32 = u32::MAX;

const UNITS: usize = 64;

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
    pub fn upload<R: Runtime>(
        gpu: &Gpu<R>,
        pixels: &[u8],
        labels: &[u32],
        [height, width]: [usize; 2],
    ) -> Result<Self> {
        let size = height * width;
        expect_at_least("pixels", 1, size * labels.len())?;
        expect_eq("pixels", size * labels.len(), pixels.len())?;
        // Each piece costs every gather a launch, so they are as few as they can be.
        let piece_len = ((gpu.can.max_buffer_bytes as usize - 4) / size).max(1);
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

/// How samples become inputs during one epoch.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The key of the epoch's order, or `None` for the stored order.
    pub shuffle: Option<u32>,
    /// The key and strength of the epoch's distortions.
    pub distortion: Option<(u32, Distortion)>,
    /// An input is (pixel / 255 - mean) / std.
    pub mean: f32,
    pub std: f32,
}

impl Recipe {
    /// The sample at `position` of an epoch of `count`.
    pub fn sample_at(&self, position: usize, count: usize) -> usize {
        self.shuffle
            .map_or(position, |key| random::host::shuffle(key, position as u32, count as u32) as usize)
    }
}

/// Which samples go where: from position `first` of the epoch on, `batch` of them at the top of
/// every `batch_rows` rows. Other rows, and those past the end of the epoch, are padding.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub first: usize,
    pub batch: usize,
    pub batch_rows: usize,
}

#[derive(CubeLaunch, CubeType)]
struct Order {
    key: u32,
    /// 0 keeps the stored order.
    half_bits: u32,
    count: usize,
    first: usize,
    batch: usize,
    batch_rows: usize,
    rows: usize,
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
    gain: f32,
    offset: f32,
}

#[cube]
fn write_sample<E: Float>(
    piece: &Piece,
    sample: usize,
    unit: usize,
    strength: &Strength,
    inputs: &mut Inputs<E>,
) {
    let size = piece.height * piece.width;
    let image = (sample - piece.first) * size;
    let distorter = Distorter::new(strength, sample, unit, piece.height, piece.width);
    for quad in range_stepped(unit, inputs.quads, UNITS) {
        let mut values = Quad::new(0.0f32);
        #[unroll]
        for lane in 0..4usize {
            let at = quad * 4 + lane;
            if at < size {
                let mut grey = piece.byte(image + at);
                if strength.enabled != 0 {
                    let (y, x) = distorter.source(at / piece.width, at % piece.width);
                    grey = piece.bilinear(image, y, x);
                }
                values.insert(lane, grey * inputs.gain + inputs.offset);
            }
        }
        inputs.values[CUBE_POS * inputs.quads + quad] = narrow::<E, Const<4>>(values);
    }
    if unit == 0 {
        inputs.labels[CUBE_POS] = piece.labels[sample];
    }
}

#[cube(launch_unchecked)]
fn gather_kernel<E: Float>(
    piece: Piece,
    order: Order,
    strength: Strength,
    mut inputs: Inputs<E>,
    #[define(E)] _element: StorageType,
) {
    // Read once, up here: CubeCL can emit invalid SPIR-V for a position that is first read in a
    // branch and again after it.
    let unit = UNIT_POS_X as usize;
    if CUBE_POS < order.rows {
        let place = CUBE_POS % order.batch_rows;
        let position = order.first + CUBE_POS / order.batch_rows * order.batch + place;
        if place < order.batch && position < order.count {
            let mut sample = position;
            if order.half_bits > 0 {
                sample =
                    random::shuffle(order.key, position as u32, order.count as u32, order.half_bits) as usize;
            }
            // Samples of other pieces are written by those pieces' launches.
            if sample >= piece.first && sample < piece.first + piece.len {
                write_sample::<E>(&piece, sample, unit, &strength, &mut inputs);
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
pub fn gather<R: Runtime>(
    gpu: &Gpu<R>,
    samples: &Samples,
    recipe: &Recipe,
    window: Window,
    inputs: &Matrix,
    labels: &Buffer,
) -> Result<()> {
    let (rows, count) = (inputs.rows(), samples.count);
    expect_at_least("width of the inputs", samples.height * samples.width, inputs.cols())?;
    expect_at_least("rows of a batch", window.batch.max(1), window.batch_rows)?;
    labels.expect("labels", Element::U32, rows)?;
    let half_bits = recipe.shuffle.map_or(0, |_| random::host::half_bits(count as u32));
    let (key, distortion) = recipe.distortion.unwrap_or_default();
    for (index, words) in samples.pieces.iter().enumerate() {
        let piece = PieceLaunch::new(
            words.arg(),
            samples.labels.arg(),
            index * samples.piece_len,
            samples.piece_len,
            samples.height,
            samples.width,
        );
        let order = OrderLaunch::new(
            recipe.shuffle.unwrap_or(0),
            half_bits,
            count,
            window.first,
            window.batch,
            window.batch_rows,
            rows,
        );
        let strength = StrengthLaunch::new(
            u32::from(recipe.distortion.is_some()),
            key,
            distortion.rotation,
            distortion.zoom,
            distortion.shift,
            distortion.elastic,
            distortion.elastic > 0.0,
        );
        let target = InputsLaunch::new(
            inputs.arg(),
            labels.arg(),
            inputs.cols() / 4,
            1.0 / (255.0 * recipe.std),
            -recipe.mean / recipe.std,
        );
        // SAFETY: samples are below `count` and within their piece, pixels outside an image are
        // not read, and the outputs were checked against the rows.
        unsafe {
            gather_kernel::launch_unchecked(
                &gpu.client,
                gpu.grid(rows),
                units(UNITS),
                piece,
                order,
                strength,
                target,
                inputs.element().storage(),
            )
        };
    }
    Ok(())
}
