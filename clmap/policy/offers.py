"""What a program would cost on each cluster and device, from which the keeper shares the machine out."""

import numpy as np

from clmap.core.offer import DeviceLoad, Offer
from clmap.policy.estimates.space import Space
from clmap.policy.review import Review


def offers(review: Review, space: Space) -> list[Offer]:
    forecast, table, rounds = review.forecast, review.planner.table, review.rounds
    rows, found = np.arange(review.plans.shape[1]), {}
    # Of the plans that keep to the constraint, the cheapest; and where none does, the fastest.
    for at in np.lexsort((np.where(review.is_met, review.score, forecast.time_s), ~review.is_met)):
        plan, lead = review.plans[at], forecast.leads[at]
        config = space.configs[lead]
        if space.is_governed[lead] or (config.cluster, config.device) in found:
            continue
        time_s, parts_s = (
            (forecast.time_s[at] - review.planner.before_s) / rounds,
            table.time_s[rows, plan].sum(),
        )
        own = table.own_s[rows, plan] / parts_s
        on_cores = own @ space.on_host[plan] + max(1 - own.sum(), 0.0) / space.cores[lead]
        joules = review.joules(at)
        # Rounding must not make the parts exceed the whole.
        whole_s, loads = float(time_s * (1 - 1e-9)), []
        for device in np.unique(space.device[plan]):
            there = (space.device[plan] == device) * (1 - space.on_host[plan])
            if (load_s := whole_s * float(own @ there)) > 0:
                launch_s = load_s * rounds / float(review.planner.launches @ there)
                loads.append(DeviceLoad(space.devices[device], load_s, launch_s))
        cluster_s = whole_s * float(on_cores)
        found[config.cluster, config.device] = Offer(
            config.cluster, config.device, float(time_s), cluster_s, tuple(loads), joules and joules / rounds
        )
    return list(found.values())
