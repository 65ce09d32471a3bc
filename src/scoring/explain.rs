//! Why a model gave an answer: its layers' activity, and what each pixel had to do with it. All on the CPU.

use burn::tensor::{Tensor, TensorData};
use std::convert::Infallible;

use super::predict::{Answer, as_set, classify};
use crate::data::{Dataset, Normalisation};
use crate::device::Device;
use crate::engine::Predictor;
use crate::network::{Inference, Matrices, Model, Network, Pass};
use crate::{Error, Result};

/// The images between black and the sample at which gradients are taken: as many as so much work allows.
const PATH_STEPS: std::ops::RangeInclusive<usize> = 4..=16;
const PATH_MULTIPLY_ADDS: usize = 24_000_000;
/// Samples that go through the network at once.
const BATCH: usize = 64;

pub struct Explainer {
    device: Device,
    network: Network,
    normalisation: Normalisation,
    weights: Matrices,
}

/// Collects each layer's output.
struct Outputs(Vec<Tensor<2>>);

impl Pass for Outputs {
    type Error = Infallible;

    fn watch<const D: usize>(&mut self, output: &Tensor<D>) {
        self.0.push(output.clone().flatten(1, D - 1));
    }
}

impl Explainer {
    pub fn new(model: &Model) -> Self {
        let device = Device::cpu();
        let weights = Matrices::upload(&model.weights, &device.burn());
        Self { device, network: model.network.clone(), normalisation: model.normalisation, weights }
    }

    fn forward(
        &self,
        weights: &Matrices,
        images: Tensor<2>,
        pass: &mut impl Pass<Error = Infallible>,
    ) -> Tensor<2> {
        let Normalisation { mean, std } = self.normalisation;
        let Ok(logits) = weights.forward(&self.network, (images - mean) / std, pass);
        logits
    }

    /// The sample at each of these brightnesses, a row each, with pixels from 0 to 1.
    fn images(&self, sample: &[u8], brightnesses: &[f32]) -> Tensor<2> {
        let dimmed = |&share: &f32| sample.iter().map(move |&grey| share * f32::from(grey) / 255.0);
        let pixels: Vec<f32> = brightnesses.iter().flat_map(dimmed).collect();
        Tensor::from_data(TensorData::new(pixels, [brightnesses.len(), sample.len()]), &self.device.burn())
    }

    /// For whole images of the model's size, one after the other.
    pub fn answers(&self, pixels: Vec<u8>) -> Result<Vec<Answer>> {
        let network = &self.network;
        classify(self, network.classes(), &as_set(network.image_size(), pixels), true)
    }

    /// The outputs of each layer but the last. A convolution's come filter by filter.
    pub fn activity(&self, sample: &[u8]) -> Result<Vec<Vec<f32>>> {
        let mut outputs = Outputs(Vec::new());
        self.forward(&self.weights, self.images(sample, &[1.0]), &mut outputs);
        outputs.0.pop();
        self.device.read(outputs.0)
    }

    /// Each pixel's share in the lead of the answer's logit over the runner-up's, by *integrated gradients*
    /// (Sundararajan, Taly and Yan, 2017). The shares add up to how much that lead grows from a black image
    /// to the sample, so a black pixel has none.
    pub fn attributions(&self, sample: &[u8], answer: &Answer) -> Result<Vec<f32>> {
        let work = self.network.multiply_adds();
        let steps = (PATH_MULTIPLY_ADDS / work).clamp(*PATH_STEPS.start(), *PATH_STEPS.end());
        let midpoints: Vec<f32> = (0..steps).map(|step| (step as f32 + 0.5) / steps as f32).collect();
        let path = Tensor::from_inner(self.images(sample, &midpoints)).require_grad();
        let constants = Matrices(self.weights.0.iter().cloned().map(Tensor::from_inner).collect());
        let logits = self.forward(&constants, path.clone(), &mut Inference);
        let lead = logits.clone().narrow(1, answer.class, 1) - logits.narrow(1, answer.runner_up, 1);
        let gradients =
            path.grad(&lead.sum().backward()).ok_or_else(|| Error::new("the pixels got no gradient"))?;
        Ok(self.device.read([gradients.mean_dim(0) * self.images(sample, &[1.0])])?.remove(0))
    }
}

impl Predictor for Explainer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        let batches = samples.pixels.chunks(BATCH * samples.pixels_each()).map(|batch| {
            let rows = batch.len() / samples.pixels_each();
            self.forward(
                &self.weights,
                self.images(batch, &[1.0]).reshape([rows, samples.pixels_each()]),
                &mut Inference,
            )
        });
        Ok(self.device.read(batches)?.concat())
    }
}
