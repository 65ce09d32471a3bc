"""Distorts IDX images with SciPy: distort.py IMAGES DISTORTION AMOUNT OUT."""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage


def distorted(image, distortion, amount):
    if distortion == "rotation":
        return ndimage.rotate(image, amount, reshape=False, order=1, mode="nearest")
    if distortion == "shift":
        return ndimage.shift(image, (0, amount), order=1, mode="nearest")
    if distortion == "scale":
        offset = 13.5 - 13.5 / amount
        return ndimage.affine_transform(image, np.eye(2) / amount, offset, order=1, mode="nearest")
    if distortion == "noise":
        return image + RANDOM.normal(0, 255 * amount, image.shape)
    extreme = ndimage.maximum_filter if amount > 0 else ndimage.minimum_filter
    return extreme(image, int(abs(amount)) + 1, mode="nearest")


RANDOM = np.random.default_rng(0)
source, distortion, amount, target = sys.argv[1:]
stored = Path(source).read_bytes()
images = np.frombuffer(stored, np.uint8, offset=16).reshape(-1, 28, 28).astype(float)
results = np.array([distorted(image, distortion, float(amount)) for image in images])
Path(target).write_bytes(stored[:16] + results.round().clip(0, 255).astype(np.uint8).tobytes())
