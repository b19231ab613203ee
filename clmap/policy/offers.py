"""What a program would cost on each cluster and device, from which the keeper shares the machine out."""

import numpy as np

from clmap.core.offer import OWN_DEVICES, DeviceLoad, Offer
from clmap.policy.estimates.space import Space
from clmap.policy.review import Review


def offers(review: Review, space: Space, *, is_paced: bool) -> list[Offer]:
    """Each is for a plan that the program would follow, if it were given that place."""
    forecast, devices = review.forecast, space.device[review.plans]
    homes = [kernel.home for kernel in review.planner.kernels]
    # Given a device, all kernels go there that may.
    given = {
        tuple(np.where(may_go, device, homes)): name
        for device, name in enumerate(space.devices)
        if (may_go := (devices == device).any(axis=0)).any()
    }
    by_place: dict[tuple[str, str], list[int]] = {}
    # Of the plans that keep to the constraint, the cheapest; and where none does, the fastest.
    for at in np.lexsort((np.where(review.is_met, review.score, forecast.time_s), ~review.is_met)):
        if not space.is_governed[lead := forecast.leads[at]]:
            place = space.configs[lead].cluster, given.get(tuple(devices[at]), OWN_DEVICES)
            by_place.setdefault(place, []).append(at)
    # Beside others, a program with a deadline takes the clocks that it needs.
    return [
        _offer(review, space, place, min(plans, key=forecast.time_s.item) if is_paced else plans[0], plans[0])
        for place, plans in by_place.items()
    ]


def _offer(review: Review, space: Space, place: tuple[str, str], timed: int, priced: int) -> Offer:
    planner, plan, rounds = review.planner, review.plans[timed], review.rounds
    rows, time_s = np.arange(len(plan)), float(review.forecast.time_s[timed] - planner.before_s) / rounds
    own = planner.table.own_s[rows, plan] / planner.table.time_s[rows, plan].sum()
    on_cores = own @ space.on_host[plan] + max(1 - own.sum(), 0.0) / space.cores[review.forecast.leads[timed]]
    # Rounding must not make the parts exceed the whole.
    whole_s, loads = time_s * (1 - 1e-9), []
    for device in np.unique(space.device[plan]):
        there = (space.device[plan] == device) * (1 - space.on_host[plan])
        if (load_s := whole_s * float(own @ there)) > 0:
            loads.append(
                DeviceLoad(space.devices[device], load_s, load_s * rounds / float(planner.launches @ there))
            )
    joules = review.joules(priced)
    return Offer(*place, time_s, whole_s * float(on_cores), tuple(loads), joules and joules / rounds)
