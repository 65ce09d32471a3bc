//! What the kernels compute, in plain f64 on the host, with no code in common with them.
//!
//! Only tests use it.

pub mod batch;

pub use crate::random::host as random;

/// The row-major m×n product of two matrices given by their elements.
pub fn product(
    m: usize,
    n: usize,
    k: usize,
    lhs: impl Fn(usize, usize) -> f64,
    rhs: impl Fn(usize, usize) -> f64,
) -> Vec<f64> {
    (0..m * n).map(|at| (0..k).map(|i| lhs(at / n, i) * rhs(i, at % n)).sum()).collect()
}

/// The logarithms of the softmax of one row.
pub fn log_softmax<T: Copy + Into<f64>>(logits: &[T]) -> Vec<f64> {
    let values = || logits.iter().map(|&logit| logit.into());
    let largest = values().fold(f64::NEG_INFINITY, f64::max);
    let log_sum = largest + values().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
    values().map(|logit| logit - log_sum).collect()
}

/// The position of the largest value; the first of equals.
pub fn argmax<T: PartialOrd>(values: &[T]) -> usize {
    (0..values.len()).fold(0, |best, at| if values[at] > values[best] { at } else { best })
}
