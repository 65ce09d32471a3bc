//! The forward pass alone.

use cubecl::Runtime;
use mnist_gpu_kernels::batch::Samples;
use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::{Element, Gpu, padded};

use super::layout::Layout;
use super::passes::Passes;
use crate::Result;
use crate::data::{Dataset, Normalisation};
use crate::engine::sets::{plain, upload};
use crate::engine::{Predictor, scoring_rows};
use crate::network::Model;

fn passes<R: Runtime>(gpu: &Gpu<R>, element: Element, model: &Model, samples: usize) -> Result<Passes> {
    let rows = padded(scoring_rows(&model.network, samples));
    Ok(Passes::new(gpu, element, Layout::new(&model.network, Group::ONE, rows, 0), [1, rows], 0)?)
}

/// Launches every kernel that such a [`Scorer`] would.
pub fn dry_run_scoring<R: Runtime>(
    gpu: &Gpu<R>,
    element: Element,
    model: &Model,
    samples: usize,
) -> Result<()> {
    let blank = Samples::upload(gpu, &vec![0; model.network.pixels()], &[0], model.network.image_size)?;
    Ok(passes(gpu, element, model, samples)?.score(
        gpu,
        &blank,
        &plain(model.normalisation),
        |_, _| Ok(()),
    )?)
}

pub struct Scorer<R: Runtime> {
    gpu: Gpu<R>,
    passes: Passes,
    normalisation: Normalisation,
}

impl<R: Runtime> Scorer<R> {
    pub fn new(gpu: &Gpu<R>, element: Element, model: &Model, samples: usize) -> Result<Self> {
        let passes = passes(gpu, element, model, samples)?;
        passes.load(gpu, &model.weights)?;
        Ok(Self { gpu: gpu.clone(), passes, normalisation: model.normalisation })
    }
}

impl<R: Runtime> Predictor for Scorer<R> {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        let (gpu, classes) = (&self.gpu, self.passes.layout.network.classes());
        let mut logits = Vec::with_capacity(samples.len() * classes);
        self.passes.score(gpu, &upload(gpu, samples)?, &plain(self.normalisation), |_, count| {
            let batch = self.passes.logits(padded(count))?;
            logits.extend(
                gpu.download(batch.buffer())?
                    .chunks(batch.cols())
                    .take(count)
                    .flat_map(|row| &row[..classes]),
            );
            Ok(())
        })?;
        Ok(logits)
    }
}
