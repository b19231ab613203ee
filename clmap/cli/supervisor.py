"""Runs a program as a child, so that the command can outlast it, and otherwise acts as the program."""

import ctypes
import os
import resource
import select
import signal
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from clmap.cli.program import Command, become
from clmap.core.errors import InputError
from clmap.core.process_stat import parse_stat
from clmap.layer.missed import Lookout

_SET_PARENT_DEATH_SIGNAL = 1
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_WITNESS_LOOKS_S = 0.2
_WITNESS_WAIT_S = 3.0


def supervise(command: Command, environment: Mapping[str, str]) -> tuple[int, set[str]]:
    """Returns the program's wait status, and the drivers that it has loaded without the layer.

    Until `end_as`, this process takes no signal but SIGKILL.
    """
    own_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    failures, failure = os.pipe()
    gate, opener = os.pipe()
    if (program := _fork()) == 0:
        try:
            # A signal that came before there was a witness would be lost, or delivered twice.
            os.read(gate, 1)
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, own_mask)
            become(command, environment)
        except OSError as error:
            os.write(failure, os.fsencode(error.strerror or ""))
        finally:
            os._exit(127)
    os.close(failure)
    _keep_only(failures, gate, opener)
    witness = _Witness(program)
    os.write(opener, b"y")
    if problem := os.read(failures, 256):
        raise InputError(f"{command.words[0]}: {os.fsdecode(problem)}.")
    lookout = Lookout(program)
    while True:
        if (signalled := signal.sigtimedwait(_SIGNALS, min(lookout.look(), 3600))) is None:
            continue
        is_news_of_child = signalled.si_signo == signal.SIGCHLD and signalled.si_code > 0
        if not is_news_of_child and not witness.has_seen(signalled.si_signo):
            os.kill(program, signalled.si_signo)
        pid, status = os.waitpid(program, os.WNOHANG | os.WUNTRACED)
        if pid and not os.WIFSTOPPED(status):
            return status, lookout.missed
        if pid and os.WSTOPSIG(status) in _JOB_CONTROL:
            # The shell is waiting for this process to stop.
            os.kill(os.getpid(), signal.SIGSTOP)


def end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        # The program's core is the one that is wanted.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [os.WTERMSIG(status)])
    os._exit(os.WEXITSTATUS(status))


def _keep_only(*kept: int) -> None:
    """Whoever is at the other end of the program's pipes must see them close when the program closes them."""
    with open(os.devnull, "r+b") as nowhere:
        for descriptor in {0, 1} - set(kept):
            os.dup2(nowhere.fileno(), descriptor)
    for below, above in pairwise([*sorted({2, *kept}), min(os.sysconf("SC_OPEN_MAX"), 1 << 16)]):
        os.closerange(max(below + 1, 3), above)


def _fork() -> int:
    """The child dies with this process, which is how SIGKILL reaches it."""
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)
    return pid


class _Witness:
    """A second child in the same process group, with its signals blocked.

    A signal to the whole group, as from Ctrl-C or `timeout`, has reached the program already and must not be
    sent again. It differs from one to this process alone only in that the witness has it too.
    """

    def __init__(self, program: int) -> None:
        questions, self._questions = os.pipe()
        self._answers, answers = os.pipe()
        self._asked = 0
        if _fork() == 0:
            try:
                if 2 not in (questions, answers):
                    os.closerange(2, 3)
                _serve(program, questions, answers)
            finally:
                os._exit(0)
        os.close(answers)

    def has_seen(self, number: int) -> bool:
        """Questions are numbered, so that an answer that came too late is not taken for the next one's."""
        self._asked = (self._asked + 1) % 256
        os.write(self._questions, bytes([self._asked, number]))
        while select.select([self._answers], [], [], _WITNESS_WAIT_S)[0] and (
            answer := os.read(self._answers, 2)
        ):
            if answer[0] == self._asked:
                return bool(answer[1])
        return False


def _serve(program: int, questions: int, answers: int) -> None:
    while True:
        if select.select([questions], [], [], _WITNESS_LOOKS_S)[0]:
            asked, number = os.read(questions, 2)
            os.write(answers, bytes([asked, signal.sigtimedwait([number], 0) is not None]))
        elif _is_stopped(os.getppid()) and not _is_stopped(program):
            # SIGSTOP, like SIGKILL, is not for its receiver to pass on.
            os.kill(program, signal.SIGSTOP)


def _is_stopped(pid: int) -> bool:
    with open(f"/proc/{pid}/stat", "rb") as stream:
        stat = parse_stat(stream.read())
    return stat is not None and stat.is_stopped
