//! Registers the operations' backward passes with Burn's autodiff.

use crate::device::BurnRuntime;
use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::{FloatTensor, IntTensor};
use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;

use super::Kernels;
use super::launch::{self, Linear, report};
use crate::Result;
use crate::config::Precision;

#[derive(Debug)]
struct LinearBackward;

impl<R: BurnRuntime> Backward<CubeBackend<R>, 3> for LinearBackward {
    type State = Linear;

    fn backward(self, ops: Ops<Linear, 3>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let incoming = gradients.consume::<CubeBackend<R>>(&ops.node);
        let wanted = ops.parents.each_ref().map(Option::is_some);
        // Burn's backward pass has no way to fail, and these shapes fitted on the way forward.
        let outgoing = ops.state.backward(&incoming, wanted).expect("the shapes of the forward pass");
        for (parent, gradient) in
            ops.parents.into_iter().zip(outgoing).filter_map(|(parent, gradient)| parent.zip(gradient))
        {
            gradients.register::<CubeBackend<R>>(parent.id, gradient);
        }
    }
}

#[derive(Debug)]
struct CrossEntropyBackward;

impl<R: BurnRuntime> Backward<CubeBackend<R>, 1> for CrossEntropyBackward {
    /// The forward kernel has already computed the gradient.
    type State = CubeTensor<R>;

    fn backward(self, ops: Ops<CubeTensor<R>, 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let incoming = gradients.consume::<CubeBackend<R>>(&ops.node);
        if let [Some(logits)] = ops.parents {
            let outgoing =
                launch::scaled(&ops.state, 1.0, Some(&incoming)).expect("the shapes of the forward pass");
            gradients.register::<CubeBackend<R>>(logits.id, outgoing);
        }
    }
}

impl<R: BurnRuntime, C: CheckpointStrategy> Kernels for Autodiff<CubeBackend<R>, C> {
    fn linear(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        bias: FloatTensor<Self>,
        precision: Precision,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self> {
        let forward = Linear::forward(&input.primitive, &weight.primitive, &bias.primitive, precision);
        let Some((output, saved)) = report(forward, outcome) else { return input };
        match LinearBackward.prepare::<C>([input.node, weight.node, bias.node]).compute_bound().stateful() {
            OpsKind::Tracked(operation) => operation.finish(saved, output),
            OpsKind::UnTracked(operation) => operation.finish(output),
        }
    }

    fn cross_entropy(
        logits: FloatTensor<Self>,
        labels: IntTensor<Self>,
        smoothing: f32,
        outcome: &mut Result<()>,
    ) -> FloatTensor<Self> {
        let Some((loss, gradient)) =
            report(launch::cross_entropy(&logits.primitive, &labels, smoothing), outcome)
        else {
            return logits;
        };
        match CrossEntropyBackward.prepare::<C>([logits.node]).compute_bound().stateful() {
            OpsKind::Tracked(operation) => operation.finish(gradient, loss),
            OpsKind::UnTracked(operation) => operation.finish(loss),
        }
    }
}
