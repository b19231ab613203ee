"""`max_slowdown`, `max_power` and `max_temp` on whole programs, on simulated boards."""

import numpy as np
import pytest

import clmap as cl
from clmap.core.files import shipped
from tests.engine.rig import N

ROUNDS = 16


def round_of(board, adds=1, **settings):
    """The launches of the last of some rounds, each of a light kernel and then of a heavy one."""
    cl.configure(**settings)
    light, heavy = board.buffer(), board.buffer(np.zeros(64 * N, np.int32))
    add, spin = board.kernel("add"), board.kernel("spin")
    for _ in range(2 if "fixed" in settings["policy"] else ROUNDS):
        for _ in range(adds):
            add(board.queue, (N,), None, light, np.int32(1))
        spin(board.queue, (64 * N,), None, heavy, np.int32(200)).wait()
    return cl.decisions()[-adds - 1 :]


def total(launches, figure):
    return sum(launch[figure] for launch in launches)


def watts(launches):
    return total(launches, "energy_j") / total(launches, "time_s")


def test_max_slowdown_is_a_budget_for_the_whole_program(board):
    tops = [f"{host}:{d}" for host in ("big@2000", "little@1400") for d in ("cpu", "gpu-big", "gpu-little")]
    fastest = min((round_of(board, 20, policy=f"fixed:{c}") for c in tops), key=lambda x: total(x, "time_s"))
    free = round_of(board, 20, policy="auto", goal="energy")
    limited = round_of(board, 20, policy="auto", max_slowdown=1.35)
    assert total(limited, "time_s") <= 1.35 * total(fastest, "time_s") < total(free, "time_s")
    assert total(limited, "energy_j") < 0.8 * total(fastest, "energy_j")
    # A budget for each launch would have ruled this out.
    assert any(ours.time_s > 1.35 * best.time_s for ours, best in zip(limited, fastest, strict=True))


# The XU3's chip settles 8.4 degrees a watt above 34.1.
@pytest.mark.parametrize(("cap", "value", "limit_w"), [("max_power", 2.5, 2.5), ("max_temp", 55.1, 2.5)])
def test_a_cap_leaves_the_highest_clock_that_fits(board, cap, value, limit_w):
    steps = {mhz: round_of(board, policy=f"fixed:big@{mhz}:cpu")[1] for mhz in range(600, 2001, 200)}
    highest = max(mhz for mhz, launch in steps.items() if watts([launch]) <= limit_w)
    _, heavy = round_of(board, policy="fixed:big@2000:cpu", **{cap: value})
    assert (heavy.config, heavy.wanted) == (f"big@{highest}:cpu", "big@2000:cpu")
    assert heavy.reason == f"capped by {cap}"


@pytest.mark.parametrize("settings", [{}, {"policy": "svm"}, {"deadline": "9ms", "frame": "add"}])
def test_every_policy_keeps_to_max_power(board, settings):
    assert watts(round_of(board, **{"policy": "auto", **settings})) > 1.5
    assert watts(round_of(board, **{"policy": "auto", **settings}, max_power=1.5)) <= 1.5


def test_a_board_over_the_cap_at_its_lowest_clock_stays_there(board):
    assert round_of(board, policy="fixed:big@2000:cpu", max_power=0.01)[1].config == "big@200:cpu"


def test_any_board_keeps_to_max_temp_by_its_files_cooling_or_says_what_it_assumes(board, tmp_path):
    text = (shipped("platforms") / "rk3399.toml").read_text()
    (cooled := tmp_path / "cooled.toml").write_text(
        text.replace("[host]", "[host]\nc_per_w = 1\nambient_c = 20")
    )
    top = {"policy": "fixed:big@1800:cpu", "max_temp": 45}
    assert round_of(board, platform=str(cooled), **top)[1].config == "big@1800:cpu"
    with pytest.warns(cl.ClmapWarning, match="assumed to settle 8 C a watt above 35 C"):
        assert round_of(board, platform="rk3399", **top)[1].reason == "capped by max_temp"
