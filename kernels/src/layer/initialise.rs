//! Draws the first weights where they are needed, so that no model is uploaded.

use cubecl::prelude::*;

use super::LayerPlaces;
use crate::error::{Result, expect_at_least, expect_eq, expect_multiple};
use crate::narrow::narrow;
use crate::optimizer::Optimizer;
use crate::{Buffer, Gpu, Quad, random};

/// One layer's part of each model's parameters.
#[derive(CubeLaunch, CubeType)]
struct Part {
    layer: u32,
    start: usize,
    len: usize,
    /// From the part's start.
    bias: usize,
    cols: usize,
    outputs: usize,
    inputs: usize,
    bound: f32,
}

#[cube]
impl Part {
    /// Weights are drawn row by row, and then the bias.
    fn value(&self, key: u32, at: usize) -> f32 {
        let is_bias = at >= self.bias;
        let (row, col) = (at / self.cols, at % self.cols);
        let is_live = select(is_bias, at < self.bias + self.outputs, row < self.outputs && col < self.inputs);
        let counter = select(is_bias, self.outputs * self.inputs + at - self.bias, row * self.inputs + col);
        select(is_live, self.bound * random::symmetric(key, counter as u32), 0.0f32)
    }
}

#[derive(CubeLaunch, CubeType)]
struct Models<E: Float> {
    keys: Box<[u32]>,
    weights: Box<[Quad<f32>]>,
    moments: Sequence<Box<[Quad<f32>]>>,
    operands: Box<[Quad<E>]>,
    count: usize,
    stride: usize,
}

#[cube(launch_unchecked)]
fn initialise_kernel<E: Float>(mut models: Models<E>, part: Part, #[define(E)] _element: StorageType) {
    let (model, first) = (ABSOLUTE_POS * 4 / part.len, ABSOLUTE_POS * 4 % part.len);
    if model < models.count {
        let key = random::draw(models.keys[model], part.layer);
        let mut values = Quad::<f32>::empty();
        #[unroll]
        for lane in 0..4usize {
            values.insert(lane, part.value(key, first + lane));
        }
        let index = (model * models.stride + part.start + first) / 4;
        models.weights[index] = values;
        models.operands[index] = narrow::<E, Const<4>>(values);
        #[unroll]
        for nth in 0..models.moments.len() {
            models.moments.index_mut(nth)[index] = Quad::new(0.0f32);
        }
    }
}

/// Overwrites all of the optimizer's buffers. Each model draws from its key, uniformly within
/// ±1/√inputs. Padding and moments become zero.
pub fn initialise(gpu: &Gpu, optimizer: &Optimizer, layers: &[LayerPlaces], keys: &[u32]) -> Result<()> {
    let Optimizer { models, weights, moments, operands, .. } = optimizer;
    optimizer.check()?;
    expect_eq("keys of the models", *models, keys.len())?;
    let (keys, stride) = (gpu.upload_words(keys)?, weights.len() / models);
    let ends = layers.iter().skip(1).map(|next| next.weights).chain([stride]);
    for ((places, end), layer) in layers.iter().zip(ends).zip(0..) {
        let LayerPlaces { weights: start, bias, live: [outputs, inputs], .. } = *places;
        expect_at_least("end of a layer", bias.max(start) + outputs, end.min(stride))?;
        expect_multiple("place of a layer", 4, start)?;
        let (len, bound) = (end.min(stride) - start, (inputs as f32).sqrt().recip());
        let part = PartLaunch::new(layer, start, len, bias - start, places.inputs, outputs, inputs, bound);
        let moments = moments.iter().map(Buffer::arg).collect();
        let all = ModelsLaunch::new(keys.arg(), weights.arg(), moments, operands.arg(), *models, stride);
        let (grid, cube) = gpu.one_unit_each(models * len / 4);
        // SAFETY: the part lies within each model's share of buffers that `check` found equally long.
        unsafe {
            initialise_kernel::launch_unchecked(
                &gpu.client,
                grid,
                cube,
                all,
                part,
                operands.element().storage(),
            )
        };
    }
    Ok(())
}
