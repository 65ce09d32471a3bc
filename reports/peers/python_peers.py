#!/usr/bin/env python3
"""Times one MLP training step in PyTorch and JAX, with MNIST held on the GPU.

A step gathers a shuffled batch of bytes, divides by 255, and runs forward, cross-entropy, backward
and AdamW. Each seed trains for six epochs, and the last five are timed. Each line of output is JSON: a
workload, a peer, the median microseconds a step, and the test accuracies, which show that the timed
code learns.
"""

import argparse
import gzip
import json
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

RATE, DECAY, TIMED_EPOCHS = 1e-3, 0.01, 5
WORKLOADS = {
    "small": "128:64",
    "medium": "1024,512:512",
    "wide": "2048,2048,2048:2048",
    "large": "2500,2000,1500,1000,500:2048",
    "huge": "4096,4096:4096",
}


@dataclass
class Split:
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]

    @staticmethod
    def read(folder: Path, prefix: str) -> "Split":
        def payload(name: str, header: int) -> NDArray[np.uint8]:
            packed = (folder / f"{prefix}-{name}-ubyte.gz").read_bytes()
            return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header).copy()

        return Split(payload("images-idx3", 16).reshape(-1, 784), payload("labels-idx1", 8))


@dataclass
class Job:
    widths: list[int]
    batch: int
    train: Split
    test: Split

    @property
    def steps(self) -> int:
        return len(self.train.labels) // self.batch


@dataclass
class Trainer:
    reset: Callable[[int], None]  # Starts afresh with a seed, keeping what is compiled.
    epoch: Callable[[], None]  # Returns when the GPU is done.
    predict: Callable[[], NDArray[np.int64]]
    # A CUDA graph holds bare addresses, so what it reads and writes must be kept alive.
    keep: object = None


def torch_trainer(job: Job, *, graph: bool, compiled: bool, bf16: bool) -> Trainer:
    """With `graph`, a whole epoch is one CUDA graph."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    torch.compiler.reset()
    images = torch.from_numpy(job.train.images).cuda()
    labels = torch.from_numpy(job.train.labels).long().cuda()
    layers = [part for pair in pairwise(job.widths) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers[:-1]).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=DECAY, fused=True, capturable=graph)
    order = torch.randperm(len(images), device="cuda")

    def plain_loss(rows: Any) -> Any:
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16, cache_enabled=False):
            return torch.nn.functional.cross_entropy(model(images[rows].float() / 255), labels[rows])

    loss = torch.compile(plain_loss, dynamic=False) if compiled else plain_loss

    def take(steps: int) -> None:
        for first in range(0, steps * job.batch, job.batch):
            optimizer.zero_grad(set_to_none=True)
            loss(order[first : first + job.batch]).backward()
            optimizer.step()

    run: Callable[[], None] = partial(take, job.steps)
    if graph:
        # Capture needs the work to have run once, on a stream other than the default.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            take(3)
        torch.cuda.synchronize()
        recording = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recording):
            run()
        run = recording.replay

    def reset(seed: int) -> None:
        torch.manual_seed(seed)
        for linear in layers[::2]:
            linear.reset_parameters()
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def epoch() -> None:
        order.copy_(torch.randperm(len(images), device="cuda"))
        run()
        torch.cuda.synchronize()

    def predict() -> NDArray[np.int64]:
        with torch.no_grad():
            return np.asarray(model(torch.from_numpy(job.test.images).cuda() / 255).argmax(1).cpu())

    return Trainer(reset, epoch, predict, keep=take)


def jax_trainer(job: Job, *, bf16: bool) -> Trainer:
    """A whole epoch is one compiled scan."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp
    import optax

    dtype = jnp.bfloat16 if bf16 else jnp.float32
    optimizer = optax.adamw(RATE, weight_decay=DECAY)

    def layer(seed: int, index: int, inputs: int, outputs: int) -> tuple[Any, Any]:
        key, bound = jax.random.fold_in(jax.random.key(seed), index), inputs**-0.5
        return jax.random.uniform(key, (inputs, outputs), minval=-bound, maxval=bound), jnp.zeros(outputs)

    def logits(layers: Any, pixels: Any) -> Any:
        x = pixels.astype(dtype) / 255
        for index, (weight, bias) in enumerate(layers):
            x = (jax.nn.relu(x) if index else x) @ weight.astype(dtype) + bias.astype(dtype)
        return x.astype(jnp.float32)

    def loss(layers: Any, pixels: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits(layers, pixels), labels).mean()

    def scan(state: Any, order: Any, images: Any, labels: Any) -> Any:
        def step(state: Any, rows: Any) -> tuple[Any, None]:
            layers, moments = state
            changes, moments = optimizer.update(
                jax.grad(loss)(layers, images[rows], labels[rows]), moments, layers
            )
            return (optax.apply_updates(layers, changes), moments), None

        return jax.lax.scan(step, state, order, unroll=4)[0]

    compiled, data = jax.jit(scan), (jnp.asarray(job.train.images), jnp.asarray(job.train.labels, jnp.int32))
    state: Any = None
    orders: list[Any] = []

    def reset(seed: int) -> None:
        nonlocal state, orders
        layers = [layer(seed, index, *pair) for index, pair in enumerate(pairwise(job.widths))]
        state, random = (layers, optimizer.init(layers)), np.random.default_rng(seed)
        shuffles = (random.permutation(len(job.train.labels)) for _ in range(TIMED_EPOCHS + 1))
        orders = [jnp.asarray(s[: job.steps * job.batch].reshape(-1, job.batch), jnp.int32) for s in shuffles]

    def epoch() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, orders.pop(), *data))

    return Trainer(reset, epoch, lambda: np.asarray(logits(state[0], jnp.asarray(job.test.images)).argmax(1)))


PEERS: dict[str, Callable[[Job], Trainer]] = {
    "torch eager tf32": partial(torch_trainer, graph=False, compiled=False, bf16=False),
    "torch graph tf32": partial(torch_trainer, graph=True, compiled=False, bf16=False),
    "torch compile+graph tf32": partial(torch_trainer, graph=True, compiled=True, bf16=False),
    "torch compile+graph bf16": partial(torch_trainer, graph=True, compiled=True, bf16=True),
    "jax scan tf32": partial(jax_trainer, bf16=False),
    "jax scan bf16": partial(jax_trainer, bf16=True),
}


def measure(job: Job, trainer: Trainer, seeds: int) -> dict[str, float | list[float]]:
    seconds, accuracies = [], []
    for seed in range(seeds):
        trainer.reset(seed)
        trainer.epoch()
        for _ in range(TIMED_EPOCHS):
            start = time.perf_counter()
            trainer.epoch()
            seconds.append(time.perf_counter() - start)
        accuracies.append(float(np.mean(trainer.predict() == job.test.labels)))
    return {
        "us_per_step": statistics.median(seconds) / job.steps * 1e6,
        "test_accuracy": statistics.mean(accuracies),
        "test_accuracies": accuracies,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of MNIST's four gzipped files")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="names, or such as 300,100:128")
    parser.add_argument("--peer", action="append", choices=PEERS, help="time only this peer (repeatable)")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each, with seeds counting up from 0")
    parser.add_argument("--hold", action="store_true", help="after compiling, wait for a line before timing")
    args = parser.parse_args()
    splits = Split.read(args.data, "train"), Split.read(args.data, "t10k")

    def warmed_up(workload: str, peer: str) -> tuple[str, str, Job, Trainer]:
        hidden, batch = WORKLOADS.get(workload, workload).split(":")
        job = Job([784, *map(int, hidden.split(",")), 10], int(batch), *splits)
        trainer = PEERS[peer](job)
        trainer.reset(0)
        trainer.epoch()
        return workload, peer, job, trainer

    ready: Iterable[tuple[str, str, Job, Trainer]]
    ready = (warmed_up(workload, peer) for workload in args.workloads for peer in args.peer or PEERS)
    if args.hold:
        ready = list(ready)
        print("ready", flush=True)
        input()
    for workload, peer, job, trainer in ready:
        row = {"workload": workload, "peer": peer, **measure(job, trainer, args.seeds)}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
