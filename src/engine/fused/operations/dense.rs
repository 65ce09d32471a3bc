//! A dense layer. The last one also computes the loss.

use mnist_gpu_kernels::conv::{Accumulated, Features};
use mnist_gpu_kernels::layer::{Backward, Forward, Head, HeadTiling, Slopes};
use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::softmax::Loss;
use mnist_gpu_kernels::{Buffer, Gpu, KernelError, Matrix, Result};

use super::interface::{Operation, Pass, Wiring};
use crate::engine::fused::lowering::Node;

pub struct Dense {
    node: Node,
    role: Role,
    below: Option<(Node, Features)>,
    output: Features,
    weights: Matrix,
    bias: Buffer,
    forward_tiling: Tiling,
    backward_tiling: Tiling,
}

#[derive(Clone, Copy)]
enum Role {
    Hidden,
    /// A product and a softmax.
    Classifier,
    /// One launch for the classifier, the loss, and the delta of the layer below.
    Head(HeadTiling),
}

impl Dense {
    pub fn new(wiring: Wiring, is_last: bool) -> Result<Self> {
        let Wiring { gpu, layout, shared, placed, below, output } = wiring;
        let places = placed.dense.ok_or(KernelError::Unsupported("dense layer without a place"))?;
        let (capabilities, models) = (&gpu.capabilities, layout.group.models);
        // The head takes its dropout and its label smoothing from one step.
        let follows_dropout = below.as_ref().is_some_and(|(below, _)| below.dropout_number.is_some());
        let role = match is_last {
            false => Role::Hidden,
            true if follows_dropout && Head::suits(capabilities, placed.node.output.channels) => {
                Role::Head(HeadTiling::choose(capabilities, shared.tuned_models * shared.tuned_rows))
            }
            true => Role::Classifier,
        };
        let tiling = |width| {
            Tiling::choose(
                capabilities,
                shared.operands.element(),
                [shared.tuned_models, shared.tuned_rows, width],
            )
        };
        Ok(Self {
            node: placed.node,
            role,
            below,
            output,
            weights: shared.operands.stack(
                places.weights,
                [models, places.outputs, places.inputs],
                layout.parameters,
            )?,
            bias: shared.weights.slice(places.bias, (models - 1) * layout.parameters + places.outputs)?,
            forward_tiling: tiling(places.outputs),
            backward_tiling: tiling(places.inputs),
        })
    }

    fn input(&self, pass: &Pass) -> Result<Matrix> {
        match &self.below {
            Some((below, input)) => rows_of(&input.values, below, pass),
            None => {
                stack(&pass.images, [pass.batch.group.batches, pass.batch.samples, self.node.input.pitch])
            }
        }
    }

    /// Calls `launch` with what a gradient meets on its way back into the layer below, if there is one.
    fn with_below(&self, pass: &Pass, launch: impl FnOnce(Slopes) -> Result<()>) -> Result<()> {
        let Some((below, Features { values, delta, activation, .. })) = &self.below else { return Ok(()) };
        let (output, delta) = (&rows_of(values, below, pass)?, &rows_of(delta, below, pass)?);
        launch(Slopes { activation: *activation, step: pass.dropout(below).step, output, delta })
    }
}

/// An operation's output as a matrix for each model.
fn rows_of(buffer: &Buffer, node: &Node, pass: &Pass) -> Result<Matrix> {
    stack(buffer, [pass.batch.group.models, pass.batch.samples, node.output.pitch])
}

fn stack(buffer: &Buffer, shape @ [_, rows, cols]: [usize; 3]) -> Result<Matrix> {
    buffer.stack(0, shape, rows * cols)
}

impl Operation for Dense {
    fn forward(&self, gpu: &Gpu, pass: &Pass) -> Result<()> {
        let Self { node, weights, bias, forward_tiling: tiling, .. } = self;
        let (input, neurons, tiling) = (&self.input(pass)?, node.output.channels, *tiling);
        let (output, delta) =
            (&rows_of(&self.output.values, node, pass)?, &rows_of(&self.output.delta, node, pass)?);
        let Pass { labels, outcomes, class_weights, gradient_scale, .. } = pass;
        let loss = Loss {
            labels,
            classes: neurons,
            class_weights: *class_weights,
            scale: *gradient_scale,
            outcomes,
            delta,
        };
        match self.role {
            Role::Hidden => {
                let (activation, dropout) = (node.activation, pass.dropout(node));
                Forward { input, weights, bias, activation, neurons, dropout, output, delta, tiling }
                    .launch(gpu)
            }
            Role::Classifier => {
                Product { lhs: input, rhs: weights, form: Form::RightTransposed, tiling }.store(
                    gpu,
                    Some(bias),
                    output,
                )?;
                loss.launch(gpu, output, pass.step)
            }
            Role::Head(tiling) => self.with_below(pass, |below| {
                Head { below, weights, bias, loss, logits: output, tiling }.launch(gpu)
            }),
        }
    }

    fn backward(&self, gpu: &Gpu, pass: &Pass, _: Accumulated) -> Result<()> {
        if matches!(self.role, Role::Head(_)) {
            return Ok(());
        }
        let (delta, weights) = (&rows_of(&self.output.delta, &self.node, pass)?, &self.weights);
        self.with_below(pass, |below| {
            Backward { delta, weights, below, tiling: self.backward_tiling }.launch(gpu)
        })
    }
}
