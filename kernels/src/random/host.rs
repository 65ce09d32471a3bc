//! The device's random numbers, computed on the host by separate code.

#[inline]
fn scramble(mut x: u32) -> u32 {
    for (shift, factor) in [(16, 0x7feb_352d), (15, 0x846c_a68b), (16, 1)] {
        x = (x ^ (x >> shift)).wrapping_mul(factor);
    }
    x
}

/// 32 random bits, which also serve as the key of a further stream.
#[inline]
pub fn draw(key: u32, counter: u32) -> u32 {
    scramble(key ^ scramble(counter))
}

/// Uniform in [0, 1).
#[inline]
pub fn uniform(key: u32, counter: u32) -> f64 {
    f64::from(draw(key, counter) >> 8) / f64::from(1 << 24)
}

/// Uniform in [-1, 1).
#[inline]
pub fn symmetric(key: u32, counter: u32) -> f64 {
    2.0 * uniform(key, counter) - 1.0
}

/// Half the width of the words that [`shuffle`] permutes. Very narrow words would mix poorly.
pub(crate) fn half_bits(count: u32) -> u32 {
    count.next_power_of_two().ilog2().div_ceil(2).max(3)
}

/// Where a random permutation of `0..count` sends `position`, which is below `count`.
#[inline]
pub fn shuffle(key: u32, position: u32, count: u32) -> u32 {
    let base = 1 << half_bits(count);
    let encrypt = |word: u32| {
        let halves = (0..6).fold((word / base, word % base), |(high, low), round| {
            (low, (high ^ scramble(scramble(key.wrapping_add(round)) ^ low)) % base)
        });
        halves.0 * base + halves.1
    };
    let mut index = encrypt(position);
    while index >= count {
        index = encrypt(index);
    }
    index
}

/// What dropout multiplies one neuron by.
#[inline]
pub fn dropout_factor(layer_key: u32, row: usize, col: usize, rate: f32) -> f64 {
    let kept = uniform(draw(layer_key, row as u32), col as u32) >= f64::from(rate);
    if kept { 1.0 / (1.0 - f64::from(rate)) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_visits_every_sample_once() {
        for count in [1, 2, 7, 64, 65, 1000, 55_000] {
            let mut order: Vec<u32> = (0..count).map(|position| shuffle(9, position, count)).collect();
            assert!(count < 7 || !order.is_sorted());
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }

    #[test]
    fn dropout_drops_its_share_and_keeps_the_mean() {
        let factors: Vec<f64> = (0..40_000).map(|at| dropout_factor(3, at / 200, at % 200, 0.3)).collect();
        let dropped = factors.iter().filter(|&&factor| factor == 0.0).count() as f64;
        assert!((dropped / 40_000.0 - 0.3).abs() < 0.01);
        assert!((factors.iter().sum::<f64>() / 40_000.0 - 1.0).abs() < 0.02);
    }
}
