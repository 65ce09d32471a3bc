//! Folders of pictures.

use mnist_gpu::internal::{Dataset, Preparation};

use super::{assert_refused, assert_told, load};
use crate::support::{MNIST, Sandbox, patterns, png};

crate::tests! {
    Nothing: folders_of_pictures, parts_are_told_from_classes_by_what_they_hold, mnist_as_pictures_is_mnist;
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

fn write_classes(sandbox: &Sandbox, folder: &str, set: &Dataset) {
    for sample in 0..set.len() {
        let class = &set.classes[set.labels[sample] as usize];
        sandbox.write(&format!("{folder}/{class}/{sample:03}.png"), png(set.image(sample), set.size));
    }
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
        write_classes(&sandbox, &format!("{root}/{}", parts[0]), &train);
        write_classes(&sandbox, &format!("{root}/{}", parts[1]), &test);
        let data = load(&sandbox.path(root));
        assert!(data.train == train && data.test.as_ref() == Some(&test), "{parts:?}");
    }
    let flat = load(&sandbox.path("a/training_set"));
    assert!(flat.train == train && flat.test.is_none());

    sandbox.write("b/seg_pred/1.png", png(train.image(0), train.size));
    assert_told(&load(&sandbox.path("b")).notes.notices, "left out: seg_pred");
    ["c/monday", "c/tuesday"].iter().for_each(|part| write_classes(&sandbox, part, &train));
    assert_refused(&sandbox.path("c"), &["monday, tuesday", "--test-data"]);
}

fn mnist_as_pictures_is_mnist() {
    let (sandbox, set) = (Sandbox::new(), MNIST.train.select(0..300));
    write_classes(&sandbox, "digits", &set);
    let data = load(&sandbox.path("digits"));
    let sorted = |set: &Dataset| {
        let mut samples: Vec<_> =
            (0..set.len()).map(|sample| (set.image(sample).to_vec(), set.labels[sample])).collect();
        samples.sort();
        samples
    };
    assert!(sorted(&data.train) == sorted(&set) && data.preparation == MNIST.preparation);
}
