import os
import subprocess
import tempfile
from pathlib import Path

from clmap.cli.temporary_log import new_temporary_log


def test_only_the_logs_of_runs_that_ended_long_ago_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen(["true"]) as ended:
        pass
    abandoned = [tmp_path / f"clmap-summary-{ended.pid}-a.jsonl{half}" for half in ("", ".1")]
    kept = [Path(new_temporary_log()), tmp_path / "clmap-summary-mine.jsonl"]
    for path in (*abandoned, *kept):
        path.touch()
        os.utime(path, (0, 0))
    (just_ended := tmp_path / f"clmap-summary-{ended.pid}-b.jsonl").touch()
    new = Path(new_temporary_log())
    assert set(tmp_path.iterdir()) == {*kept, just_ended, new}
