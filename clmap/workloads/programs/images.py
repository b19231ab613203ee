"""Image filters. The video ones upload each frame and wait for its result."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    Array,
    PlannedBuffer,
    PlannedLaunch,
    WorkloadPlan,
    blank,
    grid,
    integers,
    uniform,
)
from clmap.workloads.workload import workload

_FRAMES = 3


def _pixels(*shape: int) -> PlannedBuffer:
    return integers(*shape, below=256, dtype=np.uint8)


@workload("blur", (12, 96, 320, 1280, 3840), HostWork(5e-9, 40e-6))
def blur(width: int) -> WorkloadPlan:
    height = width * 9 // 16

    def reference(frame: Array) -> tuple[Array]:
        for axis in (1, 0):
            padding = [(4, 4) if padded == axis else (0, 0) for padded in range(3)]
            windows = sliding_window_view(np.pad(frame, padding, "edge"), 9, axis=axis)
            frame = np.zeros(frame.shape, np.int32)
            for k in range(9):
                frame += math.comb(8, k) * windows[..., k].astype(np.int32)
        return ((frame + 2**15) // 2**16,)

    sizes = grid(width, height, (16, 4))
    return WorkloadPlan(
        {
            "frame": _pixels(height, width, 4),
            "partly": blank(height, width, 4, dtype=np.uint16),
            "blurred": blank(height, width, 4, dtype=np.uint8),
        },
        [
            PlannedLaunch("blur_rows", *sizes, ("frame", "partly", width, height), uploads=("frame",)),
            PlannedLaunch(
                "blur_columns", *sizes, ("partly", "blurred", width, height), downloads=("blurred",)
            ),
        ]
        * _FRAMES,
        ("blurred",),
        reference,
    )


@workload("edges", (12, 120, 400, 1600, 4000), HostWork(30e-9, 60e-6))
def edges(width: int) -> WorkloadPlan:
    height = width * 3 // 4

    def reference(rgb: Array) -> tuple[Array]:
        grey = (rgb @ np.array([77, 150, 29], np.uint16) // 256).astype(np.uint8)
        nines = sliding_window_view(grey, (3, 3)).reshape(height - 2, width - 2, 9)
        smooth = np.pad(np.sort(nines)[..., 4], 1).astype(np.int16)
        sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.int16)
        windows = sliding_window_view(smooth, (3, 3))
        strength = sum(np.abs(np.einsum("yxij,ij->yx", windows, weights)) for weights in (sobel, sobel.T))
        return (np.pad(np.minimum(strength, 255), 1),)

    sizes = grid(width, height, (32, 4))
    return WorkloadPlan(
        {"rgb": _pixels(height, width, 3)}
        | {name: blank(height, width, dtype=np.uint8) for name in ("grey", "smooth", "strength")},
        [
            PlannedLaunch("edges_grey", (width * height,), None, ("rgb", "grey"), uploads=("rgb",)),
            PlannedLaunch("edges_median", *sizes, ("grey", "smooth", width, height)),
            PlannedLaunch(
                "edges_sobel", *sizes, ("smooth", "strength", width, height), downloads=("strength",)
            ),
        ]
        * _FRAMES,
        ("strength",),
        reference,
    )


@workload("photo", (12, 48, 144, 640, 3000), HostWork(18e-9, 200e-6, starts_process=True))
def photo(n: int) -> WorkloadPlan:
    sharpness, radius, exposure, gamma = 6.0, 2, 8.0, 0.4375

    def reference(raw: Array) -> tuple[Array]:
        windows = sliding_window_view(raw, (2 * radius + 1,) * 2)
        here = windows[:, :, radius, radius]
        sums, total_weights = np.zeros(here.shape), np.zeros(here.shape)
        for y, x in np.ndindex(windows.shape[2:]):
            there = windows[:, :, y, x]
            weights = np.exp(-((y - radius) ** 2 + (x - radius) ** 2) / 4 - sharpness * (there - here) ** 2)
            sums += weights * there
            total_weights += weights
        return ((np.log1p(exposure * np.pad(sums / total_weights, radius)) / np.log1p(exposure)) ** gamma,)

    return WorkloadPlan(
        {"raw": uniform(n, n, low=0), "clean": blank(n, n)},
        [
            PlannedLaunch("photo_denoise", *grid(n, n, (16, 16)), ("raw", "clean", sharpness, radius, n)),
            PlannedLaunch("photo_tone", (n * n,), None, ("clean", exposure, gamma)),
        ],
        ("clean",),
        reference,
    )


@workload("motion", (2, 10, 36, 120, 360), HostWork(1e-9, 1e-3))
def motion(blocks: int) -> WorkloadPlan:
    block, shifts = 8, 4
    side = blocks * block

    def reference(frame: Array, earlier: Array) -> tuple[Array, Array]:
        by_shift = [
            np.abs(frame.astype(int) - earlier[y : y + side, x : x + side])
            .reshape(blocks, block, blocks, block)
            .sum(axis=(1, 3))
            for y, x in np.ndindex(shifts, shifts)
        ]
        errors = np.stack(by_shift, axis=-1)
        return errors, errors.argmin(axis=-1)

    arguments = ("frame", "earlier", "errors", blocks)
    return WorkloadPlan(
        {
            "frame": _pixels(side, side),
            "earlier": _pixels(side + shifts - 1, side + shifts - 1),
            "errors": blank(blocks, blocks, shifts**2, dtype=np.uint32),
            "shifts": blank(blocks, blocks, dtype=np.uint8),
        },
        [
            PlannedLaunch(
                "motion_compare", (shifts**2, blocks, blocks), (shifts**2, 2, 2), arguments, ("frame",)
            ),
            PlannedLaunch("motion_choose", (blocks**2,), None, ("errors", "shifts"), downloads=("shifts",)),
        ]
        * (1 if blocks == 2 else _FRAMES),
        ("errors", "shifts"),
        reference,
    )
