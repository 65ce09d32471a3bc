//! Tile shapes: what they imply, what they need, and which to take for a product.

use super::Form;
use super::stage::{Banks, Layout};
use crate::error::{KernelError, Result, expect_at_least, expect_eq, expect_multiple};
use crate::gpu::FRAGMENT;
use crate::{Capabilities, Element, PAD};

/// What multiplies the staged tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Core {
    /// Each unit sums a square of `side` (4 or 8) in f32 registers.
    Registers { side: usize },
    /// `down` × `across` planes of `plane` units share the tile, on tensor cores.
    Fragments { down: usize, across: usize, plane: usize },
    /// The same with planes of 32, by NVIDIA's register-level instructions.
    Mma { down: usize, across: usize },
}

/// How tiles reach shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loading {
    /// Load, wait, multiply, wait.
    Direct,
    /// The next tile is read into registers while this one is multiplied.
    Prefetch,
    /// The copy engine fills a ring of this many slots while the units multiply.
    Async(usize),
}

/// A cube computes an `m`×`n` tile of the output, `k` deep at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub core: Core,
    pub loading: Loading,
    /// Whether tiles are padded or swizzled against bank conflicts.
    pub spread: bool,
}

/// One row of a plane's fragments in shared memory, and how the plane's lanes share it out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strip {
    pub lanes: usize,
    /// Quads in a row, and from one row to the next.
    pub quads: usize,
    pub pitch: usize,
    /// A lane takes `count` quads, `row_step` rows apart, in each of `passes`.
    pub count: usize,
    pub row_step: usize,
    pub passes: usize,
    pub cube_quads: usize,
}

impl Tiling {
    /// The tiling for products with these m×n outputs, when they are launched together.
    ///
    /// A larger tile reads fewer bytes for each multiply-add, so this takes the largest that still
    /// gives most multiprocessors a tile.
    pub fn choose(can: &Capabilities, element: Element, outputs: &[(usize, usize)]) -> Self {
        let candidates = Self::candidates(can, element);
        let fills = |tiling: &&Self| {
            // Grouped products differ in length and end in a heavy epilogue, which other tiles
            // must hide. A product of few tiles waits on latency, however they are cut.
            let tenths = if outputs.len() > 1 {
                18
            } else if tiling.n > PAD {
                8
            } else {
                4
            };
            let tiles: usize = outputs.iter().map(|&(m, n)| tiling.tiles(m, n)).sum();
            tiles * 10 >= can.processors * tenths
        };
        // The same epilogue takes a large tile's last registers, so that only two fit a multiprocessor.
        let crowded =
            |tiling: &Self| outputs.len() > 1 && matches!(tiling.core, Core::Mma { .. }) && tiling.m > PAD;
        let mut usable = candidates
            .iter()
            .filter(|tiling| !crowded(tiling))
            .filter(|tiling| tiling.check(can, element).is_ok());
        let smallest = &candidates[candidates.len() - 1];
        *usable.find(fills).unwrap_or(smallest)
    }

    /// The tilings worth having on a device, largest first.
    pub fn candidates(can: &Capabilities, element: Element) -> Vec<Self> {
        let loading = |slots| if can.async_copies { Loading::Async(slots) } else { Loading::Prefetch };
        let tiling = |m, n, k, core, slots| Self { m, n, k, core, loading: loading(slots), spread: true };
        if element == Element::F32 {
            let registers = |side| Core::Registers { side };
            return vec![
                tiling(128, 128, 32, registers(8), 2),
                tiling(128, 128, 16, registers(8), 3),
                tiling(64, 64, 16, registers(4), 4),
                tiling(32, 32, 32, registers(4), 4),
            ];
        }
        let planes = |down, across| {
            if can.mma {
                Core::Mma { down, across }
            } else {
                Core::Fragments { down, across, plane: can.plane.unwrap_or(0) }
            }
        };
        vec![
            tiling(128, 128, 64, planes(2, 2), 3),
            if can.mma {
                tiling(64, 128, 64, planes(2, 2), 3)
            } else {
                tiling(128, 128, 32, planes(2, 2), 3)
            },
            tiling(64, 64, 64, planes(2, 2), 4),
            tiling(32, 32, 64, planes(2, 2), 3),
        ]
    }

    /// Drops the pipeline if products are only one tile deep, so that there is nothing to overlap.
    pub fn for_depth(self, k: usize) -> Self {
        if k <= self.k { Self { loading: Loading::Direct, ..self } } else { self }
    }

    pub fn tiles(&self, m: usize, n: usize) -> usize {
        m.div_ceil(self.m) * n.div_ceil(self.n)
    }

    pub(crate) fn units(&self) -> usize {
        let (down, across) = self.grid();
        down * across * self.plane()
    }

    /// Whether this device can run this tiling on operands of `element`.
    pub fn check(&self, can: &Capabilities, element: Element) -> Result<()> {
        let granule = match self.core {
            Core::Registers { side } => {
                expect_eq("operands of the f32 core", Element::F32, element)?;
                expect_multiple("side of a unit's square", 4, side)?;
                (side, side, 8)
            }
            Core::Fragments { down, across, .. } | Core::Mma { down, across } => {
                let cores = can.tensor_cores;
                if !(element == Element::Bf16 && cores.bf16 || element == Element::F16 && cores.f16) {
                    return Err(KernelError::Unsupported("tensor cores for this type"));
                }
                expect_eq("units in a plane", can.plane, Some(self.plane()))?;
                if matches!(self.core, Core::Mma { .. }) {
                    expect_eq("support for mma instructions", true, can.mma)?;
                } else {
                    expect_multiple(
                        "lanes that read whole rows of a strip",
                        self.strip().quads,
                        self.plane(),
                    )?;
                }
                (down * FRAGMENT, across * FRAGMENT, 2 * FRAGMENT)
            }
        };
        expect_multiple("rows of a tile", granule.0, self.m)?;
        expect_multiple("columns of a tile", granule.1, self.n)?;
        expect_multiple("depth of a tile, which is pairs of layers", granule.2, self.k)?;
        expect_multiple("padding of matrices, which must hold whole tiles along k", self.k, PAD)?;
        if let Loading::Async(slots) = self.loading {
            expect_at_least("slots of a ring", 2, slots)?;
            if !can.async_copies {
                return Err(KernelError::Unsupported("asynchronous copies"));
            }
        }
        for side in [self.m, self.n] {
            expect_multiple(
                "padding of matrices, which must hold whole copies",
                self.units() * self.vector() / self.k,
                PAD,
            )?;
            expect_eq("side of a tile", side.next_power_of_two(), side)?;
            expect_multiple(
                "vectors in a tile, which units copy in equal shares",
                self.units(),
                side * self.k / self.vector(),
            )?;
            expect_multiple("units, which copy whole lines", side.max(self.k) / self.vector(), self.units())?;
        }
        expect_at_least("units that a cube may have", self.units(), can.max_units)?;
        expect_at_least("bytes of shared memory", self.shared_bytes(), can.shared_bytes)
    }

    /// An upper bound over the three forms, with room for a reduction beside the product.
    fn shared_bytes(&self) -> usize {
        let stage =
            |side| self.layout(side, true).slot_vectors().max(self.layout(side, false).slot_vectors());
        let strips = if matches!(self.core, Core::Fragments { .. }) { self.strip().cube_quads } else { 0 };
        (stage(self.m) + stage(self.n)) * self.slots() * 16 + (strips + self.units()) * 16 + 512
    }

    /// Elements in 16 bytes.
    fn vector(&self) -> usize {
        if matches!(self.core, Core::Registers { .. }) { 4 } else { 8 }
    }

    /// The layers in which a tile is multiplied.
    pub(super) fn layers(&self) -> usize {
        self.k / if matches!(self.core, Core::Registers { .. }) { 4 } else { FRAGMENT }
    }

    pub(super) fn slots(&self) -> usize {
        if let Loading::Async(slots) = self.loading { slots } else { 1 }
    }

    /// The workers that share a tile, down and across: units, or planes on tensor cores.
    pub(super) fn grid(&self) -> (usize, usize) {
        match self.core {
            Core::Registers { side } => (self.m / side, self.n / side),
            Core::Fragments { down, across, .. } | Core::Mma { down, across } => (down, across),
        }
    }

    /// Units in a worker.
    pub(super) fn plane(&self) -> usize {
        match self.core {
            Core::Registers { .. } => 1,
            Core::Fragments { plane, .. } => plane,
            Core::Mma { .. } => 32,
        }
    }

    /// 4×4 blocks along a side of a unit's square.
    pub(super) fn blocks(&self) -> usize {
        self.m / self.grid().0 / 4
    }

    /// Fragments of a plane, down and across.
    pub(super) fn fragments(&self) -> (usize, usize) {
        let (down, across) = self.grid();
        (self.m / down / FRAGMENT, self.n / across / FRAGMENT)
    }

    pub(super) fn strip(&self) -> Strip {
        let (lanes, quads) = (self.plane(), self.fragments().1 * FRAGMENT / 4);
        let (pitch, row_step) = (quads + 2, (lanes / quads.max(1)).max(1));
        // More than four quads at once would not leave the optimizer's epilogue enough registers.
        let count = (FRAGMENT / row_step).clamp(1, 4);
        let cube_quads = self.units() / lanes * FRAGMENT * pitch;
        Strip { lanes, quads, pitch, count, row_step, passes: FRAGMENT / row_step / count, cube_quads }
    }

    pub(super) fn lhs_layout(&self, form: Form) -> Layout {
        self.layout(self.m, form != Form::LeftTransposed)
    }

    pub(super) fn rhs_layout(&self, form: Form) -> Layout {
        self.layout(self.n, form == Form::RightTransposed)
    }

    fn layout(&self, side: usize, along_k: bool) -> Layout {
        let (lines, width) = if along_k { (side, self.k) } else { (self.k, side) };
        let banks = match self.core {
            // Its units read lines four apart, and only down the lines that run along k.
            Core::Registers { .. } if self.spread && along_k => Banks::Padded(4),
            // A fragment is loaded by a start and a pitch, which cannot express a swizzle.
            Core::Fragments { .. } if self.spread => Banks::Padded(1),
            Core::Mma { .. } if self.spread => Banks::Swizzled,
            _ => Banks::Conflicting,
        };
        Layout {
            along_k,
            lines,
            across: width / self.vector(),
            vector: self.vector(),
            banks,
            slots: self.slots(),
            units: self.units(),
        }
    }
}
