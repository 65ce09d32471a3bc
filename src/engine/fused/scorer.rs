//! The forward pass alone.

use mnist_gpu_kernels::batch::Samples;
use mnist_gpu_kernels::layer::Group;
use mnist_gpu_kernels::{Element, Gpu, padded};

use super::layout::Layout;
use super::passes::Passes;
use crate::Result;
use crate::data::{Dataset, Normalisation};
use crate::engine::sets::{plain, upload};
use crate::engine::{Predictor, scoring_rows};
use crate::network::{Model, Network};

/// Tiles are chosen as for so many rows at most. The largest take longer to compile than they save in scoring.
const TUNED_ROWS: usize = 1024;

fn score_a_blank(gpu: &Gpu, passes: &Passes) -> Result<()> {
    let network = &passes.layout.network;
    let blank = Samples::upload(gpu, &vec![0; network.pixels()], &[0], network.image_size())?;
    Ok(passes.score(gpu, &blank, &plain(Normalisation { mean: 0.0, std: 1.0 }), |_, _| Ok(()))?)
}

/// Launches the kernels with which a [`Scorer`] would score so many samples in f32, but on one sample.
pub fn dry_run_scoring(gpu: &Gpu, network: &Network, samples: usize) -> Result<()> {
    let (layout, rows) = (Layout::new(network, Group::ONE, 1, 0), padded(scoring_rows(network, samples)));
    score_a_blank(gpu, &Passes::new(gpu, Element::F32, layout, [1, rows.min(TUNED_ROWS)], 0)?)
}

pub struct Scorer {
    gpu: Gpu,
    passes: Passes,
    normalisation: Normalisation,
}

impl Scorer {
    pub fn new(gpu: &Gpu, element: Element, model: &Model, samples: usize) -> Result<Self> {
        let Model { network, weights, normalisation, .. } = model;
        let rows = padded(scoring_rows(network, samples));
        let passes = Passes::new(
            gpu,
            element,
            Layout::new(network, Group::ONE, rows, 0),
            [1, rows.min(TUNED_ROWS)],
            0,
        )?;
        passes.load(gpu, [weights])?;
        // A dry run compiles the kernels side by side.
        gpu.record(|| score_a_blank(gpu, &passes))?;
        Ok(Self { gpu: gpu.clone(), passes, normalisation: *normalisation })
    }
}

impl Predictor for Scorer {
    fn logits(&self, samples: &Dataset) -> Result<Vec<f32>> {
        self.gpu.run(|| self.score(samples))
    }
}

impl Scorer {
    fn score(&self, samples: &Dataset) -> Result<Vec<f32>> {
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
