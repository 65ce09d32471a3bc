//! Models that our engines cannot run, and whose state dicts look just like that of a plain chain of layers.

use super::module::Module;
use crate::config::Activation;

/// A residual block has at most two layers, each with a norm and an activation.
const LONGEST_BRANCH: usize = 6;

/// The variants of a model that use tanh or a sigmoid from some layer on, or up to that layer.
pub fn with_two_activations(modules: &[Module]) -> Vec<Vec<Module>> {
    let places: Vec<usize> =
        (0..modules.len()).filter(|&at| matches!(modules[at], Module::Activation)).collect();
    let mut all = Vec::new();
    for changed in (1..places.len()).flat_map(|split| [&places[..split], &places[split..]]) {
        for second in [Activation::Tanh, Activation::Sigmoid] {
            let mut other = modules.to_vec();
            changed.iter().for_each(|&at| other[at] = Module::SecondActivation(second));
            all.push(other);
        }
    }
    all
}

/// The variants of a model that have one skip connection, around layers that keep the shape of their input.
pub fn with_a_skip_connection(modules: &[Module]) -> Vec<Vec<Module>> {
    let keeps_shape = |module: &Module| match module {
        Module::Conv { filters, kernel, padding, stride } => {
            2 * padding + 1 == *kernel
                && *stride == 1
                && filters.weight.len() == (filters.bias.len() * kernel).pow(2)
        }
        Module::Linear(layer) => layer.weight.len() == layer.bias.len().pow(2),
        other => matches!(other, Module::Norm(_) | Module::Activation),
    };
    let mut all = Vec::new();
    for start in
        (0..modules.len()).filter(|&at| matches!(modules[at], Module::Conv { .. } | Module::Linear(_)))
    {
        let longest =
            modules[start..].iter().take(LONGEST_BRANCH).take_while(|module| keeps_shape(module)).count();
        for end in start + 1..=start + longest {
            all.push(
                [&modules[..start], &[Module::Residual(modules[start..end].to_vec())], &modules[end..]]
                    .concat(),
            );
        }
    }
    all
}

/// The variants of a model in which one convolution with `same` padding is dilated.
pub fn with_a_dilation(modules: &[Module]) -> Vec<Vec<Module>> {
    let with_dilated = |at: usize| match modules[at] {
        Module::Conv { ref filters, kernel, padding, stride: 1 }
            if kernel > 1 && 2 * padding + 1 == kernel =>
        {
            let dilated = Module::Dilated { filters: filters.clone(), kernel };
            Some([&modules[..at], &[dilated], &modules[at + 1..]].concat())
        }
        _ => None,
    };
    (0..modules.len()).filter_map(with_dilated).collect()
}
