import json
import os

import pytest

from clmap.core import log
from clmap.core.errors import ClmapWarning, InputError
from clmap.core.log import Entry, LogWriter

HEADER = {"simulated": False}


def launch(name, figures=None):
    return Entry({"type": "launch", "kernel": name, "time_s": None}, figures), 0.0


def write(path, *names):
    writer = LogWriter(path, HEADER)
    writer.pending.extend(map(launch, names))
    writer.close(0.0)


def kernels(path):
    return [
        record["kernel"] for record in map(json.loads, path.read_text().splitlines()) if "kernel" in record
    ]


def test_a_new_run_starts_afresh_and_its_processes_append(tmp_path, monkeypatch):
    path = tmp_path / "log"
    write(path, "old")
    monkeypatch.delenv(log._STARTED)
    write(path, 'a"\n<b>')
    write(path, "child")
    assert kernels(path) == ['a"\n<b>', "child"]


def test_the_log_of_a_live_process_is_not_emptied(tmp_path, monkeypatch):
    path = tmp_path / "log"
    first = LogWriter(path, HEADER)
    first.pending.append(launch("first"))
    first.flush()
    monkeypatch.delenv(log._STARTED)
    write(path, "second")
    first.close(0.0)
    assert kernels(path) == ["first", "second"]


def test_another_kind_of_file_is_not_overwritten(tmp_path):
    (path := tmp_path / "app.py").write_text("print(1)\n")
    with pytest.raises(InputError, match="not a decision log"):
        log.begin(path)
    assert path.read_text() == "print(1)\n"


def test_records_keep_their_order_while_figures_are_awaited(tmp_path):
    writer = LogWriter(path := tmp_path / "log", HEADER)
    writer.pending.extend(
        [launch("a"), launch("b", lambda final: {"time_s": 2} if final else None), launch("c")]
    )
    writer.flush()
    assert kernels(path) == ["a"]
    writer.close(0.0)
    assert kernels(path) == ["a", "b", "c"]
    assert '"time_s":2' in path.read_text()


@pytest.mark.parametrize("where", ["/dev/full", "file/log", "", "pipe"])
def test_a_log_that_cannot_be_written_costs_one_warning(tmp_path, where):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.warns(ClmapWarning, match="carries on") as caught:
        write(tmp_path / where, *"abc" * 1000)
    assert len(caught) == 1
