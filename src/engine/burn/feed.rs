//! Batches and dropout masks as Burn tensors: the same ones that the fused engine sees.

use std::ops::Range;

use burn::tensor::{Int, Tensor, TensorData};
use mnist_gpu_kernels::batch::{Recipe, Recipes, Samples, Window, gather};
use mnist_gpu_kernels::random::host::dropout_factor;
use mnist_gpu_kernels::{Element, activation, padded};

use crate::Result;
use crate::data::Dataset;
use crate::device::{Accelerator, BurnRuntime, Device, tensor_over, with_accelerator};
use crate::engine::sample::write_input;
use crate::engine::sets::Uploads;

pub trait Feed: Sync {
    /// The inputs and labels at `positions` of an epoch.
    fn batch(&self, recipe: &Recipe, positions: Range<usize>) -> Result<(Tensor<2>, Tensor<1, Int>)>;

    /// The factors of dropout for `rows` of an update.
    fn mask(&self, layer_key: u32, rows: Range<usize>, width: usize, rate: f32) -> Result<Tensor<2>>;
}

/// On a GPU our kernels feed Burn, so that its engines do not wait for the host.
pub(in crate::engine) fn feed(
    device: &Device,
    uploads: &mut Uploads,
    set: &Dataset,
) -> Result<Box<dyn Feed>> {
    with_accelerator!(
        device,
        on => Ok(Box::new(DeviceFeed { on: on.clone(), samples: uploads.of(&on.gpu, set)?, pixels: set.pixels_each() })),
        cpu => Ok(Box::new(HostFeed { set: set.clone(), device: device.burn() }))
    )
}

struct HostFeed {
    set: Dataset,
    device: burn::tensor::Device,
}

impl Feed for HostFeed {
    fn batch(&self, recipe: &Recipe, positions: Range<usize>) -> Result<(Tensor<2>, Tensor<1, Int>)> {
        let (set, rows) = (&self.set, positions.len());
        let samples: Vec<usize> = positions.map(|position| recipe.sample_at(position, set.len())).collect();
        let mut inputs = vec![0.0; rows * set.pixels_each()];
        for (input, &sample) in inputs.chunks_mut(set.pixels_each()).zip(&samples) {
            write_input(recipe, sample, set.image(sample), set.size, input);
        }
        let labels: Vec<i32> = samples.iter().map(|&sample| set.labels[sample] as i32).collect();
        Ok((
            Tensor::from_data(TensorData::new(inputs, [rows, set.pixels_each()]), &self.device),
            Tensor::from_data(TensorData::new(labels, [rows]), &self.device),
        ))
    }

    fn mask(&self, layer_key: u32, rows: Range<usize>, width: usize, rate: f32) -> Result<Tensor<2>> {
        let row = |row| (0..width).map(move |col| dropout_factor(layer_key, row, col, rate) as f32);
        let factors: Vec<f32> = rows.clone().flat_map(row).collect();
        Ok(Tensor::from_data(TensorData::new(factors, [rows.len(), width]), &self.device))
    }
}

struct DeviceFeed<R: BurnRuntime> {
    on: Accelerator<R>,
    samples: Samples,
    pixels: usize,
}

impl<R: BurnRuntime> Feed for DeviceFeed<R> {
    fn batch(&self, recipe: &Recipe, positions: Range<usize>) -> Result<(Tensor<2>, Tensor<1, Int>)> {
        let (on, batch) = (&self.on, positions.len());
        let inputs = on.gpu.empty_matrix(Element::F32, padded(batch), padded(self.pixels))?;
        let labels = on.gpu.empty(Element::U32, inputs.rows())?;
        gather(
            &on.gpu,
            &self.samples,
            &Recipes::upload(&on.gpu, &[*recipe])?,
            Window { first: positions.start, batch, batch_rows: inputs.rows() },
            &inputs,
            &labels,
        )?;
        Ok((
            R::floats(tensor_over(on, inputs.buffer(), &[batch, self.pixels], &[inputs.cols(), 1])),
            R::ints(tensor_over(on, &labels, &[batch], &[1])),
        ))
    }

    fn mask(&self, layer_key: u32, rows: Range<usize>, width: usize, rate: f32) -> Result<Tensor<2>> {
        let mask = activation::dropout_mask(&self.on.gpu, layer_key, rows.clone(), width, rate)?;
        Ok(R::floats(tensor_over(&self.on, &mask, &[rows.len(), width], &[width.next_multiple_of(4), 1])))
    }
}
