//! What a layer leaves on the device, and how kernels write and read it.
//!
//! A maximum takes its pixel's derivative along. To the layer above, a pooled layer then looks like any other.

use cubecl::prelude::*;

use super::map::{Map, Pixel};
use crate::activation::Activation;
use crate::error::Result;
use crate::narrow::narrow;
use crate::{Buffer, Element, Quad, Recorder};

/// What the forward pass leaves of a layer, each laid out as its output is.
#[derive(Clone)]
pub struct Features {
    pub values: Buffer,
    /// First the activation's derivatives, if they are stored, and then the delta of the layer's sums.
    pub delta: Buffer,
    /// If the layer takes maxima: for each quad a word, which says where in their windows they were.
    pub argmaxes: Buffer,
    /// The activation that the values have last passed through.
    pub activation: Activation,
}

impl Features {
    pub(super) fn check(&self, map: Map, samples: usize, pools: bool) -> Result<()> {
        let element = self.values.element();
        [&self.values, &self.delta].iter().try_for_each(|buffer| map.expect(buffer, element, samples))?;
        self.argmaxes.expect("argmaxes", Element::U32, if pools { samples * map.pitch / 4 } else { 0 })
    }
}

/// [`Features`] for a kernel to write, without the buffers that it has no use for.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Written<E: Float> {
    values: Box<[Quad<E>]>,
    derivatives: Sequence<Box<[Quad<E>]>>,
    argmaxes: Sequence<Box<[u32]>>,
}

impl<E: Float> WrittenLaunch<E, Recorder> {
    pub(super) fn of(features: &Features, activation: Activation, pools: bool) -> Self {
        let derivatives = activation.stores_derivative().then(|| features.delta.arg());
        let argmaxes = pools.then(|| features.argmaxes.arg());
        Self::new(features.values.arg(), derivatives.into_iter().collect(), argmaxes.into_iter().collect())
    }
}

#[cube]
impl<E: Float> Written<E> {
    pub fn write(&mut self, at: usize, value: Quad<f32>, derivative: Quad<f32>) {
        self.values[at] = narrow::<E, Const<4>>(value);
        #[unroll]
        for nth in 0..self.derivatives.len() {
            self.derivatives.index_mut(nth)[at] = narrow::<E, Const<4>>(derivative);
        }
    }

    /// Writes the largest of a window's four values. A tie goes to the first, as in Burn and PyTorch.
    pub fn write_largest(&mut self, at: usize, values: &Array<Quad<f32>>, derivatives: &Array<Quad<f32>>) {
        let mut largest = Quad::<f32>::empty();
        let mut its_derivative = Quad::<f32>::empty();
        let mut argmaxes = 0u32;
        #[unroll]
        for lane in 0..4usize {
            let mut value = values[0].extract(lane);
            let mut derivative = derivatives[0].extract(lane);
            let mut argmax = 0u32;
            #[unroll]
            for corner in 1..4usize {
                let wins = values[corner].extract(lane) > value;
                value = select(wins, values[corner].extract(lane), value);
                derivative = select(wins, derivatives[corner].extract(lane), derivative);
                argmax = select(wins, comptime![(corner as u32) << (2 * lane)], argmax);
            }
            largest.insert(lane, value);
            its_derivative.insert(lane, derivative);
            argmaxes |= argmax;
        }
        self.write(at, largest, its_derivative);
        self.argmaxes.index_mut(0usize)[at] = argmaxes;
    }
}

/// A corner's share of its window's delta: all where it won, and else nothing.
#[cube]
pub(super) fn share_of(delta: Quad<f32>, argmaxes: u32, #[comptime] corner: usize) -> Quad<f32> {
    let mut share = Quad::<f32>::empty();
    #[unroll]
    for lane in 0..4usize {
        let has_won = (argmaxes >> comptime![2 * lane as u32]) & 3 == comptime![corner as u32];
        share.insert(lane, select(has_won, delta.extract(lane), 0.0f32));
    }
    share
}

/// The delta of a layer's output, for a kernel to read.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Deltas<E: Float> {
    quads: Box<[Quad<E>]>,
    /// One buffer if the layer pools.
    argmaxes: Sequence<Box<[u32]>>,
}

impl<E: Float> DeltasLaunch<E, Recorder> {
    pub(super) fn of(features: &Features, pools: bool) -> Self {
        Self::new(features.delta.arg(), pools.then(|| features.argmaxes.arg()).into_iter().collect())
    }
}

#[cube]
impl<E: Float> Deltas<E> {
    /// The deltas of a window's four pixels before pooling. `map` is the layer's output.
    pub fn of_corners(&self, window: &Pixel, quad: usize, #[comptime] map: Map) -> Array<Quad<f32>> {
        let pools = self.argmaxes.len();
        let mut deltas = Array::<Quad<f32>>::new(4usize);
        #[unroll]
        for corner in 0..4usize {
            if comptime![pools > 0] {
                let at = window.place(map, 4usize) + quad;
                deltas[corner] =
                    share_of(Quad::cast_from(self.quads[at]), self.argmaxes.index(0usize)[at], corner);
            } else {
                let pixel = window.corner(corner);
                deltas[corner] = Quad::new(0.0f32);
                if pixel.is_in(map) {
                    deltas[corner] = Quad::cast_from(self.quads[pixel.place(map, 4usize) + quad]);
                }
            }
        }
        deltas
    }
}

/// 1 for each of a quad's channels that is not padding, and 0 for the others.
#[cube]
pub(super) fn unpadded(quad: usize, #[comptime] channels: usize) -> Quad<f32> {
    let mut mask = Quad::<f32>::empty();
    #[unroll]
    for lane in 0..4usize {
        mask.insert(lane, select(quad * 4 + lane < channels, 1.0f32, 0.0f32));
    }
    mask
}
