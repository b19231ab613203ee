"""Bright cells in a noisy picture are smoothed, found and shrunk."""

import sys

import numpy as np
import pyclesperanto_prototype as cle
import pyopencl as cl
from scipy import ndimage

cle.select_device(cl.choose_devices(interactive=False)[0].name)

picture = np.random.default_rng(4).random((48, 48), np.float32)
for row, column in (5, 5), (8, 30), (30, 12):
    picture[row : row + 12, column : column + 12] += 100

smooth = cle.gaussian_blur(cle.push(picture), sigma_x=1, sigma_y=1)
cells = cle.greater_constant(smooth, constant=50)
cores = cle.erode_box(cle.erode_box(cells))
rims = cle.binary_subtract(cells, cores)

results = {"smooth": smooth, "cells": cells, "cores": cores, "rims": rims}
results = {name: cle.pull(image) for name, image in results.items()}
assert ndimage.label(results["cores"])[1] == 3
np.testing.assert_array_equal(results["cores"], ndimage.binary_erosion(results["cells"], np.ones((5, 5))))
np.savez(sys.argv[1], **results)
