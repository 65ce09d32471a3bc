//! Data sets in the forms that users have them.

pub mod arrays;
pub mod doubts;
pub mod folders;
pub mod labelled;
pub mod parquet;
pub mod tables;

use std::io::Write;
use std::path::Path;

use mnist_gpu::Config;
use mnist_gpu::internal::{Data, Dataset};

use crate::support::{MNIST, Ran, Sandbox, gzip, idx, idx_pair, npy, npz};

crate::tests! {
    Nothing: the_built_in_set_is_mnist, failed_downloads_are_named, other_formats_are_named_with_a_way_out;
    Unix: input_past_a_limit_is_refused_within_the_memory_cap, a_path_that_is_not_utf8_is_named;
}

fn load_split(path: &Path, split: Option<&str>) -> Result<Data, String> {
    load_with(path, |config| config.split = split.map(String::from))
}

fn load_with(path: &Path, change: impl FnOnce(&mut Config)) -> Result<Data, String> {
    let mut config = Config::default();
    config.data = Some(path.into());
    change(&mut config);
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

#[track_caller]
fn assert_told(notes: &[String], phrase: &str) {
    assert!(notes.iter().any(|note| note.contains(phrase)), "`{phrase}` is not in {notes:?}");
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

fn other_formats_are_named_with_a_way_out() {
    let sandbox = Sandbox::new();
    let cases: [(&str, &[u8], [&str; 2]); 5] = [
        ("usps.h5", b"\x89HDF\r\n\x1a\n\0\0", ["HDF5", "h5py"]),
        ("mnist.mat", b"MATLAB 5.0 MAT-file, Platform: posix\0\x01", ["MATLAB", "loadmat"]),
        ("mnist.pkl.gz", &gzip(b"\x80\x02cnumpy.core.multiarray\n"), ["pickle", "np.savez"]),
        (
            "mnist.scale",
            b"5 153:0.0117 154:0.07 155:0.07\n0 128:0.2 129:0.6 130:0.9\n",
            ["libsvm", "load_svmlight_file"],
        ),
        ("test.arrow", b"ARROW1\0\0\xff\xff", ["Arrow", "Parquet"]),
    ];
    for (name, bytes, phrases) in cases {
        assert_refused(&sandbox.write(&format!("{name}.d/{name}"), bytes), &phrases);
        assert_refused(&sandbox.path(&format!("{name}.d")), &phrases);
    }
    let crowd: Vec<u8> = (0..10_001u32).flat_map(u32::to_be_bytes).collect();
    sandbox.write("crowd/train-images-idx3-ubyte", idx(8, &[10_001, 1, 1], &[9; 10_001]));
    sandbox.write("crowd/train-labels-idx1-ubyte", idx(0x0c, &[10_001], &crowd));
    assert_refused(&sandbox.path("crowd"), &["limit of 10000 classes", "Merge classes"]);
}

fn a_path_that_is_not_utf8_is_named() {
    let command = "train --backend cpu --data \"$(printf 'caf\\351')\"";
    Ran::of(&mut Sandbox::new().command_after("true", command)).expect(2, &["not UTF-8", "Rename"]);
}
