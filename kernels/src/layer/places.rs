//! Where the matrices of a group of models lie in their buffers.

/// Models of one shape that go through the same launches.
///
/// ```text
///     parameters       │ model 0: all layers │ model 1: all layers │ …
///     a hidden layer   │ model 0: its rows │ model 1: its rows │ …      outputs and deltas
///     a step's inputs  │ batch 0 │ batch 1 │                            model i reads batch i % batches
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub models: usize,
    /// Models that see the same samples share them.
    pub batches: usize,
}

impl Group {
    pub const ONE: Self = Self { models: 1, batches: 1 };

    /// The matrices in the stack that a layer reads.
    pub fn inputs(self, layer: usize) -> usize {
        if layer == 0 { self.batches } else { self.models }
    }
}

/// Where one layer's matrices begin, in elements. Places and sides are multiples of [`PAD`](crate::PAD).
#[derive(Clone, Copy, Debug)]
pub struct LayerPlaces {
    pub inputs: usize,
    pub outputs: usize,
    /// The outputs and inputs without their padding.
    pub live: [usize; 2],
    /// In the buffer of activations. The first layer's moves with the batch.
    pub input: usize,
    /// In the buffer of deltas.
    pub delta: usize,
    /// In a model's parameters.
    pub weights: usize,
    pub bias: usize,
    /// Without one, the bias has its place all the same, and stays zero.
    pub has_bias: bool,
}
