//! Recordings, our own driver, and the check of a new device.

use mnist_gpu_kernels::matmul::{Form, Product, Tiling};
use mnist_gpu_kernels::{Element, Feature, Gpu, KernelError, Matrix, PlaneSize, Recording, Replay, copy};

use crate::support::{noise, read};

const SIDE: usize = 256;
const TURNS: usize = 20;

/// Products, each of which moves the columns of the one before one place on.
struct Chain {
    start: Vec<f32>,
    shift: Matrix,
    turns: [Matrix; 2],
}

impl Chain {
    fn new(gpu: &Gpu) -> Self {
        let shift: Vec<f32> =
            (0..SIDE * SIDE).map(|at| f32::from(at % SIDE == (at / SIDE + 1) % SIDE)).collect();
        let start = noise(1, SIDE * SIDE);
        let upload = |values| gpu.upload(Element::F32, values).unwrap().matrix(0, SIDE, SIDE).unwrap();
        Self { shift: upload(&shift), turns: [upload(&start), upload(&start)], start }
    }

    /// `count` must be even, so that the result ends up where the chain starts.
    fn launch(&self, gpu: &Gpu, count: usize) -> Result<(), KernelError> {
        let tiling = Tiling::choose(&gpu.capabilities, Element::F32, [1, SIDE, SIDE]);
        (0..count).try_for_each(|turn| {
            let product = Product { lhs: &self.turns[turn % 2], rhs: &self.shift, form: Form::Plain, tiling };
            product.store(gpu, None, &self.turns[1 - turn % 2])
        })
    }

    fn record(&self, gpu: &Gpu) -> Recording {
        gpu.record(|| self.launch(gpu, TURNS)).unwrap()
    }

    #[track_caller]
    fn assert_moved(&self, gpu: &Gpu, places: usize) {
        let wanted = (0..SIDE * SIDE).map(|at| self.start[at / SIDE * SIDE + (at + SIDE - places) % SIDE]);
        assert!(
            read(gpu, &self.turns[0]).into_iter().eq(wanted),
            "the columns have not moved {places} places"
        );
    }
}

pub fn replays(gpu: &Gpu) {
    let chain = Chain::new(gpu);
    let recording = chain.record(gpu);
    chain.assert_moved(gpu, 0);
    gpu.build_graph(&recording, TURNS).unwrap();
    gpu.run(|| [TURNS, 6, TURNS].into_iter().try_for_each(|count| gpu.replay(&recording, count))).unwrap();
    chain.assert_moved(gpu, 2 * TURNS + 6);
    assert!(gpu.replay(&recording, TURNS + 1).is_err());
}

pub fn overlapping(gpu: &Gpu) {
    let chain = Chain::new(gpu);
    let recording = chain.record(gpu);
    assert_eq!(gpu.build_graph(&recording, TURNS).unwrap(), Replay::OverlappingGraph);
    gpu.run(|| (0..10).try_for_each(|_| gpu.replay(&recording, TURNS))).unwrap();
    chain.assert_moved(gpu, 10 * TURNS);

    // The copy has no wait.
    let [first, second] = chain.turns.each_ref().map(Matrix::buffer);
    let copies =
        gpu.record(|| chain.launch(gpu, 1).and_then(|()| copy::copy(gpu, second, 0, first))).unwrap();
    assert_eq!(gpu.build_graph(&copies, 2).unwrap(), Replay::Graph);
}

pub fn taking_turns(gpu: &Gpu) {
    let chain = Chain::new(gpu);
    for _ in 0..3 {
        chain.launch(gpu, 4).unwrap();
        gpu.run(|| chain.launch(gpu, 2)).unwrap();
    }
    chain.assert_moved(gpu, 18);
}

pub fn self_check(gpu: &Gpu) {
    assert_eq!(gpu.faulty_features().unwrap(), []);
    // Planes that are taken to be larger than they are lose part of each sum.
    let mut mistaken = gpu.clone();
    Feature::TensorCores.hide(&mut mistaken.capabilities);
    mistaken.capabilities.plane = Some(PlaneSize::fixed(256));
    assert_eq!(mistaken.faulty_features().unwrap(), [Feature::Planes]);
}
