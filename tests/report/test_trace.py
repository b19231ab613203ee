import json
from itertools import pairwise

from clmap.report.summary import summarise
from clmap.report.trace import writing_trace
from tests.report.logs import header, launch, simulated, untimed, write


def events(folder, records, phase):
    with writing_trace(folder / "trace.json") as add:
        summarise([write(folder, records)], [add])
    return [
        event
        for event in json.loads((folder / "trace.json").read_text())["traceEvents"]
        if event["ph"] == phase
    ]


def test_a_timed_launch_is_a_slice_in_microseconds_and_an_untimed_one_a_mark(tmp_path):
    records = [launch('a"b', t_s=0.5, time_s=0.002), untimed(t_s=0.75)]
    (timed,), (mark,) = events(tmp_path, records, "X"), events(tmp_path, records, "i")
    assert (timed["name"], timed["ts"], timed["dur"], timed["cat"]) == ('a"b', 500_000, 2000, "measured")
    assert mark["ts"] == 750_000 and "dur" not in mark


def test_runs_are_processes_and_devices_are_threads(tmp_path):
    records = [header("a"), launch(run="a"), launch(run="a", device="gpu"), simulated(run="b")]
    names = [event["args"]["name"] for event in events(tmp_path, records, "M")]
    assert names == [
        "real: app.py (pid 41), laid end to end",
        "cpu",
        "gpu",
        "simulated: launches, laid end to end",
        "cpu",
    ]


def test_overlapping_launches_get_their_own_threads(tmp_path):
    slices = events(tmp_path, [launch(t_s=start_s) for start_s in (0, 0.5, 1.0, 1.5)], "X")
    assert [event["ts"] for event in slices] == [0, 500_000, 1_000_000, 1_500_000]
    assert slices[0]["tid"] == slices[2]["tid"] != slices[1]["tid"] == slices[3]["tid"]


def test_rounded_start_times_do_not_count_as_overlap(tmp_path):
    slices = events(tmp_path, [launch(t_s=round(n / 3, 6), time_s=1 / 3) for n in range(30)], "X")
    assert len({event["tid"] for event in slices}) == 1
    assert all(one["ts"] + one["dur"] <= later["ts"] + 1e-6 for one, later in pairwise(slices))


def test_the_clock_is_a_counter_written_when_it_changes(tmp_path):
    records = [launch(config=config) for config in ("big@2000:cpu", "big@2000:gpu", "little@800:cpu")]
    counters = [(event["ts"], event["args"]["MHz"]) for event in events(tmp_path, records, "C")]
    assert counters == [(0, 2000), (2_000_000, 800)]


def test_a_devices_clock_is_a_counter_of_its_own_and_no_part_of_its_name(tmp_path):
    records = [launch(config=f"big:gpu@{mhz}", device=None) for mhz in (400, 400, 800)]
    counters = [(e["name"], e["ts"], e["args"]["MHz"]) for e in events(tmp_path, records, "C")]
    assert counters == [("gpu clock", 0, 400), ("gpu clock", 2_000_000, 800)]
    assert [event["args"]["name"] for event in events(tmp_path, records, "M")][1:] == ["gpu"]


def test_a_simulated_batch_shows_each_launch_at_its_own_length(tmp_path):
    together = [
        simulated(t_s=0, time_s=1.5, own_time_s=2.0),
        simulated(t_s=0, time_s=0.5, own_time_s=1.0, device="gpu"),
    ]
    assert [(e["ts"], e["dur"]) for e in events(tmp_path, together, "X")] == [(0, 2e6), (0, 1e6)]


def test_an_empty_log_gives_an_empty_trace(tmp_path):
    assert events(tmp_path, [], "X") == []
