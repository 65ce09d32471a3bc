//! How far a result lies from its reference. Tests and benchmarks share this measure.

/// ‖got − reference‖ / ‖reference‖. It is infinite if the lengths differ or anything is not
/// finite, so a NaN or an unwritten element fails every comparison with a tolerance.
pub fn relative_error<G: Copy + Into<f64>, R: Copy + Into<f64>>(got: &[G], reference: &[R]) -> f64 {
    let pairs = || got.iter().zip(reference).map(|(&g, &r)| (g.into(), r.into()));
    let difference: f64 = pairs().map(|(g, r): (f64, f64)| (g - r).powi(2)).sum();
    let size: f64 = pairs().map(|(_, r)| r * r).sum();
    let error = (difference / size.max(f64::MIN_POSITIVE)).sqrt();
    if got.len() == reference.len() && error.is_finite() { error } else { f64::INFINITY }
}
