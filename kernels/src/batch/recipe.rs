//! How samples become inputs: their order, their distortion and their normalisation.

use cubecl::prelude::*;

use super::distortion::{Distortion, Strength};
use crate::Recorder;
use crate::error::{Result, expect_at_least};
use crate::{Buffer, Gpu, Quad, random};

/// How one model's samples become inputs in one epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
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

    fn quads(&self) -> [[u32; 4]; 3] {
        let (key, Distortion { rotation, zoom, shift, elastic }) = self.distortion.unwrap_or_default();
        [
            [self.shuffle.is_some().into(), self.shuffle.unwrap_or(0), self.distortion.is_some().into(), key],
            [rotation, zoom, shift, elastic].map(f32::to_bits),
            [1.0 / (255.0 * self.std), -self.mean / self.std, 0.0, 0.0].map(f32::to_bits),
        ]
    }
}

/// Recipes on the device: one for each batch of a step.
pub struct Recipes {
    quads: Buffer,
    count: usize,
    bends: bool,
}

impl Recipes {
    pub fn upload(gpu: &Gpu, recipes: &[Recipe]) -> Result<Self> {
        expect_at_least("recipes", 1, recipes.len())?;
        let words: Vec<u32> = recipes.iter().flat_map(Recipe::quads).flatten().collect();
        let bends =
            recipes.iter().filter_map(|recipe| recipe.distortion).any(|(_, sizes)| sizes.elastic > 0.0);
        Ok(Self { quads: gpu.upload_words(&words)?, count: recipes.len(), bends })
    }

    pub(super) fn arg(&self) -> RecipeListLaunch<Recorder> {
        RecipeListLaunch::new(self.quads.arg(), self.count, self.bends)
    }
}

/// [`Recipes`] as a kernel sees them.
#[derive(CubeLaunch, CubeType)]
pub(super) struct RecipeList {
    quads: Box<[Quad<u32>]>,
    pub count: usize,
    #[cube(comptime)]
    bends: bool,
}

/// One recipe, as a kernel sees it.
#[derive(CubeType)]
pub(super) struct Chosen {
    pub shuffles: bool,
    pub order_key: u32,
    pub distorts: bool,
    pub strength: Strength,
    gain: f32,
    offset: f32,
}

#[cube]
impl RecipeList {
    pub fn get(&self, index: usize) -> Chosen {
        let keys = self.quads[3 * index];
        let sizes = Quad::<f32>::reinterpret(self.quads[3 * index + 1]);
        let normalisation = Quad::<f32>::reinterpret(self.quads[3 * index + 2]);
        Chosen {
            shuffles: keys.extract(0usize) != 0,
            order_key: keys.extract(1usize),
            distorts: keys.extract(2usize) != 0,
            strength: Strength {
                key: keys.extract(3usize),
                rotation: sizes.extract(0usize),
                zoom: sizes.extract(1usize),
                shift: sizes.extract(2usize),
                elastic: sizes.extract(3usize),
                bends: comptime![self.bends],
            },
            gain: normalisation.extract(0usize),
            offset: normalisation.extract(1usize),
        }
    }
}

#[cube]
impl Chosen {
    pub fn normalise(&self, grey: f32) -> f32 {
        fma(grey, self.gain, self.offset)
    }
}
