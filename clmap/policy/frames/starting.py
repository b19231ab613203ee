"""A controller for some frames, from what the model, the power model and earlier runs know of them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from clmap.core.config import Configuration
from clmap.hardware.protocol import Platform
from clmap.policy.frames import priors
from clmap.policy.frames.belief import Array
from clmap.policy.frames.controller import Controller
from clmap.policy.frames.latency import Latencies
from clmap.policy.frames.power import Power
from clmap.policy.policies import Predict
from clmap.policy.route import Route
from clmap.policy.switching import Switcher

_MAX_WEIGHT = 8
"""Frames that an earlier run's figure counts as, so that this run's soon outweigh it."""


def new_controller(
    deadline_s: float,
    launches: Mapping[Route, int],
    platform: Platform,
    switcher: Switcher,
    predict: Predict | None,
) -> Controller:
    """`launches` are those of one frame."""
    first = next(iter(launches))
    configs = [
        c for c in map(switcher.reachable, platform.topology.configurations()) if c.device in first.places
    ]
    space = priors.Space(platform.topology, list(dict.fromkeys([switcher.fastest(first.home), *configs])))
    latencies = Latencies(priors.log_times(space, _predicted_s(space, launches, predict)))
    return Controller(
        deadline_s, space, latencies, Power(space, _modelled_w(space, platform)), space.configs[0]
    )


def _predicted_s(space: priors.Space, launches: Mapping[Route, int], predict: Predict | None) -> Array | None:
    times_s = np.zeros(len(space.configs))
    for route, count in launches.items():
        if predict is None or (prediction := predict(route, frozenset(route.places))) is None:
            return None
        for index, config in enumerate(space.configs):
            at_home = Configuration(config.cluster, config.mhz, route.home)
            if (found := prediction.estimate(at_home if config.device in route.barred else config)) is None:
                return None
            times_s[index] += count * found.time_s
    return times_s


def _modelled_w(space: priors.Space, platform: Platform) -> tuple[Array, Array] | None:
    figures = [platform.modelled_watts(config) for config in space.configs]
    if None in figures:
        return None
    busy_w, idle_w = np.array(figures).T
    return busy_w - idle_w, idle_w


def learned(controller: Controller) -> dict[str, list[float]]:
    """For each configuration that has run: its frames, their seconds, and watts above idle and at idle."""
    power = controller.power
    return {
        str(config): [
            float(controller.runs[index]),
            math.exp(controller.latencies.belief.mean[index]),
            *(() if power.belief is None else (float(power.above_w[index]), float(power.idle_w[index]))),
        ]
        for index, config in enumerate(controller.space.configs)
        if controller.runs[index]
    }


def recall(controller: Controller, stored: Any) -> None:
    """From `learned`. What cannot be read is left out."""
    for index, config in enumerate(controller.space.configs):
        with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
            frames, time_s, *watts = figures = [float(figure) for figure in stored[str(config)]]
            if frames >= 1 and time_s > 0 and all(abs(figure) < 1e12 for figure in figures):
                weight = min(frames, _MAX_WEIGHT)
                controller.runs[index] = weight
                controller.latencies.recall(index, time_s, weight)
                if len(watts) == 2 and watts[1] > 0 and sum(watts) > 0:
                    controller.power.recall(index, watts[0], watts[1], weight)
    controller.latencies.doubt_level()
