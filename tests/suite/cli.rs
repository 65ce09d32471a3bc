//! The commands, as users run them.

use serde_json::Value;

use crate::support::{Ran, Sandbox, TINY, gpu};

crate::tests! {
    Nothing: quick_training_on_mnist_is_scored_by_eval, bad_settings_are_refused_by_name, bad_config_files_name_the_cause,
        a_config_file_repeats_the_run, missing_and_damaged_data_is_named, a_run_is_never_overwritten, divergence_stops_the_run,
        what_the_cpu_cannot_do_is_refused, help_has_examples_and_completions_exist, a_sweep_ranks_and_scores_only_the_winner,
        bad_sweeps_are_refused, several_runs_are_evaluated_and_overlaid, the_step_benchmark_averages_its_seeds;
    Unix: without_any_driver_the_cpu_takes_over;
    Gpu: a_gpu_run_is_scored_alike_on_every_backend, a_model_too_large_for_the_device_is_refused, deterministic_runs_write_the_same_bytes, a_gpu_sweeps_winner_can_be_trained_again,
        the_paths_of_lesser_devices_train, compare_agrees_and_lists_what_is_missing, benchmarks_check_their_results, generated_source_is_printed;
    Atomics: the_summary_names_the_accumulation;
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn quick_training_on_mnist_is_scored_by_eval() {
    let sandbox = Sandbox::new();
    let ran = sandbox.succeeds("train --preset quick --backend cpu --limit 10000 --json");
    let summary = ran.json();
    assert!(number(&summary["test_accuracy"]) > 0.93 && summary["steps"] == 158, "{summary}");
    for field in [
        "backend",
        "device",
        "engine",
        "precision",
        "setup_seconds",
        "train_seconds",
        "train_loss",
        "validation_accuracy",
        "test_loss",
    ] {
        assert!(!summary[field].is_null(), "{field}");
    }
    assert!(
        ran.stderr.contains("epoch 2/2") && ran.stderr.contains("samples/s") && !ran.stderr.contains('\x1b')
    );

    let scored = &sandbox.json("eval --backend cpu")[0];
    assert_eq!((&scored["accuracy"], &scored["samples"]), (&summary["test_accuracy"], &10_000.into()));
    let zeros: f64 = scored["confusion"][0].as_array().unwrap().iter().map(number).sum();
    assert_eq!(zeros, 980.0);
    let [low, high] = [0, 1].map(|end| number(&scored["accuracy_interval"][end]));
    assert!(low < number(&scored["accuracy"]) && (0.007..0.011).contains(&(high - low)));
    let run = scored["checkpoint"].as_str().unwrap();
    for file in [
        "config.toml",
        "model.safetensors",
        "state.safetensors",
        "metrics.csv",
        "summary.json",
        "loss.png",
        "loss.svg",
        "report.html",
        "samples.png",
    ] {
        assert!(!sandbox.read(&format!("{run}/{file}")).is_empty(), "{file}");
    }
    let plot = sandbox.text(&format!("{run}/loss.svg"));
    assert!(["Loss", "Accuracy", "epoch", "training", "validation"].iter().all(|word| plot.contains(word)));
}

fn bad_settings_are_refused_by_name() {
    let sandbox = Sandbox::with_data();
    let flags = [
        "--hidden 0",
        "--hidden 12,x",
        "--hidden 99999999999",
        "--hidden 100000,100000",
        "--epochs 0",
        "--epochs 99999999999999999999",
        "--batch-size 0",
        "--batch-size 18446744073709551615",
        "--accumulate 0",
        "--lr NaN",
        "--lr -1",
        "--lr 0",
        "--lr inf",
        "--dropout 1",
        "--weight-decay NaN",
        "--label-smoothing 2",
        "--limit 0",
        "--validation 300",
        "--checkpoint-every -1",
        "--augment-strength NaN",
        "--backend tpu",
    ];
    for flag in flags {
        let named = if flag.ends_with("551615") { "out of range" } else { flag.split(' ').next().unwrap() };
        sandbox.fails(
            &format!(
                "train --data data {}{flag}",
                if flag.starts_with("--backend") { "" } else { "--backend cpu " }
            ),
            2,
            &["error", named],
        );
    }
    assert!(!sandbox.path("reports").exists());
}

fn bad_config_files_name_the_cause() {
    let sandbox = Sandbox::with_data();
    for (text, phrase) in [
        ("epocs = 3", "`epocs`"),
        ("lr = 0,004", "line 1"),
        ("lr = nan", "--lr"),
        ("epochs = \"ten\"", "epochs"),
        ("hidden = [0]", "--hidden"),
    ] {
        sandbox.write("bad.toml", text);
        sandbox.fails("train --config bad.toml", 2, &[phrase]);
    }
    sandbox.fails("train --config absent.toml", 1, &["absent.toml"]);
}

/// Also as Windows saves it, and from another folder.
fn a_config_file_repeats_the_run() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --seed 4 --dropout 0.1 --out first"));
    let text = format!(
        "\u{feff}{}",
        sandbox.text("first/config.toml").replace('\n', "\r\n").replace("batch-size", "batch_size")
    );
    let forms = [
        sandbox.read("first/config.toml"),
        text.clone().into_bytes(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for (index, bytes) in forms.iter().enumerate() {
        sandbox.write("elsewhere/settings.toml", bytes);
        sandbox.succeeds(&format!("train --config elsewhere/settings.toml --out again{index}"));
        assert!(
            sandbox.read(&format!("again{index}/model.safetensors"))
                == sandbox.read("first/model.safetensors")
        );
    }
    assert_eq!(sandbox.json("train --config first/config.toml --epochs 1")["epochs"], 1);
}

fn missing_and_damaged_data_is_named() {
    let sandbox = Sandbox::with_data();
    sandbox.fails("train --backend cpu --data nowhere", 1, &["nowhere"]);
    sandbox.write("data/train-images-idx3-ubyte", &sandbox.read("data/train-images-idx3-ubyte")[..500]);
    sandbox.fails(
        "train --backend cpu --data data",
        1,
        &["train-images-idx3-ubyte is cut off", "Fetch it again"],
    );
    sandbox.fails("eval", 1, &["no run", "train"]);
}

fn a_run_is_never_overwritten() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    let before = sandbox.read("run/model.safetensors");
    sandbox.fails(
        &format!("train {TINY} --backend cpu --out run --seed 1"),
        1,
        &["never overwritten", "--out"],
    );
    assert!(sandbox.read("run/model.safetensors") == before);
    (0..3).for_each(|_| drop(sandbox.succeeds(&format!("train {TINY} --backend cpu"))));
    assert_eq!(sandbox.path("reports/runs").read_dir().unwrap().count(), 3);
}

/// Weight decay this strong makes the weights grow several times over at each step.
fn divergence_stops_the_run() {
    let sandbox = Sandbox::with_data();
    let flags = "--data data --backend cpu --hidden 12 --batch-size 32 --lr 0.01 --weight-decay 600 --schedule constant --checkpoint-every 0 --out run";
    sandbox.fails(&format!("train {flags}"), 1, &["diverged", "step", "--lr"]);
    assert!(
        mnist_gpu::Model::load(sandbox.path("run")).is_ok() && !sandbox.path("run/summary.json").exists()
    );
}

fn what_the_cpu_cannot_do_is_refused() {
    let sandbox = Sandbox::with_data();
    sandbox.fails(&format!("train {TINY} --backend cpu --engine autodiff"), 1, &["autodiff", "--engine"]);
    sandbox.fails(
        &format!("train {TINY} --backend cpu --precision mixed"),
        1,
        &["tensor cores", "--precision"],
    );
    sandbox.fails(&format!("train {TINY} --backend cpu --device 3"), 1, &["no cpu device 3", "devices"]);
    sandbox.fails("bench matmul --backend cpu", 1, &["GPU kernels", "--backend"]);
}

fn without_any_driver_the_cpu_takes_over() {
    let sandbox = Sandbox::with_data();
    let bare = |line: &str| {
        Ran::of(
            sandbox
                .command(line)
                .envs(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, "/none.json")))
                .env("CUDA_VISIBLE_DEVICES", ""),
        )
    };
    if cfg!(target_os = "linux") {
        assert_eq!(
            bare(&format!("train {TINY} --json")).expect(0, &["no cuda", "no wgpu"]).json()["backend"],
            "cpu"
        );
        bare(&format!("train {TINY} --backend wgpu")).expect(1, &["wgpu backend is not available", "driver"]);
    }
    bare(&format!("train {TINY} --backend cuda")).expect(1, &["cuda backend is not available"]);
    let devices = bare("devices --json").expect(0, &[]).json();
    assert!(
        devices[0]["available"] == false && devices[0]["reason"].is_string() && devices[0]["fix"].is_string(),
        "{devices}"
    );
}

fn help_has_examples_and_completions_exist() {
    let sandbox = Sandbox::new();
    for command in ["", "train", "eval", "predict", "compare", "bench", "sweep", "report", "source"] {
        assert!(sandbox.succeeds(&format!("{command} --help")).stdout.contains("Examples:"), "{command}");
    }
    assert!(sandbox.succeeds("completions bash").stdout.contains("--label-smoothing"));
}

fn a_sweep_ranks_and_scores_only_the_winner() {
    let sandbox = Sandbox::with_data();
    let rows = sandbox.json("sweep --data data --backend cpu --batch-size 32 --epochs 3 --augment none --vary lr=1e-7,0.02,1e30 --vary hidden=12,12x8 --seeds 3 --out sweep");
    let rows = rows.as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| row["settings"]["lr"].as_str().unwrap()).collect::<Vec<_>>(),
        ["0.02", "0.02", "1e-7", "1e-7", "1e30", "1e30"]
    );
    assert_eq!(
        rows.iter().map(|row| row["test_accuracy"].is_number()).collect::<Vec<_>>(),
        [true, false, false, false, false, false]
    );
    assert!(
        rows[1]["tied_with_winner"] != rows[1]["too_noisy"]
            && rows[3]["tied_with_winner"] == false
            && rows[5]["diverged"] == 3,
        "{rows:?}"
    );
    assert_eq!(sandbox.text("sweep/trials.csv").lines().count(), 19);
    for command in ["train --resume sweep", "report sweep"] {
        sandbox.fails(command, 1, &["is a sweep", "sweep --resume"]);
    }
    assert_eq!(sandbox.json("eval sweep --backend cpu")[0]["accuracy"], rows[0]["test_accuracy"]);
    sandbox.succeeds("train --config sweep/config.toml --out winner");
    assert!(sandbox.read("winner/model.safetensors") == sandbox.read("sweep/model.safetensors"));
    sandbox.fails("sweep --resume winner", 1, &["is not a sweep"]);
}

/// Trials share the samples on the device, unless they split them differently.
fn a_gpu_sweeps_winner_can_be_trained_again() {
    let sandbox = Sandbox::with_data();
    sandbox.succeeds(&format!(
        "sweep {TINY} --backend GPU --vary limit=3,100 --deterministic --seeds 2 --out sweep"
    ));
    assert!(sandbox.text("sweep/config.toml").contains("limit = 100"));
    sandbox.succeeds("train --config sweep/config.toml --out winner");
    assert!(sandbox.read("winner/model.safetensors") == sandbox.read("sweep/model.safetensors"));
}

fn bad_sweeps_are_refused() {
    let sandbox = Sandbox::with_data();
    for (flags, phrase) in [
        ("lr", "no values"),
        ("speed=1,2", "--speed"),
        ("lr=0.1,x", "'x'"),
        ("dropout=0,1", "--dropout"),
        ("seed=1,2", "--seeds"),
        ("lr=0.1 --validation 0", "validation"),
    ] {
        sandbox.fails(&format!("sweep --data data --backend cpu --vary {flags}"), 2, &[phrase]);
    }
}

fn several_runs_are_evaluated_and_overlaid() {
    let sandbox = Sandbox::with_data();
    for (name, flags) in [("a", "--activation tanh"), ("b", "--validation 0")] {
        sandbox.succeeds(&format!("train {TINY} --backend cpu {flags} --out {name}"));
    }
    let text = sandbox.succeeds("eval a b/model.safetensors --backend cpu").stdout;
    assert!(
        ["precision 1", "recall 2", "Confusion matrix of a", "(1) a", "test set", "95% interval"]
            .iter()
            .all(|phrase| text.contains(phrase)),
        "{text}"
    );
    assert!(
        sandbox.succeeds("report a b --out both").stdout.contains("tanh")
            && sandbox.path("both/training.png").exists()
    );
    sandbox.fails("train --config a", 2, &["config.toml"]);
    sandbox.fails("eval a/metrics.csv", 1, &["not a safetensors file", "first"]);
    sandbox.fails("bench matmul --backend cpu", 1, &["GPU kernels"]);
    assert_eq!(std::fs::read_dir(sandbox.path("reports/runs")).unwrap().count(), 0);
    std::fs::remove_file(sandbox.path("b/summary.json")).unwrap();
    let warnings = sandbox.succeeds("eval a b --backend cpu").stderr;
    assert!(warnings.contains("b has not finished") && !warnings.contains("a has not"), "{warnings}");
    let page = sandbox.read("a/report.html");
    std::fs::remove_file(sandbox.path("a/report.html")).unwrap();
    sandbox.succeeds("report a");
    assert!(sandbox.read("a/report.html") == page);
}

fn a_gpu_run_is_scored_alike_on_every_backend() {
    let sandbox = Sandbox::with_data();
    let summary = sandbox.json(&format!("train {TINY} --backend GPU --out run"));
    assert!(summary["engine"] == "fused" && number(&summary["test_accuracy"]) > 0.9, "{summary}");
    for flags in ["--backend cpu", "--backend GPU", "--backend GPU --engine autodiff"] {
        let scored = &sandbox.json(&format!("eval run {flags}"))[0];
        assert!(
            scored["accuracy"] == summary["test_accuracy"]
                && (number(&scored["loss"]) - number(&summary["test_loss"])).abs() < 1e-5,
            "{flags}"
        );
    }
    sandbox.fails(
        "train --data data --backend GPU --hidden 12 --lr 1e30 --batch-size 32",
        1,
        &["diverged", "--lr"],
    );
}

fn a_model_too_large_for_the_device_is_refused() {
    Sandbox::new().fails(
        "train --backend GPU --hidden 200000 --batch-size 55000",
        1,
        &["too large", "--hidden"],
    );
}

fn deterministic_runs_write_the_same_bytes() {
    let sandbox = Sandbox::with_data();
    for name in ["a", "b"] {
        let summary = sandbox.json(&format!("train --data data --backend GPU --hidden 37,19 --batch-size 25 --accumulate 4 --epochs 2 --dropout 0.1 --deterministic --out {name}"));
        assert_eq!(summary["accumulation"], "ordered");
    }
    assert!(sandbox.read("a/model.safetensors") == sandbox.read("b/model.safetensors"));
}

fn the_summary_names_the_accumulation() {
    let sandbox = Sandbox::with_data();
    assert_eq!(sandbox.json(&format!("train {TINY} --backend GPU --accumulate 2"))["accumulation"], "atomic");
    assert_eq!(sandbox.json(&format!("train {TINY} --backend GPU"))["accumulation"], "none");
}

/// WGSL, as on Metal and DirectX; no atomics or planes; f16 where bf16 is missing.
fn the_paths_of_lesser_devices_train() {
    let sandbox = Sandbox::with_data();
    let has_bf16 = gpu().unwrap().capabilities().unwrap().tensor_cores.bf16;
    for disabled in ["spirv", "atomics,planes,async-copies,graphs", "bf16"] {
        let ran = Ran::of(
            sandbox
                .command(&format!("train {TINY} --backend GPU --accumulate 2 --json"))
                .env("MNIST_GPU_DISABLE", disabled),
        )
        .expect(0, &[]);
        let summary = ran.json();
        assert!(number(&summary["test_accuracy"]) > 0.9, "{disabled}: {summary}");
        let unaffected = disabled == "spirv" && summary["backend"] == "cuda";
        assert_eq!(summary["operands"] == "bf16", unaffected && has_bf16, "{disabled}: {summary}");
        assert!(disabled != "spirv" || !ran.stderr.contains("SPIR-V"));
        assert!(!disabled.starts_with("atomics") || summary["accumulation"] == "ordered");
    }
}

fn compare_agrees_and_lists_what_is_missing() {
    let sandbox = Sandbox::with_data();
    let rows = sandbox.json(&format!("compare {TINY} --precision f32 --out out"));
    let rows = rows.as_array().unwrap();
    assert!(
        rows.iter().all(|row| row["agrees"] == true && number(&row["us_per_step"]) > 0.0
            || row["unavailable"].is_string()),
        "{rows:?}"
    );
    assert!(["cuda", "wgpu", "cpu"].iter().all(|backend| rows.iter().any(|row| row["backend"] == *backend)));
    assert!(
        ["fused", "autodiff", "stock"].iter().all(|engine| rows.iter().any(|row| row["engine"] == *engine))
    );
    assert!(sandbox.text("out/report.md").contains("autotuning") && sandbox.path("out/loss.png").exists());
}

fn benchmarks_check_their_results() {
    let sandbox = Sandbox::with_data();
    for (subject, flags, least) in [
        ("matmul", "--shape 200,256,100", 7),
        ("reduce", "", 3),
        ("atomic", "--data data", 5),
        ("step", "--data data --hidden 20 --batch-size 50", 1),
    ] {
        let rows = sandbox.json(&format!("bench {subject} --backend GPU {flags} --out {subject}"));
        assert!(
            rows.as_array().unwrap().iter().filter(|row| row["agrees"] == true).count() >= least,
            "{rows}"
        );
        assert!(sandbox.path(&format!("{subject}/{subject}.png")).exists());
    }
}

fn the_step_benchmark_averages_its_seeds() {
    let sandbox = Sandbox::new();
    let command = "bench step --backend cpu --hidden 8 --batch-size 1000";
    let (one, two) = (
        sandbox.json(&format!("{command} --out one")),
        sandbox.json(&format!("{command} --seeds 2 --out two")),
    );
    let each: Vec<f64> = two[0]["test_accuracies"].as_array().unwrap().iter().map(number).collect();
    assert!(each.len() == 2 && each[0] == number(&one[0]["test_accuracy"]) && each[0] != each[1], "{each:?}");
    assert_eq!(number(&two[0]["test_accuracy"]), (each[0] + each[1]) / 2.0);
    sandbox.fails(&format!("{command} --seeds 0"), 2, &["--seeds"]);
}

fn generated_source_is_printed() {
    let sandbox = Sandbox::new();
    for (kernel, name) in [("naive", "naive_kernel"), ("optimizer", "optimizer_kernel")] {
        let source = sandbox.succeeds(&format!("source {kernel} --backend GPU")).stdout;
        assert!(
            source.contains(name)
                && ["__global__", "OpEntryPoint", "@compute"].iter().any(|mark| source.contains(mark)),
            "{source}"
        );
    }
}
