//! From a row of logits to an answer.

/// The logarithms of the classes' probabilities.
pub fn log_softmax(logits: &[f32]) -> impl Fn(usize) -> f64 {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let log_sum = logits.iter().map(|logit| f64::from((logit - largest).exp())).sum::<f64>().ln();
    move |class| f64::from(logits[class] - largest) - log_sum
}

/// The class with the largest value. A tie goes to the lower class, as it does in the kernels.
pub fn argmax<T: PartialOrd>(values: &[T]) -> usize {
    let best = values.iter().enumerate().reduce(|best, other| if other.1 > best.1 { other } else { best });
    best.map_or(0, |(class, _)| class)
}
