//! NVIDIA's cards and toolkits: what compiles for which, and what is said when it cannot.

use std::process::Command;

use super::{install, toolkit};
use crate::support::{Ran, Sandbox, TINY, patterns};

crate::tests! {
    Toolkits: sm_61_compiles, sm_70_compiles, sm_75_compiles, sm_80_compiles, sm_86_compiles, sm_89_compiles, sm_90_compiles,
        sm_100_compiles, sm_120_compiles, a_toolkit_that_does_not_know_the_card_is_passed_over, source_without_a_driver_is_the_drivers,
        kernels_are_compiled_ahead_and_once, the_on_chip_kernel_compiles, hoppers_rungs_compile;
    StandIns: old_toolkits_and_missing_headers_are_passed_over, a_compilers_dump_goes_to_a_log, memory_that_others_hold_is_not_counted_on,
        turing_cards_without_tensor_cores_train_in_f32;
    Nothing: source_needs_no_driver, the_advice_for_an_old_toolkit_avoids_its_missing_instructions, inline_ptx_reaches_the_cuda_source;
}

pub const T4: &str = "75,40,64,8000";
const H100: &str = "90,132,227,8000";

/// A machine with one NVIDIA card, no Vulkan driver and a cache of its own.
pub struct Machine {
    pub sandbox: Sandbox,
    card: &'static str,
    toolkit: std::path::PathBuf,
}

impl Machine {
    /// With the real NVRTC 12 or 13, which only `CUDA_PATH` leads to.
    pub fn new(card: &'static str, major: u32) -> Self {
        let sandbox = Sandbox::with_data();
        install(&sandbox, "cuda", "driver/libcuda.so");
        std::fs::create_dir(sandbox.path("kernels")).unwrap();
        Self { sandbox, card, toolkit: toolkit(major).unwrap_or_default() }
    }

    /// With a stand-in for NVRTC, and empty headers.
    fn with_mock_toolkit(card: &'static str) -> Self {
        let mut machine = Self::new(card, 0);
        install(&machine.sandbox, "nvrtc", "driver/libnvrtc.so");
        for header in ["cuda_runtime.h", "crt/mma.h"] {
            machine.sandbox.write(&format!("toolkit/include/{header}"), "");
        }
        machine.toolkit = machine.sandbox.path("toolkit");
        machine
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(line);
        let folders = [
            ("LD_LIBRARY_PATH", "driver"),
            ("MNIST_GPU_CACHE", "cache"),
            ("STAND_IN_KERNELS", "kernels"),
            ("TMPDIR", ""),
        ];
        command
            .envs(folders.map(|(name, folder)| (name, self.sandbox.path(folder))))
            .envs(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, "/none.json")))
            .env("CUDA_PATH", &self.toolkit)
            .env("STAND_IN_CARD", self.card)
            .env_remove("MNIST_GPU_DISABLE");
        command
    }

    /// `--backend cuda` is refused in two lines, and `auto` trains on the CPU and gives the reason.
    #[track_caller]
    fn assert_passed_over(&self, version: &str, reason: &str, fix: &str) {
        let run = |line: &str| {
            Ran::of(self.command(&format!("train {TINY} {line}")).env("STAND_IN_NVRTC", version))
        };
        assert_eq!(run("--backend cuda").expect(1, &[reason, fix]).stderr.lines().count(), 2);
        assert_eq!(run("--json").expect(0, &["no cuda", reason]).json()["backend"], "cpu");
    }
}

/// Four runs that between them launch every kernel of training, with small and large tiles. The
/// stand-in computes nothing, so each must then end without a result. Gives all the PTX.
fn compile_every_kernel(card: &'static str, major: u32) -> String {
    let machine = Machine::new(card, major);
    machine.sandbox.write_idx("many/train", &patterns(2300, [6, 6], 20));
    for flags in [
        "--limit 2048",
        "--data data --conv 5,70,pool,pool --hidden 64 --batch-size 64",
        "--data many --hidden 2048,2048 --batch-size 1024 --accumulate 2 --activation gelu --augment elastic",
        "--data data --conv 3,avgpool --norm batch --hidden 64,64 --batch-size 64 --accumulate 2 --deterministic --optimizer sgd --activation tanh --precision f32",
    ] {
        // With no cache to put machine code in, kernels reach the driver as PTX.
        Ran::of(
            machine
                .command(&format!("train --backend cuda {flags} --out run"))
                .env("MNIST_GPU_CACHE", "/dev/null"),
        )
        .expect(1, &["did not compute step 1"]);
        assert!(
            !machine.sandbox.path("run/summary.json").exists()
                && !machine.sandbox.path("run/model.safetensors").exists()
        );
        std::fs::remove_dir_all(machine.sandbox.path("run")).unwrap();
    }
    let ptx = loaded_ptx(&machine);
    for kernel in "gather copy forward head matmul softmax backward step atomic_gradients ordered_gradients optimizer tally \
        first_convolution first_gradients convolution convolution_backward convolution_gradients pool unpool \
        average average_backward norm norm_backward norm_sums norm_statistics norm_gradients".split(' ') {
        assert!(ptx.contains(&format!(".entry {kernel}_kernel")), "{kernel}");
    }
    assert!(ptx.contains(&format!(".target sm_{}", card.split(',').next().unwrap())));
    ptx
}

/// With both toolkits, for a group that reads a list of rows and for one model with two hidden layers.
fn the_on_chip_kernel_compiles() {
    let runs = [
        (13, "sweep --preset quick --limit 2048 --seeds 4"),
        (12, "train --data data --hidden 200,30 --batch-size 50 --optimizer sgd --balance"),
    ];
    for (major, line) in runs {
        let machine = Machine::new(H100, major);
        let mut command = machine.command(&format!("{line} --backend cuda"));
        Ran::of(command.env("MNIST_GPU_CACHE", "/dev/null")).expect(1, &["did not compute step 1"]);
        assert!(loaded_ptx(&machine).contains(".entry on_chip_kernel"), "{line}");
    }
}

fn loaded_ptx(machine: &Machine) -> String {
    let files = machine.sandbox.path("kernels").read_dir().unwrap();
    files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

/// Which of the fast paths some PTX takes.
fn paths(ptx: &str) -> Vec<&'static str> {
    let instructions = [
        ("f16", "wmma.mma.sync"),
        ("bf16", ".bf16.bf16"),
        ("async", "cp.async.cg"),
        ("tma", "cp.async.bulk.tensor"),
        ("wgmma", "wgmma.mma_async"),
    ];
    instructions
        .into_iter()
        .filter(|(_, instruction)| ptx.contains(instruction))
        .map(|(path, _)| path)
        .collect()
}

macro_rules! matrix {
    ($($test:ident: $card:expr, NVRTC $major:literal, $paths:expr;)+) => {$(
        fn $test() {
            assert_eq!(paths(&compile_every_kernel($card, $major)).join(" "), $paths);
        }
    )+};
}

matrix! {
    sm_61_compiles: "61,20,48,8000", NVRTC 12, "";
    sm_70_compiles: "70,80,96,8000", NVRTC 12, "f16";
    sm_75_compiles: T4, NVRTC 13, "f16";
    sm_80_compiles: "80,108,163,8000", NVRTC 12, "bf16 async";
    sm_86_compiles: "86,82,99,8000", NVRTC 13, "bf16 async";
    sm_89_compiles: "89,128,99,8000", NVRTC 12, "bf16 async";
    sm_90_compiles: H100, NVRTC 12, "bf16 async tma wgmma";
    sm_100_compiles: "100,148,227,8000", NVRTC 13, "bf16 async tma";
    sm_120_compiles: "120,170,99,8000", NVRTC 13, "bf16 async";
}

fn hoppers_rungs_compile() {
    let machine = Machine::new(H100, 12);
    for (rung, has_tma) in [("wgmma", false), ("tma", true), ("producer", true)] {
        let source =
            Ran::of(&mut machine.command(&format!("source {rung} --backend cuda"))).expect(0, &[]).stdout;
        assert!(source.contains("wgmma.mma_async"), "{rung}");
        assert_eq!(source.contains("cp.async.bulk.tensor"), has_tma, "{rung}");
    }
    assert_eq!(machine.sandbox.path("kernels").read_dir().unwrap().count(), 3);
}

/// A kernel that was left to CubeCL would arrive as PTX.
fn kernels_are_compiled_ahead_and_once() {
    for card in [T4, H100] {
        let machine = Machine::new(card, 13);
        let told = ["--hidden 40", "--hidden 40", "--hidden 50"].map(|flags| {
            let ran = Ran::of(&mut machine.command(&format!("train --data data --backend cuda {flags}")));
            ran.expect(1, &["did not compute step 1"])
                .stderr
                .contains("kernels for this device; that happens only once")
        });
        assert_eq!(told, [true, false, false]);
        let files = machine.sandbox.path("kernels").read_dir().unwrap();
        let loaded: Vec<_> = files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
        assert!(loaded.len() >= 18 && loaded.iter().all(|code| code.starts_with(b"\x7fELF")));
    }
}

fn a_toolkit_that_does_not_know_the_card_is_passed_over() {
    for card in ["61,20,48,8000", "70,80,96,8000"] {
        Machine::new(card, 13).assert_passed_over(
            "",
            "CUDA 13.0 no longer compiles for this card",
            "Install CUDA 12",
        );
    }
    Machine::new("120,170,99,8000", 12).assert_passed_over(
        "",
        "CUDA 12.6 is too old for this card (sm_120)",
        "newest",
    );
}

fn old_toolkits_and_missing_headers_are_passed_over() {
    let machine = Machine::with_mock_toolkit(H100);
    machine.assert_passed_over("11.8", "CUDA 11.8 is too old", "12 or 13");
    machine.assert_passed_over("12.0", "too old for the TMA", "MNIST_GPU_DISABLE=bulk-copies");
    machine.assert_passed_over("13.1", "newer than the driver can run (13.0)", "Update");
    std::fs::remove_file(machine.sandbox.path("toolkit/include/crt/mma.h")).unwrap();
    machine.assert_passed_over("12.6", "lacks crt/mma.h", "CUDA_PATH");
}

fn a_compilers_dump_goes_to_a_log() {
    let machine = Machine::with_mock_toolkit(T4);
    for line in [&format!("train {TINY} -q"), &format!("train {TINY} -q --engine stock"), "bench reduce -q"] {
        let ran = Ran::of(machine.command(line).env("STAND_IN_NVRTC", "12.6"))
            .expect(1, &["could not be compiled"]);
        assert!(ran.stdout.is_empty() && ran.stderr.lines().count() == 3, "{}", ran.stderr);
        let log = std::fs::read_to_string(ran.stderr.split_whitespace().last().unwrap()).unwrap();
        assert!(log.matches("identifier is undefined").count() >= 20_000);
    }
}

fn memory_that_others_hold_is_not_counted_on() {
    let machine = Machine::with_mock_toolkit("75,40,64,100");
    let run = |line: &str, fault| {
        Ran::of(machine.command(line).env("STAND_IN_NVRTC", "12.6").env("STAND_IN_FAULT", fault))
    };
    run("train --data data --hidden 4096,4096", "").expect(1, &["too large for Stand-in", "100 are free"]);
    run(&format!("train {TINY}"), "full").expect(1, &["ran out of memory", "--batch-size"]);
}

fn turing_cards_without_tensor_cores_train_in_f32() {
    let machine = Machine::with_mock_toolkit(T4);
    for (name, precision) in
        [("NVIDIA GeForce GTX 1660 Ti", "f32"), ("NVIDIA T400", "f32"), ("Tesla T4", "mixed")]
    {
        let mut train = machine.command(&format!("train {TINY}"));
        Ran::of(train.env("STAND_IN_NVRTC", "12.6").env("STAND_IN_NAME", name))
            .expect(1, &[name, &format!("{precision} precision")]);
    }
}

/// NVRTC 12.0 knows neither TMA nor the atomic addition of a vector.
fn the_advice_for_an_old_toolkit_avoids_its_missing_instructions() {
    let source = |disabled: &str| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command("source atomic-gradients --arch sm_90");
        Ran::of(command.env("MNIST_GPU_DISABLE", disabled)).expect(0, &[]).stdout
    };
    assert!(source("").contains("red.global.add.v4"));
    let portable = source("bulk-copies");
    assert!(!portable.contains("red.global.add.v4") && !portable.contains("cp.async.bulk"));
}

fn source_needs_no_driver() {
    let sandbox = Sandbox::new();
    let source = |flags: &str| {
        Ran::of(sandbox.command(&format!("source {flags}")).env("CUDA_VISIBLE_DEVICES", ""))
            .expect(0, &[])
            .stdout
    };
    assert!(source("naive --backend cuda").contains("__global__"));
    let (turing, hopper) =
        (source("forward --arch sm_75"), source("training-mixed --backend cuda --arch 90"));
    assert!(turing.contains("wmma::mma_sync") && turing.contains("__half") && !turing.contains("bfloat16"));
    assert!(
        hopper.contains("cp.async.bulk.tensor")
            && !source("training-mixed --arch sm_120").contains("cp.async.bulk.tensor")
    );
    sandbox.fails("source naive --arch sm_35", 2, &["sm_61", "sm_120"]);
    sandbox.fails("source naive --arch sm_75 --backend wgpu", 2, &["--arch is for CUDA"]);
    sandbox.fails("source training-mixed --arch sm_61", 1, &["no tensor cores"]);
}

/// kernels/src/ptx.rs explains what this relies on.
fn inline_ptx_reaches_the_cuda_source() {
    let source = Sandbox::new().succeeds("source producer --arch sm_90").stdout;
    let (before, after) =
        source.split_once("#define printf(").expect("CubeCL no longer copies comments into CUDA source");
    assert!(
        before.trim_end().ends_with("*/"),
        "CubeCL now escapes `*/` in comments, so ptx.rs emits nothing"
    );
    let (statement, _) = after.split_once("#undef printf").unwrap();
    assert!(statement.contains("printf(\"\","), "CubeCL no longer writes a debug print as `printf`");
    assert!(source.contains("fence.proxy.tensormap::generic.acquire.sys"));
    assert!(source.contains("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16"));
}

/// CubeCL numbers variables as it meets them, and lists some, and lays out shared memory, in no fixed order.
fn source_without_a_driver_is_the_drivers() {
    let lines = |source: String| {
        let unnumbered = |word: &str| match word.starts_with("val_") || word.starts_with("i_") {
            true => word.replace(char::is_numeric, ""),
            false => word.to_owned(),
        };
        let words = |line: &str| {
            let line = line.split_once("dynamic_shared_mem[").map_or(line, |(declaration, _)| declaration);
            line.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').map(unnumbered).collect()
        };
        let mut lines: Vec<String> = source.lines().map(words).collect();
        lines.sort();
        lines
    };
    for (card, architecture) in [(T4, 75), (H100, 90)] {
        let machine = Machine::new(card, 13);
        let source = |flags: &str| {
            Ran::of(&mut machine.command(&format!("source training-mixed {flags}"))).expect(0, &[]).stdout
        };
        let [with, without] =
            ["--backend cuda", &format!("--arch {architecture}")].map(|flags| lines(source(flags)));
        let difference = with.iter().zip(&without).find(|(with, without)| with != without);
        assert!(difference.is_none() && with.len() == without.len(), "sm_{architecture}: {difference:?}");
    }
}
