#!/usr/bin/env python3
"""Times one training step in PyTorch and JAX, with MNIST held on the GPU.

A step gathers a shuffled batch of bytes, divides by 255, and runs forward, cross-entropy, backward
and AdamW. Each seed trains for six epochs, and the last five are timed. Each line of output is JSON: a
workload, a peer, the median microseconds a step, and the test accuracies, which show that the timed
code learns.

A workload such as `small@256` trains that many models at once, by JAX's `vmap`. Each has its own
weights and order, and a rate from 0.8 to 1.2 times the usual. The time is one model's share.

A workload of your own is `[CONV:]HIDDEN:BATCH`, with the values of `train`'s flags. `+norm` after a workload
is `--norm batch`.
"""

import argparse
import gzip
import json
import math
import os
import re
import statistics
import sys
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
    "small-cnn": "32,pool,64,pool:128:256",
    "deep-cnn": "32,32,pool,64,64,pool,128,128,pool:256:512",
    "lenet": "6k5p2,avgpool,16k5p0,avgpool:120,84:256",
}
MOMENTUM, EPSILON = 0.1, 1e-5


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


def convolution(layer: str) -> tuple[int, int, int] | None:
    """The filters, kernel and padding of an item of `--conv`, unless it is a pool."""
    found = re.fullmatch(r"(\d+)(?:k(\d+))?(?:p(\d+))?", layer)
    if not found:
        return None
    kernel = int(found[2] or 3)
    return int(found[1]), kernel, int(found[3] or kernel // 2)


@dataclass
class Shape:
    conv: list[str]
    hidden: list[int]
    batch: int
    models: int
    norm: bool

    @staticmethod
    def parse(workload: str) -> "Shape":
        name, _, models = workload.removesuffix("+norm").partition("@")
        *conv, hidden, batch = (part.split(",") for part in WORKLOADS.get(name, name).split(":"))
        widths, norm = list(map(int, hidden)), workload.endswith("+norm")
        return Shape(conv[0] if conv else [], widths, int(batch[0]), int(models or 1), norm)

    @property
    def filters(self) -> list[tuple[int, int, int, int]]:
        """Each convolution's input channels, filters, kernel and padding."""
        layers = [sizes for sizes in map(convolution, self.conv) if sizes]
        channels = [1, *(filters for filters, _, _ in layers)]
        return [(inputs, *sizes) for inputs, sizes in zip(channels, layers, strict=False)]

    @property
    def widths(self) -> list[int]:
        """Of the dense layers, from their input to the classes."""
        channels, side = 1, 28
        for sizes in map(convolution, self.conv):
            channels, side = (
                (sizes[0], side + 2 * sizes[2] + 1 - sizes[1]) if sizes else (channels, side // 2)
            )
        return [channels * side * side, *self.hidden, 10]


@dataclass
class Job(Shape):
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
    nn, layers = torch.nn, []
    if job.conv:
        torch.backends.cudnn.benchmark = True
        layers.append(nn.Unflatten(1, (1, 28, 28)))
        convolutions = iter(job.filters)
        for layer in job.conv:
            if layer.endswith("pool"):
                layers.append(nn.MaxPool2d(2) if layer == "pool" else nn.AvgPool2d(2))
            else:
                inputs, filters, kernel, padding = next(convolutions)
                layers.append(nn.Conv2d(inputs, filters, kernel, padding=padding, bias=not job.norm))
                layers += [*[nn.BatchNorm2d(filters)] * job.norm, nn.ReLU()]
        layers.append(nn.Flatten())
    for inputs, outputs in pairwise(job.widths[:-1]):
        layers += [nn.Linear(inputs, outputs, not job.norm), *[nn.BatchNorm1d(outputs)] * job.norm, nn.ReLU()]
    layers.append(nn.Linear(*job.widths[-2:]))
    model = nn.Sequential(*layers).cuda().to(memory_format=torch.channels_last)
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
        for layer in layers:
            if hasattr(layer, "weight"):
                layer.reset_parameters()
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def epoch() -> None:
        order.copy_(torch.randperm(len(images), device="cuda"))
        run()
        torch.cuda.synchronize()

    def predict() -> NDArray[np.int64]:
        with torch.no_grad():
            answers = model.eval()(torch.from_numpy(job.test.images).cuda() / 255).argmax(1)
        model.train()
        return np.asarray(answers.cpu())

    return Trainer(reset, epoch, predict, keep=take)


def jax_trainer(job: Job, *, bf16: bool, unroll: int = 4) -> Trainer:
    """A whole epoch is one compiled scan."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp
    import optax

    dtype = jnp.bfloat16 if bf16 else jnp.float32
    # One model is timed as it would be written: with no axis of models.
    each = jax.vmap if job.models > 1 else lambda function, *_: function
    axis = (job.models,) if job.models > 1 else ()
    rates = jnp.linspace(0.8 * RATE, 1.2 * RATE, job.models) if axis else RATE

    shapes = [*((k, k, inputs, filters) for inputs, filters, k, _ in job.filters), *pairwise(job.widths)]

    def layer(seed: Any, index: int, shape: tuple[int, ...]) -> tuple[Any, ...]:
        """A weight, a bias or the norm's shift, and the norm's scale if there is one."""
        key, bound = jax.random.fold_in(jax.random.key(seed), index), math.prod(shape[:-1]) ** -0.5
        scale = [jnp.ones(shape[-1])] * (job.norm and index + 1 < len(shapes))
        return jax.random.uniform(key, shape, minval=-bound, maxval=bound), jnp.zeros(shape[-1]), *scale

    def pool(x: Any, name: str) -> Any:
        samples, half, channels = len(x), x.shape[1] // 2, x.shape[3]
        windows = x[:, : 2 * half, : 2 * half].reshape(samples, half, 2, half, 2, channels)
        return windows.max((2, 4)) if name == "pool" else windows.mean((2, 4))

    def logits(layers: Any, pixels: Any, running: Any = None) -> Any:
        """Also gives each norm's mean and variance, which are the batch's unless `running` has them."""
        x, used = pixels.astype(dtype).reshape(-1, 28, 28, 1) / 255, list[Any]()
        tensors = iter(jax.tree.map(lambda tensor: tensor.astype(dtype), layers))

        def shifted(sums: Any, bias: Any, scale: Any = None) -> Any:
            if scale is None:
                return sums + bias
            wide, axes = sums.astype(jnp.float32), tuple(range(sums.ndim - 1))
            mean = wide.mean(axes)
            used.append(running[len(used)] if running else (mean, jnp.square(wide).mean(axes) - mean**2))
            return ((wide - used[-1][0]) * jax.lax.rsqrt(used[-1][1] + EPSILON)).astype(dtype) * scale + bias

        for name in job.conv:
            if sizes := convolution(name):
                (weight, *others), pads, orders = (
                    next(tensors),
                    [(sizes[2],) * 2] * 2,
                    ("NHWC", "HWIO", "NHWC"),
                )
                sums = jax.lax.conv_general_dilated(x, weight, (1, 1), pads, dimension_numbers=orders)
                x = jax.nn.relu(shifted(sums, *others))
            else:
                x = pool(x, name)
        x = x.reshape(len(x), -1)
        for index, (weight, *others) in enumerate(tensors):
            x = shifted((jax.nn.relu(x) if index else x) @ weight, *others)
        return x.astype(jnp.float32), used

    def loss(layers: Any, pixels: Any, labels: Any) -> Any:
        outputs, used = logits(layers, pixels)
        return optax.softmax_cross_entropy_with_integer_labels(outputs, labels).mean(), used

    def start(seed: Any) -> Any:
        layers = [layer(seed, index, shape) for index, shape in enumerate(shapes)]
        running = [(jnp.zeros(shape[-1]), jnp.ones(shape[-1])) for shape in shapes[:-1] if job.norm]
        return layers, optax.adamw(RATE).init(layers), running

    def scan(state: Any, order: Any, images: Any, labels: Any) -> Any:
        def step(state: Any, rows: Any, rate: Any) -> Any:
            layers, moments, running = state
            gradients, used = jax.grad(loss, has_aux=True)(layers, images[rows], labels[rows])
            changes, moments = optax.adamw(rate, weight_decay=DECAY).update(gradients, moments, layers)
            running = optax.incremental_update(used, running, MOMENTUM)
            return optax.apply_updates(layers, changes), moments, running

        return jax.lax.scan(
            lambda state, rows: (each(step)(state, rows, rates), None), state, order, unroll=unroll
        )[0]

    compiled, data = jax.jit(scan), (jnp.asarray(job.train.images), jnp.asarray(job.train.labels, jnp.int32))
    state: Any = None
    orders: list[Any] = []

    def reset(seed: int) -> None:
        nonlocal state, orders
        state = each(start)((seed * job.models + jnp.arange(job.models)).reshape(axis))
        random = np.random.default_rng(seed)

        def order() -> Any:
            shuffles = [
                random.permutation(len(job.train.labels))[: job.steps * job.batch] for _ in range(job.models)
            ]
            by_step = np.reshape(shuffles, (job.models, job.steps, job.batch)).swapaxes(0, 1)
            return jnp.asarray(by_step.reshape(job.steps, *axis, job.batch), jnp.int32)

        orders = [order() for _ in range(TIMED_EPOCHS + 1)]

    def epoch() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, orders.pop(), *data))

    # Scoring is not timed, and tuning its kernels would take as long as tuning the step's.
    score = jax.jit(each(logits, (0, None, 0)), compiler_options={"xla_gpu_autotune_level": 0})

    def predict() -> NDArray[np.int64]:
        return np.asarray(np.asarray(score(state[0], job.test.images, state[2])[0]).argmax(-1))

    return Trainer(reset, epoch, predict)


PEERS: dict[str, Callable[[Job], Trainer]] = {
    "torch eager tf32": partial(torch_trainer, graph=False, compiled=False, bf16=False),
    "torch graph tf32": partial(torch_trainer, graph=True, compiled=False, bf16=False),
    "torch compile+graph tf32": partial(torch_trainer, graph=True, compiled=True, bf16=False),
    "torch compile+graph bf16": partial(torch_trainer, graph=True, compiled=True, bf16=True),
    "jax scan tf32": partial(jax_trainer, bf16=False),
    "jax scan bf16": partial(jax_trainer, bf16=True),
}
POPULATION_PEERS: dict[str, Callable[[Job], Trainer]] = {
    "jax vmap bf16": partial(jax_trainer, bf16=True, unroll=1),
    "jax vmap+unroll bf16": partial(jax_trainer, bf16=True),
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
        "us_per_step": statistics.median(seconds) / job.steps / job.models * 1e6,
        "test_accuracy": statistics.mean(accuracies),
        "test_accuracies": accuracies,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of MNIST's four gzipped files")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="names, or such as 300,100:128")
    parser.add_argument("--peer", action="append", choices=PEERS, help="time only this peer (repeatable)")
    parser.add_argument("--seeds", type=int, default=1, help="runs of each, with seeds counting up from 0")
    parser.add_argument("--hold", action="store_true", help="wait for a line before timing, and after it")
    args = parser.parse_args()
    splits = Split.read(args.data, "train"), Split.read(args.data, "t10k")

    def warmed_up(workload: str, peer: str) -> tuple[str, str, Job, Trainer]:
        job = Job(**vars(Shape.parse(workload)), train=splits[0], test=splits[1])
        trainer = (PEERS | POPULATION_PEERS)[peer](job)
        trainer.reset(0)
        trainer.epoch()
        trainer.predict()
        return workload, peer, job, trainer

    def peers(workload: str) -> Iterable[str]:
        return POPULATION_PEERS if "@" in workload else args.peer or PEERS

    ready: Iterable[tuple[str, str, Job, Trainer]]
    ready = (warmed_up(workload, peer) for workload in args.workloads for peer in peers(workload))
    if args.hold:
        ready = list(ready)
        print("ready", flush=True)
        input()
    for workload, peer, job, trainer in ready:
        row = {
            "workload": workload,
            "peer": peer,
            **measure(job, trainer, args.seeds if job.models == 1 else 1),
        }
        print(json.dumps(row), flush=True)
    if args.hold:
        print("done", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
