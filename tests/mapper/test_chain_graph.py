"""The graph of chains, against a plain search over random programs."""

import random

import pytest

from clmap.analysis.summary import InexactFlow
from clmap.mapper.program.chain_graph import ChainGraph


def random_kernel(rng):
    def flow():
        discontinuity = rng.choices(["", "floor", "signbit"], [30, 2, 1])[0]
        floats = "f" if rng.random() < 0.97 else "d"
        return InexactFlow(floats, (), tuple(rng.sample(range(3), rng.randrange(2))), discontinuity, True)

    return [flow() for _ in range(3)]


def searched(flows, meetings):
    """For each argument, the discontinuities that its buffers lead to. Arguments are numbered from 1."""
    groups = {number: {number} for number in flows}
    for first, second in meetings:
        joined = groups[first] | groups[second]
        groups |= dict.fromkeys(joined, joined)
    ends = {}
    for number, group in groups.items():
        ends[number] = {flows[other].discontinuity for other in group} - {""}
        ends[number] |= {"a cast of bits"} if len({flows[other].floats for other in group}) > 1 else set()
    for _ in flows:
        for number, flow in flows.items():
            for source in flow.sources:
                for other in groups[(number - 1) // 3 * 3 + 1 + source]:
                    ends[other] |= ends[number]
    return ends


@pytest.mark.parametrize("seed", range(40))
def test_each_chain_knows_an_end_that_it_leads_to_whatever_the_order_of_events(seed):
    rng, graph, flows, meetings = random.Random(seed), ChainGraph(), {}, []
    for _ in range(12):
        kernel, chains = random_kernel(rng), [graph.new() for _ in range(3)]
        graph.add_kernel("k", kernel, chains)
        flows |= dict(zip(chains, kernel, strict=True))
        for _ in range(rng.randrange(4)):
            meetings.append(rng.sample(sorted(flows), 2))
            graph.merge(*meetings[-1])
        for number, ends in searched(flows, meetings).items():
            end = graph.end_of(number)
            assert end.discontinuity in (ends - {"floor"} or ends) if ends else end is None
