//! Seeded random choices.

use mnist_gpu_kernels::random::host::{draw, uniform};

pub struct Dice {
    key: u32,
    thrown: u32,
}

impl Dice {
    pub fn new(seed: u32) -> Self {
        Self { key: draw(0xf1d, seed), thrown: 0 }
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        self.thrown += 1;
        low + (high - low) * uniform(self.key, self.thrown) as f32
    }

    /// Each doubling is as likely as any other.
    pub fn scale(&mut self, low: f32, high: f32) -> f32 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub fn around_zero(&mut self, most: f32) -> f32 {
        self.between(-most, most)
    }

    pub fn chance(&mut self, probability: f32) -> bool {
        self.between(0.0, 1.0) < probability
    }

    pub fn below(&mut self, count: usize) -> usize {
        (self.between(0.0, count as f32) as usize).min(count - 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
