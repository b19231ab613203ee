"""What a program would cost on each cluster and device, from which the keeper shares the machine out."""

import numpy as np

from clmap.core.offer import Offer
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
        on_cores, elsewhere = own @ space.on_host[plan], own @ (1 - space.on_host[plan])
        on_cores += max(1 - own.sum(), 0.0) / space.cores[lead]
        joules = review.joules(at)
        # Rounding must not make the parts exceed the whole.
        cluster_s, device_s = (float(time_s * share * (1 - 1e-9)) for share in (on_cores, elsewhere))
        found[config.cluster, config.device] = Offer(
            config.cluster, config.device, float(time_s), cluster_s, device_s, joules and joules / rounds
        )
    return list(found.values())
