//! The samples that an engine trains and validates on.

use cubecl::Runtime;
use mnist_gpu_kernels::Gpu;
use mnist_gpu_kernels::batch::Samples;

use crate::Result;
use crate::data::Dataset;
use crate::device::{Device, with_accelerator};

#[derive(Clone)]
pub struct Sets {
    pub train: Dataset,
    pub validation: Option<Dataset>,
    kept: Option<(Samples, Option<Samples>)>,
}

impl Sets {
    pub fn new(train: Dataset, validation: Option<Dataset>) -> Self {
        Self { train, validation, kept: None }
    }

    /// Uploads the samples once for all the fused engines to come, which must be on this device.
    pub fn keep_on(&mut self, device: &Device) -> Result<()> {
        self.kept = with_accelerator!(device, on => Some(self.on(&on.gpu)?), cpu => None);
        Ok(())
    }

    /// The training and validation samples on the device.
    pub(super) fn on<R: Runtime>(&self, gpu: &Gpu<R>) -> Result<(Samples, Option<Samples>)> {
        match &self.kept {
            Some(kept) => Ok(kept.clone()),
            None => Ok((
                self.train.upload(gpu)?,
                self.validation.as_ref().map(|set| set.upload(gpu)).transpose()?,
            )),
        }
    }
}
