//! Classifying samples that have no labels.

use crate::Result;
use crate::data::{Dataset, Images};
use crate::engine::Predictor;
use crate::network::{argmax, log_softmax};

/// An answer with less confidence than this is marked.
const SURE: f64 = 0.8;

/// What a model makes of one image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The name of the most probable class.
    pub label: String,
    /// For each class, in the order of [`Model::classes`](crate::Model::classes).
    pub probabilities: Vec<f64>,
}

pub struct Answer {
    pub class: usize,
    pub confidence: f64,
    pub runner_up: usize,
    pub runner_up_confidence: f64,
    /// Empty unless they were asked for.
    pub probabilities: Vec<f64>,
}

impl Answer {
    pub fn is_weak(&self) -> bool {
        self.confidence < SURE
    }
}

pub fn as_set(image_size: [usize; 2], pixels: Vec<u8>) -> Dataset {
    Images::new("", image_size, pixels, None).unlabelled()
}

pub fn classify(
    predictor: &dyn Predictor,
    classes: usize,
    set: &Dataset,
    with_probabilities: bool,
) -> Result<Vec<Answer>> {
    let mut answers = Vec::with_capacity(set.len());
    super::for_each_sample(predictor, classes, set, |_, logits| {
        let mut shares: Vec<f64> = (0..classes).map(log_softmax(logits)).map(f64::exp).collect();
        let (class, probabilities) =
            (argmax(logits), if with_probabilities { shares.clone() } else { Vec::new() });
        let confidence = std::mem::replace(&mut shares[class], -1.0);
        let runner_up = argmax(&shares);
        let runner_up_confidence = shares[runner_up].max(0.0);
        answers.push(Answer { class, confidence, runner_up, runner_up_confidence, probabilities });
    })?;
    Ok(answers)
}
