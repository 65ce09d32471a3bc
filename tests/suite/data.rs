//! Data sets in the forms that users have them.

use std::io::Write;
use std::path::Path;

use mnist_gpu::Config;
use mnist_gpu::internal::{Data, Dataset};

use crate::support::{MNIST, Ran, Sandbox, csv, gzip, idx, idx_pair, npy, npz, patterns};

crate::tests! {
    Nothing: the_built_in_set_is_mnist, the_standard_four_files_are_read, idx_of_every_type, idx_however_it_was_unpacked,
        a_set_named_like_mnist_gets_its_own_statistics, emnist_is_upright_and_named, qmnist_labels_are_read, keras_archives,
        csv_in_every_layout, csv_as_spreadsheets_save_it, faulty_csv_names_the_line, kaggles_folder_trains_and_predicts,
        folders_of_pictures, failed_downloads_are_named;
    Unix: input_past_a_limit_is_refused_within_the_memory_cap;
}

fn load_split(path: &Path, split: Option<&str>) -> Result<Data, String> {
    let mut config = Config::default();
    (config.data, config.split) = (Some(path.into()), split.map(String::from));
    Data::load(&config).map_err(|error| error.to_string())
}

#[track_caller]
fn load(path: &Path) -> Data {
    load_split(path, None).unwrap()
}

#[track_caller]
fn assert_refused(path: &Path, phrases: &[&str]) {
    let error = load_split(path, None)
        .err()
        .unwrap_or_else(|| panic!("it was read, and not refused with {phrases:?}"));
    assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{phrases:?} are not in: {error}");
}

fn digits() -> Dataset {
    MNIST.train.select(0..30)
}

fn the_built_in_set_is_mnist() {
    let statistics = MNIST.train.normalisation();
    assert_eq!(
        (MNIST.train.len(), MNIST.test.as_ref().unwrap().len(), &MNIST.train.labels[..5]),
        (60_000, 10_000, &[5, 0, 4, 1, 9][..])
    );
    assert_eq!(format!("{:.4} {:.4}", statistics.mean, statistics.std), "0.1307 0.3081");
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
    let (train, test) = (digits(), MNIST.train.select(30..60));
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
    assert!(ran.stdout.contains("no test set") && ran.stdout.contains("validation"));
    assert_eq!(sandbox.json("eval run --backend cpu")[0]["samples"], 6);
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
    assert_refused(&sandbox.write("other.npz", npz(&[("arr_0", labels)])), &["arr_0", "x_train"]);
}

fn rows(set: &Dataset, row: impl Fn(usize, u32, String) -> String) -> String {
    (0..set.len())
        .map(|sample| {
            row(
                sample,
                set.labels[sample],
                set.image(sample).iter().map(u8::to_string).collect::<Vec<_>>().join(","),
            ) + "\n"
        })
        .collect()
}

fn as_fractions(set: &Dataset) -> String {
    rows(set, |sample, label, _| {
        format!(
            "{label}.0,{}",
            set.image(sample)
                .iter()
                .map(|&grey| format!("{:.4}", f64::from(grey) / 255.0))
                .collect::<Vec<_>>()
                .join(",")
        )
    })
}

fn csv_in_every_layout() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let names = |name: fn(usize) -> String| (0..784).map(name).collect::<Vec<_>>().join(",");
    let (first, last) = (
        rows(&set, |_, label, pixels| format!("{label},{pixels}")),
        rows(&set, |_, label, pixels| format!("{pixels},{label}")),
    );
    let indexed = rows(&set, |sample, label, pixels| format!("{sample},{label},{pixels}"));
    let layouts = [
        csv(&set),
        format!("label,{}\n{first}", names(|at| format!("{}x{}", at / 28 + 1, at % 28 + 1))),
        format!("{},class\n{last}", names(|at| format!("pixel{}", at + 1))),
        format!(",label,{}\n{indexed}", names(|at| format!("pixel{at}"))),
        format!(",{},784\n{indexed}", names(|at| at.to_string())),
        format!("{},784\n{last}", names(|at| at.to_string())),
        csv(&set).lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect(),
        as_fractions(&set),
        first,
        last,
    ];
    for (index, text) in layouts.iter().enumerate() {
        assert!(load(&sandbox.write("data.txt", text)).train == set, "layout {index}");
    }
    assert!(load(&sandbox.write("data.csv", gzip(csv(&set).as_bytes()))).train == set);
}

fn csv_as_spreadsheets_save_it() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let clean = csv(&set);
    let each_line = |change: fn(&str) -> String| clean.lines().map(change).collect::<String>();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let forms: [Vec<u8>; 12] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        utf16(&clean.replace(',', "\t"), u16::to_le_bytes),
        utf16(&clean, u16::to_be_bytes),
        format!("sep=;\n{}", clean.replace(',', ";")).into(),
        as_fractions(&set).replace(',', ";").replace('.', ",").into(),
        each_line(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).into(),
        each_line(|line| format!("{line},,\n\n,,,\n")).into(),
        each_line(|line| format!("{}\n", line.replace(',', ", "))).into(),
        [b"Donn\xe9es export\xe9es,2024,,\n\n", clean.as_bytes()].concat(),
        clean.trim_end().into(),
    ];
    for (index, bytes) in forms.iter().enumerate() {
        assert!(load(&sandbox.write("data.csv", bytes)).train == set, "form {index}");
    }
}

fn faulty_csv_names_the_line() {
    let (sandbox, set) = (Sandbox::new(), digits());
    let faults: [(fn(&str) -> _, _); 8] = [
        (|line| line[..line.len() - 2].to_string(), "784 cells"),
        (|line| line.replacen(",0,", ",,", 1), "column 2"),
        (|line| line.replacen(",0,", ",#N/A,", 1), "`#N/A`"),
        (|line| line.replacen(",0,", ",300,", 1), "300"),
        (|line| line.replacen(",0,", ",-1,", 1), "-1"),
        (|line| line[1..].to_string(), "no label"),
        (|line| format!("0.{line}"), "not a whole number"),
        (|line| format!("o{line}"), "all others are numbers"),
    ];
    for (fault, phrase) in faults {
        let text: String = csv(&set)
            .lines()
            .zip(1..)
            .map(
                |(line, number)| {
                    if number == 4 { format!("\r\n{}\r\n", fault(line)) } else { format!("{line}\r\n") }
                },
            )
            .collect();
        assert_refused(&sandbox.write("data.csv", text), &["data.csv, line 5", phrase]);
    }
    assert_refused(
        &sandbox.write("data.csv", "1,7,7,7,2\n2,7,7,7,1\n"),
        &["first or its last column", "`label`"],
    );
    assert_refused(
        &sandbox.write(
            "data.csv",
            as_fractions(&set) + &rows(&set, |_, label, pixels| format!("{label},{pixels}")),
        ),
        &["line 31", "0 to 1"],
    );
}

fn kaggles_folder_trains_and_predicts() {
    let (sandbox, set) = (Sandbox::new(), patterns(300, [6, 6], 4));
    sandbox.write("kaggle/train.csv", csv(&set));
    sandbox.write(
        "kaggle/test.csv",
        csv(&set.select(0..4))
            .lines()
            .map(|line| format!("{}\n", line.split_once(',').unwrap().1))
            .collect::<String>(),
    );
    sandbox.write("kaggle/sample_submission.csv", "ImageId,Label\n1,0\n");
    assert!(
        sandbox
            .succeeds("train --data kaggle --backend cpu --hidden 12 --batch-size 16 --out run")
            .stderr
            .contains("test.csv has no labels")
    );
    sandbox.fails("train --data kaggle/test.csv --backend cpu", 1, &["no labels", "predict"]);
    sandbox.succeeds("predict run kaggle/test.csv --csv out.csv");
    assert_eq!(sandbox.text("out.csv"), "ImageId,Label\n1,0\n2,1\n3,2\n4,3\n");
    sandbox.fails("predict run kaggle/test.csv --csv kaggle/train.csv", 2, &["train.csv exists"]);
    assert!(
        sandbox
            .json("train --data kaggle/train.csv --test-data kaggle/train.csv --backend cpu --preset quick")
            ["test_accuracy"]
            .is_number()
    );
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
    assert!(mixed.train.size == [28, 28] && mixed.notices[0].contains("scaled"));
    sandbox.write("flat/cat/c.jpg", "<html>");
    assert_refused(&sandbox.path("flat"), &["c.jpg", "HTML"]);
}

fn failed_downloads_are_named() {
    let (sandbox, [images, labels]) = (Sandbox::new(), idx_pair(&digits()));
    sandbox.write("train-labels-idx1-ubyte.gz", gzip(&labels));
    let mut flipped = gzip(&images);
    let checksum = flipped.len() - 6;
    flipped[checksum] ^= 1;
    let cases: [(Vec<u8>, &str); 7] = [
        (b"\n<!DOCTYPE html><title>404</title>".into(), "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0".into(), "Git LFS pointer"),
        (Vec::new(), "is empty"),
        (gzip(&images)[..2000].into(), "cut off"),
        (flipped, "damaged"),
        ([&images[..], b"more"].concat(), "more than the 30"),
        (idx_pair(&MNIST.train.select(0..29))[0].clone(), "has 29 images"),
    ];
    for (bytes, phrase) in cases {
        sandbox.write("train-images-idx3-ubyte.gz", bytes);
        assert_refused(&sandbox.path(""), &["train-images-idx3-ubyte.gz", phrase]);
    }
}

fn input_past_a_limit_is_refused_within_the_memory_cap() {
    let sandbox = Sandbox::new();
    sandbox.write("billions", idx(8, &[4_000_000_000, 28, 28], &[0; 100]));
    sandbox.write("huge", idx(8, &[2, 60_000, 60_000], &[0; 100]));
    sandbox.write("heavy", idx(8, &[4_000_000, 28, 28], &[0; 100]));
    sandbox.write("bomb.npz", npz(&[("x_train", npy("|u1", &[1 << 40, 784], &[0; 100]))]));
    sandbox.write("line.csv", "0,".repeat(3 << 20));
    sandbox.write(
        "classes.csv",
        format!(
            "label,a,b,c,d\n{}",
            (0..20_000).map(|label| format!("{label},0,9,0,0\n")).collect::<String>()
        ),
    );
    let (member, mut bomb) = (
        gzip("1,0,0,9,0\n".repeat(1 << 20).as_bytes()),
        std::fs::File::create(sandbox.path("bomb.csv.gz")).unwrap(),
    );
    (0..300).for_each(|_| bomb.write_all(&member).unwrap());
    for file in ["billions", "huge", "heavy", "bomb.npz", "line.csv", "classes.csv", "bomb.csv.gz"] {
        Ran::of(
            &mut sandbox.command_after("ulimit -v 2097152", &format!("train --backend cpu --data {file}")),
        )
        .expect(1, &[file, "limit"]);
    }
}
