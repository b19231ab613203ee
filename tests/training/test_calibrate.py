import json
from dataclasses import replace

import pytest

from clmap.analysis.program import frontend_name
from clmap.core.config import Configuration
from clmap.core.cost import Source
from clmap.core.errors import ClmapWarning, InputError
from clmap.hardware.description import load_description, starting_file
from clmap.hardware.simulator.platform import SimulatedPlatform
from clmap.training.calibrate import accuracy
from clmap.training.calibrate.evidence import (
    ENERGY,
    KERNEL_TIME,
    TIME,
    MeasuredRun,
    Measurement,
    WeightedLaunch,
    launches_of,
)
from clmap.training.calibrate.fit import fit, fit_without
from clmap.training.calibrate.sources import read_measurements
from clmap.training.calibrate.study import read_real_table
from clmap.training.table import Row, Sample, Table, read_tables, write_table
from clmap.workloads.simulation import simulate_workload
from tests.hardware.toy_board import WHOLE, describe, work

BY_CONFIG = """\
app,host,host_mhz,other_cluster_mhz,device,wall_s,e_total_rescaled_j
GEMM,A15,2000,400,cpu,1.5,6
GEMM,A15,2000,1400,cpu,99,99
GEMM,A7,1000,400,gpu,0.5,1.25
"""


@pytest.fixture
def toy(tmp_path):
    return describe(tmp_path)


@pytest.fixture(scope="module")
def xu3():
    return load_description("odroid-xu3")


def arithmetic(program, cycles, device="cpu"):
    """Times of a kernel of 4e9 floats on the toy board's 2 big cores or 4 GPU cores, at `cycles` each."""
    launches = (WeightedLaunch("sum", work(float=4e9)),)
    for mhz in (1000, 2000):
        hz = 2 * mhz * 1e6 if device == "cpu" else 4 * 500e6
        run = MeasuredRun(launches, "big", mhz, device)
        yield Measurement("bench", program, run, TIME, 4e9 * cycles / hz, 0.05, scored=True)


def constant(description, name):
    section, _, key = name.rpartition(".")
    return description.constants[section][key]


def test_a_fit_finds_the_constant_behind_the_times_and_touches_no_other(toy):
    fitted = fit(toy, [*arithmetic("a", 3), *arithmetic("b", 3)])
    found = constant(fitted, "clusters.big.float_cycles")
    assert (found.value, found.origin, found.note, found.prior) == (
        pytest.approx(3, rel=0.03),
        "fitted",
        "bench",
        1,
    )
    changed = {
        f"{section}.{key}"
        for section, own in fitted.constants.items()
        for key in own
        if own[key] != toy.constants[section].get(key)
    }
    assert changed == {"clusters.big.float_cycles"}


def test_a_device_that_is_like_another_informs_its_constants(tmp_path):
    start = describe(tmp_path, WHOLE + '[devices.twin]\nkind = "gpu"\nlike = "gpu"\n')
    fitted = fit(start, list(arithmetic("a", 2, "twin")))
    assert fitted.values()["devices.twin"]["float_cycles"] == pytest.approx(2, rel=0.04)
    assert not fitted.constants["devices.twin"]


def test_a_constant_from_a_source_is_never_fitted(tmp_path):
    start = describe(
        tmp_path, WHOLE.replace("float_cycles = 1", 'float_cycles = { value = 1, source = "manual" }')
    )
    with pytest.raises(InputError, match="bear on no constant that is open to fitting"):
        fit(start, list(arithmetic("a", 3)))


def test_a_program_left_out_leaves_no_trace_even_through_the_starting_file(toy):
    measurements = [*arithmetic("a", 3), *arithmetic("b", 8, "gpu")]
    fitted = fit(toy, measurements)
    assert constant(fitted, "devices.gpu.float_cycles").value > 7
    without = fit_without(fitted, measurements, {"b"})
    assert constant(without, "devices.gpu.float_cycles").value == 1
    errors = accuracy.error_factors(accuracy.left_out(fitted, measurements, {"b"}))
    assert errors == {TIME: pytest.approx(8, rel=0.01)}


def test_scores_by_hand():
    def timed(device, mhz, measured, simulated, figure=TIME):
        run = MeasuredRun((), "big", mhz, device)
        return accuracy.MeasuredAndSimulated(Measurement("bench", "a", run, figure, measured, 0.1), simulated)

    right = [timed("cpu", 400, 1, 2), timed("gpu", 400, 2, 4)]
    wrong = [timed("cpu", 600, 1, 2), timed("gpu", 600, 2, 1)]
    too_close = [timed("cpu", 800, 1, 2), timed("gpu", 800, 1.25, 0.625)]
    everything = [*right, *wrong, *too_close, timed("cpu", 400, 9, 3, ENERGY)]
    assert accuracy.faster_device(everything) == (1, 2)
    assert accuracy.error_factors(everything) == pytest.approx({TIME: 2, ENERGY: 3})


def table_of(board, path, source=Source.MEASURED, programs=("gemm", "atax", "2dconv", "nbody")):
    """What `collect` would write on a board that behaves as `board` says."""
    platform, rows = SimulatedPlatform(board), []
    for program in programs:
        for launch in launches_of(program, "medium"):
            costs = platform.by_configuration(platform.simulate_all(launch.work, host_s=0.01))
            samples = {config: Sample(c.time_s, c.energy_j, c.kernel_time_s) for config, c in costs.items()}
            inputs = {"host_s": 0.01, "copy_bytes": 0}
            rows.append(Row(program, program, "medium", launch.kernel, launch.count, inputs, samples))
    write_table(path, Table(board.topology, source, "clang", rows))
    return path


def test_a_user_goes_from_doctors_file_and_a_table_to_a_simulator(toy, tmp_path, clmap_cli):
    start, out = tmp_path / "start.toml", tmp_path / "new" / "board.toml"
    start.write_text(starting_file(toy.topology).replace("[1000, 2000]", "[1000, 2000]\nvolts = [0.6, 1.2]"))
    table = table_of(toy, tmp_path / "board.csv")
    done = clmap_cli("calibrate", table, "--platform", start, "--out", out, "--json")
    assert done.returncode == 0, done.stderr
    # Several of the toy's constants are 0, which a fit on logarithms can only approach.
    assert max(json.loads(done.stdout)["in_sample"]["error_factors"].values()) < 1.25
    fitted = load_description(str(out))
    assert constant(fitted, "clusters.big.idle_w").note == "board.csv"
    assert constant(fitted, "host.clock_switch_s").origin == "assumed"
    truth, guess = (simulate_workload("3mm", "medium", SimulatedPlatform(board)) for board in (toy, fitted))
    for config, cost in truth.items():
        assert 1 / 1.4 < guess[config].kernel_time_s / cost.kernel_time_s < 1.4
        assert 1 / 1.4 < guess[config].energy_j / cost.energy_j < 1.4


def test_a_devices_clocks_are_fitted_where_they_were_run_and_it_stays_rated_at_the_top(toy, tmp_path):
    devices = tuple(replace(x, mhz=(250, 1000)) if x.kind == "gpu" else x for x in toy.topology.devices)
    board = replace(toy, topology=replace(toy.topology, devices=devices))
    table = read_tables([table_of(board, path := tmp_path / "board.csv", Source.MEASURED, ["gemm"])])
    samples = [{x: replace(y, filled=x.device_mhz == 1000) for x, y in r.samples.items()} for r in table.rows]
    write_table(
        path, replace(table, rows=[replace(r, samples=x) for r, x in zip(table.rows, samples, strict=True)])
    )
    (start := tmp_path / "start.toml").write_text(starting_file(board.topology))
    measurements = read_measurements([path], load_description(start))
    assert {m.run.gpu_mhz for m in measurements} == {None, 250}
    assert fit(load_description(start), measurements).values()["devices.gpu"]["nominal_mhz"] == 1000


def test_estimated_energy_is_not_fitted_to_and_simulated_costs_say_so(toy, tmp_path):
    estimated = table_of(toy, tmp_path / "estimated.csv", Source.ESTIMATED, ["gemm"])
    assert {m.figure for m in read_measurements([estimated], toy)} == {TIME, KERNEL_TIME}
    simulated = table_of(toy, tmp_path / "made-up.csv", Source.SIMULATED, ["gemm"])
    with pytest.warns(ClmapWarning, match="describe a simulator"):
        assert {m.origin for m in read_measurements([simulated], toy)} == {"simulated costs in made-up.csv"}


def test_tables_that_cannot_be_fitted_to(toy, xu3, tmp_path):
    with pytest.raises(InputError, match=r"toy.csv is not of the board in .*odroid-xu3.toml"):
        read_measurements([table_of(toy, tmp_path / "toy.csv", programs=["gemm"])], xu3)
    row = Row("app.py", "app.py", "1", "blur", 1, {"host_s": 0}, {toy.topology.default(): Sample(1.0)})
    write_table(tmp_path / "own.csv", Table(toy.topology, Source.MEASURED, "clang", [row]))
    with pytest.raises(InputError, match="no row is of a built-in workload"):
        read_measurements([tmp_path / "own.csv"], toy)


@pytest.mark.parametrize(
    "text", [BY_CONFIG, "Runs of May\n\n" + BY_CONFIG.upper().replace(",", ";").replace(".", ",")]
)
def test_the_studys_table_is_read_under_our_names(xu3, tmp_path, text):
    path = tmp_path / "programs_by_config.csv"
    path.write_text(text)
    samples = {"big@2000:cpu": Sample(1.5, 6), "little@1000:gpu-big": Sample(0.5, 1.25)}
    assert read_real_table(tmp_path, xu3) == {"gemm": {Configuration.parse(c): s for c, s in samples.items()}}
    assert [m.value for m in read_measurements([path, tmp_path], xu3)] == [1.5, 6, 0.5, 1.25]


def test_power_tables_give_what_a_busy_core_adds(xu3, tmp_path):
    (tmp_path / "a.csv").write_text("cluster,freq_mhz,idle_w,stress_w\nA7,300,0.25,1\n")
    rows = ("idle,1000,0.5,1", "one,1000,1.5,25", "two,1000,4.5,50", "four,1000,12.5,100", "asleep,1000,9,2")
    (tmp_path / "b.csv").write_text("workload,a15_mhz,a15_w,a15_util_pct\n" + "\n".join(rows))
    found = [(m.run.cluster, m.run.mhz, m.value) for m in read_measurements([tmp_path], xu3)]
    assert found == [("little", 300, 0.75), ("big", 1000, 2.0)]


def test_clpeak_gives_each_gpu_its_bandwidth_and_best_arithmetic(xu3, tmp_path):
    (tmp_path / "clpeak.csv").write_text(
        "device,test,variant,value\nMali-2core,Global memory bandwidth,float4,5\n"
        "Mali-4core,Single-precision compute,float,2\nMali-4core,Single-precision compute,float8,30\n"
        "Mali-8core,Single-precision compute,float,99\nExynos,Single-precision compute,float,0.1\n"
    )
    reading, computing = read_measurements([tmp_path / "clpeak.csv"], xu3)
    assert (reading.run.device, computing.run.device) == ("gpu-little", "gpu-big")
    assert reading.run.launches[0].work.touched_bytes / reading.value == pytest.approx(5e9)
    assert computing.run.launches[0].work.operations["float"] / computing.value == pytest.approx(30e9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5,6", "-1.5,6", "line 2, column 'wall_s'"),
        ("1.5,6", "1.5,nan", "line 2, column 'e_total_rescaled_j'"),
        ("GEMM,A7", "GEMN,A7", "line 4, column 'app'.*Did you mean 'gemm'"),
        ("GEMM,A7", "BFS,A7", "line 4, column 'app'.*study"),
        ("A7", "A53", "line 4, column 'host'"),
        ("A7,1000", "A7,1800", "line 4, column 'host_mhz'.*no 1800 MHz step"),
        ("gpu", "dsp", "line 4, column 'device'"),
        ("wall_s", "seconds", "no column 'wall_s'"),
        (BY_CONFIG, "a,b\n1,2\n", "neither a table from `clmap collect`"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_measurements_are_refused_by_line(xu3, tmp_path, old, new, message):
    (tmp_path / "runs.csv").write_text(BY_CONFIG.replace(old, new))
    with pytest.raises(InputError, match=f"runs.csv.*{message}"):
        read_measurements([tmp_path / "runs.csv"], xu3)


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("toy.toml", (), "also an input"),
        ("runs.csv", (), "also an input"),
        ("new.toml", ("--validate",), "2 programs"),
    ],
)
def test_a_refused_command_changes_no_file(toy, tmp_path, clmap_cli, out, flags, message):
    (tmp_path / "runs.csv").write_text(BY_CONFIG)
    done = clmap_cli("calibrate", tmp_path, "--platform", toy.path, "--out", tmp_path / out, *flags)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "toy.toml": WHOLE,
        "runs.csv": BY_CONFIG,
    }


@pytest.fixture(scope="module")
def real(shared_data, xu3):
    return read_measurements([shared_data / "xu3"], xu3)


def test_the_shipped_file_is_what_a_fit_gives(xu3, real):
    refitted = fit(xu3, real).values()
    # Another clang gives the programs slightly different instructions.
    share = 0.03 if frontend_name() == "clang 18.1.6" else 0.1
    for section, values in xu3.values().items():
        assert refitted[section] == pytest.approx(values, rel=share), "run the command in docs/simulator.md"


def test_the_fit_and_the_simulate_command_agree_on_whole_programs(xu3, real):
    costs = simulate_workload("gramschm", "study", SimulatedPlatform(xu3))
    own = [m for m in real if m.program == "gramschm" and m.figure in (TIME, ENERGY)]
    assert len(own) == 2 * 14
    for one in accuracy.compare(xu3, own):
        run = one.measurement.run
        cost = costs[Configuration(run.cluster, run.mhz, run.device)]
        assert one.simulated == pytest.approx(getattr(cost, one.measurement.figure))


def test_programs_left_out_are_simulated_within_the_targets(xu3, real):
    unseen = [one for programs in accuracy.folds(real) for one in accuracy.left_out(xu3, real, programs)]
    assert len(unseen) == 2 * 7 * 14 + 8
    errors = accuracy.error_factors(unseen)
    assert errors[TIME] <= 1.4
    assert errors[ENERGY] <= 1.4
    assert errors[KERNEL_TIME] <= 1.6
    # One pair is known to be wrong: docs/results.md says which.
    right, pairs = accuracy.faster_device(unseen)
    assert pairs - right <= 1
