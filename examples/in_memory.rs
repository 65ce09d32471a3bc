//! Trains on arrays that the program makes itself, watches the epochs, and stops when it has seen enough.

use std::ops::ControlFlow;

use mnist_gpu::{Augment, Backend, Config, Predictor, Result, Samples, Trainer};

const SIDE: usize = 12;

/// A bar across (class 0) or down (class 1), at some place.
fn bar(class: u32, place: usize) -> impl Iterator<Item = u8> {
    let line = move |at: usize| if class == 0 { at / SIDE } else { at % SIDE };
    (0..SIDE * SIDE).map(move |at| if line(at) == place % SIDE { 255 } else { 0 })
}

fn main() -> Result<()> {
    let labels: Vec<u32> = (0..1000).map(|sample| sample % 2).collect();
    let pixels = labels.iter().enumerate().flat_map(|(sample, &class)| bar(class, sample / 2)).collect();
    let samples = Samples::new(pixels, labels, [SIDE, SIDE])?.with_classes(["across", "down"])?;

    let mut config = Config::default();
    (config.hidden, config.batch_size, config.epochs, config.augment) = (vec![32], 50, 40, Augment::None);
    let trained = Trainer::new(&config)
        .samples(samples)
        .on_epoch(|epoch| {
            println!("epoch {}: loss {:.3}", epoch.number, epoch.train_loss);
            if epoch.validation_accuracy == Some(1.0) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })
        .run()?;

    println!(
        "{} epochs were enough. Inputs are scaled by {:?}.",
        trained.history.len(),
        trained.model.normalisation()
    );
    for tensor in trained.model.tensors() {
        println!("{} is {:?}", tensor.name, tensor.shape);
    }
    let predictor = Predictor::new(&trained.model, Backend::Cpu)?;
    println!("A bar in column 3 runs {}.", predictor.predict(&bar(1, 3).collect::<Vec<_>>())?[0].label);
    Ok(())
}
