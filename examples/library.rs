use mnist_gpu::{Config, Model, Preset};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Train on the built-in MNIST, on the best device there is.
    let mut config = Config::preset(Preset::Quick);
    config.hidden = vec![256];
    let model = mnist_gpu::train(&config)?;

    let path = std::env::temp_dir().join("digits.safetensors");
    model.save(&path)?;
    let model = Model::load(&path)?;

    // An upright stroke, white on black.
    let stroke = |at: usize| (4..24).contains(&(at / 28)) && (13..16).contains(&(at % 28));
    let image: Vec<u8> = (0..28 * 28).map(|at| if stroke(at) { 255 } else { 0 }).collect();
    let prediction = &model.predict(&image)?[0];
    println!("That is a {}: {:.2?}", prediction.label, prediction.probabilities);
    Ok(())
}
