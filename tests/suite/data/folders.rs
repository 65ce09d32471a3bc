//! Folders of pictures.

use std::io::Write;

use mnist_gpu::LabelCase;
use mnist_gpu::internal::Dataset;
use mnist_gpu::internal::pictures::Preparation;

use super::{assert_refused, assert_told, load, load_with};
use crate::support::{MNIST, Sandbox, patterns, png};

crate::tests! {
    Nothing: folders_of_pictures, parts_are_told_from_classes_by_what_they_hold, mnist_as_pictures_is_mnist,
        folders_that_differ_in_case_stay_apart, nested_folders_are_settled_by_the_flag, a_zip_file_is_its_folder, other_kinds_of_picture;
}

fn folders_of_pictures() {
    let (sandbox, set) = (Sandbox::new(), patterns(3, [5, 7], 3));
    for part in ["flat", "split/train", "split/Test"] {
        for (sample, class) in ["cat", "dog", "eel"].iter().enumerate() {
            [".DS_Store", "Thumbs.db", "notes.txt"]
                .iter()
                .for_each(|litter| drop(sandbox.write(&format!("{part}/{class}/{litter}"), "x")));
            image::GrayImage::from_raw(7, 5, set.image(sample).into())
                .unwrap()
                .save(sandbox.path(&format!("{part}/{class}/a.png")))
                .unwrap();
        }
    }
    let wanted = Dataset { classes: ["cat", "dog", "eel"].map(String::from).into(), ..set };
    let (flat, split) = (load(&sandbox.path("flat")), load(&sandbox.path("split")));
    assert!(
        flat.train == wanted && flat.test.is_none() && split.train == wanted && split.test == Some(wanted)
    );
    image::GrayImage::new(40, 30).save(sandbox.path("flat/cat/b.bmp")).unwrap();
    let mixed = load(&sandbox.path("flat"));
    assert!(mixed.train.size == [28, 28] && mixed.preparation == Some(Preparation::Raw));
    sandbox.write("flat/cat/c.jpg", "<html>");
    assert_refused(&sandbox.path("flat"), &["c.jpg", "HTML"]);
}

fn parts_are_told_from_classes_by_what_they_hold() {
    let classes = ["boat", "car", "train"].map(String::from).into();
    let (train, sandbox) = (Dataset { classes, ..patterns(3, [5, 5], 3) }, Sandbox::new());
    let test = Dataset {
        pixels: train.pixels.iter().map(|grey| grey ^ 1).collect::<Vec<_>>().into(),
        ..train.clone()
    };
    for (root, parts) in
        [("a", ["training_set", "test_set"]), ("b", ["seg_train/seg_train", "seg_test/seg_test"])]
    {
        sandbox.write_classes(&format!("{root}/{}", parts[0]), &train);
        sandbox.write_classes(&format!("{root}/{}", parts[1]), &test);
        let data = load(&sandbox.path(root));
        assert!(data.train == train && data.test.as_ref() == Some(&test), "{parts:?}");
    }
    let flat = load(&sandbox.path("a/training_set"));
    assert!(flat.train == train && flat.test.is_none());

    sandbox.write("b/seg_pred/1.png", png(train.image(0), train.size));
    assert_told(&load(&sandbox.path("b")).notes.notices, "left out: seg_pred");
    ["c/monday", "c/tuesday"].iter().for_each(|part| sandbox.write_classes(part, &train));
    assert_refused(&sandbox.path("c"), &["monday, tuesday", "boat, car, train", "--label-column"]);
}

fn mnist_as_pictures_is_mnist() {
    let (sandbox, set) = (Sandbox::new(), MNIST.train.select(0..300));
    sandbox.write_classes("digits", &set);
    let data = load(&sandbox.path("digits"));
    let sorted = |set: &Dataset| {
        let mut samples: Vec<_> =
            (0..set.len()).map(|sample| (set.image(sample).to_vec(), set.labels[sample])).collect();
        samples.sort();
        samples
    };
    assert!(sorted(&data.train) == sorted(&set) && data.preparation == MNIST.preparation);
}

fn folders_that_differ_in_case_stay_apart() {
    let (sandbox, classes) = (Sandbox::new(), ["Delta", "delta", "pi"].map(String::from).into());
    let set = Dataset { classes, ..patterns(3, [5, 5], 3) };
    sandbox.write_classes("greek", &set);
    for case in [LabelCase::Auto, LabelCase::Fold] {
        assert!(load_with(&sandbox.path("greek"), |config| config.label_case = case).unwrap().train == set);
    }
}

fn nested_folders_are_settled_by_the_flag() {
    let (sandbox, set) = (Sandbox::new(), patterns(4, [5, 5], 4));
    for (writer, samples) in [("ann", 0..3), ("bob", 1..4), ("eve", 0..2)] {
        sandbox.write_classes(&format!("writers/{writer}"), &set.select(samples));
    }
    assert_refused(&sandbox.path("writers"), &["ann, bob, eve", "0, 1, 2, 3", "--label-column last"]);
    let by = |level: &str| {
        load_with(&sandbox.path("writers"), |config| config.label_column = Some(level.into())).unwrap().train
    };
    assert!(by("first").class_counts() == [3, 3, 2] && by("last").class_counts() == [2, 3, 2, 1]);

    sandbox.write_classes("repository/Dataset", &set);
    sandbox.write("repository/Examples/1.png", png(set.image(0), set.size));
    assert_refused(&sandbox.path("repository"), &["Dataset, Examples", "0, 1, 2, 3", "repository/Dataset"]);
}

fn a_zip_file_is_its_folder() {
    let (sandbox, set) = (Sandbox::new(), patterns(3, [5, 7], 3));
    let pack = |name: &str, extra: &str| {
        let mut archive = zip::ZipWriter::new(std::fs::File::create(sandbox.path(name)).unwrap());
        let pictures = (0..3).map(|class| (format!("set/{class}/a.png"), png(set.image(class), set.size)));
        for (entry, bytes) in pictures.chain([(extra.into(), b"<html>".to_vec())]) {
            archive.start_file(entry, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&bytes).unwrap();
        }
        archive.finish().unwrap();
        sandbox.path(name)
    };
    let data = load(&pack("good.zip", "../outside.txt"));
    assert!(data.train == set && data.origin.ends_with("good.zip/set"), "{}", data.origin);
    assert_refused(&pack("bad.zip", "set/0/b.png"), &["bad.zip/set/0/b.png"]);
}

fn other_kinds_of_picture() {
    let (sandbox, set) = (Sandbox::new(), patterns(2, [5, 7], 2));
    sandbox.write("set/0/a.pgm", [b"P5\n7 5\n255\n", set.image(0)].concat());
    let translucent =
        image::GrayAlphaImage::from_fn(7, 5, |x, y| [set.image(1)[(y * 7 + x) as usize], 128].into());
    translucent.save(sandbox.write("set/1/a.png", "")).unwrap();
    assert!(load(&sandbox.path("set")).train == set);
    for (name, start, format) in
        [("b.gif", &b"GIF89a\x01\0\x01\0"[..], "GIF picture"), ("a.tif", b"II*\0\x08\0\0\0", "TIFF picture")]
    {
        let file = sandbox.write(&format!("set/1/{name}"), start);
        assert_refused(&sandbox.path("set"), &[name, format, "PNG"]);
        std::fs::remove_file(file).unwrap();
    }
}
