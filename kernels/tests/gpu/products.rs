use mnist_gpu_kernels::batch::NO_LABEL;
use mnist_gpu_kernels::copy::{self, Strided};
use mnist_gpu_kernels::ladder::Rung;
use mnist_gpu_kernels::matmul::{Core, Form, Loading, Product, Tiling};
use mnist_gpu_kernels::reference::product;
use mnist_gpu_kernels::{Element, Gpu, KernelError, atomic};

use crate::support::{
    Host, assert_close, noise, poisoned, poisoned_matrix, read, tolerance, usable, with_processors,
};

/// More k-tiles than slots, and with few multiprocessors several tiles a cube.
pub fn ladder(gpu: &Gpu) {
    let gpu = &with_processors(gpu, 3);
    for rung in Rung::ALL {
        let Some([operands, result]) = rung.elements(&gpu.capabilities) else { continue };
        let (a, b) = (Host::random(1, operands, 250, 300), Host::random(2, operands, 300, 500));
        let wanted = product(a.rows, b.cols, a.cols, |i, k| a.at(i, k), |k, j| b.at(k, j));
        let c = poisoned_matrix(gpu, result, 250, 500);
        rung.multiply(gpu, &a.upload(gpu, operands), &b.upload(gpu, operands), &c).unwrap();
        assert_close(&read(gpu, &c), &wanted, tolerance(result), &format!("{rung:?}"));
    }
}

/// Every tiling in every form, with edge tiles that overhang and more steps than slots or split-K groups.
pub fn tiled(gpu: &Gpu, element: Element) {
    let tilings = usable(gpu, element, Tiling::candidates(&gpu.capabilities, element));
    let gpu = &with_processors(gpu, 2);
    let (largest, smallest) = (
        *tilings.iter().find(|tiling| !matches!(tiling.core, Core::Wgmma { .. })).unwrap(),
        tilings[tilings.len() - 1],
    );
    let rungs =
        [Tiling { loading: Loading::Direct, ..smallest }, Tiling { loading: Loading::Prefetch, ..largest }];
    for (m, n, k) in [(1, 1, 1), (130, 300, 19), (37, 70, 1100)]
        .into_iter()
        .chain(gpu.capabilities.wgmma.then_some((390, 450, 330)))
    {
        for form in [Form::Plain, Form::RightTransposed, Form::LeftTransposed] {
            let (left, right) = (form == Form::LeftTransposed, form == Form::RightTransposed);
            let a = if left { Host::random(1, element, k, m) } else { Host::random(1, element, m, k) };
            let b = if right { Host::random(2, element, n, k) } else { Host::random(2, element, k, n) };
            let [rows, cols, depth] = [m, n, k].map(mnist_gpu_kernels::padded);
            let bias = noise(3, cols);
            let mut wanted = product(
                rows,
                cols,
                depth,
                |i, k| if left { a.at(k, i) } else { a.at(i, k) },
                |k, j| if right { b.at(j, k) } else { b.at(k, j) },
            );
            let bias = right.then(|| {
                wanted.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, &bias)| *sum += f64::from(bias));
                gpu.upload(Element::F32, &bias).unwrap()
            });
            for &tiling in tilings.iter().chain(rungs.iter().filter(|_| form == Form::Plain)) {
                let c = poisoned_matrix(gpu, Element::F32, m, n);
                Product { lhs: &a.upload(gpu, element), rhs: &b.upload(gpu, element), form, tiling }
                    .store(gpu, bias.as_ref(), &c)
                    .unwrap();
                assert_close(&read(gpu, &c), &wanted, 1e-5, &format!("{m}×{n}×{k} {form:?} {tiling:?}"));
            }
        }
    }
}

/// Five models take two left operands in turn. Their right operands and biases lie with gaps between them,
/// and model 3 has diverged.
pub fn stacked(gpu: &Gpu, element: Element) {
    let (gpu, [m, n, k]) = (&with_processors(gpu, 2), [192, 320, 128]);
    let (a, stride) = ([1, 2].map(|key| Host::random(key, element, m, k)), n * k + 192);
    let b = [3, 4, 5, 6, 7].map(|key| Host::random(key, element, n, k));
    let (mut spaced, bias) = (vec![f32::NAN; 5 * stride], noise(8, 5 * stride));
    [0, 1, 2, 4]
        .into_iter()
        .for_each(|model| spaced[model * stride..][..n * k].copy_from_slice(&b[model].values));
    let stack = |element, values: &[f32], shape, stride| {
        gpu.upload(element, values).unwrap().stack(0, shape, stride).unwrap()
    };
    let lhs = &stack(element, &[&a[0].values[..], &a[1].values].concat(), [2, m, k], m * k);
    let rhs = &stack(element, &spaced, [5, n, k], stride);
    for tiling in usable(gpu, element, Tiling::candidates(&gpu.capabilities, element)) {
        let c = stack(Element::F32, &vec![f32::NAN; 5 * m * n], [5, m, n], m * n);
        let biases = gpu.upload(Element::F32, &bias).unwrap();
        Product { lhs, rhs, form: Form::RightTransposed, tiling }.store(gpu, Some(&biases), &c).unwrap();
        for (model, got) in read(gpu, &c).chunks(m * n).enumerate().filter(|&(model, _)| model != 3) {
            let mut wanted = product(m, n, k, |i, k| a[model % 2].at(i, k), |k, j| b[model].at(j, k));
            wanted
                .iter_mut()
                .enumerate()
                .for_each(|(at, sum)| *sum += f64::from(bias[model * stride + at % n]));
            assert_close(got, &wanted, 1e-5, &format!("model {model}, {tiling:?}"));
        }
    }
}

pub fn refusals(gpu: &Gpu) {
    let (square, wide) =
        (poisoned_matrix(gpu, Element::F32, 64, 64), poisoned_matrix(gpu, Element::F32, 64, 128));
    let tiling = Tiling::choose(&gpu.capabilities, Element::F32, [1, 64, 64]);
    let product = Product { lhs: &square, rhs: &square, form: Form::Plain, tiling };
    let refused = [
        product.store(gpu, None, &wide),
        Product { lhs: &wide, ..product }.store(gpu, None, &square),
        Product { tiling: Tiling { k: 48, ..tiling }, ..product }.store(gpu, None, &square),
        Product { tiling: Tiling { split_k: 3, ..tiling }, ..product }.store(gpu, None, &square),
        product.store(gpu, Some(&poisoned(gpu, Element::F32, 10)), &square),
        copy::copy(gpu, square.buffer(), 0, wide.buffer()),
        square.buffer().slice(64, 64 * 64).map(drop),
    ];
    assert!(refused.iter().all(|result| matches!(result, Err(KernelError::Mismatch { .. }))), "{refused:?}");
    assert!(matches!(gpu.empty(Element::F32, 1 << 40), Err(KernelError::TooLarge { .. })));
}

/// Nothing runs, so the counter would be read back as it was uploaded.
pub fn refused_launch(gpu: &Gpu) {
    let (mut boastful, counter) = (gpu.clone(), gpu.upload_words(&[0]).unwrap());
    boastful.capabilities.max_units = usize::MAX;
    atomic::count(&boastful, &counter, 1, 1 << 14, true).unwrap();
    assert!(matches!(gpu.download_words(&counter), Err(KernelError::Device(_))));
}

pub fn packing(gpu: &Gpu) {
    let values = noise(4, 1000);
    let buffer = &gpu.upload(Element::F32, &values).unwrap();
    let packed =
        copy::pack(gpu, &Strided { buffer, shape: [7, 70], strides: [1, 9] }, Element::F32, 2.0).unwrap();
    let wanted: Vec<f32> = (0..64 * 128)
        .map(|at| if at / 128 < 7 && at % 128 < 70 { 2.0 * values[at / 128 + at % 128 * 9] } else { 0.0 })
        .collect();
    assert_eq!(read(gpu, &packed), wanted);

    let target = poisoned(gpu, Element::F32, 300);
    copy::copy(gpu, buffer, 12, &target).unwrap();
    assert_eq!(gpu.download(&target).unwrap(), values[12..312]);

    let factor = gpu.upload(Element::F32, &[-0.3, f32::NAN]).unwrap();
    for (factor, product) in [(None, 1.5), (Some(&factor), -0.45)] {
        let wanted: Vec<f64> = values.iter().map(|&value| f64::from(value) * product).collect();
        assert_close(
            &gpu.download(&copy::scaled(gpu, buffer, 1.5, factor).unwrap()).unwrap(),
            &wanted,
            1e-6,
            "scaled",
        );
    }

    let labels = copy::pack_labels(gpu, &gpu.upload_words(&[2, 9, 5, 9, 0]).unwrap(), 3, 2, 5).unwrap();
    assert_eq!(gpu.download_words(&labels).unwrap(), [&[2, NO_LABEL, 0][..], &[NO_LABEL; 61]].concat());
}
