"""Launches held back by `with clmap.batch():`, and run side by side once something needs them."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from clmap.core.errors import warn_once
from clmap.core.log import Entry
from clmap.intercept import batch_plan, events, figures, safety, switch, tally
from clmap.intercept.batch_plan import Round
from clmap.intercept.buffers import Owner, Region
from clmap.intercept.builds import BuiltKernel
from clmap.intercept.move import DataLost, Move, kernel_time_s
from clmap.intercept.native import cl
from clmap.intercept.passage import Passage
from clmap.intercept.real import RealPassage
from clmap.intercept.simulated import SimulatedPassage
from clmap.intercept.targets import Target
from clmap.policy.route import Choice

_MAX_HELD = 1024


class _Held(NamedTuple):
    passage: Passage
    home: tuple[Target, BuiltKernel]
    owners: list[Owner]
    """The program may drop a buffer as soon as it has enqueued the launch."""
    after: list[Any]


class _Running(NamedTuple):
    held: _Held
    move: Move
    ran: Any
    copied_bytes: int


_held: list[_Held] = []


def hold(passage: Passage) -> bool:
    """Whether the launch can wait. If not, it runs as it would outside a batch."""
    run, launch = passage.run, passage.launch
    summary = launch.facts.summary
    if run.mapper.learner is None or not run.mapper.is_free(passage.route) or run.settings.dry_run:
        return False
    if run.settings.verify or summary is None or summary.immovable or safety.replay_obstacle(launch):
        return False
    home = Target(run.device_id(launch.queue.device), launch.queue.device, launch.queue.home)
    kernel = safety.target_kernel(launch, home)
    if not isinstance(kernel, BuiltKernel):
        return False
    if len(_held) >= _MAX_HELD:
        switch.flush()
    launch.regions = [(index, Region(old.root, old.offset, old.size)) for index, old in launch.regions]
    for index, region in launch.regions:
        launch.values[index] = region
    launch.event = events.new_event(launch.queue_wrapper)
    _held.append(
        _Held(passage, (home, kernel), [Owner(region) for _, region in launch.regions], launch.wait_for)
    )
    if switch.before_next is None:
        switch.before_next = _run_held
        run.recall()
        switch.unsettle()
    return True


def _run_held() -> None:
    held, _held[:] = list(_held), []
    switch.before_next = None
    try:
        for wave in _waves(held):
            _run_wave(wave)
    except DataLost as lost:
        raise lost.__cause__ or lost from None
    finally:
        for item in held:
            if (event := item.passage.launch.event).ran is None:
                event.set_status(cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)


def _waves(held: list[_Held]) -> list[list[_Held]]:
    """Each launch goes in the first wave after all that it depends on.

    By handle, since a pool may give a dropped buffer's memory to a new one.
    """
    waves: list[list[_Held]] = []
    last_use: dict[int, int] = {}
    last_write: dict[int, int] = {}
    of_event: dict[int, int] = {}
    for item in held:
        launch = item.passage.launch
        earlier = [
            (last_use if writes else last_write).get(root.handle, -1) for root, writes in launch.roots.items()
        ]
        position = 1 + max([-1, *earlier, *(of_event.get(id(event), -1) for event in item.after)])
        if position == len(waves):
            waves.append([])
        waves[position].append(item)
        of_event[id(launch.event)] = position
        for root, writes in launch.roots.items():
            last_use[root.handle] = max(position, last_use.get(root.handle, -1))
            if writes:
                last_write[root.handle] = position
    return waves


def _run_wave(wave: list[_Held]) -> None:
    try:
        with tally.own_work():
            rounds = batch_plan.plan([item.passage for item in wave])
    except Exception as error:
        warn_once(f"a batch runs in order at home, after an internal error ({error!r}).")
        rounds = batch_plan.in_order([item.passage for item in wave])
    for planned in rounds:
        members = [wave[position] for position, _ in planned.members]
        for item, (_, device) in zip(members, planned.members, strict=True):
            passage = item.passage
            reason = f"assigned with its batch by {planned.scheduler}"
            passage.choice = Choice(replace(planned.host, device=device), "agon", reason, holds=0)
            passage.route.launches += 1
        if members[0].passage.run.simulated:
            _simulate_round(members, planned)
        else:
            _run_round(members, planned)


def _run_round(members: list[_Held], planned: Round) -> None:
    leader = members[0].passage
    assert isinstance(leader, RealPassage)
    leader.choice = replace(
        leader.choice, switch=bool(leader.run.mapper.switcher.cost_s(leader.choice.config))
    )
    leader.set_host()
    ready = [_prepared(item) for item in members]
    started_s = time.perf_counter()
    running = [_started(item) for item in ready]
    ended = [_finished(item) for item in running]
    for item in ended:
        with suppress(Exception):  # The launches have run, and nothing may stop those after them.
            _log_real(item, planned, started_s)


def _prepared(item: _Held, at_home: bool = False) -> _Running:
    passage, before = item.passage, tally.copied_bytes
    device = passage.choice.config.device
    away = isinstance(passage, RealPassage) and device != passage.route.home and not at_home
    move = Move(passage.launch, *(passage.kernels[device] if away else item.home))  # type: ignore[attr-defined]
    try:
        move.prepare(passage.launch)
    except cl.Error as error:
        if not away:
            raise
        return _fall_back(item, error)
    return _Running(item, move, None, tally.copied_bytes - before)


def _fall_back(item: _Held, error: Exception) -> _Running:
    passage = item.passage
    reason = f"the launch failed on {passage.choice.config.device}: {error}"
    passage.route.barred[passage.choice.config.device] = reason
    config = replace(passage.choice.config, device=passage.route.home)
    passage.choice = replace(
        passage.choice, config=config, wanted=passage.choice.config, reason=reason, guard=reason
    )
    return _prepared(item, at_home=True)


def _started(item: _Running) -> _Running:
    launch = item.held.passage.launch
    try:
        item.move.bind(launch.values)
        ran = item.move.start(launch.offset)
    except cl.Error as error:
        if item.move.target is item.held.home[0]:
            raise
        return _started(_fall_back(item.held, error))
    item.move.queue.flush()
    return item._replace(ran=ran)


def _finished(item: _Running) -> _Running:
    try:
        item.move.finish(item.ran)
    except cl.Error as error:
        if item.move.target is item.held.home[0]:
            raise
        return _finished(_started(_fall_back(item.held, error)))
    item.held.passage.launch.event.end(item.ran, time.perf_counter_ns())
    return item


def _log_real(item: _Running, planned: Round, started_s: float) -> None:
    passage = item.held.passage
    run, route, device = passage.run, passage.route, passage.choice.config.device
    time_s = kernel_time_s(item.ran) or time.perf_counter() - started_s
    # As a cold timing, an upper bound: the launches of a round compete for memory and perhaps for cores.
    run.mapper.observe(route, run.mapper.switcher.kept(device), time_s, passage.launch.items, cold=True)
    route.visited.add(device)
    config = run.mapper.switcher.in_force(device)
    shared = passage.entry(config, device != route.home, scheduler=planned.scheduler)
    spent = figures.spanned(run.platform, config, started_s, started_s + time_s, item.copied_bytes)
    run.journal.record(Entry({**shared.fields, "round": planned.number}, spent), started_s)


def _simulate_round(members: list[_Held], planned: Round) -> None:
    """Each launch is logged with its share of the round, so that the log's times add up to the makespan."""
    priced = []
    for item in members:
        _finished(_started(_prepared(item)))
        passage = item.passage
        assert isinstance(passage, SimulatedPassage)
        switch_s, copy_bytes = passage.take_effect()
        found = figures.simulated(
            passage.run.platform, passage.route, passage.choice.config, copy_bytes, switch_s
        )
        priced.append(dict((found and found(True)) or {}))
    times_s = [fields["time_s"] for fields in priced]
    logged_s = 0.0
    for item, fields in zip(members, priced, strict=True):
        passage, own_s = item.passage, fields["time_s"]
        fields.update(time_s=own_s * max(times_s) / sum(times_s), own_time_s=own_s, round=planned.number)
        shared = passage.entry(passage.choice.config, False, scheduler=planned.scheduler)
        passage.run.journal.record(Entry({**shared.fields, **fields}, rewind_s=logged_s), 0.0)
        logged_s += fields["time_s"]
