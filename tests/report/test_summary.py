import tracemalloc

import pytest

from clmap.core.errors import InputError
from clmap.report import summary, timeline
from clmap.report.compare import compare
from clmap.report.summary import summarise
from clmap.report.tally import Figure
from clmap.report.terminal import report_lines
from clmap.report.trace import writing_trace
from tests.report.logs import closing, header, launch, simulated, untimed, write


def total(folder, records):
    (section,) = summarise([write(folder, records)]).sections
    return section.total


def test_totals_by_kernel(tmp_path):
    moved = launch(config="little@800:gpu", moved=True, bytes_moved=4096, time_s=0.25, energy_j=0.5)
    records = [launch("scale", time_s=0.5, reason="not analysed"), launch(), launch(), moved]
    (section,) = summarise([write(tmp_path, records)]).sections
    gemm, scale = section.kernels
    assert (gemm.kernel, gemm.launches, gemm.moved, gemm.bytes_moved) == ("gemm", 3, 1, 4096)
    assert gemm.configs == {"big@2000:cpu": 2, "little@800:gpu": 1}
    assert gemm.time_s == Figure(2.25, ("measured",), logged=3, extrapolated=0, missing=0)
    assert (gemm.stayed_home, scale.stayed_home) == ({"home is best": 2}, {"not analysed": 1})
    assert (section.total.time_s.value, section.total.energy_j.value, section.baseline) == (2.75, 6.5, None)


def test_a_sample_stands_for_its_own_decision_only(tmp_path):
    small = [launch(decision=1, time_s=0.01), *[untimed(decision=1)] * 99]
    large = [launch(decision=2, time_s=5.0), untimed(decision=2)]
    assert total(tmp_path, small + large).time_s == Figure(pytest.approx(11.0), ("measured",), 2, 100, 0)


def test_a_first_launch_with_its_compilation_is_counted_once(tmp_path):
    records = [launch(time_s=60.0), launch(time_s=1.0), launch(time_s=3.0), *[untimed()] * 10]
    assert total(tmp_path, records).time_s.value == 60 + 1 + 3 + 10 * 2


def test_a_stall_is_counted_once(tmp_path):
    timed = [launch(time_s=time_s) for time_s in (2.0, 2.0, 500.0, 1.0, 4.0)]
    assert total(tmp_path, timed + [untimed()] * 100).time_s.value == 509 + 100 * 3


def test_a_decision_with_no_sample_borrows_only_from_its_own_kernel_and_configuration(tmp_path):
    records = [launch(decision=1), untimed(decision=2), untimed(config="big@2000:gpu"), untimed("other")]
    assert total(tmp_path, records).time_s == Figure(2.0, ("measured",), logged=1, extrapolated=1, missing=2)


def test_unknown_is_never_zero(tmp_path):
    figures = total(tmp_path, [launch(energy_j=None)])
    assert (figures.time_s.value, figures.energy_j.value) == (1.0, None)


def test_an_estimate_has_a_measured_time(tmp_path):
    figures = total(tmp_path, [launch(source="estimated")])
    assert (figures.time_s.sources, figures.energy_j.sources) == (("measured",), ("estimated",))


def test_a_figure_with_no_source_is_not_called_measured(tmp_path):
    assert total(tmp_path, [launch(source=None)]).time_s.sources == ("source not logged",)


def test_simulated_and_real_launches_are_kept_apart(tmp_path):
    records = [header("a"), header("b", simulated=True), untimed(run="b"), launch(run="a", time_s=3.0)]
    real, fake = summarise([write(tmp_path, [*records, simulated(run="b")])]).sections
    assert (real.simulated, real.total.launches, real.total.time_s.value) == (False, 1, 3.0)
    assert (fake.simulated, fake.total.launches, fake.total.time_s.sources) == (True, 2, ("simulated",))


def test_processes_in_one_file_or_in_several(tmp_path):
    first = [header("a"), launch(run="a", decision=1), untimed(run="a", decision=1), closing("a", 10, 1)]
    second = [
        header("b"),
        launch(run="b", decision=1, time_s=7.0),
        untimed(run="b", decision=1),
        closing("b", 20, 2),
    ]
    mixed = [record for pair in zip(first, second, strict=True) for record in pair]
    for paths in ([write(tmp_path, mixed)], [write(tmp_path, first, "a"), write(tmp_path, second, "b")]):
        report = summarise(paths)
        assert report.sections[0].total.time_s.value == 16
        assert (report.facts.runs, report.facts.wall_s, report.facts.overhead_s) == (2, 30, 3)


def test_a_simulated_run_carries_its_baseline(tmp_path):
    figures = total(tmp_path, [simulated(), simulated(time_s=2.0)])
    assert (figures.time_change.ratio, figures.energy_change.ratio) == (3.0, 0.25)


def test_past_the_limits_the_totals_still_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "MAX_KERNELS", 5)
    monkeypatch.setattr(summary, "_MAX_OPEN_GROUPS", 3)
    records = [launch(f"k{n % 20}", decision=n, config=f"big@{n}:cpu", reason=f"r{n}") for n in range(400)]
    (section,) = summarise([write(tmp_path, records)]).sections
    assert [row.launches for row in section.kernels] == [20] * 5 + [300]
    assert section.total.time_s == Figure(400, ("measured",), 400, 0, 0)
    assert sum(section.total.stayed_home.values()) == sum(section.total.configs.values()) == 400
    assert [row.launches for row in section.top(3)] == [20, 20, 360]


def test_memory_stops_growing_when_everything_is_distinct(tmp_path, monkeypatch):
    for limit in ("summary.MAX_KERNELS", "summary._MAX_OPEN_GROUPS", "launches._MAX_OPEN_RUNS"):
        monkeypatch.setattr(f"clmap.report.{limit}", 20)
    monkeypatch.setattr("clmap.report.timeline._MAX_SLOTS", 16)
    monkeypatch.setattr("clmap.report.trace._MAX_OPEN_PROCESSES", 20)

    def peak_bytes(count):
        records = (
            launch(f"k{n}", run=n, decision=n, reason=f"r{n}", t_s=n, device=f"d{n}") for n in range(count)
        )
        path = write(tmp_path, records)
        tracemalloc.start()
        try:
            with writing_trace(tmp_path / "trace.json") as add:
                summarise([path], [timeline.Timelines().add, add])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(6000) < 1.3 * peak_bytes(1000)


def compared(folder, ours, theirs):
    return compare(summarise([write(folder, ours)]), summarise([write(folder, theirs, "base.jsonl")]))


def test_a_baseline_is_compared_kernel_by_kernel(tmp_path):
    ours = [launch(), launch(), launch("new", time_s=50.0)]
    theirs = [launch(time_s=4.0, energy_j=None)] * 2 + [launch("old")]
    (section,) = compared(tmp_path, ours, theirs).sections
    change = section.total.time_change
    assert (change.value, change.baseline, change.launches, change.extrapolated) == (2, 8, 2, False)
    assert section.total.energy_change is None
    assert section.caveats == ("Not in the baseline: new.", "Only in the baseline: old.")


def test_a_shorter_run_is_not_a_saving(tmp_path):
    (section,) = compared(tmp_path, [launch()], [launch()] * 10).sections
    assert section.total.time_change.ratio == 1 and section.total.time_change.extrapolated
    assert "Compared per launch" in section.caveats[0]


@pytest.mark.parametrize(("ours_lack", "theirs_lack"), [(2, 0), (0, 2), (1, 2)])
def test_launches_with_no_sample_lower_the_coverage_and_are_no_saving(tmp_path, ours_lack, theirs_lack):
    ours, theirs = (
        [launch(time_s=time_s)] * (100 - lacking) + [untimed(config="big:gpu")] * lacking
        for time_s, lacking in ((3.0, ours_lack), (4.0, theirs_lack))
    )
    report = compared(tmp_path, ours, theirs)
    change = report.sections[0].total.time_change
    assert (change.ratio, change.launches, change.coverage) == pytest.approx((0.75, 100 - ours_lack, 0.98))
    assert "~-25.0% (of 98%)" in "\n".join(report_lines(report))


def test_the_coverage_of_a_total_counts_launches_and_not_kernels(tmp_path):
    ours = [launch()] * 8 + [launch("rare"), untimed("rare", config="big:gpu")]
    (section,) = compared(tmp_path, ours, [launch()] * 8 + [launch("rare")] * 2).sections
    assert [row.time_change.coverage for row in (*section.kernels, section.total)] == [1, 0.5, 0.9]


def test_a_simulated_run_is_never_compared_with_a_real_one(tmp_path):
    with pytest.raises(InputError, match=r"base\.jsonl: the baseline is a simulated run"):
        compared(tmp_path, [launch()], [simulated()])
    with pytest.raises(InputError, match="no launches"):
        compared(tmp_path, [launch()], [])


def test_wall_times_are_compared_only_between_finished_real_runs(tmp_path):
    def wall_s(*baseline, make=launch):
        return compared(tmp_path, [make(run="a"), closing()], [make(run="a"), *baseline]).baseline_wall_s

    assert wall_s(closing(wall_s=40)) == 40
    assert wall_s(closing(), launch(run="killed")) is None
    assert wall_s(closing(), make=simulated) is None
