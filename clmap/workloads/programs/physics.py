"""Simulations: stencils with local memory, an unstructured mesh, all-pairs forces, and doubles."""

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
    grid,
    line,
    uniform,
)
from clmap.workloads.workload import workload


def _slopes(field: Array) -> Array:
    """From each cell to its north, south, west and east neighbours; zero across the border."""
    wide = np.pad(field, 1, "edge")
    return np.array([wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]]) - field


@workload("hotspot", (16, 64, 192, 640, 2048), HostWork(70e-9, 15e-6, starts_process=True))
def hotspot(n: int) -> WorkloadPlan:
    spread, cooling, step_pairs = 0.125, 0.03125, n // 16

    def reference(heat: Array, power: Array) -> tuple[Array]:
        for _ in range(2 * step_pairs):
            heat = heat + power + spread * _slopes(heat).sum(axis=0) - cooling * heat
        return (heat,)

    return WorkloadPlan(
        {"heat": uniform(n, n, low=0, high=40), "power": uniform(n, n, low=0), "next": blank(n, n)},
        [
            PlannedLaunch("hotspot_step", (n, n), (8, 8), (now, "power", then, spread, cooling, n))
            for now, then in (("heat", "next"), ("next", "heat"))
        ]
        * step_pairs,
        ("heat",),
        reference,
    )


@workload("srad", (14, 60, 200, 600, 2400), HostWork(12e-9, 80e-6, starts_process=True))
def srad(n: int) -> WorkloadPlan:
    speckle, rate, rounds = 0.0625, 0.125, max(2, math.isqrt(n) // 2)

    def reference(image: Array) -> tuple[Array]:
        image = np.exp(image)
        for _ in range(rounds):
            north, south, west, east = slopes = _slopes(image)
            laplacian = slopes.sum(axis=0) / image
            variation = (((slopes / image) ** 2).sum(axis=0) / 2 - laplacian**2 / 16) / (
                1 + laplacian / 4
            ) ** 2
            here = np.minimum(1, 1 / (1 + (variation - speckle) / (speckle * (1 + speckle))))
            wide = np.pad(here, (0, 1), "edge")
            image = image + rate * (here * (north + west) + wide[1:, :-1] * south + wide[:-1, 1:] * east)
        return (image,)

    one_round = [
        PlannedLaunch(
            "srad_conductance", *grid(n, n, (16, 16)), ("image", "slopes", "conductance", speckle, n)
        ),
        PlannedLaunch("srad_diffuse", *grid(n, n, (16, 16)), ("image", "slopes", "conductance", rate, n)),
    ]
    return WorkloadPlan(
        {"image": uniform(n, n, low=0), "slopes": blank(n, n, 4), "conductance": blank(n, n)},
        [PlannedLaunch("srad_expand", (n * n,), None, ("image",)), *one_round * rounds],
        ("image",),
        reference,
    )


def _pressure(cells: Array) -> Array:
    return 0.4 * (cells[3] - (cells[1] ** 2 + cells[2] ** 2) / (2 * cells[0]))


def _wave_speed(cells: Array) -> Array:
    return np.hypot(cells[1], cells[2]) / cells[0] + np.sqrt(1.4 * _pressure(cells) / cells[0])


def _outflow(cells: Array, others: Array, normal: Array) -> Array:
    """Through one face of every cell."""

    def push(state: Array, speed: Array) -> Array:
        return _pressure(state) * np.array([np.zeros_like(speed), *normal, speed])

    def flux(state: Array) -> Array:
        speed = (state[1:3] * normal).sum(axis=0) / state[0]
        return speed * state + push(state, speed)

    there = cells[:, others]
    damping = np.maximum(_wave_speed(cells), _wave_speed(there)) * np.hypot(*normal)
    open_face = (flux(cells) + flux(there) - damping * (there - cells)) / 2
    return np.where(others < 0, push(cells, np.zeros(len(others))), open_face)


@workload("cfd", (40, 800, 8000, 97_000, 1_500_000), HostWork(25e-9, 25e-6, starts_process=True))
def cfd(n: int) -> WorkloadPlan:
    courant, steps = 0.0625, 2 if n < 100 else n.bit_length() // 2

    def gas(random: np.random.Generator, shape: Shape) -> Array:
        return np.array([[1.0], [0.0], [0.0], [2.5]]) + random.uniform(-0.3, 0.3, shape)

    def mesh(random: np.random.Generator, shape: Shape) -> Array:
        nearby = (np.arange(n) + random.integers(-500, 500, shape)) % n
        return np.where(random.random(shape) < 0.05, -1, nearby)

    def closed_cells(random: np.random.Generator, _shape: Shape) -> Array:
        two_faces = random.uniform(-1, 1, (2, n, 2))
        return np.concatenate([two_faces, -two_faces])

    def reference(cells: Array, neighbours: Array, normals: Array) -> tuple[Array]:
        for _ in range(steps):
            outflow = sum(_outflow(cells, neighbours[face], normals[face].T) for face in range(4))
            cells = cells - courant / _wave_speed(cells) * outflow
        return (cells,)

    return WorkloadPlan(
        {
            "cells": PlannedBuffer((4, n), fill=gas),
            "neighbours": PlannedBuffer((4, n), np.int32, mesh),
            "normals": PlannedBuffer((4, n, 2), fill=closed_cells),
            "outflow": blank(4, n),
            "time_steps": blank(n),
        },
        [
            PlannedLaunch("cfd_time_step", *line(n, 192), ("cells", "time_steps", courant, n)),
            PlannedLaunch("cfd_flux", *line(n, 64), ("cells", "neighbours", "normals", "outflow", n)),
            PlannedLaunch("cfd_advance", *line(n, 192), ("cells", "outflow", "time_steps", n)),
        ]
        * steps,
        ("cells",),
        reference,
    )


@workload("coulomb", (12, 48, 128, 384, 1280), HostWork(40e-9, 50e-6), family="all-pairs")
def coulomb(n: int) -> WorkloadPlan:
    def above_the_plane(random: np.random.Generator, shape: Shape) -> Array:
        return random.uniform((0, 0, 0.05, -1), 1, shape)

    def reference(atoms: Array) -> tuple[Array]:
        ys, xs = np.ogrid[:n, :n]
        potential = np.zeros((n, n))
        for x, y, z, charge in atoms:
            potential += charge / np.sqrt((x - xs / n) ** 2 + (y - ys / n) ** 2 + z**2)
        return (potential,)

    return WorkloadPlan(
        {"atoms": PlannedBuffer((n, 4), fill=above_the_plane), "potential": blank(n, n)},
        [PlannedLaunch("coulomb_potential", *grid(n, n, (16, 8)), ("atoms", "potential", 1 / n, n, n))],
        ("potential",),
        reference,
    )


@workload("nbody", (32, 192, 768, 4096, 24_576), HostWork(2e-9, 20e-6), family="all-pairs")
def nbody(n: int) -> WorkloadPlan:
    softening, dt, steps, group = 0.0625, 0.0625, 2, min(64, n // 2)

    def cloud(random: np.random.Generator, shape: Shape) -> Array:
        return random.uniform((-1, -1, -1, 0), (1, 1, 1, 8 / n), shape)

    def pull(bodies: Array, here: Array) -> Array:
        gaps = bodies[:, :3] - here
        return (bodies[:, 3] * ((gaps**2).sum(axis=1) + softening) ** -1.5) @ gaps

    def reference(bodies: Array) -> tuple[Array, Array]:
        velocities = np.zeros((n, 4))
        for _ in range(steps):
            velocities[:, :3] += dt * np.array([pull(bodies, here) for here in bodies[:, :3]])
            bodies = bodies + dt * velocities
        return bodies, velocities

    arguments = ("bodies", "velocities", LocalMemory(16 * group), softening, dt, n)
    return WorkloadPlan(
        {"bodies": PlannedBuffer((n, 4), fill=cloud), "velocities": blank(n, 4)},
        [
            PlannedLaunch("nbody_accelerate", (n,), (group,), arguments),
            PlannedLaunch("nbody_move", (n,), None, ("bodies", "velocities", dt)),
        ]
        * steps,
        ("bodies", "velocities"),
        reference,
    )


@workload("pendulum", (20, 200, 1500, 8000, 30_000), HostWork(0.0, 100e-6), tolerance=1e-10)
def pendulum(steps: int) -> WorkloadPlan:
    count = 32

    def reference(angles: Array, speeds: Array) -> tuple[Array, Array]:
        for _ in range(steps):
            speeds = speeds + 0.001 * (0.25 - 0.5 * speeds - 9 * np.sin(angles))
            angles = angles + 0.001 * speeds
        return angles, speeds

    return WorkloadPlan(
        {name: uniform(count, dtype=np.float64) for name in ("angles", "speeds")},
        [PlannedLaunch("pendulum_swing", (count,), (8,), ("angles", "speeds", steps))],
        ("angles", "speeds"),
        reference,
    )
