//! Which models an engine trains together, and from where.

use std::borrow::Cow;

use mnist_gpu_kernels::layer::Group;

use super::{Plan, State};
use crate::Config;

#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// One or more models with one [`group_key`], from their initial weights. Only the fused engine takes
    /// several.
    Afresh(&'a [Plan]),
    From(&'a Plan, &'a State),
}

impl<'a> Start<'a> {
    pub fn afresh(plan: &'a Plan) -> Self {
        Self::Afresh(std::slice::from_ref(plan))
    }

    pub fn plans(self) -> &'a [Plan] {
        match self {
            Self::Afresh(plans) => plans,
            Self::From(plan, _) => std::slice::from_ref(plan),
        }
    }

    /// The first model's.
    pub(super) fn state(self) -> Cow<'a, State> {
        match self {
            Self::Afresh(plans) => Cow::Owned(plans[0].initial_state()),
            Self::From(_, state) => Cow::Borrowed(state),
        }
    }

    /// Models share a batch if they see the same samples, and come round in the same order: seed by seed.
    pub(super) fn group(self) -> Group {
        let recipes: Vec<_> = self.plans().iter().map(|plan| (plan.config.seed, plan.recipe(0))).collect();
        let is_period = |&period: &usize| recipes.iter().zip(&recipes[period..]).all(|(a, b)| a == b);
        Group { models: recipes.len(), batches: (1..recipes.len()).find(is_period).unwrap_or(recipes.len()) }
    }

    /// Whether an engine that was built for one can run the other, given the same samples.
    pub fn has_shape_of(self, other: Start) -> bool {
        self.group() == other.group() && self.plans()[0].has_shape_of(&other.plans()[0])
    }
}

/// Equal for settings that can train in one group: all but what each model has for itself.
pub fn group_key(config: &Config) -> Config {
    let Config { seed, lr, momentum, schedule, weight_decay, label_smoothing, dropout, augment, .. } =
        Config::default();
    let (augment_strength, patience, no_calibrate) = (0.0, None, false);
    Config {
        seed,
        lr,
        momentum,
        schedule,
        weight_decay,
        label_smoothing,
        dropout,
        augment,
        augment_strength,
        patience,
        no_calibrate,
        ..config.clone()
    }
}
