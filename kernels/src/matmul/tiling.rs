//! Tile shapes: what they imply and what they need.

use super::load::stage::{ALIGNMENT, Banks, Layout, VECTOR_BYTES};
use super::load::strip::Copies;
use super::sizes::{self, PlaneStaging, Staging};
use crate::capabilities::FRAGMENT;
use crate::error::{KernelError, Result, expect_at_least, expect_at_most, expect_eq, expect_multiple};
use crate::tensor_map::BOX;
use crate::{Capabilities, Element, PAD, PlaneSize};

/// No `wgmma` is wider, and no other core has the registers for more.
const LONGEST_SIDE: usize = 256;
/// A larger cube could not sum a bias's gradient in whole turns of [`PAD`] rows.
const MOST_UNITS: usize = 256;

/// Which operands are stored transposed. A layer needs each form once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// A · B: the gradient of a layer's input.
    Plain,
    /// A · Bᵀ: a layer's output.
    RightTransposed,
    /// Aᵀ · B: the gradient of a layer's weights.
    LeftTransposed,
}

/// What multiplies the staged tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Core {
    /// Each unit sums a square of `side` (4 or 8) in f32 registers.
    Registers { side: usize },
    /// `down` × `across` planes share the tile, on tensor cores whose fragments have this side.
    Wmma { down: usize, across: usize, plane: PlaneSize, fragment: usize },
    /// `down` × `across` planes of 32 units share the tile, and use NVIDIA's `mma` instructions.
    Mma { down: usize, across: usize },
    /// Two warpgroups share each tile, or with `ping_pong` take whole tiles by turns.
    Wgmma { ping_pong: bool },
}

/// How tiles reach shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loading {
    /// Load, wait, multiply, wait.
    Direct,
    /// The next tile is read into registers while this one is multiplied.
    Prefetch,
    /// The units' `cp.async` fills a ring of this many slots while they multiply.
    CpAsync(usize),
    /// TMA fills a ring of this many slots with whole tiles.
    Tma(usize),
}

/// A cube computes an `m`×`n` tile of the output, `k` deep at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub core: Core,
    pub loading: Loading,
    /// Copies of the core, which share out the depth.
    pub split_k: usize,
    /// Cubes, one below the other, that share their loads of the right operand.
    pub cluster: usize,
}

impl Tiling {
    /// Drops the pipeline if products are only one tile deep, so that there is nothing to overlap.
    pub(super) fn for_depth(self, k: usize) -> Self {
        if k <= self.k && !self.is_persistent() { Self { loading: Loading::Direct, ..self } } else { self }
    }

    pub fn tiles(&self, m: usize, n: usize) -> usize {
        m.div_ceil(self.m).next_multiple_of(self.cluster) * n.div_ceil(self.n)
    }

    /// Whether each cube takes one tile after another.
    pub(crate) fn is_persistent(&self) -> bool {
        matches!(self.core, Core::Wgmma { .. })
    }

    /// To launch for so many tiles.
    pub(crate) fn cubes(&self, capabilities: &Capabilities, tiles: usize) -> usize {
        if self.is_persistent() {
            tiles.min(capabilities.processors / self.cluster * self.cluster)
        } else {
            tiles
        }
    }

    pub(crate) fn units(&self) -> usize {
        if self.is_persistent() { sizes::WGMMA_UNITS } else { self.split_k * self.group_units() }
    }

    pub(super) fn planes(&self) -> usize {
        self.units() / self.plane()
    }

    pub(super) fn group_units(&self) -> usize {
        let (down, across) = self.grid();
        down * across * self.plane()
    }

    pub(crate) fn by_tma(&self) -> bool {
        matches!(self.loading, Loading::Tma(_))
    }

    /// Whether this device can run this tiling on operands of `element`.
    pub fn check(&self, capabilities: &Capabilities, element: Element) -> Result<()> {
        for side in [self.m, self.n] {
            expect_at_most("side of a tile", LONGEST_SIDE, side)?;
        }
        expect_multiple("padding of matrices, which must hold whole tiles along k", self.k, PAD)?;
        expect_at_least("split-K groups", 1, self.split_k)?;
        self.check_core(capabilities, element)?;
        self.check_loading(capabilities)?;
        if !self.is_persistent() {
            expect_eq("sides of a tile", [self.m, self.n].map(usize::next_power_of_two), [self.m, self.n])?;
            expect_eq("cubes in a cluster", 1, self.cluster)?;
            expect_at_most("units in a cube", capabilities.max_units.min(MOST_UNITS), self.units())?;
        }
        expect_at_most("bytes of shared memory", capabilities.shared_bytes, self.shared_bytes())
    }

    fn check_core(&self, capabilities: &Capabilities, element: Element) -> Result<()> {
        let granule = match self.core {
            Core::Registers { side } => {
                expect_eq("operands of the f32 core", Element::F32, element)?;
                expect_eq("split-K groups", self.split_k.next_power_of_two(), self.split_k)?;
                expect_multiple("side of a unit's square", 4, side)?;
                (side, side, 8)
            }
            _ if !capabilities.tensor_cores.take(element) => {
                return Err(KernelError::Unsupported("tensor cores for this type"));
            }
            Core::Wgmma { .. } => {
                if !(capabilities.wgmma && self.by_tma()) {
                    return Err(KernelError::Unsupported("wgmma"));
                }
                expect_at_most("sums of a unit", 128, self.warpgroup_rows() * self.n / sizes::WARPGROUP)?;
                expect_at_most("cubes in a cluster", 2, self.cluster)?;
                (2 * BOX / self.tiles_at_once(), BOX * self.cluster, BOX)
            }
            Core::Wmma { down, across, .. } | Core::Mma { down, across } => {
                if matches!(self.core, Core::Mma { .. })
                    && !(capabilities.mma && capabilities.max_vector >= self.vector())
                {
                    return Err(KernelError::Unsupported("mma instructions"));
                }
                expect_eq("units in a plane", capabilities.plane, Some(self.plane_size()))?;
                expect_eq("side of a fragment", capabilities.tensor_cores.fragment, self.fragment())?;
                expect_eq(
                    "units, which share staged rows evenly",
                    self.units().next_power_of_two(),
                    self.units(),
                )?;
                expect_at_least("units, which take whole staged rows", self.n / 4, self.units())?;
                (down * self.fragment(), across * self.fragment(), 2 * self.fragment())
            }
        };
        expect_multiple("rows of a tile", granule.0, self.m)?;
        expect_multiple("columns of a tile", granule.1, self.n)?;
        expect_multiple("depth of a tile, which is pairs of k-slices", granule.2, self.k)
    }

    fn check_loading(&self, capabilities: &Capabilities) -> Result<()> {
        if let Loading::CpAsync(slots) | Loading::Tma(slots) = self.loading {
            expect_at_least("slots of a ring", 2, slots)?;
            expect_eq("split-K groups on a ring", 1, self.split_k)?;
            let offered = if self.by_tma() { capabilities.tma } else { capabilities.cp_async };
            if !offered {
                return Err(KernelError::Unsupported("asynchronous copies of this kind"));
            }
        }
        if self.by_tma() {
            expect_eq("depth of a tile, which is one box", BOX, self.k)?;
            expect_multiple("shorter side of a tile, which is whole boxes", BOX, self.m.min(self.n))?;
            let is_swizzled = matches!(self.core, Core::Mma { .. } | Core::Wgmma { .. });
            return is_swizzled.then_some(()).ok_or(KernelError::Unsupported("TMA without a swizzle"));
        }
        let (units, vector) = (self.group_units(), self.vector());
        expect_multiple("padding of matrices, which must hold whole copies", units * vector / self.k, PAD)?;
        for side in [self.m, self.n] {
            expect_multiple("vectors in a tile, which units share equally", units, side * self.k / vector)?;
            expect_multiple("units, which copy whole lines", side.max(self.k) / vector, units)?;
        }
        Ok(())
    }

    /// An upper bound over the three forms, with room for a reduction beside the product.
    pub(super) fn shared_bytes(&self) -> usize {
        let forms = [Form::Plain, Form::RightTransposed, Form::LeftTransposed];
        let stages = forms.map(|form| self.shared_vectors(form)).into_iter().max().unwrap_or(0);
        let staging = if matches!(self.core, Core::Wmma { .. }) { self.staging().quads() } else { 0 };
        let reduction = if self.is_persistent() { 0 } else { self.units() };
        (stages + staging + reduction) * VECTOR_BYTES + ALIGNMENT
    }

    /// The one allocation of shared memory: both stages, epilogue staging, and the mbarriers.
    pub(super) fn shared_vectors(&self, form: Form) -> usize {
        // Two for each slot, and two for ping-pong's turns.
        self.mbarriers_start(form) + if self.by_tma() { self.slots() + 1 } else { 0 }
    }

    pub(super) fn mbarriers_start(&self, form: Form) -> usize {
        let stages = self.rhs_layout(form).end();
        match self.core {
            Core::Registers { .. } if self.split_k == 1 => stages,
            Core::Wmma { .. } => stages,
            // These have done with the stages by then, and reuse their memory.
            Core::Registers { .. } | Core::Mma { .. } => stages.max(self.staging().quads()),
            Core::Wgmma { .. } => {
                stages + sizes::CONSUMER_PLANES * sizes::PLANE_ROWS * self.staged_cols() / 4
            }
        }
    }

    /// The tiles that the two warpgroups have under way.
    pub(super) fn tiles_at_once(&self) -> usize {
        if self.core == (Core::Wgmma { ping_pong: true }) { 2 } else { 1 }
    }

    pub(super) fn warpgroup_rows(&self) -> usize {
        self.m * self.tiles_at_once() / 2
    }

    fn staged_cols(&self) -> usize {
        if self.n == 2 * BOX { self.n } else { BOX }
    }

    pub(super) fn plane_staging(&self, form: Form, is_last: bool) -> PlaneStaging {
        PlaneStaging { start: self.rhs_layout(form).end(), cols: self.staged_cols(), n: self.n, is_last }
    }

    /// Elements in 16 bytes.
    fn vector(&self) -> usize {
        if matches!(self.core, Core::Registers { .. }) { 4 } else { 8 }
    }

    /// The k-slices in which a tile is multiplied.
    pub(super) fn k_slices(&self) -> usize {
        self.k / if matches!(self.core, Core::Registers { .. }) { 4 } else { self.fragment() }
    }

    pub(super) fn slots(&self) -> usize {
        if let Loading::CpAsync(slots) | Loading::Tma(slots) = self.loading { slots } else { self.split_k }
    }

    /// The workers that share a tile, down and across: units, or planes on tensor cores.
    pub(super) fn grid(&self) -> (usize, usize) {
        match self.core {
            Core::Registers { side } => (self.m / side, self.n / side),
            Core::Wmma { down, across, .. } | Core::Mma { down, across } => (down, across),
            Core::Wgmma { .. } => (sizes::CONSUMER_PLANES, 1),
        }
    }

    /// Units in a worker. If the real plane is smaller, each of the worker's planes computes the same sums.
    pub(super) fn plane(&self) -> usize {
        if matches!(self.core, Core::Registers { .. }) {
            1
        } else {
            self.plane_size().largest.max(sizes::PLANE)
        }
    }

    pub(super) fn plane_size(&self) -> PlaneSize {
        if let Core::Wmma { plane, .. } = self.core { plane } else { PlaneSize::fixed(sizes::PLANE) }
    }

    /// The side of a fragment.
    pub(super) fn fragment(&self) -> usize {
        if let Core::Wmma { fragment, .. } = self.core { fragment } else { FRAGMENT }
    }

    /// 4×4 blocks along a side of a unit's square.
    pub(super) fn blocks(&self) -> usize {
        self.m / self.grid().0 / 4
    }

    /// Fragments of a plane, down and across.
    pub(super) fn fragments(&self) -> (usize, usize) {
        let (down, across) = self.grid();
        (self.m / down / self.fragment(), self.n / across / self.fragment())
    }

    /// Rows from one of a plane's fragments to the one below.
    pub(super) fn fragment_step(&self) -> usize {
        self.grid().0 * self.fragment()
    }

    pub(super) fn staging(&self) -> Staging {
        let rows = if matches!(self.core, Core::Wmma { .. }) { self.fragment_step() } else { self.m };
        Staging { rows, across: self.n / 4, split_k: self.split_k, units: self.units() }
    }

    /// How the left and the right operand are copied.
    pub(crate) fn copies(&self, form: Form) -> [Copies; 2] {
        [self.lhs_layout(form), self.rhs_layout(form)]
            .map(|layout| Copies { layout, units: self.group_units() })
    }

    pub(crate) fn lhs_layout(&self, form: Form) -> Layout {
        self.layout(self.m, form != Form::LeftTransposed)
    }

    pub(crate) fn rhs_layout(&self, form: Form) -> Layout {
        Layout { start: self.lhs_layout(form).end(), ..self.layout(self.n, form == Form::RightTransposed) }
    }

    fn layout(&self, side: usize, along_k: bool) -> Layout {
        let (lines, width) = if along_k { (side, self.k) } else { (self.k, side) };
        let banks = match self.core {
            // Units of this core read lines four apart, and only down the lines that run along k.
            Core::Registers { .. } if along_k => Banks::Padded(4),
            Core::Registers { .. } => Banks::Conflicting,
            // A fragment is loaded by a start and a pitch, which cannot express a swizzle.
            Core::Wmma { .. } => Banks::Padded(1),
            Core::Mma { .. } | Core::Wgmma { .. } => Banks::Swizzled,
        };
        Layout {
            along_k,
            lines,
            across: width / self.vector(),
            vector: self.vector(),
            banks,
            start: 0,
            slots: self.slots(),
        }
    }
}
