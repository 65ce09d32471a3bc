//! A Burn program hands its MLP to the fused trainer, and takes it back trained.

use burn::nn::{Linear, LinearConfig};
use burn::tensor::activation::tanh;
use burn::tensor::{Device, Tensor, TensorData};
use mnist_gpu::{Activation, Config, Model, Normalisation, Preset, Result, Trainer};

/// The program's own forward pass, on pixels from 0 to 1.
fn forward(layers: &[Linear], images: Tensor<2>) -> Tensor<2> {
    layers[1].forward(tanh(layers[0].forward(images)))
}

fn main() -> Result<()> {
    let device = Device::flex();
    let layers = [LinearConfig::new(784, 200).init(&device), LinearConfig::new(200, 10).init(&device)];

    let unchanged = Normalisation { mean: 0.0, std: 1.0 };
    let model = Model::from_linears(&layers, Activation::Tanh, unchanged, [28, 28])?;
    // On the built-in MNIST, on the best device there is.
    let trained = Trainer::new(&Config::preset(Preset::Quick)).init(&model).run()?;
    let module = trained.model.to_burn(&device);

    // An upright stroke.
    let stroke = |at: usize| f32::from((4..24).contains(&(at / 28)) && (13..16).contains(&(at % 28)));
    let image = Tensor::<2>::from_data(TensorData::new((0..784).map(stroke).collect(), [1, 784]), &device);
    let class = |logits: Tensor<2>| logits.argmax(1).into_scalar::<i64>();
    println!("The module reads {}.", class(module.forward(image.clone())));
    println!(
        "Its layers, in the program's own forward pass, read {}.",
        class(forward(module.linears(), image))
    );
    Ok(())
}
