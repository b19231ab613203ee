"""Pins launching threads, and the drivers' workers, to a cluster."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from clmap.hardware.linux import inheritance, threads
from clmap.hardware.linux.inheritance import Mask


@dataclass(slots=True)
class _Seat:
    thread: threading.Thread
    asked: str | None = None
    cluster: str | None = None
    """Differs from `asked` where the program's own mask forbids that cluster."""


class Pinner:
    """Not thread-safe: the caller holds a lock around everything but `cluster` and `is_set`."""

    def __init__(self, cpus: Mapping[str, Mask]) -> None:
        self._cpus = cpus
        self._local = threading.local()
        self._seats: dict[int, _Seat] = {}
        self._workers_mask: Mask | None = None
        self._workers_cluster: str | None = None
        self._workers_seen = 0
        self._own_by_pinned: dict[Mask, Mask] = {}
        self._known: set[int] = set()
        self._strangers: set[int] = set()

    def cluster(self) -> str | None:
        seat = getattr(self._local, "seat", None)
        return seat.cluster if seat else None

    def is_set(self, cluster: str) -> bool:
        """Whether `pin` would change nothing."""
        seat = getattr(self._local, "seat", None)
        return seat is not None and seat.asked == cluster and self._workers_cluster == seat.cluster

    def has_new_workers(self) -> bool:
        return self._workers_mask is not None and len(threads.driver_threads) != self._workers_seen

    def occupied(self) -> set[str]:
        return {seat.cluster for seat in self._seats.values() if seat.cluster and seat.thread.is_alive()}

    def pin(self, cluster: str) -> None:
        inheritance.placement_listeners.add(self._forget)
        self._review_new_threads()
        thread = threading.get_native_id()
        seat = self._local.seat = self._seats[thread] = _Seat(threading.current_thread(), cluster)
        own = inheritance.own_mask(thread) or Mask()
        mask = own & self._cpus[cluster]
        if mask and self._narrow(thread, own, mask):
            seat.cluster = cluster
        else:
            inheritance.widen(thread)
            seat.cluster = next((name for name, cpus in self._cpus.items() if own and own <= cpus), None)
        self._workers_cluster = seat.cluster
        self._workers_mask = self._cpus[seat.cluster] if seat.cluster else None
        self._pin_workers()

    def check(self) -> None:
        """Catch up with new threads, and with a mask set by native code or by `taskset`."""
        if not self._seats:
            return
        thread = threading.get_native_id()
        narrowing = inheritance.narrowed.get(thread)
        if narrowing and inheritance.get_mask(thread) != narrowing.pinned:
            self._forget(thread)
        self._review_new_threads()
        self._pin_workers()  # Intel's pin themselves as they start, which may be after we have.

    def release(self) -> None:
        if self._forget not in inheritance.placement_listeners:
            return
        self._review_new_threads()
        for thread in [*self._seats, *threads.driver_threads]:
            self._forget(thread)
            inheritance.widen(thread)
        self.abandon()

    def abandon(self) -> None:
        """Forget every thread, and change none."""
        inheritance.placement_listeners.discard(self._forget)
        self._seats, self._local = {}, threading.local()
        self._workers_mask = self._workers_cluster = None

    def _forget(self, thread: int) -> None:
        if seat := self._seats.get(thread):
            seat.asked = seat.cluster = None

    def _narrow(self, thread: int, own: Mask, mask: Mask) -> bool:
        if mask < own:
            self._own_by_pinned[mask] = own
        return inheritance.narrow(thread, own, mask)

    def _pin_workers(self) -> None:
        for worker in threads.driver_threads - inheritance.self_placed:
            if self._workers_mask is None:
                inheritance.widen(worker)
            elif (own := inheritance.own_mask(worker)) and inheritance.get_mask(worker) != self._workers_mask:
                # Not `own & mask`: a driver may give each worker one CPU, maybe of another cluster.
                inheritance.narrow(worker, own, self._workers_mask)
        self._workers_seen = len(threads.driver_threads)

    def _review_new_threads(self) -> None:
        """Native code starts threads (OpenMP's, a BLAS's, a driver's) that no Python wrapper sees."""
        alive = threads.all_threads()
        if alive == self._known and not self._strangers:
            return
        self._drop_ended((self._known | self._seats.keys() | threads.driver_threads) - alive)
        python = threads.python_threads()
        native = alive - self._known - python
        for thread in native - inheritance.self_placed - inheritance.narrowed.keys():
            if own := self._own_by_pinned.get(inheritance.get_mask(thread) or Mask()):
                inheritance.set_mask(thread, own)
        self._known = alive
        self._strangers = ((self._strangers & alive) | native) - threads.driver_threads - python
        if self._strangers:
            verdicts = threads.recognise(self._strangers)
            threads.driver_threads.update(thread for thread, is_driver in verdicts.items() if is_driver)
            self._strangers -= verdicts.keys()

    def _drop_ended(self, ended: set[int]) -> None:
        # The kernel reuses thread ids, even for other processes, whose masks we must never touch.
        threads.driver_threads.difference_update(ended)
        inheritance.self_placed.difference_update(ended)
        for thread in ended:
            inheritance.narrowed.pop(thread, None)
            self._seats.pop(thread, None)
