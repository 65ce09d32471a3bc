use mnist_gpu_kernels::atomic::{self, Addend};
use mnist_gpu_kernels::reduce::{self, Rung};
use mnist_gpu_kernels::reference::product;
use mnist_gpu_kernels::{Element, Gpu};

use crate::support::{Host, assert_close, noise, poisoned};

fn sums(gpu: &Gpu, rung: Rung, before: f32, lengths: &[usize]) {
    for &len in lengths {
        let values: Vec<f32> = noise(1, len).iter().map(|value| value + 0.5).collect();
        let total = gpu.upload(Element::F32, &[before; 4]).unwrap();
        reduce::sum(gpu, rung, &gpu.upload(Element::F32, &values).unwrap(), &total).unwrap();
        let exact = |values: &[f32]| [values.iter().map(|&value| f64::from(value)).sum::<f64>()];
        assert_close(
            &exact(&gpu.download(&total).unwrap()),
            &exact(&values),
            1e-5,
            &format!("{rung:?} of {len}"),
        );
    }
}

fn tallies(gpu: &Gpu) {
    let (outcomes, totals) = (noise(2, 3 * 301 * 4), poisoned(gpu, Element::F32, 5 * 4));
    reduce::tally(gpu, &gpu.upload(Element::F32, &outcomes).unwrap(), 301, &totals, 1..4).unwrap();
    let got = gpu.download(&totals).unwrap();
    let wanted: Vec<f64> = (0..12)
        .map(|at| (0..301).map(|row| f64::from(outcomes[(at / 4 * 301 + row) * 4 + at % 4])).sum())
        .collect();
    assert_close(&got[4..16], &wanted, 1e-5, "totals");
    assert!(got[..4].iter().chain(&got[16..]).all(|other| other.is_nan()));
}

pub fn trees(gpu: &Gpu) {
    let mut gpu = gpu.clone();
    gpu.capabilities.plane = None;
    sums(&gpu, Rung::Tree, f32::NAN, &[4, 1028, 2_500_004]);
    tallies(&gpu);
    let matrix = Host::random(3, Element::F32, 150, 70);
    let columns = reduce::column_sums(&gpu, &matrix.upload(&gpu, Element::F32)).unwrap();
    assert_close(
        &gpu.download(&columns).unwrap(),
        &product(1, matrix.cols, matrix.rows, |_, _| 1.0, |k, j| matrix.at(k, j)),
        1e-5,
        "columns",
    );
}

/// As on AMD's and Intel's GPUs, whose drivers choose a size for each kernel.
pub fn varying_planes(gpu: &Gpu) {
    let mut gpu = gpu.clone();
    gpu.capabilities.plane = Some(mnist_gpu_kernels::PlaneSize { smallest: 4, largest: 128 });
    planes(&gpu);
}

pub fn planes(gpu: &Gpu) {
    sums(gpu, Rung::Planes, f32::NAN, &[4, 1028, 2_500_004]);
    tallies(gpu);
}

pub fn atomics(gpu: &Gpu) {
    sums(gpu, Rung::Atomic, 0.0, &[4, 1028]);
}

pub fn demonstrations(gpu: &Gpu) {
    for (atomically, least) in [(true, 3700), (false, 1)] {
        let counter = gpu.upload_words(&[0]).unwrap();
        atomic::count(gpu, &counter, 37, 100, atomically).unwrap();
        assert!((least..=3700).contains(&gpu.download_words(&counter).unwrap()[0]));
    }
    let bytes: Vec<u8> = noise(4, 40_004).iter().map(|value| (value.abs().powi(3) * 256.0) as u8).collect();
    let wanted: Vec<u32> =
        (0..=255).map(|grey| bytes.iter().filter(|&&byte| byte == grey).count() as u32).collect();
    for shared in [false, true] {
        let bins = gpu.upload_words(&[0; 256]).unwrap();
        atomic::histogram(gpu, &gpu.upload_bytes(Element::U32, &bytes).unwrap(), &bins, shared).unwrap();
        assert_eq!(gpu.download_words(&bins).unwrap(), wanted);
    }
    for addend in Addend::ALL.into_iter().filter(|addend| addend.is_supported(gpu)) {
        let mut tickets = gpu.download(&atomic::take_tickets(gpu, addend).unwrap()).unwrap();
        tickets.sort_by(f32::total_cmp);
        assert_eq!(
            tickets,
            (0..256 * addend.lanes).map(|at| (at / addend.lanes) as f32).collect::<Vec<_>>(),
            "{}",
            addend.name
        );
    }
}
