"""Launches held back by `with clmap.batch():`, and run side by side once something needs them."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from clmap.core.errors import described, pass_on_interruption, warn_once
from clmap.core.log import Entry
from clmap.intercept import batch_plan, events, figures, safety, switch, tally
from clmap.intercept.batch_plan import Plan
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
    # Holding a tiny launch costs more than it could gain, unless letting it go would cut a batch short.
    if (
        not _held
        and not run.simulated
        and run.settings.policy == "auto"
        and run.mapper.learner.is_tiny(passage.route)
    ):
        return False
    if len(_held) >= _MAX_HELD or (_held and _held[0].passage.route.goal is not passage.route.goal):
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
        tally.mark_host()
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
    passages = [item.passage for item in wave]
    try:
        with tally.own_work():
            plan = batch_plan.plan(passages)
    except Exception as error:
        pass_on_interruption(error)
        warn_once(f"a batch runs in order at home, after an internal error ({described(error)}).")
        plan = batch_plan.in_order(passages)
    for place in plan.places:
        passage = passages[place.launch]
        reason = f"assigned with its batch by {plan.scheduler}"
        chooser = "planner" if plan.scheduler in ("exhaustive", "search", "none") else "agon"
        passage.choice = Choice(replace(plan.host, device=place.device), chooser, reason, holds=0)
        passage.route.launches += 1
        for root in passage.launch.roots:
            root.stays = root.stays + 1 if passage.route.places.get(place.device) in root.places else 0
    ordered = [wave[place.launch] for place in plan.places]
    if passages[0].run.simulated:
        for item in ordered:
            _finished(_started(_prepared(item)))
        _log_simulated(passages, plan)
    else:
        _run_side_by_side(ordered, plan)


def _run_side_by_side(wave: list[_Held], plan: Plan) -> None:
    """Each device has a queue of its own, and takes its next launch as soon as it is free."""
    leader = wave[0].passage
    assert isinstance(leader, RealPassage)
    leader.choice = replace(
        leader.choice, switch=bool(leader.run.mapper.switcher.cost_s(leader.choice.config))
    )
    leader.set_host()
    began_s = time.perf_counter()
    ready = [_prepared(item) for item in wave]
    started_s = time.perf_counter()
    running = [_started(item) for item in ready]
    ended = [_finished(item) for item in running]
    _log_real(ended, plan, began_s, started_s)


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
    passage.route.bar(passage.choice.config.device, reason)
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


def _log_real(wave: list[_Running], plan: Plan, began_s: float, started_s: float) -> None:
    """Each launch is logged with its share of the wave's time and energy, so that the figures add up."""
    span_s = began_s, time.perf_counter()
    times_s = [kernel_time_s(item.ran) for item in wave]
    total_s = sum(time_s or span_s[1] - started_s for time_s in times_s)
    free_s: dict[str, float] = {}
    for item, place, time_s in zip(wave, plan.places, times_s, strict=True):
        passage = item.held.passage
        run, route, device = passage.run, passage.route, passage.choice.config.device
        start_s = free_s.get(device, started_s)
        free_s[device] = start_s + (time_s or 0.0)
        if time_s is not None:
            # As a cold timing, an upper bound: launches side by side compete for memory, and for cores.
            run.observe(
                route,
                run.mapper.switcher.kept(device),
                (start_s, free_s[device]),
                passage.launch.items,
                cold=True,
            )
        route.visited.add(device)
        config = run.mapper.switcher.in_force(device)
        shared = passage.entry(config, device != route.home, scheduler=plan.scheduler)
        share = (time_s or span_s[1] - started_s) / total_s
        spent = figures.shared(run.platform, config, span_s, item.copied_bytes, share)
        run.journal.record(
            Entry({**shared.fields, "round": place.round, "own_time_s": time_s}, spent), start_s
        )


def _log_simulated(passages: list[Passage], plan: Plan) -> None:
    """Each launch is logged with its share of the makespan, so that the log's times still add up."""
    priced = []
    host_free_s, free_s = 0.0, dict.fromkeys((place.device for place in plan.places), 0.0)
    for place in plan.places:
        passage = passages[place.launch]
        assert isinstance(passage, SimulatedPassage)
        switch_s, copy_bytes = passage.take_effect()
        fields = figures.price(
            passage.run.platform, passage.route, passage.choice.config, copy_bytes, switch_s
        )
        # There is one host, so its part of the launches does not overlap.
        start_s = max(host_free_s, free_s[place.device])
        host_free_s = start_s + fields["time_s"] - fields["kernel_time_s"]
        free_s[place.device] = start_s + fields["time_s"]
        priced.append((passage, start_s, {**fields, "own_time_s": fields["time_s"], "round": place.round}))
    share = max(free_s.values()) / sum(fields["time_s"] for _, _, fields in priced)
    logged_s = 0.0
    for passage, start_s, fields in priced:
        fields["time_s"] *= share
        shared = passage.entry(passage.choice.config, False, scheduler=plan.scheduler)
        passage.run.journal.record(Entry({**shared.fields, **fields}, rewind_s=logged_s - start_s), 0.0)
        logged_s += fields["time_s"]
