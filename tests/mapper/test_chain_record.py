"""The file in which a program's runs leave what follows its kernels."""

import json
import os

import pytest

from clmap.core.errors import ClmapWarning
from clmap.mapper.program import chain_record
from clmap.mapper.program.chain_graph import KernelDiscontinuity
from clmap.mapper.program.chain_record import ChainRecord
from clmap.mapper.program.processes import Process

END = KernelDiscontinuity("floor", "later")


def record_of(*argv):
    process = Process(os.getpid())
    process.argv = [str(word) for word in argv]
    return ChainRecord(process)


def test_an_end_holds_for_the_program_and_what_was_shown_only_for_runs_with_the_same_words(tmp_path):
    (script := tmp_path / "app.py").write_text("first")
    record_of("python3", script, "--plain", "512", "a.png").add({("k", 1): END}, ["k"])
    alike, other = (
        record_of("python3", script, "--plain", "64", "b.png"),
        record_of("python3", script, "--edges"),
    )
    assert (alike.end_of("k", 1), alike.end_of("k", 0), alike.has_shown("k")) == (END, None, True)
    assert (other.end_of("k", 1), other.has_shown("k")) == (END, False)
    script.write_text("edited")
    assert not record_of("python3", script, "--plain").has_shown("k")


def test_a_run_is_shown_in_full_only_for_the_same_numbers():
    record_of("app", "--steps", "10", "--rate=0.5", "in/a", "a.png").add({}, [], ["k"], suspect="round")
    assert record_of("app", "--steps", "10", "--rate=0.5", "in/b", "b.png").has_shown("k", in_full=True)
    for words in (["1000", "--rate=0.5"], ["10", "--rate=0.25"]):
        other = record_of("app", "--steps", *words, "in/a", "a.png")
        assert (other.has_shown("k", in_full=True), other.suspect) == (False, "round")


def test_two_processes_lose_nothing_of_each_other_s():
    first, second = record_of("app"), record_of("app")
    first.add({("a", 0): END}, ["a"])
    second.add({("b", 0): END}, [])
    both = record_of("app")
    assert both.end_of("a", 0) and both.end_of("b", 0) and both.has_shown("a")


def test_what_was_shown_goes_with_the_ends_that_do_not_fit(monkeypatch):
    monkeypatch.setattr(chain_record, "MAX_ENTRIES", 2)
    record_of("app").add({(name, 0): END for name in "abc"}, ["a"])
    record = record_of("app")
    assert (record.end_of("a", 0), record.has_shown("a"), record.end_of("c", 0)) == (None, False, END)


def test_a_newer_clmap_s_file_is_left_alone(state_dir):
    record_of("app").add({}, ["a"])
    (path,) = (state_dir / "chains").iterdir()
    path.write_text(newer := json.dumps({**json.loads(path.read_text()), "version": 2}))
    with pytest.warns(ClmapWarning, match="newer"):
        record = record_of("app")
    record.add({}, ["b"])
    assert not record.has_shown("a") and path.read_text() == newer
