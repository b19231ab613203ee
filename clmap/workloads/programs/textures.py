"""Programs that keep their pictures in OpenCL images, and not in buffers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clmap.workloads.host import HostWork
from clmap.workloads.plan import Array, PlannedLaunch, WorkloadPlan, blank, grid, image, integers, uniform
from clmap.workloads.workload import workload

_FRAMES = 3


@workload("sharpen", (12, 80, 320, 960, 2560), HostWork(1e-9, 50e-6))
def sharpen(width: int) -> WorkloadPlan:
    height, amount = width * 9 // 16, 0.75

    def reference(frame: Array) -> tuple[Array]:
        y, x = np.ogrid[:height, :width]
        shade = 1 - (x / width - 0.5) ** 2 - (y / height - 0.5) ** 2
        wide = np.pad(frame, ((1, 1), (1, 1), (0, 0)), "edge")
        around = wide[1:-1, :-2] + wide[1:-1, 2:] + wide[:-2, 1:-1] + wide[2:, 1:-1]
        return ((frame + amount * (frame - around / 4)) * shade[..., None],)

    sizes = grid(width, height, (16, 8))
    mask = PlannedLaunch("sharpen_mask", *sizes, ("frame", "shade", "sharp", amount), ("frame",), ("sharp",))
    return WorkloadPlan(
        {"frame": image(uniform(height, width, 4, low=0))}
        | {name: image(blank(height, width, 4)) for name in ("shade", "sharp")},
        [PlannedLaunch("sharpen_vignette", *sizes, ("shade",))] + [mask] * _FRAMES,
        ("sharp",),
        reference,
    )


@workload("rotate", (12, 96, 384, 1024, 4000), HostWork(0.0, 300e-6))
def rotate(n: int) -> WorkloadPlan:
    cosine, sine = 128, 222

    def reference(picture: Array) -> tuple[Array]:
        down, across = np.ogrid[-(n // 2) : n - n // 2, -(n // 2) : n - n // 2]
        x, y = (cosine * across + sine * down) >> 8, (cosine * down - sine * across) >> 8
        return (picture[np.clip(y + n // 2, 0, n - 1), np.clip(x + n // 2, 0, n - 1)],)

    return WorkloadPlan(
        {
            "picture": image(integers(n, n, 4, below=256, dtype=np.uint8)),
            "turned": image(blank(n, n, 4, dtype=np.uint8)),
        },
        [PlannedLaunch("rotate_picture", *grid(n, n, (8, 8)), ("picture", "turned", cosine, sine, n))],
        ("turned",),
        reference,
    )


@workload("pyramid", (16, 64, 256, 800, 4096), HostWork(12e-9, 25e-6))
def pyramid(n: int) -> WorkloadPlan:
    sides = [n >> level for level in range(4)]

    def reference(level: Array) -> tuple[Array]:
        for _ in sides[1:]:
            wide = np.pad(level, ((1, 1), (1, 1), (0, 0)), "edge")
            level = sliding_window_view(wide, (4, 4), axis=(0, 1))[::2, ::2].sum(axis=(3, 4)) >> 4
        return (level.sum(axis=1),)

    halvings = [
        PlannedLaunch("pyramid_halve", (side, side), None, (f"level{at}", f"level{at + 1}"))
        for at, side in enumerate(sides[1:])
    ]
    return WorkloadPlan(
        {"level0": image(integers(n, n, 4, below=256, dtype=np.uint8))}
        | {f"level{at}": image(blank(side, side, 4, dtype=np.uint8)) for at, side in enumerate(sides) if at}
        | {"sums": blank(sides[-1], 4, dtype=np.uint32)},
        [*halvings, PlannedLaunch("pyramid_rows", (sides[-1],), None, ("level3", "sums"))],
        ("sums",),
        reference,
    )
