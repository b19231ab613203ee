"""Why `auto` gives a launch its configuration, in the words of the log."""

from collections import defaultdict
from typing import Any

import numpy as np

from clmap.policy.answers import Choice
from clmap.policy.estimates.kernel import KernelEstimate
from clmap.policy.estimates.space import Space
from clmap.policy.evidence import Evidence
from clmap.policy.questions import Readiness
from clmap.policy.scouting import Scout
from clmap.policy.steering import Steering

_WORTH_TELLING = 0.1
"""The share of the kernels' time from which it matters that one cannot move."""


def explained(kernel: KernelEstimate, index: int, space: Space, steering: Steering, scout: Scout) -> Choice:
    route, config, prediction, aims = kernel.route, space.configs[index], kernel.prediction, steering.aims
    running = steering.trial or steering.plan
    planned = space.configs[running.configs.get(kernel, running.lead)] if running else config
    wanted = planned if planned.device != config.device or not prediction else prediction.config
    obstacle = _obstacle(kernel, wanted.device, scout) if wanted.device != config.device else None
    is_timed = kernel.is_timed(config.device)
    basis = _basis(kernel, config.device)
    chooser = "history" if is_timed else prediction.chooser if prediction else "home"

    if aims.deadline_s:
        return Choice(config, "deadline", obstacle or steering.reason, guard=obstacle)
    if steering.trial is not None and steering.plan and steering.plan.configs.get(kernel) != index:
        return Choice(config, "explore", "timing another configuration", prediction)
    if obstacle:
        return Choice(config, chooser, obstacle, prediction, obstacle, wanted)
    if prediction and space.index(prediction.config) == index:
        return Choice(config, prediction.chooser, prediction.reason, prediction)
    if aims.max_slowdown and aims.goal.needs_energy:
        reason = f"the best for {route.goal} that keeps the whole program within max_slowdown"
        return Choice(config, "history" if is_timed else "cost", reason, prediction)
    if prediction and is_timed:
        reason = f"the best for {route.goal}, by {basis}"
        return Choice(config, chooser, reason, prediction, f"{basis} override the model")
    if prediction:
        reason = "copies and switches would cost more than the model's choice saves"
        return Choice(config, chooser, reason, prediction, reason, wanted)

    others = [device for device in route.places if device != route.home]
    obstacles = [_obstacle(kernel, device, scout) for device in others] if config.device == route.home else []
    if lasting := route.problem or (obstacles and all(obstacles) and obstacles[0]):
        return Choice(config, chooser, lasting, guard=lasting)
    reason = f"the best for {route.goal}, by {basis}" if is_timed else "no model, and not yet timed"
    return Choice(config, chooser, reason)


def _basis(kernel: KernelEstimate, device: str) -> str:
    return "measured times" if kernel.is_measured(device) else "estimated times"


def _obstacle(kernel: KernelEstimate, device: str, scout: Scout) -> str | None:
    standing = scout.standing(kernel, device)
    if scout.may_run(kernel, device):
        return None
    if standing.reason:
        return standing.reason
    if (now := scout.rehearsed_now) and now.device == device and kernel.route.key in scout.rehearsed_keys:
        return f"it is being rehearsed on {device}"
    if any(proposal.device == device and kernel in proposal.kernels for proposal in scout.proposals):
        return (
            f"it has yet to be built for {device}"
            if standing.stage is Readiness.UNBUILT
            else f"it has yet to be rehearsed on {device}"
        )
    if kernel.is_timed(device):
        return f"{device} would gain nothing, by {_basis(kernel, device)}"
    return (
        f"too little of the program's time to repay trying {device}"
        if kernel.is_timed(kernel.route.home)
        else None
    )


def held_back(evidence: Evidence, steering: Steering, scout: Scout) -> dict[str, Any]:
    """The `obstacles` and `forgone_s` of an outcome."""
    space, (kernels, launches, _) = evidence.estimates.space, evidence.work()
    times_s = [
        count * kernel.time_s[steering.config(kernel)]
        for kernel, count in zip(kernels, launches, strict=True)
    ]
    obstacles, forgone_s = {}, defaultdict[str, float](float)
    for time_s, kernel, count in sorted(
        zip(times_s, kernels, launches, strict=True), key=lambda item: -item[0]
    ):
        others = [
            device
            for device in kernel.route.places
            if device != kernel.route.home and device in space.devices
        ]
        closed = [device for device in others if scout.standing(kernel, device).stage is Readiness.BARRED]
        if closed and closed == others and time_s > _WORTH_TELLING * sum(times_s):
            obstacles[kernel.route.name] = scout.standing(kernel, closed[0]).reason
        if closed and kernel.is_modelled:
            is_closed = np.isin(space.device, [space.devices.index(device) for device in closed])
            forgone_s[kernel.route.name] += count * (
                kernel.time_s[~is_closed].min() - kernel.time_s[is_closed].min()
            )
    return {"obstacles": [item for item in obstacles.items() if item[1]], "forgone_s": dict(forgone_s)}
