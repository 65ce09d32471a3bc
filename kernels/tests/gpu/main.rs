//! Each kernel against f64, on random data, awkward shapes and outputs full of NaN.

mod batches;
mod layers;
mod products;
mod sums;

use cubecl::Runtime;
use mnist_gpu_kernels::matmul::Tiling;
use mnist_gpu_kernels::{Buffer, Element, Gpu, Matrix, padded};

use crate::support::noise;

/// Makes a test of a function that is generic over the runtime.
macro_rules! on_gpu {
    ($($name:ident = $function:path $([$($argument:expr),*])?;)+) => {$(
        fn $name() {
            use mnist_gpu::internal::Runtime::{Cpu, Cuda, Wgpu};
            match crate::support::gpu().unwrap().runtime {
                Cuda(on) => $function(&on.gpu, $($($argument(&on.gpu.can)),*)?),
                Wgpu(on) => $function(&on.gpu, $($($argument(&on.gpu.can)),*)?),
                Cpu => unreachable!(),
            }
        }
    )+};
}

fn single(_: &mnist_gpu_kernels::Capabilities) -> Element {
    Element::F32
}

fn mixed(can: &mnist_gpu_kernels::Capabilities) -> Element {
    can.mixed_element().unwrap()
}

on_gpu! {
    simple_products = products::simple;
    tiled_products = products::tiled [single];
    tensor_core_products = products::tiled [mixed];
    products_as_on_older_cards = products::on_older_cards;
    launchers_refuse_misfits = products::refusals;
    packing = products::packing;
    forward_and_backward = layers::forward_and_backward [single];
    mixed_forward_and_backward = layers::forward_and_backward [mixed];
    head = layers::head [single];
    mixed_head = layers::head [mixed];
    softmax = layers::softmax;
    ordered_gradients_and_optimizers = layers::ordered [single];
    mixed_ordered_gradients_and_optimizers = layers::ordered [mixed];
    atomic_gradients = layers::atomic [single];
    mixed_atomic_gradients = layers::atomic [mixed];
    tree_sums = sums::trees;
    plane_sums = sums::planes;
    atomic_sums = sums::atomics;
    counters_histograms_and_tickets = sums::demonstrations;
    gathering = batches::gathering [single];
    mixed_gathering = batches::gathering [mixed];
    dropout_masks = batches::masks;
}

crate::tests! {
    Gpu: simple_products, tiled_products, launchers_refuse_misfits, packing, forward_and_backward, head, softmax,
        ordered_gradients_and_optimizers, tree_sums, counters_histograms_and_tickets, gathering, dropout_masks;
    Atomics: atomic_gradients, atomic_sums;
    Planes: plane_sums;
    TensorCores: tensor_core_products, mixed_forward_and_backward, mixed_head, mixed_ordered_gradients_and_optimizers,
        mixed_atomic_gradients, mixed_gathering, products_as_on_older_cards;
}

/// Those of `tilings` that the device can run.
fn usable<R: Runtime>(gpu: &Gpu<R>, element: Element, mut tilings: Vec<Tiling>) -> Vec<Tiling> {
    tilings.retain(|tiling| tiling.check(&gpu.can, element).is_ok());
    assert!(tilings.len() > 1);
    tilings
}

/// Random numbers that an element type holds exactly, padded with zeros.
struct Host {
    values: Vec<f32>,
    rows: usize,
    cols: usize,
}

impl Host {
    fn random(key: u32, element: Element, rows: usize, cols: usize) -> Self {
        let mut values = noise(key, padded(rows) * padded(cols));
        for (at, value) in values.iter_mut().enumerate() {
            *value = if at / padded(cols) < rows && at % padded(cols) < cols {
                element.round(*value)
            } else {
                0.0
            };
        }
        Self { values, rows: padded(rows), cols: padded(cols) }
    }

    fn at(&self, row: usize, col: usize) -> f64 {
        self.values[row * self.cols + col].into()
    }

    fn upload<R: Runtime>(&self, gpu: &Gpu<R>, element: Element) -> Matrix {
        gpu.upload(element, &self.values).unwrap().matrix(0, self.rows, self.cols).unwrap()
    }
}

fn poisoned<R: Runtime>(gpu: &Gpu<R>, element: Element, len: usize) -> Buffer {
    gpu.upload(element, &vec![f32::NAN; len]).unwrap()
}

fn poisoned_matrix<R: Runtime>(gpu: &Gpu<R>, element: Element, rows: usize, cols: usize) -> Matrix {
    poisoned(gpu, element, padded(rows) * padded(cols)).matrix(0, padded(rows), padded(cols)).unwrap()
}

fn read<R: Runtime>(gpu: &Gpu<R>, matrix: &Matrix) -> Vec<f32> {
    gpu.download(matrix.buffer()).unwrap()
}

/// Operands are exact, so only the rounding of the result is left.
fn tolerance(stored_as: Element) -> f64 {
    if stored_as == Element::F32 { 1e-5 } else { 4e-3 }
}
