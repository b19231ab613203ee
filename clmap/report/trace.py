"""Launches as Chrome trace events, for Perfetto, written as they are read."""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from clmap.core.files import atomic_write
from clmap.report.launches import LoggedLaunch
from clmap.report.tally import Counts
from clmap.report.timeline import parse_config

_MAX_OPEN_PROCESSES = 500
_MAX_THREADS_PER_DEVICE = 16
_ROUNDING_NS = 1000
_encode = json.JSONEncoder(separators=(",", ":")).encode


@contextmanager
def writing_trace(path: Path) -> Iterator[Callable[[LoggedLaunch], None]]:
    """Gives a function to call with each launch. The file appears only if the block succeeds."""
    with atomic_write(path) as stream:
        stream.write(b'{"displayTimeUnit":"ms","traceEvents":[')
        yield _Writer(stream).add
        stream.write(b"\n]}\n")


@dataclass(slots=True)
class _Thread:
    tid: int
    end_ns: int


@dataclass(slots=True)
class _Process:
    pid: int
    devices: Counts = field(default_factory=lambda: Counts(12))
    threads: dict[str, list[_Thread]] = field(default_factory=dict)
    clock: tuple[str, int] | None = None
    device_mhz: dict[str, int] = field(default_factory=dict)


class _Writer:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._separator = "\n"
        self._processes: OrderedDict[tuple[int, bool], _Process] = OrderedDict()
        self._last_id = 0

    def add(self, launch: LoggedLaunch) -> None:
        process = self._process(launch)
        start_ns = max(round(launch.start_s * 1e9), 0)
        self._write_clocks(process, launch, start_ns)
        event = {"name": launch.kernel, "pid": process.pid, "args": _arguments(launch)}
        if launch.duration_s is None:
            tid = self._threads(process, launch.device)[0].tid
            self._write(**event, cat="not timed", ph="i", s="t", tid=tid, ts=start_ns / 1000)
            return
        end_ns = start_ns + round(launch.duration_s * 1e9)
        thread = self._free_thread(process, launch.device, start_ns)
        if thread.end_ns - _ROUNDING_NS <= start_ns:
            start_ns = max(start_ns, thread.end_ns)
        thread.end_ns = max(end_ns, thread.end_ns)
        duration_us = max(end_ns - start_ns, 0) / 1000
        self._write(**event, cat=launch.source, ph="X", tid=thread.tid, ts=start_ns / 1000, dur=duration_us)

    def _process(self, launch: LoggedLaunch) -> _Process:
        key = launch.run.number, launch.simulated
        if key not in self._processes:
            if len(self._processes) >= _MAX_OPEN_PROCESSES:
                self._processes.popitem(last=False)
            self._processes[key] = process = _Process(self._new_id())
            name = ("simulated: " if launch.simulated else "real: ") + (launch.run.name or "launches")
            name += "" if launch.start_is_logged else ", laid end to end"
            self._write(name="process_name", ph="M", pid=process.pid, tid=0, ts=0, args={"name": name})
        self._processes.move_to_end(key)
        return self._processes[key]

    def _threads(self, process: _Process, device: str) -> list[_Thread]:
        device = process.devices.add(device)
        if device not in process.threads:
            process.threads[device] = [self._new_thread(process, device)]
        return process.threads[device]

    def _free_thread(self, process: _Process, device: str, start_ns: int) -> _Thread:
        """Slices on one thread must not overlap, and launches from several queues do."""
        threads = self._threads(process, device)
        for thread in threads:
            if thread.end_ns - _ROUNDING_NS <= start_ns:
                return thread
        if len(threads) < _MAX_THREADS_PER_DEVICE:
            threads.append(self._new_thread(process, f"{device} ({len(threads) + 1})"))
        return min(threads, key=lambda thread: thread.end_ns)

    def _new_thread(self, process: _Process, name: str) -> _Thread:
        thread = _Thread(self._new_id(), end_ns=0)
        self._write(name="thread_name", ph="M", pid=process.pid, tid=thread.tid, ts=0, args={"name": name})
        return thread

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _write_clocks(self, process: _Process, launch: LoggedLaunch, start_ns: int) -> None:
        if (config := parse_config(launch.config)) is None:
            return
        where = {"pid": process.pid, "tid": 0, "ts": start_ns / 1000}
        if config.mhz and process.clock != (clock := (config.cluster, config.mhz)):
            process.clock = clock
            self._write(name="host clock", ph="C", **where, args={"MHz": config.mhz})
        if config.device_mhz:
            device = process.devices.add(config.device)
            if process.device_mhz.get(device) != config.device_mhz:
                process.device_mhz[device] = config.device_mhz
                self._write(name=f"{device} clock", ph="C", **where, args={"MHz": config.device_mhz})

    def _write(self, **event: Any) -> None:
        self._stream.write((self._separator + _encode(event)).encode())
        self._separator = ",\n"


def _arguments(launch: LoggedLaunch) -> dict[str, Any]:
    arguments: dict[str, Any] = {"config": launch.config, "reason": launch.reason}
    if launch.time_s is not None or launch.energy_j is not None:
        arguments["source"] = launch.source
    if launch.energy_j is not None:
        arguments["energy_j"] = launch.energy_j
    if launch.moved or launch.bytes_moved:
        arguments.update(moved=launch.moved, bytes_moved=launch.bytes_moved)
    if launch.scheduler:
        arguments["scheduler"] = launch.scheduler
    return arguments
