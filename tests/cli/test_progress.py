import os
import pty
import subprocess
import sys

from clmap.cli import progress as module


def test_short_work_in_a_pipe_is_silent(capsys):
    with module.progress("Folds", 2) as advance:
        advance()
    assert capsys.readouterr() == ("", "")


def test_long_work_in_a_pipe_gets_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(module, "_PLAIN_EVERY_S", 0)
    with module.progress("Folds", 4) as advance:
        advance()
        advance(3)
    assert capsys.readouterr() == ("", "Folds: 25%, about 0:00:00 left\nFolds: 100%, about 0:00:00 left\n")


def test_a_terminal_gets_a_bar_and_standard_output_is_left_alone():
    code = "from clmap.cli.progress import progress\nwith progress('[red]k', 2) as step: step(); print('{}')"
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = os.read(screen, 65536)
    os.close(screen)
    assert done.stdout == b"{}\n"
    assert b"[red]k" in shown and b"50%" in shown
