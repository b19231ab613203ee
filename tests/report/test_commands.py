import json
import os

import pytest

from tests import drivers
from tests.report.logs import launch, lines, simulated, write


def test_all_outputs_at_once_from_a_log_that_was_cut_off(tmp_path, clmap_cli):
    (tmp_path / "run.jsonl").write_text(lines([launch(), launch()]) + '{"type": "lau')
    write(tmp_path, [launch(time_s=4.0)] * 2, "base.jsonl")
    outputs = ("--html", "out/page.html", "--trace", "trace.json", "--json")
    done = clmap_cli("report", "run.jsonl", "--baseline", "base.jsonl", *outputs, cwd=tmp_path)
    report = json.loads(done.stdout)
    change = report["sections"][0]["total"]["time_change"]
    assert (done.returncode, change["value"], change["baseline"]) == (0, 2, 8)
    assert "cut off" in report["notes"][0]
    assert "-75.0%" in (tmp_path / "out/page.html").read_text()
    assert (
        sum(event["ph"] == "X" for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"])
        == 2
    )


def test_a_log_from_a_pipe(clmap_cli):
    assert "2 launches of 1 kernel" in clmap_cli("report", "/dev/stdin", input=lines([launch()] * 2)).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jsonl"], "absent.jsonl: No such file"),
        (["run.jsonl", "--html", "./run.jsonl"], "also an input"),
        (["run.jsonl", "--baseline", "fake.jsonl", "--trace", "fake.jsonl"], "also an input"),
        (["run.jsonl", "--html", "old", "--trace", "old"], "named twice"),
        (["run.jsonl", "run.jsonl"], "would count twice"),
        (["run.jsonl", "--html", "."], "this is a folder"),
        (["run.jsonl", "--baseline", "fake.jsonl", "--html", "new", "--trace", "old"], "cannot be compared"),
        (["bad.jsonl", "--html", "old", "--trace", "new"], "bad.jsonl, line 2"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(tmp_path, clmap_cli, arguments, message):
    write(tmp_path, [launch()])
    write(tmp_path, [simulated()], "fake.jsonl")
    write(tmp_path, [launch(), launch(time_s="slow")], "bad.jsonl")
    (tmp_path / "old").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = clmap_cli("report", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_explain_reads_the_log_that_the_variable_names_and_leaves_it_alone(tmp_path, clmap_cli):
    path = write(tmp_path, [launch(), launch("blur")])
    done = clmap_cli("explain", "--launch", 2, "--json", env={**os.environ, "CLMAP_LOG": str(path)})
    assert json.loads(done.stdout)["launches"][0]["launch"] == launch("blur")
    assert path.read_text() == lines([launch(), launch("blur")])
    done = clmap_cli("explain")
    assert done.returncode == 2 and "CLMAP_LOG" in done.stderr


@pytest.mark.parametrize("platform", ["host", "odroid-xu3"])
def test_the_log_of_a_program_is_reported_and_explained(tmp_path, clmap_cli, platform):
    log = tmp_path / "run.jsonl"
    settings = ("--platform", platform, "--policy", "home" if platform == "host" else "svm", "--log", log)
    program = ("-m", "clmap.workloads", "atax", "tiny", "--repeat", 3)
    done = clmap_cli("run", *settings, *program, env=drivers.environment(drivers.pocl()))
    assert done.returncode == 0, done.stderr
    launches = [
        record for record in map(json.loads, log.read_text().splitlines()) if record["type"] == "launch"
    ]
    report = json.loads(clmap_cli("report", log, "--json", "--html", tmp_path / "page.html").stdout)
    (section,) = report["sections"]
    assert section["total"]["launches"] == len(launches) == 6
    assert report["overhead_s"] > 0
    explained = clmap_cli("explain", log, "--launch", 1).stdout
    assert "num_coalesced" in explained and launches[0]["config"] in explained
    if platform == "host":
        assert section["total"]["time_s"]["sources"] == ["measured"]
    else:
        assert section["total"]["energy_j"]["value"] == pytest.approx(sum(r["energy_j"] for r in launches))
        assert section["total"]["energy_change"]["sources"] == ["simulated"]
        assert "SVM path" in explained
