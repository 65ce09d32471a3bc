//! AdamW and SGD on a quad of weights.

use cubecl::prelude::*;

use super::briefing::FACTORS;
use super::fragments::{Pair, half_of, pair_of, quad_of};
use super::state::State;
use crate::optimizer::Rule;
use crate::step::Rates;
use crate::{Quad, ptx};

/// A step's [`Rates`], multiplied out as far as they can be before the gradients come.
#[derive(CubeType)]
pub(super) struct Factors {
    /// β₁, β₂, the share of the gradient's square in the second moment, and ε.
    moments: Quad<f32>,
    /// The learning rate, and the decay: for AdamW what is left of a weight, for SGD the share that joins the gradient.
    weights: Pair<f32>,
}

#[cube]
impl Factors {
    /// It also gives the factor for the deltas, which makes the gradients come out as their share of the first moment.
    pub fn of(rates: &Rates, #[comptime] rule: Rule) -> (Factors, f32) {
        let (share, root) = (1.0f32 - rates.beta_1, rates.correction_2.inverse_sqrt());
        let (share_2, epsilon) = ((1.0f32 - rates.beta_2) / (share * share), rates.epsilon * root);
        let moments = quad_of(pair_of::<f32>(rates.beta_1, rates.beta_2), pair_of::<f32>(share_2, epsilon));
        let (scale, rate, decay) = match rule {
            Rule::AdamW => (
                share * rates.gradient_scale,
                rates.rate * rates.correction_1 * root,
                1.0f32 - rates.rate * rates.weight_decay,
            ),
            Rule::Sgd => (rates.gradient_scale, rates.rate, rates.weight_decay),
        };
        (Factors { moments, weights: pair_of::<f32>(rate, decay) }, scale)
    }

    pub fn write(&self, briefing: u32) {
        ptx::store_shared::<Quad<f32>>(briefing, FACTORS, self.moments);
        ptx::store_shared::<Pair<f32>>(briefing, FACTORS + 16, self.weights);
    }

    pub fn read(briefing: u32) -> Factors {
        Factors {
            moments: ptx::load_shared::<Quad<f32>>(briefing, FACTORS),
            weights: ptx::load_shared::<Pair<f32>>(briefing, FACTORS + 16),
        }
    }

    pub fn update(&self, state: &mut State, #[comptime] quad: usize, gradient: Quad<f32>) {
        let (rate, decay) = (self.weights.extract(0usize), Quad::new(self.weights.extract(1usize)));
        let weights = state.weights(quad);
        let mean = Quad::new(self.moments.extract(0usize)) * state.get(1usize, quad) + gradient;
        match comptime![state.shape.rule] {
            Rule::AdamW => {
                let square = Quad::new(self.moments.extract(1usize)) * state.get(2usize, quad)
                    + Quad::new(self.moments.extract(2usize)) * gradient * gradient;
                let root = ptx::approximate(square, "sqrt") + Quad::new(self.moments.extract(3usize));
                state.set(0usize, quad, weights * decay - mean * divide(rate, root));
                state.set(1usize, quad, mean);
                state.set(2usize, quad, square);
            }
            Rule::Sgd => {
                let velocity = mean + decay * weights;
                state.set(0usize, quad, weights - Quad::new(rate) * velocity);
                state.set(1usize, quad, velocity);
            }
        }
    }
}

/// A reciprocal takes as long as eight products, so two divisors share one: 1 / a = b / (a · b).
#[cube]
fn divide(dividend: f32, divisors: Quad<f32>) -> Quad<f32> {
    let (upper, lower) = (half_of(divisors, 0usize), half_of(divisors, 1usize));
    let shared = Pair::new(dividend) * ptx::approximate(upper * lower, "rcp");
    quad_of(shared * lower, shared * upper)
}
