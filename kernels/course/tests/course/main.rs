//! The solutions pass, the blanks fail, typical mistakes get their names, and the counts are those worked out by hand.
//!
//! `MNIST_GPU_TEST_BACKEND` picks the GPU, as in the other tests.

mod mistakes;

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use mnist_gpu_course::check::simulate;
use mnist_gpu_course::device::{Backend, Device, Open};
use mnist_gpu_course::lessons::Lesson;
use mnist_gpu_course::simulator::Measure;
use mnist_gpu_course::{ladder, solutions, training};
use mnist_gpu_kernels::ladder::Rung;
use serde_json::Value;

const PLOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/course-loss.svg");

fn backend() -> (&'static str, Backend) {
    match std::env::var("MNIST_GPU_TEST_BACKEND").as_deref() {
        Ok("cuda") => ("cuda", Backend::Cuda),
        _ => ("wgpu", Backend::Wgpu),
    }
}

/// Whether it succeeded, and its standard output.
fn course(flags: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mnist-gpu-course"));
    let output = command.args(flags.split(' ')).args(["--plot", PLOT]).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn rows(flags: &str) -> Vec<Value> {
    serde_json::from_str(&course(&format!("--json {flags}")).1).unwrap()
}

fn every_solution_passes_in_the_simulator() {
    let rows = rows("--solutions --backend simulator");
    assert!(rows.len() == 18 && rows[..17].iter().all(|row| row["passed"] == true), "{rows:#?}");
    assert!(rows[17]["reason"].as_str().unwrap().contains("skipped, because it needs a GPU"));
}

fn every_solution_passes_on_the_device() {
    let _ = std::fs::remove_file(PLOT);
    let rows = rows(&format!("--solutions --backend {}", backend().0));
    assert!(rows.iter().all(|row| row["passed"] == true), "{rows:#?}");
    assert!(rows[17]["test_accuracy"].as_f64().unwrap() >= 0.95);
    assert!(std::fs::read_to_string(PLOT).unwrap().contains("cross-entropy"));
}

/// Where `scripts/fetch_cuda.sh` put CUDA 13.
fn toolkit() -> Option<PathBuf> {
    Some(Path::new(&std::env::var_os("MNIST_GPU_TEST_TOOLKITS")?).join("13")).filter(|path| path.exists())
}

/// The stand-in for NVIDIA's driver saves each kernel that it is given, and runs none.
fn every_solution_compiles_for_cuda() {
    let (folder, toolkit) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("course-cuda"), toolkit().unwrap());
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(folder.join("kernels")).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "-Clink-arg=-Wl,-z,nodelete", "-o"]);
    rustc
        .arg(folder.join("libcuda.so"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stand_ins/cuda.rs"));
    assert!(rustc.status().unwrap().success());
    let output = Command::new(env!("CARGO_BIN_EXE_mnist-gpu-course"))
        .args(["--solutions", "--json", "--backend", "cuda"])
        .env("LD_LIBRARY_PATH", std::env::join_paths([&folder, &toolkit.join("lib64")]).unwrap())
        .env("CUDA_PATH", toolkit)
        .env("STAND_IN_CARD", "90,132,227,8000")
        .env("STAND_IN_KERNELS", folder.join("kernels"))
        .output()
        .unwrap();
    let compiled = folder.join("kernels").read_dir().unwrap().count();
    assert_eq!(compiled, 17, "{}", String::from_utf8_lossy(&output.stdout));
}

fn every_blank_fails() {
    let rows = rows("--backend simulator");
    assert!(rows.len() == 18 && rows.iter().all(|row| row["passed"] == false), "{rows:#?}");
    // These blanks are a typical wrong answer.
    let reasons = [
        (3, "Out of bounds: unit 2 of cube 1 reads or writes x[6]"),
        (6, "Lost update"),
        (7, "atomics on one address, and the limit is 16"),
        // Each of 128 runs of 32 floats takes 4 sectors to read, and 32 to write.
        (10, "takes 4608 memory transactions, and the limit is 1024"),
        // Each of 128 reads of a column takes 31 further passes.
        (11, "takes 3968 bank conflicts, and the limit is 0"),
    ];
    for (number, reason) in reasons {
        assert!(rows[number - 1]["reason"].as_str().unwrap().contains(reason), "{}", rows[number - 1]);
    }
    let (succeeded, text) = course("--backend simulator");
    let phrases = [
        "0 of 18 are solved",
        "exercises/e01_indices.rs",
        "Never written",
        "out, expected",
        " 10 11\n",
        "  ?  ?",
    ];
    assert!(!succeeded && phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
}

fn a_trainer_that_does_not_learn_is_told_so() {
    fn failure<R: cubecl::Runtime>(
        gpu: &mnist_gpu_kernels::Gpu<R>,
        [forward, _]: training::Passes<R>,
    ) -> String {
        assert!(training::train(gpu, [|_, _| (); 2], PLOT.as_ref()).unwrap_err().0.contains("not a number"));
        training::train(gpu, [forward, |_, _| ()], PLOT.as_ref()).unwrap_err().0
    }
    let (wgpu, cuda) = solutions::answers().trainer;
    let why = match &DEVICE.as_ref().unwrap().open {
        Open::Wgpu(gpu) => failure(gpu, wgpu),
        Open::Cuda(gpu) => failure(gpu, cuda),
    };
    assert!(why.contains("does not learn"), "{why}");
}

fn the_counts_are_those_worked_out_by_hand() {
    let measures = [Measure::GlobalLoads, Measure::Transactions, Measure::BankConflicts];
    let solution = |wanted: &str| {
        let (name, kernel) =
            solutions::answers().kernels.into_iter().find(|(name, _)| *name == wanted).unwrap();
        let counts = simulate(&Lesson::of(name), &kernel).unwrap();
        measures.map(|measure| counts.of(measure))
    };
    // A 64×64 matrix is 128 runs of 32 floats, and a run is 4 sectors.
    assert_eq!(solution("e10_transpose"), [64 * 64, 128 * (4 + 4), 128 * 31]);
    assert_eq!(solution("e11_bank_conflicts"), [64 * 64, 128 * (4 + 4), 0]);

    // A plane is 16 values of x by 2 of y.
    let [m, n, k] = ladder::SHAPE;
    let planes = m * n / 32;
    let by_hand = [
        // It reads 16 rows of A and 2 neighbours in B, and writes 16 rows of C.
        (Rung::Naive, [2 * m * n * k, planes * (k * (16 + 1) + 16), 0]),
        // It reads 2 rows of A and 16 neighbours in B, and writes two runs of 16.
        (Rung::Coalesced, [2 * m * n * k, planes * (k * (2 + 2) + 4), 0]),
        // For each k-tile it reads two runs of 16 from each operand.
        (Rung::SharedTiles, [2 * m * n * k / 16, planes * (k / 16 * (4 + 4) + 4), 0]),
    ];
    for (rung, wanted) in by_hand {
        let counts = ladder::counts(rung).unwrap();
        assert_eq!(measures.map(|measure| counts.of(measure)), wanted, "{rung:?}");
    }
    // A cube of 128×128 loads its strips of A and B once, four floats at a time.
    assert_eq!(
        ladder::counts(Rung::RegisterTiles).unwrap().of(Measure::GlobalLoads),
        2 * m * n * k / 128 / 4
    );
}

static DEVICE: std::sync::LazyLock<Option<Device>> = std::sync::LazyLock::new(|| {
    Device::open(backend().1).ok().flatten().filter(|device| device.capabilities().float_atomics)
});

fn main() -> std::process::ExitCode {
    let device = DEVICE.is_none().then_some("a device with float atomics");
    let nvrtc = toolkit().is_none().then_some("CUDA 13 in MNIST_GPU_TEST_TOOLKITS");
    // Each test with what it lacks.
    let tests: [(_, _, fn()); 8] = [
        ("every_solution_passes_in_the_simulator", None, every_solution_passes_in_the_simulator),
        ("every_solution_passes_on_the_device", device, every_solution_passes_on_the_device),
        ("every_solution_compiles_for_cuda", nvrtc, every_solution_compiles_for_cuda),
        ("every_blank_fails", None, every_blank_fails),
        ("a_trainer_that_does_not_learn_is_told_so", device, a_trainer_that_does_not_learn_is_told_so),
        ("the_counts_are_those_worked_out_by_hand", None, the_counts_are_those_worked_out_by_hand),
        ("mistakes_get_their_names", None, mistakes::get_their_names),
        ("a_softmax_must_find_the_largest_logit", None, mistakes::a_softmax_must_find_the_largest_logit),
    ];
    let trial = |(name, lacks, run): (&str, Option<&str>, fn())| {
        let name = lacks.map_or(name.into(), |lacks| format!("{name} (needs {lacks})"));
        let test = Trial::test(name, move || {
            run();
            Ok(())
        });
        test.with_ignored_flag(lacks.is_some())
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).into()).exit_code()
}
