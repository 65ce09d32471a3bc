//! Every reader, on files that are cut off and altered: an answer or an error, never a panic.

use mnist_gpu::internal::pictures::{Alphabet, MNIST_FILL, Preparation, file as picture};
use mnist_gpu::internal::{Data, load_state};
use mnist_gpu::{Config, Model};
use mnist_gpu_kernels::reference::random::draw;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

use crate::support::{Ran, Sandbox, TINY, csv, gzip, idx_pair, npy, npz, patterns};

crate::tests! {
    Nothing: data_readers_never_panic, picture_readers_never_panic, pictures_of_any_shape_are_read, checkpoint_readers_never_panic, stored_runs_never_panic;
}

/// Cuts the file off, or overwrites a few bytes, most often in the header and with telling values.
fn for_damaged(original: &[u8], cases: u32, read: impl Fn(&[u8])) {
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"\0\x01\x7f\xff09,\"\n-e".to_vec())];
    let damage = (
        proptest::option::weighted(0.3, any::<Index>()),
        proptest::collection::vec((any::<Index>(), any::<bool>(), byte), 0..4),
    );
    let config = ProptestConfig {
        cases,
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    };
    let outcome = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha)).run(
        &damage,
        |(cut, changes)| {
            let mut bytes = original.to_vec();
            for (place, early, byte) in changes {
                bytes[place.index(if early { original.len().min(90) } else { original.len() })] = byte;
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(original.len())));
            read(&bytes);
            Ok(())
        },
    );
    assert!(outcome.is_ok(), "{outcome:?}");
}

fn data_readers_never_panic() {
    let (sandbox, set) = (Sandbox::new(), patterns(12, [3, 3], 3));
    let load = |name: &str| {
        let mut config = Config::default();
        config.data = Some(sandbox.path(name));
        if let Ok(Data { train, .. }) = Data::load(&config) {
            assert!(
                !train.is_empty()
                    && train.pixels.len() == train.len() * train.pixels_each()
                    && train.labels.iter().all(|&label| (label as usize) < train.classes.len())
            );
        }
    };
    let ([images, labels], table) = (idx_pair(&set), csv(&set));
    for (name, original) in
        [("images-idx3", images.clone()), ("images-idx3", gzip(&images)), ("labels-idx1", labels)]
    {
        sandbox.write_idx("idx/emnist-byclass-train", &set);
        for_damaged(&original, 400, |bytes| {
            sandbox.write(&format!("idx/emnist-byclass-train-{name}-ubyte"), bytes);
            load("idx");
        });
    }
    let (x, y) = (npy("|u1", &[12, 3, 3], &set.pixels), npy("<u4", &[12], bytemuck::cast_slice(&set.labels)));
    let read = |bytes: &[u8]| {
        sandbox.write("file", bytes);
        load("file");
    };
    for_damaged(&x, 600, |x| read(&npz(&[("x_train", x.into()), ("y_train", y.clone())])));
    for original in [
        npz(&[("x_train", x), ("y_train", y)]),
        table.split_once('\n').unwrap().1.into(),
        gzip(table.as_bytes()),
        crate::data::parquet::parquet(&set, &set.classes),
        table.into(),
    ] {
        for_damaged(&original, 600, read);
    }
}

fn picture_readers_never_panic() {
    let sandbox = Sandbox::new();
    for name in ["a.png", "a.jpg", "a.bmp", "a.webp"] {
        image::RgbImage::from_fn(24, 17, |x, y| image::Rgb([if x.abs_diff(y) < 2 { 10 } else { 240 }; 3]))
            .save(sandbox.path(name))
            .unwrap();
        for_damaged(&sandbox.read(name), 150, |bytes| {
            let path = sandbox.write(name, bytes);
            // A header altered to a large size is legitimate, but slow to go through.
            if picture::size(&path, bytes).is_ok_and(|[height, width]| height * width > 100_000) {
                return;
            }
            if let Ok(picture) = picture::decode(&path, bytes) {
                let page = Preparation::Digits { fill: MNIST_FILL }
                    .read(&picture.image, [28, 28], Alphabet::Digits)
                    .unwrap();
                assert!(page.digits.iter().all(|digit| digit.sample.len() == 784));
            }
        });
    }
}

/// Rectangles strewn on canvases from one pixel up, for samples from one pixel up.
fn pictures_of_any_shape_are_read() {
    for key in 0..600 {
        let below = |counter: u32, limit: u32| draw(key, counter) % limit;
        let [width, height] = [0, 1].map(|axis| 1 + below(axis, [3, 30, 160][below(2 + axis, 3) as usize]));
        let mut canvas = image::RgbImage::from_pixel(width, height, image::Rgb([below(4, 256) as u8; 3]));
        for first in (10..).step_by(5).take(below(5, 12) as usize) {
            let patch = image::RgbImage::from_pixel(
                1 + below(first, width) / (1 + first % 3),
                1 + below(first + 1, height) / (1 + first % 4),
                image::Rgb([below(first + 2, 256) as u8; 3]),
            );
            image::imageops::replace(
                &mut canvas,
                &patch,
                below(first + 3, width).into(),
                below(first + 4, height).into(),
            );
        }
        let size = [[28, 28], [1, 1], [1, 30], [5, 2]][below(6, 4) as usize];
        let page = Preparation::Digits { fill: MNIST_FILL }.read(&canvas, size, Alphabet::Digits).unwrap();
        assert!(page.digits.iter().all(|digit| digit.sample.len() == size[0] * size[1]), "{key}");
    }
}

fn checkpoint_readers_never_panic() {
    let sandbox = Sandbox::with_data();
    for pickled in [
        &include_bytes!("../fixtures/pytorch/tiny-legacy.pth")[..],
        include_bytes!("../fixtures/pytorch/tiny.pth"),
    ] {
        let mut given = Config::default();
        (given.input_mean, given.input_std) = (Some(0.0), Some(1.0));
        assert!(Model::import(sandbox.write("file", pickled), &given).is_ok());
        for_damaged(pickled, 1500, |bytes| drop(Model::import(sandbox.write("file", bytes), &given)));
    }
    sandbox.succeeds("train --data data --backend cpu --hidden 1 --epochs 1 --out run");
    for_damaged(&sandbox.read("run/model.safetensors"), 1500, |bytes| {
        if let Ok(model) = Model::load(sandbox.write("file", bytes)) {
            assert!(
                model
                    .predict(&[9; 36])
                    .iter()
                    .flatten()
                    .all(|prediction| prediction.probabilities.len() == 4)
            );
        }
    });
    for_damaged(&sandbox.read("run/state.safetensors"), 500, |bytes| {
        assert!(
            load_state(&sandbox.write("file", bytes), mnist_gpu::Optimizer::AdamW)
                .iter()
                .all(|(state, _)| state.weights.is_finite())
        );
    });
}

fn stored_runs_never_panic() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    for file in ["run/config.toml", "run/summary.json", "run/details.json"] {
        let original = sandbox.read(file);
        for_damaged(&original, 40, |bytes| {
            sandbox.write(file, bytes);
            let ran = Ran::of(&mut sandbox.command("report run"));
            let code = ran.code.unwrap().min(2);
            ran.expect(code, &[]);
        });
        sandbox.write(file, original);
    }
}
