import json
import multiprocessing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.core.config import Configuration
from clmap.core.errors import ClmapWarning
from clmap.policy.auto.history import History, Record

A, B = Configuration("all", None, "a"), Configuration("big", 800, "b")


def filled(*times_s, config=A, record=None):
    record = record or Record(launches=3, device="a")
    for time_s in times_s:
        record.add(config, time_s, cold=False)
    return record


def test_spikes_and_compilation_are_ignored():
    record = Record()
    record.add(A, 900.0, cold=True)
    assert filled(1.0, 50.0, 1.1, 0.9, 70.0, record=record).timings[A].typical == 1.1


def test_drift_replaces_the_old_times_and_reopens_the_others():
    record = filled(1, 1, 1, 1, 5, 5, record=filled(2, 2, config=B))
    assert (record.timings[A].typical, record.timings[B].outdated) == (1, False)
    filled(5, record=record)
    assert (record.timings[A].typical, record.timings[B].outdated) == (5, True)


def test_two_runs_keep_each_other_s_timings(tmp_path):
    first, second = History(tmp_path / "h.json"), History(tmp_path / "h.json")
    ours, theirs = filled(1.0, record=first.record("k")), filled(2.0, config=B, record=second.record("k"))
    first.save({"k": ours})
    second.save({"k": theirs})
    found = History(tmp_path / "h.json").record("k").timings
    assert {config: timings.typical for config, timings in found.items()} == {A: 1.0, B: 2.0}


def save_some(path, worker):
    for number in range(5):
        History(path).save({f"{worker}-{number}": filled(1.0)})


def test_concurrent_processes_lose_nothing(tmp_path):
    path, fork = tmp_path / "h.json", multiprocessing.get_context("fork")
    workers = [fork.Process(target=save_some, args=(path, worker)) for worker in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(json.loads(path.read_text())["routes"]) == 15


def test_a_file_of_version_1_opens(tmp_path):
    (tmp_path / "h.json").write_text(
        '{"format": "clmap-history", "version": 1, "routes": {"k": {'
        '"launches": 7, "device": "b", "credit_s": 2.5,'
        '"timings": {"big@800:b": {"warm": [0.25], "cold": [3.0], "outdated": false}}}}}'
    )
    record = History(tmp_path / "h.json").record("k")
    assert (record.launches, record.device, record.credit_s, record.timings[B].typical) == (7, "b", 2.5, 0.25)


def test_a_damaged_file_is_replaced_and_a_newer_one_is_not(tmp_path):
    path = tmp_path / "h.json"
    path.write_text('{"format": "clmap-hist')
    with pytest.warns(ClmapWarning, match="damaged"):
        History(path).save({"k": filled(1.0)})
    assert History(path).record("k").timings[A].typical == 1.0
    newer = '{"format": "clmap-history", "version": 99}'
    path.write_text(newer)
    with pytest.warns(ClmapWarning, match="newer"):
        History(path).save({"k": filled(1.0)})
    assert path.read_text() == newer


values = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["all:a", "x"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries({"warm": inner, "cold": inner, "outdated": inner})
        | st.dictionaries(st.sampled_from(["all:a", "x"]), inner)
    ),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.fixed_dictionaries(dict.fromkeys(["timings", "launches", "device", "credit_s"], values)))
def test_any_stored_route_reads_as_usable_times(tmp_path_factory, route):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps({"format": "clmap-history", "version": 1, "routes": {"k": route}}))
    record = History(path).record("k")
    assert record.launches >= 0
    assert all(0 < timings.typical < float("inf") for timings in record.timings.values())


def test_a_difference_is_not_forgotten_when_another_input_hides_it(tmp_path):
    for is_same in (True, False, True):
        history = History(tmp_path / "h.json")
        history.note_verified("k", is_same)
        history.save({})
    assert History(tmp_path / "h.json").verified("k") is False
