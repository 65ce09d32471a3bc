//! The matrix of patches, as strips for the tile loader.
//!
//! Its element (pixel, tap and channel) lies at the sum of two places: one for the pixel, one for the tap.
//! Whether it is in the image at all is a test of bits. So a unit works out only what changes from one k-tile
//! to the next.

use cubecl::prelude::*;

use super::map::{Map, Pixel};
use crate::matmul::load::strip::{Copies, NOWHERE, Strip, StripExpand, own_vector};

/// In a mask, bit i stands for the kernel's row i, and this many further on for its column i.
const COLUMN_BITS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patches {
    /// What the patches are taken from.
    pub map: Map,
    pub kernel: usize,
    pub padding: usize,
    pub copies: Copies,
}

impl Patches {
    /// The patches down and across one sample.
    fn size(&self) -> [usize; 2] {
        self.map.size().map(|side| side + 2 * self.padding + 1 - self.kernel)
    }

    fn vector(&self) -> usize {
        self.copies.layout.vector
    }

    fn pixel_vectors(&self) -> usize {
        self.map.stride / self.vector()
    }
}

/// The mask of the kernel's rows and columns that fall within the image.
#[cube]
fn inside(pixel: &Pixel, #[comptime] patches: Patches) -> u32 {
    let (map, padding) = comptime![(patches.map, patches.padding)];
    let mut mask = 0u32;
    #[unroll]
    for i in 0..patches.kernel {
        // Before the image, the difference wraps round to a large number.
        mask |= select(pixel.y + i - padding < map.height, comptime![1u32 << i], 0u32);
        mask |= select(pixel.x + i - padding < map.width, comptime![1u32 << COLUMN_BITS << i], 0u32);
    }
    mask
}

/// One vector's column of the matrix.
#[derive(CubeType)]
struct Tap {
    /// From the pixel's place, modulo 2³².
    offset: usize,
    /// Its row and column of the kernel. Past the last tap that is a row which no pixel has.
    mask: u32,
}

#[cube]
impl Tap {
    fn of(vector: usize, #[comptime] patches: Patches) -> Tap {
        let (kernel, width, each) = comptime![(patches.kernel, patches.map.width, patches.pixel_vectors())];
        let (row, col) = (vector / each / kernel, vector / each % kernel);
        Tap {
            offset: (row * width + col) * each + vector % each
                - comptime![patches.padding * (width + 1) * each],
            mask: (1u32 << row.min(kernel) as u32) | (1u32 << (COLUMN_BITS + col as u32)),
        }
    }

    fn locate(&self, place: usize, inside: u32) -> usize {
        select(inside & self.mask == self.mask, place + self.offset, NOWHERE)
    }
}

/// Some rows: a unit keeps its pixels, and walks along their taps.
#[derive(CubeType)]
pub struct PatchRows {
    places: Array<usize>,
    insides: Array<u32>,
    vector: usize,
    #[cube(comptime)]
    patches: Patches,
}

#[cube]
impl PatchRows {
    /// From row `first` of a model's `rows`, whose samples begin at `first_sample`. `by_windows` makes each
    /// four rows a window, and leaves out an odd edge.
    pub fn new(
        first_sample: usize,
        first: usize,
        rows: usize,
        #[comptime] patches: Patches,
        #[comptime] by_windows: bool,
    ) -> Self {
        let (map, copies) = comptime![(patches.map, patches.copies)];
        let (line, vector) = own_vector(copies);
        let mut places = Array::new(comptime![copies.count()]);
        let mut insides = Array::new(comptime![copies.count()]);
        #[unroll]
        for copy in 0..comptime![copies.count()] {
            let row = (first + line + comptime![copy * copies.lines()]).min(rows - 1);
            let pixel = if by_windows {
                Pixel::nth(row / 4, comptime![patches.size().map(|side| side / 2)]).corner(row % 4)
            } else {
                Pixel::nth(row, comptime![patches.size()])
            };
            places[copy] = first_sample * comptime![map.pitch / patches.vector()]
                + pixel.place(map, comptime![patches.vector()]);
            insides[copy] = inside(&pixel, patches);
        }
        PatchRows { places, insides, vector, patches }
    }
}

#[cube]
impl Strip for PatchRows {
    fn locate(&self, k_tile: usize, #[comptime] copy: usize) -> usize {
        let patches = comptime![self.patches];
        let tap = Tap::of(k_tile * comptime![patches.copies.layout.across] + self.vector, patches);
        tap.locate(self.places[copy], self.insides[copy])
    }
}

/// Some columns: a unit keeps its tap, and walks along the pixels.
///
/// Their order does not matter to a sum. So a k-tile is the same pixel of several samples, and all of a
/// unit's vectors are inside the image, or none.
#[derive(CubeType)]
pub struct PatchColumns {
    tap: Tap,
    /// This unit's sample in the first k-tile.
    sample: usize,
    first_k_tile: usize,
    #[cube(comptime)]
    patches: Patches,
}

#[cube]
impl PatchColumns {
    /// From column `first`, for a model whose samples begin at `first_sample`.
    pub fn new(first_sample: usize, first: usize, first_k_tile: usize, #[comptime] patches: Patches) -> Self {
        let (line, vector) = own_vector(comptime![patches.copies]);
        PatchColumns {
            tap: Tap::of(first / comptime![patches.vector()] + vector, patches),
            sample: first_sample + line,
            first_k_tile,
            patches,
        }
    }
}

#[cube]
impl Strip for PatchColumns {
    fn locate(&self, k_tile: usize, #[comptime] copy: usize) -> usize {
        let (patches, copies) = comptime![(self.patches, self.patches.copies)];
        let at = Pixel::nth(self.first_k_tile + k_tile, comptime![patches.size()]);
        let sample =
            at.sample * comptime![copies.layout.lines] + self.sample + comptime![copy * copies.lines()];
        let pixel = Pixel { sample, y: at.y, x: at.x };
        self.tap
            .locate(pixel.place(comptime![patches.map], comptime![patches.vector()]), inside(&at, patches))
    }
}
