//! All that an engine needs to resume from a step.

use crate::config::Optimizer;
use crate::network::{Network, Tensors};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub step: usize,
    pub weights: Tensors,
    /// What the optimizer keeps, in the order of [`moment_names`].
    pub moments: Vec<Tensors>,
    /// The weights that did best on the validation set so far.
    pub best: Option<Tensors>,
}

/// The numbers that an optimizer keeps for each parameter, as checkpoints name them.
pub fn moment_names(optimizer: Optimizer) -> &'static [&'static str] {
    match optimizer {
        Optimizer::AdamW => &["first_moments", "second_moments"],
        Optimizer::Sgd => &["first_moments"],
    }
}

impl State {
    pub fn new(network: &Network, weights: Tensors, optimizer: Optimizer) -> Self {
        let moments = moment_names(optimizer).iter().map(|_| Tensors::zeros(network)).collect();
        Self { step: 0, weights, moments, best: None }
    }

    pub fn is_finite(&self) -> bool {
        self.moments.iter().chain([&self.weights]).all(Tensors::is_finite)
    }

    /// What training has to show: the best weights, or without a validation set the last.
    pub fn result(&self) -> Tensors {
        self.best.as_ref().unwrap_or(&self.weights).clone()
    }
}
