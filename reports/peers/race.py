#!/usr/bin/env python3
"""Runs the peers and `bench step` on one card, and writes the table and chart beside this script.

Needs an NVIDIA GPU, PyTorch, JAX with Optax, and Matplotlib. The peers compile their workloads side by
side, in a process each; then everything is timed alone, one after the other. Each figure is saved as
it comes, and `--redraw` makes the report from those that a broken run left.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from python_peers import PEERS, POPULATION_PEERS, Shape

HERE = Path(__file__).resolve().parent
# The kernels were tuned on the named shapes and on 300,100:128.
SINGLE = ["small", "192,96:96", "medium", "wide", "lenet", "small-cnn", "deep-cnn+norm"]
POPULATIONS = ["small@256", "112:50@180", "300,100:128@100"]
FASTEST = ["torch compile+graph bf16", "jax scan bf16"]
# After six epochs at a constant rate, one seed's accuracy is too noisy to compare.
SEEDS = 3
SIDES = [2048, 4096]
OURS = ["mnist-gpu cuda", "mnist-gpu wgpu"]
COLOURS = {OURS[0]: "#0072b2", OURS[1]: "#56b4e9", "torch": "#d55e00", "jax": "#009e73"}

Row = dict[str, Any]


def notice(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr)


class Peer:
    """A process that compiles one framework's trainers for one workload, and times them when told."""

    def __init__(self, workload: str, names: list[str]) -> None:
        script = [sys.executable, str(HERE / "python_peers.py"), str(HERE.parents[1] / "data"), workload]
        flags = [f"--seeds={SEEDS}", "--hold", *(f"--peer={name}" for name in names)]
        # Each process would start a compiler for each core, and they are many already.
        variables = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        self.process = subprocess.Popen(
            [*script, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables
        )

    def lines_until(self, word: str) -> list[str]:
        return list(takewhile(lambda line: line.strip() != word, self.process.stdout or []))

    def time(self) -> list[Row]:
        if self.process.poll() is not None:
            notice(f"{self.process.args!r} failed, and is left out; its error is above")
            return []
        print(file=self.process.stdin, flush=True)
        return [json.loads(line) for line in self.lines_until("done") if line.startswith("{")]


def measure(program: str, workloads: list[str], names: list[str]) -> Iterator[Row]:
    notice("the peers are compiling")
    peers = {
        workload: [
            Peer(workload, [name for name in names if name.startswith(framework)])
            for framework in (["jax"] if "@" in workload else ["torch", "jax"])
        ]
        for workload in workloads
    }
    cublas_tflops(256, "bfloat16")
    for workload in workloads:
        for peer in peers[workload]:
            peer.lines_until("ready")
    for side in SIDES:
        notice(f"timing products of {side}³")
        yield time_matmul(program, side)
    for workload in workloads:
        notice(f"timing {workload}")
        for peer in peers[workload]:
            yield from peer.time()
        yield time_ours(program, workload, "cuda")
    notice("timing wgpu")
    for workload in workloads:
        yield time_ours(program, workload, "wgpu")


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
        *(["--norm=batch"] if shape.norm else []),
    ]
    (row,) = bench(program, "step", *flags)
    kept = {field: row[field] for field in ("us_per_step", "test_accuracy", "test_accuracies")}
    return {"workload": workload, "peer": f"mnist-gpu {backend}", **kept}


def time_matmul(program: str, side: int) -> Row:
    rows = bench(program, "matmul", f"--shape={side},{side},{side}", "--backend=cuda")
    cublas = {dtype: cublas_tflops(side, dtype) for dtype in ("bfloat16", "float32")}
    return {"side": side, "ours": {row["kernel"]: row["tflops"] for row in rows}, "cublas": cublas}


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


def best(rows: list[Row], workload: str, prefixes: str | tuple[str, ...]) -> Row | None:
    matching = (row for row in rows if row["workload"] == workload and row["peer"].startswith(prefixes))
    return min(matching, key=lambda row: row["us_per_step"], default=None)


def markdown(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def step_table(rows: list[Row], workloads: list[str]) -> str:
    def cell(row: Row | None) -> str:
        if row is None:
            return "not timed"
        return f"{row['us_per_step']:.{2 if '@' in row['workload'] else 1}f} ({row['test_accuracy']:.2%})"

    def lead(workload: str) -> str:
        theirs, ours = (best(rows, workload, names) for names in (("torch", "jax"), OURS[0]))
        return f"{theirs['us_per_step'] / ours['us_per_step']:.2f}×" if theirs and ours else "–"

    present = {row["peer"] for row in rows if row["workload"] in workloads}
    timed = [peer for peer in [*OURS, *PEERS, *POPULATION_PEERS] if peer in present]
    lines = [[each, *(cell(best(rows, each, peer)) for peer in timed), lead(each)] for each in workloads]
    return markdown(["workload", *timed, "our CUDA's lead"], lines)


def matmul_table(products: list[Row]) -> str:
    def line(kernel: str) -> list[str]:
        def cell(row: Row) -> str:
            is_narrow = kernel in (
                "WMMA",
                "padding",
                "wgmma",
                "TMA and wgmma",
                "producer warp",
                "training's mixed",
            )
            ours, theirs = row["ours"][kernel], row["cublas"]["bfloat16" if is_narrow else "float32"]
            # Burn's rounds to TF32, so neither figure of cuBLAS is its match.
            share = "" if kernel.startswith("Burn") or not ours else f" ({ours / theirs:.0%})"
            return f"{ours:.1f}{share}" if ours else "–"

        return [kernel, *map(cell, products)]

    cublas = [
        [f"cuBLAS, {dtype}", *(f"{row['cublas'][dtype]:.1f}" for row in products)]
        for dtype in ("bfloat16", "float32")
    ]
    header = ["TFLOP/s (share of cuBLAS in that type)", *(f"{row['side']}³" for row in products)]
    return markdown(header, [*map(line, products[0]["ours"]), *cublas])


def draw(rows: list[Row], workloads: list[str], card: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.7 * ((len(workloads) + 1) // 2) + 0.5), layout="constrained")
    figure.suptitle(f"One training step on an {card}, each peer at its best")
    for index, workload in enumerate(workloads):
        axes = figure.add_subplot((len(workloads) + 1) // 2, 2, index + 1)
        shown = {colour: row for prefix, colour in COLOURS.items() if (row := best(rows, workload, prefix))}
        times = [row["us_per_step"] for row in shown.values()]
        bars = axes.barh([row["peer"] for row in shown.values()], times, color=list(shown))
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set(title=workload, xlabel="µs a step (lower is better)", xlim=(0, 1.3 * max(times)))
        axes.invert_yaxis()
    figure.savefig(path, dpi=130)


def report(results: Row) -> str:
    rows, products = ([row for row in results["rows"] if key in row] for key in ("workload", "side"))
    workloads = list(dict.fromkeys(row["workload"] for row in rows))
    single, many = ([each for each in workloads if ("@" in each) == wanted] for wanted in (False, True))
    draw(rows, single, results["card"], HERE / "peers.png")
    parts = [
        f"# A training step beside PyTorch and JAX, on an {results['card']}",
        f"Microseconds a step, the median of five epochs from each of {SEEDS} seeds, with the mean test"
        " accuracy after six epochs.",
        step_table(rows, single),
        "![The same as a chart](peers.png)",
        "Many models at once, as `shape@models`: each model's share of a step, and their mean accuracy.",
        step_table(rows, many),
        matmul_table(products),
        f"Made by: `{results['command']}`",
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*SINGLE, *POPULATIONS])
    parser.add_argument("--program", default=str(HERE.parents[1] / "target/release/mnist-gpu"))
    parser.add_argument("--fastest", action="store_true", help=f"of the peers, only {' and '.join(FASTEST)}")
    parser.add_argument("--redraw", action="store_true", help="time nothing, and report results.json")
    args, saved = parser.parse_args(), HERE / "results.json"
    if not args.redraw:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
        results: Row = {
            "card": subprocess.check_output(query, text=True).strip(),
            "command": f"python3 reports/peers/race.py{' --fastest' if args.fastest else ''}",
            "rows": [],
        }
        for row in measure(args.program, args.workloads, FASTEST if args.fastest else list(PEERS)):
            results["rows"].append(row)
            saved.write_text(json.dumps(results, indent=1) + "\n")
    text = report(json.loads(saved.read_text()))
    (HERE / "report.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
