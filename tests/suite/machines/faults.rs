//! Devices that are small, hidden or lost, caches that are damaged, and memory that is rationed.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::cards::{Machine, T4};
use super::{install, loaded_library};
use crate::support::{Ran, Sandbox, TINY};

crate::tests! {
    VulkanStandIn: webgpus_baseline_limits_are_enough, a_lost_device_ends_the_run_and_spares_its_checkpoint, a_lost_device_gives_no_result_in_any_command,
        cards_that_are_hidden_from_cuda_are_not_opened_through_vulkan;
    Toolkits: a_lost_card_ends_the_run, a_damaged_cache_is_rebuilt, two_processes_share_a_cache_that_stays_within_its_limit,
        burns_kernels_are_cached_too;
    Linux: the_limit_on_address_space_is_heeded;
    Namespaces: the_cgroups_limit_is_heeded;
}

fn with_vulkan_stand_in() -> Sandbox {
    let sandbox = Sandbox::with_data();
    install(&sandbox, "vulkan", "driver/libvulkan.so.1");
    sandbox
}

fn on_vulkan(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(&format!("{line} --backend wgpu"));
    command
        .env("LD_LIBRARY_PATH", sandbox.path("driver"))
        .env("STAND_IN_LOADER", loaded_library("libvulkan.so"))
        .env("TMPDIR", sandbox.path(""));
    command
}

/// Fails, where `output` would hang, if the process outlives its device.
fn run_to_its_end(command: &mut Command) -> Ran {
    let (mut child, began) =
        (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && began.elapsed().as_secs() < 120 {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait_with_output().unwrap().into()
}

fn webgpus_baseline_limits_are_enough() {
    let sandbox = with_vulkan_stand_in();
    let run = |line: &str| {
        let mut command = on_vulkan(&sandbox, line);
        Ran::of(command.env("STAND_IN_BASELINE", "1").env("MNIST_GPU_DISABLE", "spirv,atomics,planes"))
            .expect(0, &[])
            .json()
    };
    let summary = run(&format!("train {TINY} --json"));
    assert!(
        summary["test_accuracy"].as_f64().unwrap() > 0.9 && summary["accumulation"] == "ordered",
        "{summary}"
    );
    let rows = run("compare --data data --hidden 300,70 --batch-size 150 --epochs 1 --json");
    assert_eq!(rows.as_array().unwrap().iter().filter(|row| row["agrees"] == true).count(), 3, "{rows}");
}

fn cards_that_are_hidden_from_cuda_are_not_opened_through_vulkan() {
    let sandbox = with_vulkan_stand_in();
    install(&sandbox, "cuda", "driver/libcuda.so");
    let run = |visible: &str, fault: &str| {
        let variables =
            [("STAND_IN_NVIDIA", "1"), ("CUDA_VISIBLE_DEVICES", visible), ("STAND_IN_FAULT", fault)];
        Ran::of(on_vulkan(&sandbox, &format!("train {TINY}")).envs(variables))
    };
    run("", "none").expect(1, &["wgpu backend is not available", "CUDA_VISIBLE_DEVICES hides every GPU"]);
    run("0", "none").expect(0, &[]);
    run("0", "start").expect(0, &[]);
}

fn a_lost_device_ends_the_run_and_spares_its_checkpoint() {
    let sandbox = with_vulkan_stand_in();
    for engine in ["fused", "stock"] {
        let line = format!(
            "train --data data --hidden 12 --epochs 200 --checkpoint-every 0 --engine {engine} --out {engine}"
        );
        let ran = run_to_its_end(
            on_vulkan(&sandbox, &line).env("STAND_IN_LOST_WITH", format!("{engine}/state.safetensors")),
        )
        .expect(1, &["the device was lost"]);
        assert!(ran.stdout.is_empty() && ran.stderr.matches("error:").count() == 1, "{}", ran.stderr);
        assert!(!sandbox.path(&format!("{engine}/summary.json")).exists());
        let resumed = Ran::of(&mut sandbox.command(&format!("train --resume {engine} --backend cpu --json")))
            .expect(0, &["resuming at step"]);
        assert!(resumed.json()["test_accuracy"].as_f64().unwrap() > 0.9);
    }
}

fn a_lost_device_gives_no_result_in_any_command() {
    let sandbox = with_vulkan_stand_in();
    sandbox.succeeds(&format!("train {TINY} --backend cpu --out run"));
    let (sweep, compare) = (format!("sweep {TINY} --vary dropout=0,0.1"), format!("compare {TINY}"));
    for line in [
        "eval run",
        "eval run --engine stock",
        "predict run data/t10k-images-idx3-ubyte",
        "bench reduce",
        &sweep,
        &compare,
    ] {
        let ran = run_to_its_end(on_vulkan(&sandbox, line).env("STAND_IN_LOST_WITH", "run"))
            .expect(1, &["the device was lost"]);
        assert!(ran.stdout.is_empty(), "{line}");
    }
}

fn a_lost_card_ends_the_run() {
    let machine = Machine::new(T4, 13);
    run_to_its_end(machine.command(&format!("train {TINY} --out run")).env("STAND_IN_FAULT", "lost"))
        .expect(1, &["the device was lost"]);
    assert!(!machine.sandbox.path("run/summary.json").exists());
}

/// Trains on a machine with a cache of its own, and says whether any kernel was compiled.
fn compiles(machine: &Machine) -> bool {
    let ran = Ran::of(&mut machine.command(&format!("train {TINY} --precision f32")));
    ran.expect(1, &["did not compute"]).stderr.contains("compiling")
}

fn a_damaged_cache_is_rebuilt() {
    let machine = Machine::new(T4, 13);
    assert!(compiles(&machine));
    let files = machine.sandbox.path("cache/kernels").read_dir().unwrap();
    let file =
        files.map(|file| file.unwrap().path()).min_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[600] ^= 1];
    for damage in damages {
        let mut bytes = std::fs::read(&file).unwrap();
        damage(&mut bytes);
        std::fs::write(&file, bytes).unwrap();
        assert_eq!([compiles(&machine), compiles(&machine)], [true, false]);
    }
}

fn two_processes_share_a_cache_that_stays_within_its_limit() {
    let machine = Machine::new(T4, 13);
    let [stale, foreign] = ["stale.kernel", "notes.txt"].map(|name| {
        let path = machine.sandbox.write(&format!("cache/kernels/{name}"), "");
        std::fs::File::create(&path).unwrap().set_len(256 << 20).unwrap();
        path
    });
    std::thread::scope(|scope| [(); 2].map(|()| drop(scope.spawn(|| compiles(&machine)))));
    assert!(!compiles(&machine));
    assert!(!stale.exists() && foreign.exists());
}

/// The stock engine's kernels are compiled by CubeCL, which would fail without the headers.
fn burns_kernels_are_cached_too() {
    let machine = Machine::new(T4, 13);
    let run = |toolkit: Option<&str>| {
        let mut command = machine.command("bench reduce -q");
        command.envs(toolkit.map(|toolkit| ("CUDA_PATH", machine.sandbox.path(toolkit))));
        Ran::of(&mut command).stderr
    };
    let cold = run(None);
    for header in ["cuda_runtime.h", "crt/mma.h"] {
        machine.sandbox.write(&format!("broken/include/{header}"), "#error");
    }
    std::os::unix::fs::symlink(
        super::toolkit(13).unwrap().join("lib64"),
        machine.sandbox.path("broken/lib64"),
    )
    .unwrap();
    assert!(!run(Some("broken")).contains("could not be compiled"), "{cold}");
    std::fs::remove_dir_all(machine.sandbox.path("cache")).unwrap();
    assert!(run(Some("broken")).contains("could not be compiled"));
}

const LARGE: &str = "train --data data --backend cpu --hidden 8000,8000";

fn the_limit_on_address_space_is_heeded() {
    let sandbox = Sandbox::with_data();
    let limited =
        |line: &str| Ran::of(sandbox.command_after("ulimit -v 2000000", line).env("RAYON_NUM_THREADS", "2"));
    limited(LARGE).expect(1, &["too large", "ulimit -v"]);
    limited("train --data data --backend cpu --hidden 1000,1000 --epochs 1").expect(0, &[]);
}

/// In a mount namespace of its own, the process sees made-up limits of both versions of cgroups.
fn the_cgroups_limit_is_heeded() {
    let sandbox = Sandbox::with_data();
    let disguise = r#"mount -t tmpfs none /sys/fs/cgroup || exit
        for group in $(sed -n 's/^[0-9]*:memory:/memory/p; s/^0:://p' /proc/self/cgroup); do
            mkdir -p /sys/fs/cgroup/$group
        done
        for group in $(find /sys/fs/cgroup -type d); do
            echo 1073741824 | tee $group/memory.max $group/memory.current >$group/memory.limit_in_bytes
            echo 1073741824 >$group/memory.usage_in_bytes
            printf 'anon 104857600\ntotal_rss 104857600\n' >$group/memory.stat
        done"#;
    let inner = sandbox.command_after(disguise, LARGE);
    let mut unshared = Command::new("unshare");
    unshared.arg("-rm").arg(inner.get_program()).args(inner.get_args()).current_dir(sandbox.path(""));
    Ran::of(&mut unshared).expect(1, &["too large", "924 are left in this process's cgroup"]);
}
