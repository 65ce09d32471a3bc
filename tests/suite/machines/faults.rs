//! Devices that are small or get lost, caches that are damaged, and memory that is rationed.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::cards::{Machine, T4};
use super::{install, loaded_library};
use crate::support::{Ran, Sandbox, TINY};

crate::tests! {
    VulkanStandIn: webgpus_baseline_limits_are_enough, a_lost_device_ends_the_run_and_spares_its_checkpoint, a_lost_device_gives_no_result_in_any_command;
    Toolkits: a_lost_card_ends_the_run, a_damaged_cache_is_rebuilt;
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

fn a_damaged_cache_is_rebuilt() {
    let machine = Machine::new(T4, 13);
    let database = machine.sandbox.path("cache/kernels-nvrtc-13.0/default.db");
    let was_rebuilt = || {
        let ran = Ran::of(&mut machine.command(&format!("train {TINY} --precision f32")))
            .expect(1, &["did not compute"]);
        ran.stderr.contains("cache was damaged")
    };
    assert!(!was_rebuilt());
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.fill(7),
        |bytes| bytes.truncate(bytes.len() / 2),
        // Within a kernel's text, where SQLite sees nothing wrong.
        |bytes| *bytes.iter_mut().rev().nth(6000).unwrap() ^= 1,
    ];
    for damage in damages {
        // Closing the last connection moves the write-ahead log into the file.
        rusqlite::Connection::open(&database).unwrap().execute_batch("VACUUM").unwrap();
        let mut bytes = std::fs::read(&database).unwrap();
        damage(&mut bytes);
        std::fs::write(&database, bytes).unwrap();
        assert_eq!([was_rebuilt(), was_rebuilt()], [true, false]);
    }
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
