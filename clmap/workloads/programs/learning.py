"""Clustering, search, tracking and inference."""

import math

import numpy as np

from clmap.workloads.host import HostWork
from clmap.workloads.plan import (
    Array,
    LocalMemory,
    PlannedBuffer,
    PlannedLaunch,
    Shape,
    WorkloadPlan,
    blank,
    groups,
    integers,
    line,
    uniform,
)
from clmap.workloads.workload import workload


@workload("kmeans", (128, 1024, 12_800, 128_000, 1_600_000), HostWork(90e-9, 60e-6, starts_process=True))
def kmeans(n: int) -> WorkloadPlan:
    dimensions, chunk_points = 8, 64
    clusters, rounds, chunks = min(24, n // 16), max(3, n.bit_length() // 3), n // chunk_points

    def near_corners(random: np.random.Generator, shape: Shape) -> Array:
        # Clusters lie well apart, so that rounding cannot change a label.
        corner = np.arange(shape[0]) * 7 % clusters
        return (corner[:, None] >> np.arange(dimensions) & 1) + random.uniform(-0.1, 0.1, shape)

    def reference(points: Array, centres: Array) -> tuple[Array, Array]:
        for _ in range(rounds):
            labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
            centres = np.array([points[labels == cluster].mean(axis=0) for cluster in range(clusters)])
        return labels, centres

    totalling = ("points", "labels", "totals", clusters, chunk_points)
    moving = ("totals", "centres", clusters, chunks)
    return WorkloadPlan(
        {
            "points": PlannedBuffer((n, dimensions), fill=near_corners),
            "centres": PlannedBuffer((clusters, dimensions), fill=near_corners),
            "labels": blank(n, dtype=np.int32),
            "totals": blank(chunks, clusters, dimensions + 1),
        },
        [
            PlannedLaunch("kmeans_assign", *line(n, 64), ("points", "centres", "labels", clusters, n)),
            PlannedLaunch("kmeans_total", (dimensions + 1, chunks), None, totalling),
            PlannedLaunch("kmeans_move", (dimensions, clusters), None, moving, downloads=("centres",)),
        ]
        * rounds,
        ("labels", "centres"),
        reference,
    )


@workload("nearest", (200, 5000, 60_000, 900_000, 12_000_000), HostWork(0.0, 300e-6))
def nearest(n: int) -> WorkloadPlan:
    group, queries = 128, [(0.25 * query - 0.625, 0.375) for query in range(3 if n < 1000 else 6)]

    def reference(places: Array) -> tuple[Array, Array]:
        distances = np.linalg.norm(places - queries[-1], axis=1)
        return distances, np.minimum.reduceat(distances, np.arange(0, n, group))

    least = PlannedLaunch(
        "nearest_least",
        *line(n, group),
        ("distances", "least", LocalMemory(4 * group), n),
        downloads=("least",),
    )
    launches = []
    for query in queries:
        launches += [PlannedLaunch("nearest_distance", *line(n), ("places", "distances", *query, n)), least]
    return WorkloadPlan(
        {"places": uniform(n, 2), "distances": blank(n), "least": blank(groups(n, group))},
        launches,
        ("distances", "least"),
        reference,
    )


def _scramble(x: Array) -> Array:
    x = (x ^ (x >> 15)) * np.uint32(0x9E3779B1)
    x = (x ^ (x >> 13)) * np.uint32(0x85EBCA6B)
    return x ^ (x >> 16)


@workload("particles", (40, 1000, 10_000, 100_000, 1_000_000), HostWork(4e-9, 500e-6))
def particles(n: int) -> WorkloadPlan:
    side, frames = min(512, 4 * math.isqrt(n)), 2 if n < 100 else 6

    def reference(image: Array, places: Array) -> tuple[Array]:
        light = np.lib.stride_tricks.sliding_window_view(image, (5, 5)).sum(axis=(2, 3), dtype=np.int64)
        for frame in range(frames):
            noise = _scramble(np.arange(frame * n, (frame + 1) * n, dtype=np.uint32)).astype(np.int64)
            places = np.clip(places + np.stack([noise % 7, (noise >> 8) % 7], axis=1) - 3, 2, side - 3)
            running = np.cumsum(1 + light[places[:, 1] - 2, places[:, 0] - 2] // 32)
            places = places[
                np.searchsorted(running, running[-1] * np.arange(n, dtype=np.int64) // n, "right")
            ]
        return (places,)

    launches = []
    for frame in range(frames):
        now, then = ("survivors", "places") if frame % 2 else ("places", "survivors")
        launches += [
            PlannedLaunch(
                "particles_weigh", *line(n, 128), ("image", now, "weights", frame, side, n), ("image",)
            ),
            PlannedLaunch("particles_accumulate", (1,), (1,), ("weights", "running", n)),
            PlannedLaunch("particles_resample", *line(n, 128), ("running", now, then, n)),
        ]
    return WorkloadPlan(
        {
            "image": integers(side, side, below=256, dtype=np.uint8),
            "places": integers(n, 2, below=side),
            "survivors": blank(n, 2, dtype=np.int32),
            "weights": blank(n, dtype=np.uint32),
            "running": blank(n, dtype=np.uint32),
        },
        launches,
        ("places",),
        reference,
    )


@workload("mlp", (2, 16, 96, 768, 6144), HostWork(1e-9, 30e-6), family="matrix-product")
def mlp(rows: int) -> WorkloadPlan:
    classes, batches = 10, 3
    inputs = hidden = 16 * math.isqrt(rows)

    def reference(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> tuple[Array]:
        odds = np.exp(np.tanh(x @ w1 + b1) @ w2 + b2)
        return (odds / odds.sum(axis=1, keepdims=True),)

    def weights(outputs: int) -> PlannedBuffer:
        return uniform(inputs, outputs, low=-3 / math.sqrt(inputs), high=3 / math.sqrt(inputs))

    return WorkloadPlan(
        {
            "x": uniform(rows, inputs),
            "w1": weights(hidden),
            "b1": uniform(hidden),
            "w2": weights(classes),
            "b2": uniform(classes),
            "hidden": blank(rows, hidden),
            "scores": blank(rows, classes),
        },
        [
            PlannedLaunch(
                "mlp_dense", (hidden, rows), None, ("x", "w1", "b1", "hidden", inputs, hidden), ("x",)
            ),
            PlannedLaunch("mlp_activate", (rows * hidden,), None, ("hidden",)),
            PlannedLaunch(
                "mlp_dense", (classes, rows), None, ("hidden", "w2", "b2", "scores", hidden, classes)
            ),
            PlannedLaunch("mlp_softmax", (rows,), None, ("scores", classes), downloads=("scores",)),
        ]
        * batches,
        ("scores",),
        reference,
    )
