//! The samples that one launch takes through a layer, for each model of a group.

use cubecl::prelude::*;

use crate::error::{Result, expect_at_least, expect_multiple};
use crate::layer::Group;
use crate::{Buffer, Element, PAD, Recorder};

/// A feature map holds the samples of model 0, then those of model 1, and so on.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// The samples of one model, with their padding.
    pub samples: usize,
    pub group: Group,
    /// The elements from one model's parameters to the next's.
    pub stride: usize,
    /// Sums are sliced as for so many models. With 1, a model gets the sums that it would get alone.
    pub tuned_models: usize,
}

/// A batch, within a kernel.
#[derive(CubeLaunch, CubeType)]
pub(super) struct Models {
    pub count: usize,
    pub samples: usize,
    batches: usize,
    pub stride: usize,
}

#[cube]
impl Models {
    /// Where a model's samples begin among the images and the labels, which models may share.
    pub fn first_input(&self, model: usize) -> usize {
        model % self.batches * self.samples
    }
}

impl Batch {
    pub fn all_samples(&self) -> usize {
        self.group.models * self.samples
    }

    pub(super) fn arg(&self) -> Result<ModelsLaunch<Recorder>> {
        let Self { samples, group: Group { models, batches }, stride, tuned_models } = *self;
        expect_at_least("samples and models", 1, samples * models * batches * tuned_models)?;
        expect_multiple("samples", PAD, samples)?;
        expect_multiple("stride of the parameters", PAD, stride)?;
        Ok(ModelsLaunch::new(models, samples, batches, stride))
    }

    /// Checks that each model has `len` parameters in the buffer.
    pub(super) fn expect_parameters(&self, buffer: &Buffer, element: Element, len: usize) -> Result<()> {
        buffer.expect("parameters of a layer", element, (self.group.models - 1) * self.stride + len)
    }
}
