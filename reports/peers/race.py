#!/usr/bin/env python3
"""Runs the peers and `bench step` on one card, and writes the table and chart beside this script.

Needs an NVIDIA GPU, PyTorch, JAX with Optax, and Matplotlib. PyTorch compiles its workloads side by
side, in a process each; then everything is timed alone, one after the other.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from python_peers import PEERS, POPULATION_PEERS, WORKLOADS, Shape

HERE = Path(__file__).resolve().parent
# Shapes that no tile size or rule was tuned on.
UNTUNED = ["400,400:256", "3000,3000,1200:3000", "1800,1800,1800,1800:1500", "24,pool,48,96,pool:200:384"]
# Many models at once. The last was not tuned on.
POPULATIONS = ["small@256", "medium@60", "300,100:128@100"]
FASTEST = ["torch compile+graph bf16", "jax scan bf16"]
# After six epochs at a constant rate, one seed's accuracy is too noisy to compare.
SEEDS = 5
OURS = ["mnist-gpu cuda", "mnist-gpu wgpu"]
COLOURS = {OURS[0]: "#0072b2", OURS[1]: "#56b4e9", "torch": "#d55e00", "jax": "#009e73"}

Row = dict[str, Any]


def notice(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr)


def time_peers(workloads: list[str], names: list[str]) -> list[Row]:
    def start(framework: str, *arguments: str) -> subprocess.Popen[str]:
        peers = [f"--peer={peer}" for peer in names if peer.startswith(framework)]
        script = [sys.executable, str(HERE / "python_peers.py"), str(HERE.parents[1] / "data")]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*script, *arguments, *peers, f"--seeds={SEEDS}"], stdin=pipe, stdout=pipe, text=True
        )

    def finish(process: subprocess.Popen[str]) -> list[Row]:
        lines = process.communicate("\n")[0].splitlines()
        if process.returncode:
            sys.exit(f"{process.args!r} failed with {process.returncode}; its error is above.")
        return [json.loads(line) for line in lines if line.startswith("{")]

    notice("PyTorch is compiling")
    held = [start("torch", workload, "--hold") for workload in workloads if "@" not in workload]
    for process in held:
        next((line for line in process.stdout or [] if line == "ready\n"), None)
    notice("timing PyTorch")
    rows = [row for process in held for row in finish(process)]
    # JAX times candidate kernels as it compiles, so it has the card to itself throughout.
    notice("compiling and timing JAX")
    return rows + finish(start("jax", *workloads))


def bench(program: str, *arguments: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as out:
        command = [program, "bench", *arguments, f"--out={out}", "--json", "--quiet"]
        rows: list[Row] = json.loads(subprocess.check_output(command))
    return rows


def time_ours(program: str, workload: str, backend: str) -> Row:
    shape = Shape.parse(workload)
    flags = [
        f"--hidden={','.join(map(str, shape.hidden))}",
        f"--batch-size={shape.batch}",
        f"--models={shape.models}" if shape.models > 1 else f"--seeds={SEEDS}",
        f"--backend={backend}",
        *([f"--conv={','.join(shape.conv)}"] if shape.conv else []),
    ]
    (row,) = bench(program, "step", *flags)
    kept = {field: row[field] for field in ("us_per_step", "test_accuracy", "test_accuracies")}
    return {"workload": workload, "peer": f"mnist-gpu {backend}", **kept}


def matmul_line(program: str, side: int) -> str:
    rows = bench(program, "matmul", f"--shape={side},{side},{side}", "--backend=cuda")
    ours = {row["kernel"]: row["tflops"] for row in rows}
    cells = [f"{side}³"]
    for dtype, kernels in (("bfloat16", ["TMA and wgmma", "tensor cores"]), ("float32", ["training's f32"])):
        theirs = cublas_tflops(side, dtype)
        cells.append(f"{theirs:.1f}")
        cells += [f"{ours[name]:.1f} ({ours[name] / theirs:.0%})" if ours[name] else "–" for name in kernels]
    return f"| {' | '.join(cells)} |"


def cublas_tflops(side: int, dtype_name: str) -> float:
    """A square product through PyTorch, timed as `bench matmul` does: five rounds of 20 ms."""
    import torch

    a, b = (torch.rand(side, side, device="cuda", dtype=getattr(torch, dtype_name)) * 2 - 1 for _ in range(2))

    def seconds(repeats: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            torch.mm(a, b)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    seconds(1)
    repeats = max(1, int(0.02 / seconds(1)))
    return 2e-12 * side**3 / sorted(seconds(repeats) for _ in range(5))[2]


def best(rows: list[Row], workload: str, prefixes: str | tuple[str, ...]) -> Row:
    matching = (row for row in rows if row["workload"] == workload and row["peer"].startswith(prefixes))
    return min(matching, key=lambda row: row["us_per_step"])


def table(rows: list[Row], workloads: list[str]) -> str:
    def cell(row: Row) -> str:
        return f"{row['us_per_step']:.{2 if '@' in row['workload'] else 1}f} ({row['test_accuracy']:.2%})"

    def lead(workload: str) -> str:
        theirs, ours = (best(rows, workload, names)["us_per_step"] for names in (("torch", "jax"), OURS[0]))
        return f"{theirs / ours:.2f}×"

    present = {row["peer"] for row in rows if row["workload"] in workloads}
    timed = [peer for peer in [*OURS, *PEERS, *POPULATION_PEERS] if peer in present]
    lines = [["", *workloads], ["---", *["---:"] * len(workloads)]]
    lines += [[peer, *(cell(best(rows, each, peer)) for each in workloads)] for peer in timed]
    lines.append(["our CUDA over the fastest peer", *map(lead, workloads)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(rows: list[Row], workloads: list[str], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.7 * ((len(workloads) + 1) // 2) + 0.5), layout="constrained")
    figure.suptitle(f"One training step on an {card}, each peer at its best")
    for index, workload in enumerate(workloads):
        axes = figure.add_subplot((len(workloads) + 1) // 2, 2, index + 1)
        shown = [best(rows, workload, prefix) for prefix in COLOURS]
        times = [row["us_per_step"] for row in shown]
        bars = axes.barh([row["peer"] for row in shown], times, color=list(COLOURS.values()))
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=workload, xlabel="µs a step (lower is better)", xlim=(0, 1.2 * max(times)))
        axes.invert_yaxis()
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, *UNTUNED, *POPULATIONS])
    parser.add_argument("--program", default=str(HERE.parents[1] / "target/release/mnist-gpu"))
    parser.add_argument("--fastest", action="store_true", help=f"of the peers, only {' and '.join(FASTEST)}")
    args = parser.parse_args()
    card = subprocess.check_output(
        ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"], text=True
    )
    rows = time_peers(args.workloads, FASTEST if args.fastest else list(PEERS))
    notice("timing mnist-gpu")
    rows += [
        time_ours(args.program, each, backend) for each in args.workloads for backend in ("cuda", "wgpu")
    ]
    (HERE / "results.json").write_text(json.dumps(rows, indent=1) + "\n")
    matmul = ["| TFLOP/s | cuBLAS, bf16 | top rung | training's | cuBLAS, f32 | training's |"]
    matmul += ["| --- |" + " ---: |" * 5, *(matmul_line(args.program, side) for side in (2048, 4096))]
    single, many = ([each for each in args.workloads if ("@" in each) == wanted] for wanted in (False, True))
    report = [
        f"# A training step beside PyTorch and JAX, on an {card.strip()}",
        f"Microseconds a step, the median of five epochs from each of {SEEDS} seeds, with the mean test"
        " accuracy after six epochs.",
        table(rows, single),
        "![The same as a chart](peers.png)",
        "Many models at once, as `shape@models`: each model's share of a step, and their mean accuracy.",
        table(rows, many),
        "\n".join(matmul),
        f"Made by: `python3 reports/peers/race.py{' --fastest' if args.fastest else ''}`",
    ]
    (HERE / "report.md").write_text("\n\n".join(report) + "\n")
    draw(rows, single, card.strip(), HERE / "peers.png")
    print("\n\n".join(report))


if __name__ == "__main__":
    main()
