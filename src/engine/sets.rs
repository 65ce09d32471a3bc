//! The samples that an engine trains and validates on, and their copies on a GPU.

use mnist_gpu_kernels::Gpu;
use mnist_gpu_kernels::batch::{Recipe, Samples};

use crate::Result;
use crate::data::{Dataset, Normalisation};

#[derive(Clone)]
pub struct Sets {
    pub train: Dataset,
    pub validation: Option<Dataset>,
    /// The samples that the temperature is fitted to afterwards.
    pub calibration: Option<Dataset>,
}

impl Sets {
    pub fn new(train: Dataset, validation: Option<Dataset>) -> Self {
        Self { train, calibration: validation.clone(), validation }
    }

    pub(super) fn share_samples(&self, other: &Self) -> bool {
        self.train.shares_samples(&other.train)
            && match (&self.validation, &other.validation) {
                (Some(own), Some(others)) => own.shares_samples(others),
                (own, others) => own.is_none() && others.is_none(),
            }
    }
}

/// The sets that are on one GPU already.
#[derive(Default)]
pub(super) struct Uploads(Vec<(Dataset, Samples)>);

impl Uploads {
    pub fn of(&mut self, gpu: &Gpu, set: &Dataset) -> Result<Samples> {
        if let Some((_, samples)) = self.0.iter().find(|(own, _)| own.shares_samples(set)) {
            return Ok(samples.clone());
        }
        let samples = upload(gpu, set)?;
        self.0.push((set.clone(), samples.clone()));
        Ok(samples)
    }
}

pub(super) fn upload(gpu: &Gpu, set: &Dataset) -> Result<Samples> {
    Ok(Samples::upload(gpu, &set.pixels, &set.labels, set.size)?)
}

/// Samples in their stored order, undistorted.
pub(super) fn plain(Normalisation { mean, std }: Normalisation) -> Recipe {
    Recipe { shuffle: None, distortion: None, mean, std }
}
