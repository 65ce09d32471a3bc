//! A Burn model of your own on our kernels: a residual network that tells three spiral arms apart.
//!
//! `cargo run --release --example custom_model` uses wgpu; add `-- cuda` for CUDA.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::activation::gelu;
use burn::tensor::{Device, DeviceKind, Int, Tensor, TensorData};
use mnist_gpu::{Precision, Result, ops};

#[derive(Module, Debug)]
struct Residual {
    input: Linear,
    block: Linear,
    output: Linear,
}

/// Burn's layer holds the parameters; our kernel does the work, forward and backward.
fn apply(layer: &Linear, x: Tensor<2>) -> Result<Tensor<2>> {
    let bias = layer.bias.as_ref().expect("the layers are made with a bias");
    ops::linear(x, layer.weight.val(), bias.val(), Precision::Auto)
}

impl Residual {
    fn forward(&self, x: Tensor<2>) -> Result<Tensor<2>> {
        let x = gelu(apply(&self.input, x)?);
        apply(&self.output, x.clone() + gelu(apply(&self.block, x)?))
    }
}

fn spirals(count: usize, device: &Device) -> (Tensor<2>, Tensor<1, Int>) {
    let point = |index: usize| {
        let radius = 0.2 + 2.0 * index as f32 / count as f32;
        let (sin, cos) = (2.0 * radius + (index % 3) as f32 * std::f32::consts::TAU / 3.0).sin_cos();
        [radius * cos, radius * sin]
    };
    let points = TensorData::new((0..count).flat_map(point).collect(), [count, 2]);
    let arms = TensorData::new((0..count as i32).map(|index| index % 3).collect(), [count]);
    (Tensor::from_data(points, device), Tensor::from_data(arms, device))
}

fn main() -> Result<()> {
    let cuda = std::env::args().any(|argument| argument == "cuda");
    let device = if cuda { Device::cuda(0) } else { Device::wgpu(DeviceKind::DefaultDevice) }.autodiff();
    let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).init(&device);
    let mut model = Residual { input: layer(2, 64), block: layer(64, 64), output: layer(64, 3) };
    let (points, arms) = spirals(300, &device);
    let mut optimizer = AdamWConfig::new().init();

    for step in 0..=200 {
        let loss = ops::cross_entropy(model.forward(points.clone())?, arms.clone(), 0.0)?;
        if step % 50 == 0 {
            println!("step {step:>3}: loss {:.4}", loss.clone().into_scalar::<f32>());
        }
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.01, model, gradients);
    }
    Ok(())
}
