from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clmap.core.errors import ClmapWarning, InputError
from clmap.training.evaluate.reading import read_any
from clmap.training.table import Sample
from tests.training.test_table import GPU, ROWS, TABLE, written

FEATURES = "application,kernel,size,flops,note\natax,k,s,10,x\nmvt,k,s,20,y\n"
TIMES = (
    "application,kernel,size,device,n_rows,kernel_time_median_us,kernel_time_std_us\n"
    "atax,k,s,GTX 1080,4,5,1\natax,k,s,i7-6700k,5,7,1\nmvt,k,s,GTX 1080,4,9,1\nmvt,k,s,i7-6700k,4,n/a,\n"
)
JOINED = (
    "Benchmark;Device;Flops;Time (ms)\n"
    "atax;GTX 1080;10;0,004\natax;GTX 1080;10;0,006\natax;i7-6700k;10;0,007\nmvt;GTX 1080;20;0,009\n"
)
WIDE = "program,flops,time_s:gtx_1080,time_s:i7-6700k\natax,10,5e-6,7e-6\nmvt,20,9e-6,\n"
NAMED = "app,flops,runtime_us_gtx_1080,i7-6700k time (ns)\natax,10,5,7000\nmvt,20,9,-\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*there is no cost")


def read(folder, *texts):
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return read_any(paths)


@pytest.mark.parametrize("texts", [(FEATURES, TIMES), (TIMES, FEATURES), (JOINED,), (WIDE,), (NAMED,)])
def test_every_layout_gives_the_same_data(tmp_path, texts):
    data, source = read(tmp_path, *texts)
    assert source is None
    assert (data.names, data.inputs.tolist()) == (("flops",), [[10], [20]])
    assert data.time_s == pytest.approx(np.array([[5e-6, 7e-6], [9e-6, np.nan]]), nan_ok=True)
    assert data.on_host.tolist() == [False, True]
    assert data.energy_j is None
    assert data.family[0] == data.family[1], "atax and mvt are near-twins"


SECONDS = {
    "s": 1,
    "sec": 1,
    "Seconds": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "milliseconds": 1e-3,
    "milli seconds": 1e-3,
}
SECONDS |= {"\N{MICRO SIGN}s": 1e-6, "usecs": 1e-6, "nanoseconds": 1e-9, "minutes": 60}
FORMS = ["{d} time ({u})", "{d}_time_{u}", "time_{u}:{d}", "time:{d} ({u})", "time:{d}_{u}", "Time {d} [{u}]"]
FORMS += ["{d} time / {u}", "{d} time in {u}", "runtime_{d}_{u}", "time_{u}_{d}", "mean {d} runtime({u})"]
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@QUICK
@given(form=st.sampled_from(FORMS), units=st.tuples(*[st.sampled_from(sorted(SECONDS))] * 2))
def test_a_unit_is_applied_however_it_is_spelt(tmp_path_factory, form, units):
    header = ",".join(
        form.format(d=device, u=unit) for device, unit in zip(("cpu", "gpu"), units, strict=True)
    )
    data, _ = read(tmp_path_factory.getbasetemp(), f"program,ops,{header}\na,1,2,500\n")
    assert [str(config) for config in data.configs] == ["all:cpu", "all:gpu"]
    assert data.time_s[0] == pytest.approx([2 * SECONDS[units[0]], 500 * SECONDS[units[1]]], rel=1e-9, abs=0)


@QUICK
@given(
    form=st.sampled_from(FORMS),
    unit=st.sampled_from(["cycles", "min", "h", "frames", "mJ", "10ms"]),
    first=st.sampled_from(["time_s:cpu", "time_cpu"]),
)
def test_a_unit_that_is_not_understood_is_refused(tmp_path_factory, form, unit, first):
    header = f"{first},{form.format(d='gpu', u=unit)}"
    with pytest.raises(InputError, match=r"line 1, column '.*gpu"):
        read(tmp_path_factory.getbasetemp(), f"program,ops,{header}\na,1,2,500\n")


def test_a_cost_with_no_unit_is_in_seconds(tmp_path):
    data, _ = read(
        tmp_path, "program,ops,runtime_cpu,time_gtx_1080,Mali big time,time:mali_g610\na,1,2,3,4,5\n"
    )
    found = {config.device: time_s for config, time_s in zip(data.configs, data.time_s[0], strict=True)}
    assert found == {"cpu": 2, "gtx_1080": 3, "mali_big": 4, "mali_g610": 5}


def test_units_of_energy(tmp_path):
    header = "program,ops,time (cpu),time (gpu),CPU energy (millijoules),GPU energy"
    data, _ = read(tmp_path, f"{header} (Wh)\na,1,2,3,4,5\n")
    assert data.energy_j[0] == pytest.approx([0.004, 18_000])
    with pytest.raises(InputError, match=r"'gpu_energy_\(w\)': 'w' may be a unit"):
        read(tmp_path, f"{header} (W)\na,1,2,3,4,5\n")


def test_a_cost_is_never_a_feature_too(tmp_path):
    data, _ = read(tmp_path, "program,flops,CPU (seconds),GPU (seconds)\natax,10,5,7\nmvt,20,9,3\n")
    assert (data.names, data.time_s.tolist()) == (("flops",), [[5, 7], [9, 3]])


@pytest.mark.parametrize("gap", ["", "NaN", "n/a"])
def test_a_missing_cost_is_left_out_with_a_warning(tmp_path, gap):
    with pytest.warns(ClmapWarning, match=r"0.csv, line 3, column 'time_s:b'.*\(2 of 3 rows\)") as caught:
        data, _ = read(tmp_path, f"app,n,time_s:a,time_s:b\nx,1,2,3\ny,2,4,{gap}\nz,3,5,{gap}\n")
    assert len(caught) == 1
    assert np.isnan(data.time_s).tolist() == [[False, False], [False, True], [False, True]]


def test_configurations_and_energy(tmp_path):
    data, _ = read(
        tmp_path, "app,config,n,time_s,energy_mj\na,big@2000:cpu,1,2,30\na,little@400:gpu,1,4,50\n"
    )
    assert [str(config) for config in data.configs] == ["little@400:gpu", "big@2000:cpu"]
    assert data.energy_j == pytest.approx(np.array([[0.05, 0.03]]))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ((FEATURES,), "no costs"),
        (("app,device,n,time (10 ms)\na,d,1,2\n",), "'10' may be a unit"),
        (("app,n,time_cpu,time_gpu_frames\na,1,2,3\n",), "'time_gpu_frames': 'frames' may be a unit"),
        (("app,device,n,time_frames\na,d,1,2\n",), "'frames' may be a unit"),
        (("app,n,time_s:cpu,time_s:gpu (ms)\na,1,2,3\n",), "it names two units"),
        ((TIMES,), "'atax s k' has costs but no features"),
        (("name,n\na,1\n",), "no column 'program'"),
        (("app,device,n,cpu_time,wall_time\na,d,1,2,3\n",), "any of cpu_time, wall_time could be the cost"),
        ((FEATURES + "atax,k,s,11,x\n", TIMES), "two rows of the same program, kernel and size disagree"),
        ((FEATURES + "bfs,k,s,many,x\n", TIMES), "line 4, column 'flops'"),
        ((FEATURES, TIMES.replace(",4,9,", ",4,-9,")), "line 4, column 'kernel_time_median_us'"),
    ],
)
def test_bad_tables_are_named(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *texts)


def test_a_table_of_ours_with_every_cost_blanked_is_named(tmp_path):
    path = written(tmp_path, replace(TABLE, rows=[replace(ROWS[1], samples={GPU: Sample(12.5)})]))
    path.write_text(path.read_text().replace(",12.5,", ",,"))
    with pytest.raises(InputError, match=r"table\.csv: the table holds no cost"):
        read_any([path])


def test_opendwarfs(shared_data):
    data, _ = read_any(sorted((shared_data / "matrices").glob("opendwarfs_*.csv")))
    assert (data.time_s.shape, len(data.names), len(set(data.program))) == ((104, 15), 31, 11)
    assert not np.isnan(data.time_s).any()
