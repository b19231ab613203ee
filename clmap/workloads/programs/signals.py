"""Fourier sums and sound."""

import math

import numpy as np

from clmap.workloads.host import HostWork
from clmap.workloads.plan import Array, PlannedLaunch, WorkloadPlan, blank, line, uniform
from clmap.workloads.workload import workload


@workload("mri-q", (48, 512, 4096, 32_768, 262_144), HostWork(15e-9, 60e-6, starts_process=True))
def mri_q(n: int) -> WorkloadPlan:
    samples = 2 * math.isqrt(n)

    def reference(phi: Array, waves: Array, voxels: Array) -> tuple[Array, Array]:
        q = np.zeros(n, complex)
        for strength, wave in zip((phi**2).sum(axis=1), waves, strict=True):
            q += strength * np.exp(2j * np.pi * (wave @ voxels))
        return q.real, q.imag

    return WorkloadPlan(
        {
            "phi": uniform(samples, 2),
            "waves": uniform(samples, 3),
            "voxels": uniform(3, n),
            "strengths": blank(samples),
            "real": blank(n),
            "imaginary": blank(n),
        },
        [
            PlannedLaunch("mriq_strength", (samples,), None, ("phi", "strengths")),
            PlannedLaunch(
                "mriq_sum", *line(n, 128), ("waves", "strengths", "voxels", "real", "imaginary", samples, n)
            ),
        ],
        ("real", "imaginary"),
        reference,
    )


@workload("fft", (2**6, 2**11, 2**15, 2**19, 2**23), HostWork(1e-9, 20e-6))
def fft(n: int) -> WorkloadPlan:
    launches = [PlannedLaunch("fft_window", (n,), None, ("signal", "front", n))]
    now, then = "front", "back"
    for stage in range(n.bit_length() - 1):
        launches.append(
            PlannedLaunch("fft_stage", (n // 2,), (min(128, n // 2),), (now, then, 2**stage, n // 2))
        )
        now, then = then, now
    launches.append(PlannedLaunch("fft_power", (n,), None, (now, "power")))
    return WorkloadPlan(
        {"signal": uniform(n), "front": blank(n, 2), "back": blank(n, 2), "power": blank(n)},
        launches,
        ("power",),
        lambda signal: (np.abs(np.fft.fft(signal * np.hanning(n + 1)[:-1])) ** 2,),
    )


@workload("audio", (32, 256, 2048, 24_000, 480_000), HostWork(10e-9, 150e-6))
def audio(length: int) -> WorkloadPlan:
    channels, taps, blocks = (2, 8, 2) if length < 100 else (6, 48, 8)

    def reference(samples: Array, weights: Array) -> tuple[Array]:
        pole = np.roots([1, -1.25, 0.625])[0]
        ringing = (pole ** np.arange(1, 200)).imag / pole.imag
        return (np.array([np.convolve(np.correlate(row, weights), ringing)[:length] for row in samples]),)

    arguments = ("samples", "weights", "filtered", taps, length)
    return WorkloadPlan(
        {
            "samples": uniform(channels, length + taps - 1),
            "weights": uniform(taps),
            "filtered": blank(channels, length),
        },
        [
            PlannedLaunch("audio_fir", (length, channels), (32, 1), arguments, uploads=("samples",)),
            PlannedLaunch("audio_resonate", (channels,), (1,), ("filtered", length), downloads=("filtered",)),
        ]
        * blocks,
        ("filtered",),
        reference,
    )
