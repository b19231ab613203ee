import json
import math
import multiprocessing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.core.config import Configuration
from clmap.core.errors import ClmapWarning
from clmap.policy.estimates.timings import Timings
from clmap.policy.history import History
from clmap.policy.memory import ProgramRecord, StoredSample

A, B = Configuration("all", None, "a"), Configuration("big", 800, "b")


def opened(path, inherited=None):
    return History(path, ({} if inherited is None else inherited).update)


def times_s(timings):
    return {config: pytest.approx(math.exp(t.log_s), rel=0.1) for config, t in timings.by_config.items()}


def filled(*seconds, config=A, timings=None):
    timings = timings or Timings()
    for time_s in seconds:
        timings.add(config, time_s)
    return timings


def test_spikes_and_compiling_are_ignored():
    (timings := Timings()).add(A, 900.0, is_rough=True)
    assert times_s(filled(1.0, 50.0, 1.1, 0.9, 70.0, timings=timings)) == {A: 1.0}


def test_a_lasting_change_of_work_moves_all_of_a_kernel_s_times():
    timings = filled(1, 1, 1, 1, 5, timings=filled(2, 2, config=B))
    assert times_s(timings) == {A: 1, B: 2}
    assert times_s(filled(5, timings=timings)) == {A: 5, B: 10}


def test_an_odd_first_time_moves_no_other():
    assert times_s(filled(9, 1, 1, timings=filled(2, 2, 2, config=B))) == {A: 1, B: 2}


def test_all_that_is_remembered_comes_back(tmp_path):
    history = opened(tmp_path / "h.json")
    filled(0.5, timings=history.kernel("k").timings)
    program = ProgramRecord(
        3,
        2.5,
        -0.25,
        1e-4,
        0.5,
        0.2,
        True,
        True,
        0.07,
        {"k": B},
        {"k": 0.3},
        "b",
        ["k"],
        0.4,
        2,
        True,
        1e-9,
        {"b": 0.08},
    )
    span = StoredSample([("k", A, 3, 96), ("l", B, 0, 8)], 0.5, 2, 0.01, 0.125)
    history.programs["p"], history.measured["p"] = program, [span, span._replace(period_s=1, energy_j=3)]
    history.save()
    later = opened(tmp_path / "h.json")
    assert (later.program("p"), later.samples("p")) == (program, history.measured["p"])
    assert times_s(later.kernel("k").timings) == {A: 0.5}


def test_two_runs_keep_each_other_s_timings(tmp_path):
    first, second = opened(tmp_path / "h.json"), opened(tmp_path / "h.json")
    filled(1.0, timings=first.kernel("k").timings)
    filled(2.0, config=B, timings=second.kernel("k").timings)
    first.save()
    second.save()
    assert times_s(opened(tmp_path / "h.json").kernel("k").timings) == {A: 1.0, B: 2.0}


def save_one(path, key):
    history = opened(path)
    filled(1.0, timings=history.kernel(key).timings)
    history.save()


def save_some(path, worker):
    for number in range(5):
        save_one(path, f"{worker}-{number}")


def test_concurrent_processes_lose_nothing(tmp_path):
    path, fork = tmp_path / "h.json", multiprocessing.get_context("fork")
    workers = [fork.Process(target=save_some, args=(path, worker)) for worker in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(json.loads(path.read_text())["routes"]) == 15


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_file_is_migrated_with_its_timings(tmp_path, version):
    timings = {
        "big@800:b": {"warm": [0.25, 9.0, 0.24], "cold": [3.0], "outdated": False},
        "all:a": {"warm": [], "cold": [3.0, 2.0], "outdated": False},
    }
    data = {
        "format": "clmap-history",
        "version": version,
        "routes": {"k": {"launches": 7, "timings": timings}},
    }
    if version == 2:
        data |= {"verified": {"pair": False}, "frames": {"f": {"big@800:b": [12, 0.02, 1.5, 2.5]}}}
    (path := tmp_path / "h.json").write_text(json.dumps(data))
    opened(path, inherited := {}).kernel("k")
    assert inherited == data.get("verified", {})
    # What this run has not used is migrated too.
    save_one(path, "another")
    record = opened(path).kernel("k")
    assert (record.launches, times_s(record.timings)) == (7, {B: 0.25, A: 2.0})
    assert [timing.is_rough for timing in record.timings.by_config.values()] == [False, True]
    # The frame's time, the board's watts during it, and those at idle.
    frames = [(x.launches[0][1], x.energy_j or x.time_s) for x in opened(path).samples("f")]
    assert frames == ([(B, 0.02), (B, 4.0), (B, 2.5)] if version == 2 else [])


def test_a_damaged_file_is_replaced_and_a_newer_one_is_not(tmp_path):
    path = tmp_path / "h.json"
    path.write_text('{"format": "clmap-hist')
    with pytest.warns(ClmapWarning, match="damaged"):
        save_one(path, "k")
    assert times_s(opened(path).kernel("k").timings) == {A: 1.0}
    newer = '{"format": "clmap-history", "version": 99}'
    path.write_text(newer)
    with pytest.warns(ClmapWarning, match="newer"):
        save_one(path, "k")
    assert path.read_text() == newer


numbers = st.floats() | st.integers() | st.floats(0.001, 10)
values = st.recursive(
    st.none() | numbers | st.sampled_from(["all:a", "x"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.fixed_dictionaries({"warm": inner, "cold": inner, "outdated": inner})
        | st.dictionaries(st.sampled_from(["all:a", "x"]), inner | st.lists(numbers, min_size=2, max_size=4))
    ),
)
entries = st.fixed_dictionaries(
    dict.fromkeys(["timings", "noise", "launches", "prepare_s"], values | numbers)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from([1, 3]), entries, values)
def test_any_stored_entry_reads_as_usable_figures(tmp_path_factory, version, route, other):
    path = tmp_path_factory.getbasetemp() / "any.json"
    tables = {"routes": {"k": route}, **{name: {"k": other} for name in ("programs", "samples", "frames")}}
    path.write_text(json.dumps({"format": "clmap-history", "version": version, **tables}))
    history = opened(path)
    assert history.kernel("k").launches >= 0 and history.program("k").runs == 0
    assert all(
        math.isfinite(t.log_s) and t.variance > 0 for t in history.kernel("k").timings.by_config.values()
    )
    assert all(x.time_s > 0 and all(0 <= figure < math.inf for figure in x[1:]) for x in history.samples("k"))


def test_flags_that_numpy_has_worked_out_are_saved(tmp_path):
    history = History(tmp_path / "history.json", lambda verified: None)
    history.kernel("k").timings.add(Configuration("all", None, "cpu"), 1e-3)
    program = history.program("p")
    program.runs, program.jitter = 1, 0.1
    program.runs_ahead = program.is_settled = program.is_failing = np.float64(1) > 0
    history.save()
    stored = History(tmp_path / "history.json", lambda verified: None).program("p")
    assert stored.runs_ahead and stored.is_settled and stored.is_failing
