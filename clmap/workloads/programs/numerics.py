"""Arithmetic with little memory traffic: transcendental, divergent, double-precision and integer-only."""

import math
import zlib

import numpy as np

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


def _normal_cdf(values: Array) -> Array:
    """Without SciPy, so that a board that lacks it can still be measured."""
    return np.fromiter(map(math.erfc, values / -math.sqrt(2)), float, len(values)) / 2


@workload("options", (128, 4096, 65_536, 1_000_000, 8_000_000), HostWork(1.5e-9, 30e-6))
def options(n: int) -> WorkloadPlan:
    rate, volatility = 0.03125, 0.375

    def reference(spots: Array, strikes: Array, years: Array) -> tuple[Array, Array]:
        spread = volatility * np.sqrt(years)
        upper = (np.log(spots / strikes) + (rate + volatility**2 / 2) * years) / spread
        discounted = strikes * np.exp(-rate * years)
        calls = spots * _normal_cdf(upper) - discounted * _normal_cdf(upper - spread)
        return calls, calls - spots + discounted

    return WorkloadPlan(
        {
            "spots": uniform(n, low=10, high=50),
            "strikes": uniform(n, low=10, high=50),
            "years": uniform(n, low=0.25, high=5),
            "calls": blank(n),
            "puts": blank(n),
        },
        [
            PlannedLaunch(
                "options_price", (n,), None, ("spots", "strikes", "years", "calls", "puts", rate, volatility)
            )
        ],
        ("calls", "puts"),
        reference,
    )


@workload("montecarlo", (64, 512, 4096, 49_152, 1_048_576), HostWork(1e-9, 40e-6))
def montecarlo(n: int) -> WorkloadPlan:
    volatility, steps = 0.03125, max(8, math.isqrt(n) // 4)

    def reference(state: Array) -> tuple[Array]:
        log_price, total = np.zeros(n), np.zeros(n)
        for _ in range(steps):
            draws = []
            for _ in range(2):
                state = state * np.uint32(1664525) + np.uint32(1013904223)
                draws.append(((state >> 9) + 0.5) / 2**23)
            log_price += volatility * np.sqrt(-2 * np.log(draws[0])) * np.cos(2 * np.pi * draws[1])
            total += np.exp(log_price)
        return (total / steps,)

    return WorkloadPlan(
        {"seeds": integers(n, below=2**32, dtype=np.uint32), "means": blank(n)},
        [PlannedLaunch("montecarlo_walk", (n,), (64,), ("seeds", "means", volatility, steps))],
        ("means",),
        reference,
    )


@workload("mandelbrot", (16, 64, 256, 1024, 4096), HostWork(0.0, 2e-3))
def mandelbrot(n: int) -> WorkloadPlan:
    limit = 6 * math.isqrt(n)

    def reference() -> tuple[Array]:
        # In floats, and in the kernel's order: any other rounding changes some points' turn.
        cy, cx = (np.mgrid[:n, :n].reshape(2, -1) * 3 / n - [[1.5], [2.125]]).astype(np.float32)
        turns, inside = np.zeros(n * n, np.int32), np.arange(n * n)
        x = y = np.zeros(n * n, np.float32)
        for _ in range(limit):
            turns[inside] += 1
            x, y = x * x - y * y + cx[inside], 2 * x * y + cy[inside]
            stay = x * x + y * y < 4
            x, y, inside = x[stay], y[stay], inside[stay]
        return (turns,)

    return WorkloadPlan(
        {"turns": blank(n, n, dtype=np.int32)},
        [PlannedLaunch("mandelbrot_escape", *grid(n, n, (8, 8)), ("turns", 3 / n, limit, n))],
        ("turns",),
        reference,
    )


@workload("polynomial", (128, 4096, 49_152, 786_432, 8_388_608), HostWork(0.0, 15e-6))
def polynomial(n: int) -> WorkloadPlan:
    count = 2 * n.bit_length() if n < 10_000 else 96

    def reference(xs: Array, terms: Array) -> tuple[Array, Array]:
        ys = np.polynomial.chebyshev.chebval(xs, terms)
        return ys, ys

    return WorkloadPlan(
        {"xs": uniform(n, low=-0.9, high=0.9), "terms": uniform(count), "ys": blank(n), "quads": blank(n)},
        [
            PlannedLaunch("polynomial_scalar", (n,), None, ("xs", "terms", "ys", count)),
            PlannedLaunch("polynomial_vector", (n // 4,), None, ("xs", "terms", "quads", count)),
        ],
        ("ys", "quads"),
        reference,
    )


@workload("quadrature", (64, 1024, 8192, 65_536, 524_288), HostWork(1e-9, 25e-6), tolerance=1e-12)
def quadrature(n: int) -> WorkloadPlan:
    strips = 2 * math.isqrt(n)
    return WorkloadPlan(
        {"curvatures": uniform(n, low=0, high=9, dtype=np.float64), "areas": blank(n, dtype=np.float64)},
        [PlannedLaunch("quadrature_midpoint", (n,), (64,), ("curvatures", "areas", strips))],
        ("areas",),
        lambda c: (sum(1 / (1 + c * ((strip + 0.5) / strips) ** 2) for strip in range(strips)) / strips,),
    )


@workload("cipher", (64, 2048, 32_768, 524_288, 8_388_608), HostWork(6e-9, 45e-6, starts_process=True))
def cipher(n: int) -> WorkloadPlan:
    rounds, packet_bytes = 32, 256
    packets = 8 * n // packet_bytes

    def reference(blocks: Array, key: Array) -> tuple[Array, list[int]]:
        def mixed(half: Array, total: int, pick: int) -> Array:
            return (((half << 4) ^ (half >> 5)) + half) ^ np.uint32((total + int(key[pick & 3])) % 2**32)

        for turn in range(rounds):
            before, after = turn * 0x9E3779B9, (turn + 1) * 0x9E3779B9
            blocks[:, 0] += mixed(blocks[:, 1], before, before)
            blocks[:, 1] += mixed(blocks[:, 0], after, after >> 11)
        return blocks, [zlib.crc32(packet.tobytes()) for packet in blocks.reshape(packets, -1)]

    return WorkloadPlan(
        {
            "blocks": integers(n, 2, below=2**32, dtype=np.uint32),
            "key": integers(4, below=2**32, dtype=np.uint32),
            "table": blank(256, dtype=np.uint32),
            "checksums": blank(packets, dtype=np.uint32),
        },
        [
            PlannedLaunch("cipher_encrypt", (n,), (64,), ("blocks", "key", rounds)),
            PlannedLaunch("cipher_crc_table", (256,), None, ("table",)),
            PlannedLaunch(
                "cipher_checksum", (packets,), None, ("blocks", "table", "checksums", packet_bytes)
            ),
        ],
        ("blocks", "checksums"),
        reference,
    )


@workload("primes", (128, 2048, 32_768, 393_216, 4_194_304), HostWork(0.5e-9, 20e-6))
def primes(n: int) -> WorkloadPlan:
    below = 4 * n

    def reference(numbers: Array) -> tuple[Array, list[int]]:
        sieve = np.arange(below)
        for divisor in range(math.isqrt(below), 1, -1):
            sieve[divisor * divisor :: divisor] = divisor
        return sieve[numbers], [(sieve[numbers] == numbers).sum()]

    return WorkloadPlan(
        {
            "numbers": PlannedBuffer((n,), np.uint32, lambda random, shape: random.integers(2, below, shape)),
            "factors": blank(n, dtype=np.uint32),
            "count": blank(1, dtype=np.uint32),
        },
        [
            PlannedLaunch("primes_factor", (n,), (128,), ("numbers", "factors")),
            PlannedLaunch("primes_count", (n,), (128,), ("numbers", "factors", "count")),
        ],
        ("factors", "count"),
        reference,
    )
