//! The Burn operations against f64 and its finite differences.

use burn::tensor::{Device, Int, Tensor, TensorData, s};
use mnist_gpu::{Precision, ops};
use mnist_gpu_kernels::reference::{log_softmax, product};

use crate::support::{assert_close, gpu, noise};

crate::tests! {
    Nothing: the_cpu_is_refused;
    Gpu: gradients_match_finite_differences, any_layout_is_taken, misfits_are_errors;
}

const BATCH: usize = 5;
const INPUTS: usize = 7;
const CLASSES: usize = 3;
const LABELS: [i32; BATCH] = [2, 0, 1, 1, 2];

fn tensor<const D: usize>(values: &[f32], shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values.to_vec(), shape), device)
}

fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// Three times the smoothed loss, so that the incoming gradient is not 1.
fn exact_loss([x, w, b]: &[Vec<f64>; 3]) -> f64 {
    let sums = product(BATCH, CLASSES, INPUTS, |i, k| x[i * INPUTS + k], |k, j| w[k * CLASSES + j]);
    let row = |(sums, label): (&[f64], i32)| {
        let logs = log_softmax(&sums.iter().zip(b).map(|(sum, bias)| sum + bias).collect::<Vec<_>>());
        -0.8 * logs[label as usize] - 0.2 * logs.iter().sum::<f64>() / CLASSES as f64
    };
    3.0 * sums.chunks(CLASSES).zip(LABELS).map(row).sum::<f64>() / BATCH as f64
}

fn gradients_match_finite_differences() {
    let device = gpu().unwrap().burn().autodiff();
    let start = [noise(1, BATCH * INPUTS), noise(2, INPUTS * CLASSES), noise(3, CLASSES)];
    let (x, w) = (
        tensor(&start[0], [BATCH, INPUTS], &device).require_grad(),
        tensor(&start[1], [INPUTS, CLASSES], &device).require_grad(),
    );
    let b = tensor(&start[2], [CLASSES], &device).require_grad();
    let logits = ops::linear(x.clone(), w.clone(), b.clone(), Precision::F32).unwrap();
    let loss = ops::cross_entropy(logits, Tensor::from_data(LABELS, &device), 0.2).unwrap() * 3.0;
    let gradients = loss.backward();

    let exact = start.map(|values| values.into_iter().map(f64::from).collect::<Vec<_>>());
    assert_close(&values(loss), &[exact_loss(&exact)], 1e-5, "loss");
    let got = [
        values(x.grad(&gradients).unwrap()),
        values(w.grad(&gradients).unwrap()),
        values(b.grad(&gradients).unwrap()),
    ];
    for (which, got) in got.iter().enumerate() {
        let moved = |at: usize, by: f64| {
            let mut moved = exact.clone();
            moved[which][at] += by;
            exact_loss(&moved)
        };
        assert_close(
            got,
            &(0..got.len()).map(|at| (moved(at, 1e-6) - moved(at, -1e-6)) / 2e-6).collect::<Vec<_>>(),
            1e-4,
            &format!("gradient {which}"),
        );
    }
}

/// Transposed, sliced, broadcast and pitched tensors, forward and backward, against Burn on the CPU.
fn any_layout_is_taken() {
    let run = |device: Device, ours: bool| {
        let (stored, weights) = (
            tensor(&noise(1, 70 * 90), [70, 90], &device).require_grad(),
            tensor(&noise(2, 10 * 64), [10, 64], &device).require_grad(),
        );
        let (x, w) = (stored.clone().slice(s![3..67, 5..88;2]).transpose(), weights.clone().transpose());
        let b = tensor(&[0.5], [1], &device).expand([10]);
        let labels = Tensor::<1, Int>::from_data(
            TensorData::new((0..84).map(|at| at * 7 % 10).collect::<Vec<i32>>(), [84]),
            &device,
        )
        .slice(s![..;2]);
        let logits =
            if ours { ops::linear(x, w, b, Precision::F32).unwrap() } else { x.matmul(w) + b.unsqueeze() };
        let loss = match ours {
            true => ops::cross_entropy(logits.clone(), labels, 0.0).unwrap(),
            false => -burn::tensor::activation::log_softmax(logits.clone(), 1)
                .gather(1, labels.unsqueeze_dim(1))
                .mean(),
        };
        let gradients = (loss + logits.clone().transpose().tanh().mean()).backward();
        [values(logits), values(stored.grad(&gradients).unwrap()), values(weights.grad(&gradients).unwrap())]
    };
    for (got, wanted) in
        run(gpu().unwrap().burn().autodiff(), true).iter().zip(run(Device::flex().autodiff(), false))
    {
        assert_close(got, &wanted, 1e-4, "layouts");
    }
}

fn misfits_are_errors() {
    let device = gpu().unwrap().burn();
    let (x, b) = (Tensor::<2>::zeros([2, 3], &device), Tensor::<1>::zeros([3], &device));
    assert!(
        ops::linear(x.clone(), x.clone(), b, Precision::Auto).unwrap_err().to_string().contains("[2, 3]")
    );
    assert!(ops::cross_entropy(x.clone(), Tensor::zeros([5], &device), 0.0).is_err());
    assert!(ops::cross_entropy(x, Tensor::zeros([2], &device), f32::NAN).is_err());
}

fn the_cpu_is_refused() {
    let device = Device::flex();
    let error =
        ops::cross_entropy(Tensor::zeros([2, 3], &device), Tensor::zeros([2], &device), 0.0).unwrap_err();
    assert!(error.to_string().contains("CUDA or wgpu"));
}
