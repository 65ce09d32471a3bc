//! The layers before the dense ones: their buffers on the device, and their launches.

use mnist_gpu_kernels::conv::{Accumulated, Features};
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::step::Slot;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Result};

use super::layout::{Layout, Stage};

#[derive(Clone)]
pub struct Convolutions {
    stages: Vec<Placed>,
    /// The parameters of all layers in f32, and the copy that products read.
    weights: [Buffer; 2],
    /// Where those of the convolutions begin.
    start: usize,
}

#[derive(Clone)]
struct Placed {
    stage: Stage,
    output: Features,
    /// The delta that its kernels read: that of its output, or of its sums before they were pooled.
    delta: Buffer,
    /// For the forward pass, the backward pass and the gradients. A pool has none.
    tilings: Vec<Tiling>,
}

impl Convolutions {
    /// The last of them writes `features`, which the first dense layer reads. Tiles are chosen for `tuned_rows`.
    pub fn new(
        gpu: &Gpu,
        layout: &Layout,
        weights: [Buffer; 2],
        features: &Buffer,
        tuned_rows: usize,
    ) -> Result<Self> {
        let (element, rows) = (features.element(), layout.rows);
        let place = |(index, &stage): (usize, &Stage)| {
            let len = rows * stage.output().pitch;
            let output = Features {
                values: if index + 1 < layout.stages.len() {
                    gpu.empty(element, len)?
                } else {
                    // Nothing else writes the padding of its rows.
                    features
                        .slice(0, len)
                        .and_then(|values| gpu.overwrite(&values, &vec![0.0; len]).map(|()| values))?
                },
                delta: gpu.empty(element, len)?,
                argmaxes: gpu.empty(Element::U32, if stage.pools() { len / 4 } else { 0 })?,
            };
            let (delta, tilings) = match stage {
                Stage::Convolution { conv, .. } => (
                    (conv.pools && !conv.is_first())
                        .then(|| gpu.empty(element, rows * conv.sums().pitch))
                        .transpose()?,
                    conv.tilings(&gpu.capabilities, element, tuned_rows).into(),
                ),
                Stage::Pool(_) => (None, Vec::new()),
            };
            Ok(Placed { stage, delta: delta.unwrap_or_else(|| output.delta.clone()), output, tilings })
        };
        let stages = layout.stages.iter().enumerate().map(place).collect::<Result<_>>()?;
        Ok(Self { stages, weights, start: layout.dense_parameters })
    }

    /// What the last of them leaves, if there are any.
    pub fn output(&self) -> Option<&Features> {
        self.stages.last().map(|last| &last.output)
    }

    pub fn forward(&self, gpu: &Gpu, images: &Buffer, rows: usize) -> Result<()> {
        for (index, Placed { stage, output, tilings, .. }) in self.stages.iter().enumerate() {
            match *stage {
                Stage::Convolution { conv, start } => {
                    let [weights, operands] =
                        self.weights.each_ref().map(|all| all.slice(start, conv.parameters()));
                    conv.forward(
                        gpu,
                        rows,
                        self.input(index, images),
                        [&weights?, &operands?],
                        output,
                        tilings[0],
                    )?
                }
                Stage::Pool(pool) => pool.forward(gpu, rows, &self.stages[index - 1].output, output)?,
            }
        }
        Ok(())
    }

    /// From the delta of the last output to all gradients. `to` is laid out as the convolutions' parameters are,
    /// and `step` has no dropout.
    pub fn backward(
        &self,
        gpu: &Gpu,
        images: &Buffer,
        rows: usize,
        step: Slot,
        to: Accumulated,
    ) -> Result<()> {
        for (index, Placed { stage, output, delta, tilings }) in self.stages.iter().enumerate().rev() {
            let (conv, start) = match *stage {
                Stage::Convolution { conv, start } => (conv, start),
                Stage::Pool(pool) => {
                    pool.backward(gpu, rows, output, &self.stages[index - 1].output.delta)?;
                    continue;
                }
            };
            if !conv.is_first() {
                conv.pool().iter().try_for_each(|pool| pool.backward(gpu, rows, output, delta))?;
                let operands = self.weights[1].slice(start, conv.parameters())?;
                conv.backward(
                    gpu,
                    rows,
                    [delta, &operands],
                    &self.stages[index - 1].output,
                    step,
                    tilings[1],
                )?;
            }
            let to = Accumulated { start: start - self.start, ..to };
            conv.gradients(gpu, rows, [self.input(index, images), delta, &output.argmaxes], to, tilings[2])?;
        }
        Ok(())
    }

    fn input<'a>(&'a self, stage: usize, images: &'a Buffer) -> &'a Buffer {
        stage.checked_sub(1).map_or(images, |below| &self.stages[below].output.values)
    }
}
