//! The operations on bare GPU tensors: pack the operands, launch, and view the padded result.

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;
use mnist_gpu_kernels::copy::{self, Strided};
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::softmax::Loss;
use mnist_gpu_kernels::step::{Slot, StepParameters};
use mnist_gpu_kernels::{Buffer, Element, Matrix, reduce};

use super::Kernels;
use crate::config::Precision;
use crate::device::{Accelerator, BurnRuntime, buffer_of, tensor_over};
use crate::{Error, Result};

impl<R: BurnRuntime> Kernels for CubeBackend<R> {
    fn linear(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        precision: Precision,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self> {
        report(Linear::forward(&input, &weight, &bias, precision), outcome)
            .map_or(input, |(output, _)| output)
    }

    fn cross_entropy(
        logits: FloatTensor<Self>,
        labels: IntTensor<Self>,
        smoothing: f32,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self> {
        report(cross_entropy(&logits, &labels, smoothing), outcome).map_or(logits, |(loss, _)| loss)
    }
}

/// Moves an error to `outcome`. The caller then returns any tensor, which nobody will look at.
pub fn report<T>(result: Result<T>, outcome: &mut Result<()>) -> Option<T> {
    result.map_err(|error| *outcome = Err(error)).ok()
}

/// A padded copy of a matrix, or of a vector as one row, times `scale`.
fn pack<R: BurnRuntime>(
    on: &Accelerator<R>,
    tensor: &CubeTensor<R>,
    element: Element,
    scale: f32,
) -> Result<Matrix> {
    let (shape, strides) = match (&tensor.meta.shape()[..], &tensor.meta.strides()[..]) {
        (&[rows, cols], &[down, across]) => ([rows, cols], [down, across]),
        (shape, strides) => ([1, shape[0]], [0, strides[0]]),
    };
    Ok(copy::pack(&on.gpu, &Strided { buffer: &buffer_of(tensor), shape, strides }, element, scale)?)
}

/// The product as a tensor of `shape`, which leaves out the padding.
fn multiply<R: BurnRuntime>(
    on: &Accelerator<R>,
    [lhs, rhs]: [&Matrix; 2],
    form: Form,
    bias: Option<&Buffer>,
    shape: [usize; 2],
) -> Result<CubeTensor<R>> {
    let [m, n] = shape.map(mnist_gpu_kernels::padded);
    let output = on.gpu.empty_matrix(Element::F32, m, n)?;
    Product { lhs, rhs, form, tiling: Tiling::choose(&on.gpu.capabilities, lhs.element(), [1, m, n]) }
        .store(&on.gpu, bias, &output)?;
    Ok(tensor_over(on, output.buffer(), &shape, &[n, 1]))
}

/// What a linear layer's backward pass needs of its forward pass.
#[derive(Clone, Debug)]
pub struct Linear {
    input: Matrix,
    weight: Matrix,
    batch: usize,
    inputs: usize,
    outputs: usize,
}

impl Linear {
    pub fn forward<R: BurnRuntime>(
        input: &CubeTensor<R>,
        weight: &CubeTensor<R>,
        bias: &CubeTensor<R>,
        precision: Precision,
    ) -> Result<(CubeTensor<R>, Self)> {
        let on = Accelerator::<R>::of(&input.device)?;
        let element = match (precision, on.gpu.capabilities.mixed_element()) {
            (Precision::Mixed, None) => {
                return Err(Error::new("mixed precision needs tensor cores, which this device lacks")
                    .fix("Use Precision::F32 or Precision::Auto."));
            }
            (Precision::F32, _) | (_, None) => Element::F32,
            (_, Some(element)) => element,
        };
        let (batch, inputs, outputs) =
            (input.meta.shape()[0], weight.meta.shape()[0], weight.meta.shape()[1]);
        let saved = Self {
            input: pack(&on, input, element, 1.0)?,
            weight: pack(&on, weight, element, 1.0)?,
            batch,
            inputs,
            outputs,
        };
        let bias = pack(&on, bias, Element::F32, 1.0)?;
        Ok((
            multiply(&on, [&saved.input, &saved.weight], Form::Plain, Some(bias.buffer()), [batch, outputs])?,
            saved,
        ))
    }

    /// The gradients of the input, the weight and the bias, where `wanted`.
    pub fn backward<R: BurnRuntime>(
        &self,
        gradient: &CubeTensor<R>,
        wanted: [bool; 3],
    ) -> Result<[Option<CubeTensor<R>>; 3]> {
        let (on, element) = (Accelerator::<R>::of(&gradient.device)?, self.input.element());
        // The gradient of a mean shrinks with the batch, which would push it under f16's range.
        let scale = if element == Element::F16 { self.batch.next_power_of_two() as f32 } else { 1.0 };
        let delta = pack(&on, gradient, element, scale)?;
        let bias = || -> Result<_> {
            Ok(tensor_over(&on, &reduce::column_sums(&on.gpu, &delta)?, &[self.outputs], &[1]))
        };
        let gradients = [
            wanted[0]
                .then(|| {
                    multiply(
                        &on,
                        [&delta, &self.weight],
                        Form::RightTransposed,
                        None,
                        [self.batch, self.inputs],
                    )
                })
                .transpose()?,
            wanted[1]
                .then(|| {
                    multiply(
                        &on,
                        [&self.input, &delta],
                        Form::LeftTransposed,
                        None,
                        [self.inputs, self.outputs],
                    )
                })
                .transpose()?,
            wanted[2].then(bias).transpose()?,
        ];
        if scale == 1.0 {
            return Ok(gradients);
        }
        let [input, weight, bias] =
            gradients.map(|gradient| gradient.map(|tensor| scaled(&tensor, 1.0 / scale, None)).transpose());
        Ok([input?, weight?, bias?])
    }
}

/// A tensor times `scale` and a one-element `factor`. Burn's own product would do, but naming it
/// here makes this crate compile a second copy of Burn's kernels.
pub fn scaled<R: BurnRuntime>(
    tensor: &CubeTensor<R>,
    scale: f32,
    factor: Option<&CubeTensor<R>>,
) -> Result<CubeTensor<R>> {
    let on = Accelerator::<R>::of(&tensor.device)?;
    let values = copy::scaled(&on.gpu, &buffer_of(tensor), scale, factor.map(buffer_of).as_ref())?;
    Ok(tensor_over(&on, &values, tensor.meta.shape(), tensor.meta.strides()))
}

/// The mean loss, and its gradient by the logits.
pub fn cross_entropy<R: BurnRuntime>(
    logits: &CubeTensor<R>,
    labels: &CubeTensor<R>,
    smoothing: f32,
) -> Result<(CubeTensor<R>, CubeTensor<R>)> {
    let on = Accelerator::<R>::of(&logits.device)?;
    let (gpu, batch, classes) = (&on.gpu, logits.meta.shape()[0], logits.meta.shape()[1]);
    let logits = pack(&on, logits, Element::F32, 1.0)?;
    let labels = &copy::pack_labels(gpu, &buffer_of(labels), batch, labels.meta.strides()[0], classes)?;
    let (outcomes, totals) = (&gpu.empty(Element::F32, logits.rows() * 4)?, gpu.empty(Element::F32, 4)?);
    let delta = &gpu.empty_matrix(Element::F32, logits.rows(), logits.cols())?;
    let step = StepParameters { smoothing, ..StepParameters::scoring() };
    let step = Slot { buffer: &gpu.upload_words(bytemuck::cast_slice(&[step]))?, index: 0 };
    Loss { labels, classes, class_weights: None, scale: 1.0 / batch as f32, outcomes, delta }
        .launch(gpu, &logits, step)?;
    reduce::tally(gpu, outcomes, batch, &totals, 0..1)?;
    Ok((
        scaled(&tensor_over(&on, &totals, &[1], &[1]), 1.0 / batch as f32, None)?,
        tensor_over(&on, delta.buffer(), &[batch, classes], &[delta.cols(), 1]),
    ))
}
