//! The operations of a lowered network. Each owns its buffers and its parameters, and knows its launches.

mod convolution;
mod dense;
mod interface;
mod norm;
mod pool;

pub use interface::{Operation, Pass, Shared, Wiring};

use mnist_gpu_kernels::conv::Features;
use mnist_gpu_kernels::{Element, Gpu, Result};

use super::layout::{Layout, Placed};
use super::lowering::Op;

/// Allocates each operation's output, and wires it to the next one.
pub fn build(gpu: &Gpu, layout: &Layout, shared: &Shared) -> Result<Vec<Box<dyn Operation>>> {
    let (mut operations, mut below) = (Vec::<Box<dyn Operation>>::new(), None);
    for (index, placed) in layout.nodes.iter().enumerate() {
        let output = output_of(gpu, layout, shared, placed, layout.nodes.get(index + 1))?;
        let wiring = Wiring { gpu, layout, shared, placed, below: below.take(), output: output.clone() };
        operations.push(match placed.node.op {
            Op::Convolution(conv) => Box::new(convolution::Convolve::new(wiring, conv)?),
            Op::Norm(norm) => Box::new(norm::Normalise::new(wiring, norm)?),
            Op::MaxPool(pool) => Box::new(pool::MaxPool::new(wiring, pool)?),
            Op::AvgPool(pool) => Box::new(pool::AvgPool::new(wiring, pool)?),
            Op::Dense { .. } => Box::new(dense::Dense::new(wiring, index + 1 == layout.nodes.len())?),
        });
        below = Some((placed.node, output));
    }
    Ok(operations)
}

fn output_of(
    gpu: &Gpu,
    layout: &Layout,
    shared: &Shared,
    placed: &Placed,
    next: Option<&Placed>,
) -> Result<Features> {
    let (node, element) = (placed.node, shared.activations.element());
    let len = layout.group.models * layout.rows * node.output.pitch;
    let values = match next.map(|next| next.dense) {
        None => shared.logits.clone(),
        Some(None) => gpu.empty(element, len)?,
        Some(Some(reader)) => shared.activations.slice(reader.input, len)?,
    };
    // No kernel writes the padding after a sample's last pixel, and a dense layer reads it.
    if node.output.pitch > node.output.pixels() * node.output.stride {
        gpu.overwrite(&values, &vec![0.0; len])?;
    }
    Ok(Features {
        values,
        delta: placed
            .dense
            .map_or_else(|| gpu.empty(element, len), |own| shared.deltas.slice(own.delta, len))?,
        argmaxes: gpu.empty(Element::U32, if node.has_argmaxes() { len / 4 } else { 0 })?,
        activation: node.activation,
    })
}
