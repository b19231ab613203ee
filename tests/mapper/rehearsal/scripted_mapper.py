"""The real mapper, with a script in place of `auto`'s judgement. It starts as `mapper/start.py` does.

SCRIPT has, as JSON, the `kernels` to rehearse from the first launch on, their `launches` and the `limit_s`.
With no launches, the first is sliced. With `moves`, they run on the other device meanwhile. What the policy
then hears is added to the file REPORT.
"""

import json
import os
import runpy
import sys
import types
from pathlib import Path

PACKAGE = Path(__file__).parents[3] / "clmap"
sys.path += json.loads(sys.argv[-1])
sys.modules["clmap"] = types.ModuleType("clmap")
sys.modules["clmap"].__path__ = [str(PACKAGE)]

from clmap.mapper.execution import devices  # noqa: E402
from clmap.mapper.server import run  # noqa: E402
from clmap.policy import events  # noqa: E402
from clmap.policy.answers import Choice, MakeReady, Rehearsal, Slice  # noqa: E402
from clmap.policy.auto import Auto  # noqa: E402

SCRIPT = json.loads(os.environ["SCRIPT"])
asked = []


class Named(frozenset):
    """The routes of these kernels, which need not have been launched yet."""

    def __contains__(self, route):
        return route is not None and route.name in SCRIPT["kernels"]


def report(**fields):
    with open(os.environ["REPORT"], "a") as stream:
        stream.write(json.dumps(fields) + "\n")


def choose(_, route, situation):
    (device, standing), rehearsal = *situation.others.items(), None
    may_move = standing.is_proven and standing.stage.name not in ("BARRED", "HINDERED")
    report(may_move=may_move, stage=standing.stage.name, stored=standing.rehearsed, lent=standing.lend_bytes)
    if SCRIPT["moves"] and standing.stage.name != "READY":
        return MakeReady(device)
    asked.append(route)
    if len(asked) == 1 and not SCRIPT["launches"]:
        return Slice(device)
    if len(asked) == 1 and SCRIPT["kernels"]:
        rehearsal = Rehearsal(device, Named(), SCRIPT["launches"], SCRIPT["limit_s"])
    config = situation.kept[device if SCRIPT["moves"] else route.home]
    return Choice(config, "home", "scripted", repeats=0, rehearsal=rehearsal)


def observe(_, event):
    if isinstance(event, events.Rehearsed):
        report(times_s={route.name: own for route, own in event.times_s.items()}, is_rough=event.is_rough)
    elif isinstance(event, events.Sliced):
        report(sliced_s=event.time_s)
    return []


Auto.choose, Auto.observe, devices._SLICE_LIMIT_S = choose, observe, SCRIPT["limit_s"]

run.AUTO_PATIENCE_S = 300.0
sys.argv[0] = str(PACKAGE / "mapper" / "start.py")
runpy.run_path(sys.argv[0], run_name="__main__")
