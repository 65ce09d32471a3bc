//! Our linear layer and softmax cross-entropy as Burn operations, with their own backward passes.
//!
//! They take f32 tensors of any layout (transposed, sliced, pitched) on a CUDA or wgpu device, with
//! or without autodiff, and mix freely with Burn's own operations. `examples/custom_model.rs`
//! trains a model of its own with them.

mod autodiff;
mod launch;

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Autodiff, Backend, Cuda, Dispatch, Wgpu, backend_extension};
use burn::tensor::{DType, Device, Int, Tensor};

use crate::config::Precision;
use crate::{Error, Result};

/// The backend extension. Its methods cannot fail, so errors travel beside them, in `Outcome`.
#[backend_extension(Autodiff, Cuda, Wgpu)]
trait Kernels: Backend {
    fn linear(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        precision: Precision,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self>;

    fn cross_entropy(
        logits: FloatTensor<Self>,
        labels: IntTensor<Self>,
        smoothing: f32,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self>;
}

/// `input · weight + bias`, in one tiled kernel.
///
/// `input` is [batch, inputs], `weight` is [inputs, outputs] as in [`burn::nn::Linear`], and `bias`
/// is \[outputs\]. [`Precision::Mixed`] rounds the operands to 16 bits for the tensor cores, and
/// [`Precision::Auto`] does so where there are any. Sums are always f32.
///
/// # Errors
///
/// If the shapes do not fit, a tensor is not f32 or not on the same GPU as the others, or mixed
/// precision is asked of a device without tensor cores.
pub fn linear(
    input: Tensor<2>,
    weight: Tensor<2>,
    bias: Tensor<1>,
    precision: Precision,
) -> Result<Tensor<2>> {
    let ([batch, inputs], [rows, outputs], [biases]) = (input.dims(), weight.dims(), bias.dims());
    if inputs != rows || outputs != biases || batch * inputs * outputs == 0 {
        return Err(Error::new(format!("linear cannot combine an input of [{batch}, {inputs}], a weight of [{rows}, {outputs}] and a bias of [{biases}]"))
            .fix("It takes [batch, inputs], [inputs, outputs] and [outputs], none of them empty."));
    }
    check_tensors(
        &[input.device(), weight.device(), bias.device()],
        &[input.dtype(), weight.dtype(), bias.dtype()],
    )?;
    if input.device().is_autodiff() != weight.device().is_autodiff()
        || weight.device().is_autodiff() != bias.device().is_autodiff()
    {
        return Err(Error::new("linear was given tensors with and without autodiff")
            .fix("Lift the plain ones with Tensor::from_inner."));
    }
    let mut outcome = Ok(());
    let output = <Dispatch as Kernels>::linear(
        input.into_dispatch(),
        weight.into_dispatch(),
        bias.into_dispatch(),
        precision,
        &mut outcome,
    );
    outcome.map(|()| Tensor::from_dispatch(output))
}

/// The mean over the batch of the cross-entropy between `softmax(logits)` and `labels`.
///
/// `logits` is [batch, classes]. `smoothing` is the share of each target that is spread evenly over
/// all classes. A row whose label is not a class adds 0 to the mean and gets no gradient.
///
/// # Errors
///
/// If the shapes do not fit, the logits are not f32 or not on the same GPU as the labels, or
/// `smoothing` is not between 0 and 1.
pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>, smoothing: f32) -> Result<Tensor<1>> {
    let ([batch, classes], [count]) = (logits.dims(), labels.dims());
    if batch != count || batch * classes == 0 || !(0.0..=1.0).contains(&smoothing) {
        return Err(Error::new(format!("cross_entropy cannot combine logits of [{batch}, {classes}], {count} labels and a smoothing of {smoothing}"))
            .fix("It takes a label for each row of logits, and a smoothing from 0 to 1."));
    }
    check_tensors(&[logits.device(), labels.device()], &[logits.dtype()])?;
    let mut outcome = Ok(());
    let loss = <Dispatch as Kernels>::cross_entropy(
        logits.into_dispatch(),
        labels.cast(DType::I32).into_dispatch(),
        smoothing,
        &mut outcome,
    );
    outcome.map(|()| Tensor::from_dispatch(loss))
}

fn check_tensors(devices: &[Device], floats: &[DType]) -> Result<()> {
    let plain = |device: &Device| if device.is_autodiff() { device.clone().inner() } else { device.clone() };
    let first = plain(&devices[0]);
    if first == Device::flex() || devices.iter().any(|device| plain(device) != first) {
        return Err(Error::new(
            "these operations are GPU kernels, and need all their tensors on one CUDA or wgpu device",
        ));
    }
    match floats.iter().find(|&&dtype| dtype != DType::F32) {
        Some(dtype) => {
            Err(Error::new(format!("these operations take f32 tensors, not {dtype:?}"))
                .fix("Cast them first."))
        }
        None => Ok(()),
    }
}
