"""A small network in tinygrad, which runs every kernel from a binary."""

import sys

import numpy as np
from tinygrad import Device, Tensor

assert Device.DEFAULT == "CL"

random = np.random.default_rng(0)
first, second = (Tensor(random.standard_normal(shape, np.float32)) for shape in ((32, 16), (16, 8)))
results = {}
for batch, rows in enumerate(random.standard_normal((4, 8, 32), np.float32)):
    scores = ((Tensor(rows) @ first).relu() @ second).realize()
    results[f"scores{batch}"] = scores.numpy()
    results[f"best{batch}"] = scores.argmax(axis=1).numpy()
np.savez(sys.argv[1], **results)
