//! IDX and NumPy's files.

use mnist_gpu::internal::Dataset;

use super::{assert_refused, assert_told, digits, load, load_split, load_with};
use crate::support::{MNIST, Sandbox, csv, gzip, idx, idx_pair, npy, npz, patterns};

crate::tests! {
    Nothing: the_standard_four_files_are_read, idx_of_every_type, idx_however_it_was_unpacked, a_set_named_like_mnist_gets_its_own_statistics,
        emnist_is_upright_and_named, emnist_is_upright_in_every_format, qmnist_labels_are_read, keras_archives, arrays_in_pairs_of_files,
        medmnist_archives, arrays_in_fortran_order, zeros_and_ones_are_black_and_white, odd_arrays_are_named_for_what_they_are, classes_can_be_named;
}

fn the_standard_four_files_are_read() {
    let sandbox = Sandbox::new();
    sandbox.write_idx("train", &MNIST.train);
    sandbox.write_idx("t10k", MNIST.test.as_ref().unwrap());
    let data = load(&sandbox.path(""));
    assert!(data.train == MNIST.train && data.test == MNIST.test);
    sandbox.write("t10k-images-idx3-ubyte", &sandbox.read("t10k-images-idx3-ubyte")[..100_000]);
    assert_refused(&sandbox.path(""), &["t10k-images-idx3-ubyte is cut off"]);
}

fn idx_of_every_type() {
    let (sandbox, mut set) = (Sandbox::new(), patterns(130, [3, 5], 62));
    set.pixels = set.pixels.iter().map(|grey| grey / 2).collect::<Vec<_>>().into();
    let types: [(_, fn(_) -> _); 6] = [
        (0x08, |v: u8| vec![v]),
        (0x09, |v| vec![v]),
        (0x0b, |v| i16::from(v).to_be_bytes().into()),
        (0x0c, |v| i32::from(v).to_be_bytes().into()),
        (0x0d, |v| f32::from(v).to_be_bytes().into()),
        (0x0e, |v| f64::from(v).to_be_bytes().into()),
    ];
    for (code, encode) in types {
        sandbox.write(
            "train-images",
            idx(code, &[130, 3, 5], &set.pixels.iter().flat_map(|&grey| encode(grey)).collect::<Vec<u8>>()),
        );
        sandbox.write(
            "train-labels",
            idx(code, &[130], &set.labels.iter().flat_map(|&label| encode(label as u8)).collect::<Vec<u8>>()),
        );
        assert!(load(&sandbox.path("")).train == set, "{code}");
    }
}

fn idx_however_it_was_unpacked() {
    let (train, test) = (digits(), MNIST.train.select(1..31));
    let layouts: [&[(&str, bool)]; 7] = [
        &[("{}-idx#-ubyte.gz", true)],
        &[("{}-idx#-ubyte.gz", false)],
        &[("{}-idx#-ubyte", true)],
        &[("{}.IDX#-UBYTE", false)],
        &[("MNIST/raw/{}-idx#-ubyte", false), ("MNIST/raw/{}-idx#-ubyte.gz", true)],
        &[("{}-idx#-ubyte/{}-idx#-ubyte", false)],
        &[("{}-idx#-ubyte/{}-idx#-ubyte", false), ("{}.idx#-ubyte", false)],
    ];
    for layout in layouts {
        let sandbox = Sandbox::new();
        sandbox.write("README.txt", "MNIST");
        let files = [("Train", &train), ("t10k", &test)].into_iter().flat_map(|(part, set)| {
            [(format!("{part}-images"), "3"), (format!("{part}-labels"), "1")].into_iter().zip(idx_pair(set))
        });
        for ((name, dimensions), bytes) in files {
            layout.iter().for_each(|&(pattern, zipped)| {
                drop(sandbox.write(
                    &pattern.replace("{}", &name).replace('#', dimensions),
                    if zipped { gzip(&bytes) } else { bytes.clone() },
                ))
            });
        }
        let data = load(&sandbox.path(""));
        assert!(data.train == train && data.test.as_ref() == Some(&test), "{layout:?}");
    }
}

fn a_set_named_like_mnist_gets_its_own_statistics() {
    let (sandbox, set) = (Sandbox::new(), patterns(60, [28, 28], 10));
    sandbox.write_idx("data/train", &set);
    let ran = sandbox.succeeds("train --data data --backend cpu --preset quick --out run");
    assert!(
        ran.stderr.contains(&format!("mean {:.2}", (set.normalisation().mean * 100.0).floor() / 100.0))
            && !ran.stderr.contains("MNIST"),
        "{}",
        ran.stderr
    );
    assert!(ran.stdout.contains("no test set"), "{}", ran.stdout);
    let scored = sandbox.fails("eval run --backend cpu --json", 0, &["scored on what it was trained on"]);
    assert_eq!(scored.json()[0]["samples"], 60);
}

fn emnist_is_upright_and_named() {
    let sandbox = Sandbox::new();
    for (split, classes, first) in
        [("letters", 26, 1), ("balanced", 47, 0), ("byclass", 62, 0), ("mnist", 10, 0)]
    {
        let mut stored = patterns(70, [2, 2], classes);
        stored.labels = stored.labels.iter().map(|label| label + first).collect::<Vec<_>>().into();
        stored.pixels = [1, 2, 3, 4].repeat(70).into();
        ["train", "test"]
            .iter()
            .for_each(|part| sandbox.write_idx(&format!("gzip/emnist-{split}-{part}"), &stored));
    }
    assert_refused(&sandbox.path(""), &["balanced, byclass, letters, mnist", "--split"]);
    for (split, sample, name, classes) in [
        ("letters", 0, "A", 26),
        ("letters", 25, "Z", 26),
        ("balanced", 38, "d", 47),
        ("byclass", 61, "z", 62),
        ("mnist", 7, "7", 10),
    ] {
        let set = load_split(&sandbox.path(""), Some(split)).unwrap().train;
        assert_eq!(
            (set.image(sample), set.classes[set.labels[sample] as usize].as_str(), set.classes.len()),
            (&[1, 3, 2, 4][..], name, classes)
        );
    }
}

fn qmnist_labels_are_read() {
    let (sandbox, set) = (Sandbox::new(), digits());
    sandbox.write("qmnist-train-images-idx3-ubyte.gz", gzip(&idx_pair(&set)[0]));
    let rows: Vec<u8> = set
        .labels
        .iter()
        .flat_map(|&label| [label, 4, 2578, 69, 37, 279_260, 0, 0])
        .flat_map(u32::to_be_bytes)
        .collect();
    sandbox.write("qmnist-train-labels-idx2-int.gz", gzip(&idx(0x0c, &[30, 8], &rows)));
    assert!(load(&sandbox.path("")).train == set);
    assert!(load(&sandbox.path("qmnist-train-images-idx3-ubyte.gz")).train == set);
}

fn keras_archives() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let floats: Vec<u8> =
        set.pixels.iter().flat_map(|&grey| (f32::from(grey) / 255.0).to_le_bytes()).collect();
    let labels = npy(
        "<i8",
        &[30],
        &set.labels.iter().flat_map(|&label| i64::from(label).to_le_bytes()).collect::<Vec<_>>(),
    );
    let one_hot = npy(
        "|u1",
        &[30, 10],
        &set.labels
            .iter()
            .flat_map(|&label| (0..10).map(move |class| u8::from(class == label)))
            .collect::<Vec<_>>(),
    );
    for images in [
        npy("|u1", &[30, 28, 28], &set.pixels),
        npy("|u1", &[30, 784], &set.pixels),
        npy("<f4", &[30, 28, 28, 1], &floats),
    ] {
        let data = load(&sandbox.write(
            "mnist.bin",
            npz(&[
                ("x_train", images.clone()),
                ("y_train", labels.clone()),
                ("x_test", images),
                ("y_test", one_hot.clone()),
            ]),
        ));
        assert!(data.train == set && data.test.as_ref() == Some(&set));
    }
    assert_refused(
        &sandbox.write("objects.npz", npz(&[("x_train", npy("|O", &[3], b"pickle"))])),
        &["x_train"],
    );
    assert_refused(&sandbox.write("other.npz", npz(&[("arr_0", labels)])), &["holds labels", "x_train"]);
}

fn byte_labels(set: &Dataset) -> Vec<u8> {
    set.labels.iter().map(|&label| label as u8).collect()
}

fn npy_pair(set: &Dataset) -> [Vec<u8>; 2] {
    [
        npy("|u1", &[set.len(), set.size[0], set.size[1]], &set.pixels),
        npy("|u1", &[set.len()], &byte_labels(set)),
    ]
}

fn emnist_is_upright_in_every_format() {
    let (sandbox, upright) = (Sandbox::new(), digits());
    let transposed = (0..30 * 784).map(|at| upright.pixels[at / 784 * 784 + at % 28 * 28 + at % 784 / 28]);
    let stored = Dataset {
        pixels: transposed.collect::<Vec<_>>().into(),
        labels: upright.labels.iter().map(|label| label + 1).collect::<Vec<_>>().into(),
        classes: (0..=10).map(|class| class.to_string()).collect(),
        ..upright.clone()
    };
    let [images, labels] = npy_pair(&stored);
    for path in [
        sandbox.write("emnist-letters-train.csv", csv(&stored).split_once('\n').unwrap().1),
        sandbox.write("EMNIST_letters.npz", npz(&[("x_train", images), ("y_train", labels)])),
    ] {
        let data = load(&path);
        assert!(
            data.train == Dataset { classes: ('A'..='J').map(String::from).collect(), ..upright.clone() }
        );
        assert_told(&data.notes.notices, "turned upright");
        assert_eq!(data.notes.warnings, [""; 0]);
    }
    assert_told(&load(&sandbox.write("emnist-again.csv", csv(&upright))).notes.warnings, "upright already");
}

fn arrays_in_pairs_of_files() {
    let (train, test) = (digits(), MNIST.train.select(1..31));
    let one_array = |set: &Dataset| npy_pair(set).map(|array| npz(&[("arr_0", array)]));
    type Files = fn(&Dataset) -> [Vec<u8>; 2];
    let forms: [(_, Files); 3] = [
        (["X_{}.npy", "y_{}.npy"], npy_pair),
        (["kmnist-{}-imgs.npz", "kmnist-{}-labels.npz"], one_array),
        (["X_{}", "y_{}"], idx_pair),
    ];
    for (names, files) in forms {
        let sandbox = Sandbox::new();
        for (part, set) in [("train", &train), ("test", &test)] {
            for (name, bytes) in names.iter().zip(files(set)) {
                sandbox.write(&name.replace("{}", part), bytes);
            }
        }
        let data = load(&sandbox.path(""));
        assert!(data.train == train && data.test.as_ref() == Some(&test), "{names:?}");
        assert!(load(&sandbox.path(&names[0].replace("{}", "test"))).train == test, "{names:?}");
    }
}

fn medmnist_archives() {
    let sets = [digits(), MNIST.train.select(30..60), MNIST.train.select(60..90)];
    let keys =
        [["train_images", "train_labels"], ["val_images", "val_labels"], ["test_images", "test_labels"]];
    let arrays = keys.iter().zip(&sets).flat_map(|([images, labels], set)| {
        [(*images, npy_pair(set)[0].clone()), (*labels, npy("|u1", &[30, 1], &byte_labels(set)))]
    });
    let data = load(&Sandbox::new().write("organ.npz", npz(&arrays.collect::<Vec<_>>())));
    assert!(data.train == sets[0] && data.test.as_ref() == Some(&sets[2]));
    assert_told(&data.notes.notices, "validation part is left out");
}

fn arrays_in_fortran_order() {
    let (sandbox, set) = (Sandbox::new(), patterns(9, [4, 4], 3));
    sandbox.write("y_train.npy", &npy_pair(&set)[1]);
    type Pixel = fn(usize) -> usize;
    let layouts: [(&[usize], Pixel); 2] =
        [(&[9, 16], |column| column), (&[9, 4, 4], |column| column % 4 * 4 + column / 4)];
    for (shape, pixel) in layouts {
        let stored: Vec<u8> = (0..9 * 16).map(|at| set.image(at % 9)[pixel(at / 9)]).collect();
        let mut file = npy("|u1", shape, &stored);
        let order = file.windows(5).position(|word| word == b"False").unwrap();
        file[order..][..5].copy_from_slice(b" True");
        assert!(load(&sandbox.write("X_train.npy", file)).train == set, "{shape:?}");
    }
}

fn zeros_and_ones_are_black_and_white() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let bits: Vec<u8> = set.pixels.iter().map(|grey| grey / 128).collect();
    let wanted =
        Dataset { pixels: bits.iter().map(|bit| bit * 255).collect::<Vec<_>>().into(), ..set.clone() };
    let floats: Vec<u8> = bits.iter().flat_map(|&bit| f32::from(bit).to_le_bytes()).collect();
    for (kind, bytes) in [("|b1", &bits), ("|u1", &bits), ("<f4", &floats)] {
        let archive =
            npz(&[("x_train", npy(kind, &[30, 28, 28], bytes)), ("y_train", npy_pair(&set)[1].clone())]);
        let data = load(&sandbox.write("bits.npz", archive));
        assert!(data.train == wanted, "{kind}");
        assert_told(&data.notes.notices, "from 0 to 1");
    }
    sandbox.write_idx("idx/train", &Dataset { pixels: bits.into(), ..set });
    assert!(load(&sandbox.path("idx")).train == wanted);
}

fn classes_can_be_named() {
    let sandbox = Sandbox::with_data();
    sandbox.write_idx("ten/train", &digits());
    let named = |folder: &str, names: &str| {
        load_with(&sandbox.path(folder), |config| config.class_names = Some(names.into()))
    };
    let fashion = named("ten", "fashion").unwrap().train;
    assert!(fashion.labels == digits().labels && fashion.classes[9] == "Ankle boot");
    assert!(
        named("data", "a,b,c").unwrap_err().contains("has 3 names")
            && named("data", "a,b,c,a").unwrap_err().contains("twice")
    );

    let summary = sandbox
        .json(&format!("train {} --backend cpu --class-names z,y,x,w --out run", crate::support::TINY));
    for line in ["eval run", "eval run/model.safetensors --data data"] {
        let scored = &sandbox.json(&format!("{line} --backend cpu"))[0];
        assert!(
            scored["classes"][0] == "z" && scored["accuracy"] == summary["test_accuracy"],
            "{line}: {scored}"
        );
    }
    let first = |flags: &str| {
        sandbox.json(&format!("predict run data/train-images-idx3-ubyte {flags}"))[0]["label"].clone()
    };
    assert_eq!([first(""), first("--class-names a,b,c,d")], ["z", "a"]);
}

fn odd_arrays_are_named_for_what_they_are() {
    let (sandbox, set) = (Sandbox::new(), MNIST.train.select(0..3000));
    let labels = |shift: u32| {
        npy("|u1", &[3000], &set.labels.iter().map(|label| (label + shift) as u8).collect::<Vec<_>>())
    };
    let write = |name: &str, kind: &str, shape: &[usize], pixels: &[u8], shift: u32| {
        sandbox.write(name, npz(&[("x_train", npy(kind, shape, pixels)), ("y_train", labels(shift))]))
    };
    assert_refused(&write("signed.npz", "|i1", &[3000, 28, 28], &set.pixels, 0), &["int8", "uint8"]);
    assert_refused(
        &write("columns.npz", "|u1", &[784, 3000], &set.pixels, 0),
        &["transposed", "[784, 3000]"],
    );
    assert_refused(
        &write("planes.npz", "|u1", &[28, 28, 3000], &set.pixels, 0),
        &["transposed", "[28, 28, 3000]"],
    );

    sandbox.succeeds("train --preset quick --limit 5000 --backend cpu --out run");
    write("plain.npz", "|u1", &[3000, 28, 28], &set.pixels, 0);
    write("from-one.npz", "|u1", &[3000, 28, 28], &set.pixels, 1);
    write("turned.npz", "|u1", &[3000, 28, 28], &set.transposed().pixels, 0);
    sandbox.fails("eval run --data turned.npz -q", 0, &["seem to be transposed"]);
    sandbox.fails(
        "eval run --data from-one.npz",
        1,
        &["from 1 to 10", "--class-names 0,1,2,3,4,5,6,7,8,9 if"],
    );
    let accuracy =
        |flags: &str| sandbox.json(&format!("eval run --backend cpu --data {flags}"))[0]["accuracy"].clone();
    assert_eq!(accuracy("from-one.npz --class-names 0,1,2,3,4,5,6,7,8,9"), accuracy("plain.npz"));

    sandbox.write("one.npy", npy("|u1", &[28, 28], set.image(1)));
    let answers = sandbox.json("predict run one.npy");
    assert!(answers.as_array().unwrap().len() == 1 && answers[0]["label"] == "0");
}
