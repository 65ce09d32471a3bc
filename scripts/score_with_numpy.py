#!/usr/bin/env python3
"""Scores a model.safetensors on MNIST's test set with NumPy alone: the format, as a program."""

import gzip
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

DATA = Path(__file__).resolve().parents[1] / "data"
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "tanh": np.tanh,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
}


def accuracy(path: str) -> float:
    pixels = np.frombuffer(
        gzip.decompress((DATA / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = np.frombuffer(
        gzip.decompress((DATA / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
    )
    with safe_open(path, "np") as file:
        about, layers = file.metadata(), len(file.keys()) // 2
        x = (pixels.reshape(len(labels), -1) / 255 - float(about["input_mean"])) / float(about["input_std"])
        for i in range(layers):
            x = x @ file.get_tensor(f"layers.{i}.weight").T + file.get_tensor(f"layers.{i}.bias")
            if i + 1 < layers:
                x = ACTIVATIONS[about["activation"]](x)
    return float(np.mean(x.argmax(1) == labels))


if __name__ == "__main__":
    print(f"{accuracy(sys.argv[1]):.2%}")
