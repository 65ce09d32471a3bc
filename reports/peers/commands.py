#!/usr/bin/env python3
"""Times whole processes on an NVIDIA GPU, beside one that only opens CUDA, trains the presets, and
writes `commands.md`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
OPEN_CUDA = """
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
"""
DEFAULT_SWEEP = "sweep --vary lr=1e-3,2e-3,4e-3,8e-3 --vary dropout=0,0.1,0.2 --seeds 5"
COMMANDS = [
    "train --backend cuda",
    f"{DEFAULT_SWEEP} --backend cuda",
    "sweep --preset quick --vary lr=1e-3,2e-3,4e-3,8e-3 --seeds 256 --backend cuda",
    "sweep --preset lenet --seeds 32 --backend cuda",
    "train --backend wgpu",
    f"{DEFAULT_SWEEP} --backend wgpu",
]
# Each with its backend and its number of seeds.
PRESETS = [
    ("default", "cuda", 5),
    ("default", "wgpu", 5),
    ("record", "cuda", 1),
    ("lenet", "cuda", 3),
    ("cnn", "cuda", 3),
    ("cnn-record", "cuda", 5),
]
# Ours, and those of NVIDIA's drivers for CUDA and Vulkan.
CACHES = ["MNIST_GPU_CACHE", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"]


def seconds(command: list[str], folder: str) -> float:
    start = time.perf_counter()
    # The empty program starts with one work queue too, as ours does.
    environment = os.environ | dict.fromkeys(CACHES, folder) | {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def line(program: str, arguments: str, runs: int) -> str:
    """Each warm run follows an empty program, since the driver's own start drifts."""
    python, warm, empty = [sys.executable, "-S", "-c"], [], []
    with tempfile.TemporaryDirectory() as folder:
        command = [program, *arguments.split(), "--quiet"]
        cold = seconds(command, folder)
        for _ in range(runs):
            opened, bare = (seconds([*python, f"import ctypes{rest}"], folder) for rest in (OPEN_CUDA, ""))
            empty.append(opened - bare)
            warm.append(seconds(command, folder))
    figures = [cold, statistics.median(warm), min(warm), statistics.median(empty)]
    return f"| `{arguments}` | {' | '.join(f'{figure:.2f}' for figure in figures)} |"


def preset_line(program: str, preset: str, backend: str, seeds: int) -> str:
    command = [program, "train", f"--preset={preset}", f"--backend={backend}", "--json", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            json.loads(subprocess.check_output([*command, f"--seed={seed}"], cwd=folder))
            for seed in range(seeds)
        ]
    accuracy = statistics.mean(run["test_accuracy"] for run in runs)
    training = statistics.median(run["train_seconds"] for run in runs)
    return f"| `{preset}` | {backend} | {seeds} | {accuracy:.2%} | {training:.3g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "target/release/mnist-gpu")
    parser.add_argument("--runs", type=int, default=5, help="warm runs of each command")
    args = parser.parse_args()
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    table = ["| command | cold | warm | fastest warm | empty CUDA program |", "| --- |" + " ---: |" * 4]
    table += [line(str(args.program.resolve()), arguments, args.runs) for arguments in COMMANDS]
    presets = [
        "| preset | backend | seeds | test accuracy | `train_seconds` |",
        "| --- | --- |" + " ---: |" * 3,
    ]
    presets += [preset_line(str(args.program.resolve()), *preset) for preset in PRESETS]
    report = [
        f"# Whole commands on an {subprocess.check_output(query, text=True).strip()}",
        "Seconds from the start of the process to its end. Cold is one run with every cache empty, the"
        f" driver's too. Warm is the median of the next {args.runs}.",
        "\n".join(table),
        "The presets, with seeds from 0. The accuracy is their mean, and the time is their median.",
        "\n".join(presets),
        f"Made by: `python3 reports/peers/commands.py --runs {args.runs}`",
    ]
    (HERE / "commands.md").write_text("\n\n".join(report) + "\n")
    print("\n\n".join(report))


if __name__ == "__main__":
    main()
