import json
import subprocess
import sys

import pytest

from clmap.core.config import Configuration
from tests.hardware.toy_board import POWER_ONLY, WHOLE, describe


def test_json_has_a_row_for_each_configuration_and_needs_no_driver(clmap_cli, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    done = clmap_cli("simulate", "GEMM", "--size", "Study", "--platform", "ODROID-XU3", "--json")
    rows = {Configuration.parse(row["config"]): row for row in json.loads(done.stdout)}
    assert len(rows) == 51
    for row in rows.values():
        assert row["time_s"] >= row["kernel_time_s"] + 0.18, "the study's host time is 0.18 s"
        assert list(row["rails_j"]) == ["little", "big", "gpu", "memory"]
        assert row["energy_j"] == pytest.approx(sum(row["rails_j"].values()))
        assert row["source"] == "simulated"


def test_the_table_says_that_it_is_simulated_and_marks_the_best(clmap_cli, tmp_path):
    lines = clmap_cli("simulate", "nbody", "--platform", describe(tmp_path).path).stdout.splitlines()
    assert "simulated" in lines[0]
    rows = lines[3:]
    assert len(rows) == 8
    assert "best energy" in min(rows, key=lambda row: float(row.split()[3]))
    assert [row.split()[0] for row in rows if "default" in row] == ["big@2000:gpu"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gemn"], "Did you mean 'gemm'"),
        (["bfs", "--size", "study"], "unknown bfs size 'study'"),
        (["gemm", "--platform", "host"], "measured"),
        (["gemm", "--platform", "power.toml"], "simulation needs"),
        (["gemm", "--platform", "bad.toml"], "clusters.little.l2_mib"),
        (["gemm", "--noise", "-1"], "noise is -1"),
    ],
)
def test_bad_input_gets_one_message(clmap_cli, tmp_path, arguments, message):
    (tmp_path / "power.toml").write_text(POWER_ONLY)
    (tmp_path / "bad.toml").write_text(WHOLE.replace("l2_kib", "l2_mib"))
    done = clmap_cli(
        "simulate", *(tmp_path / word if ".toml" in word else word for word in arguments), "--json"
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_simulated_platform_imports_nothing_heavy():
    script = (
        "import sys; from clmap.hardware.platforms import open_platform; open_platform('odroid-xu3');"
        "print([name for name in ('scipy', 'sklearn', 'llvmlite', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
