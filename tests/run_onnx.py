"""Checks an ONNX file, and prints ONNX Runtime's logits for a file of bytes."""

import json
import sys

import numpy as np
import onnx
import onnxruntime

model, pixels = sys.argv[1:]
onnx.checker.check_model(model, full_check=True)
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
images = np.fromfile(pixels, np.uint8).reshape(-1, *session.get_inputs()[0].shape[1:])
(logits,) = session.run(["logits"], {"images": images.astype(np.float32) / 255})
print(json.dumps(logits.ravel().tolist()))
