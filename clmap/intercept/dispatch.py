"""Every launch that the hook cannot simply repeat. The lock is held throughout."""

import time
from typing import Any

from clmap.core.errors import InputError, described, pass_on_interruption, warn_once
from clmap.core.log import Entry
from clmap.intercept import events, figures, journal, native, session, switch, tally, watching
from clmap.intercept.arguments import Binding
from clmap.intercept.buffers import Region
from clmap.intercept.lanes import Lane, unmapped_lane
from clmap.intercept.launch import Launch, plain_sizes
from clmap.intercept.move import DataLost
from clmap.intercept.native import cl, raw
from clmap.intercept.passage import Enqueue, Passage
from clmap.intercept.real import RealPassage
from clmap.intercept.run import Run
from clmap.intercept.simulated import SimulatedPassage
from clmap.intercept.wrappers import binding_of, queue_of

_UNMAPPED = unmapped_lane()

Request = tuple[Any, Any, Any, Any, Any]
"""The global size, local size, offset, `g_times_l` and `allow_empty_ndrange`, as the program gave them."""


def dispatch(queue: Any, kernel: Any, request: Request, wait_for: Any, seen: Any) -> Any:
    if (
        seen is not None
        and request[2] is None
        and (event := _move_again(queue, kernel._clmap, wait_for, seen))
    ):
        return event

    def enqueue(events: Any) -> Any:
        return native.enqueue_kernel(queue, kernel, *request[:3], events, *request[3:])

    if not isinstance(queue, raw.CommandQueue) or not isinstance(kernel, raw.Kernel):
        return enqueue(wait_for)
    binding, scope = binding_of(kernel), switch.current_scope()
    binding.unsettle()
    sizes = plain_sizes(*request[:4])
    run = None if scope.paused or sizes is None or not isinstance(wait_for, list | None) else _current_run()
    try:
        if run is None or sizes is None:
            queue_of(queue)
            event = _unmapped(binding, enqueue, wait_for)
            lane = _UNMAPPED if scope.paused else None
        else:
            launch = Launch(queue_of(queue), binding, sizes, wait_for, (queue, kernel))
            event, lane = _mapped(run, launch, scope, enqueue, wait_for)
    except DataLost as lost:
        raise lost.__cause__ or lost from None
    finally:
        binding.held = {}
    if lane is not None and switch.observer is None:
        _arm(binding, lane, queue, request)
    return event


def _current_run() -> Run | None:
    """Wrong settings are the user's to hear of. Any other failure only turns mapping off."""
    try:
        return session.current()
    except InputError:
        raise
    except Exception as error:
        pass_on_interruption(error)
        warn_once(f"no launch will be mapped, after an internal error ({described(error)}).")
        session.close()
        return None


def _unmapped(binding: Binding, enqueue: Enqueue, wait_for: Any) -> Any:
    switch.flush()
    for value in binding.values:
        if type(value) is Region:
            value.root.access_at_home(writes=True)
            watching.host_access(value.root, reads=True, writes=True)
    return enqueue(wait_for)


def _mapped(
    run: Run, launch: Launch, scope: switch.Scope, enqueue: Enqueue, wait_for: Any
) -> tuple[Any, Lane | None]:
    """The launch's event, and the lane that the next one like it may take."""
    cpu_s = time.thread_time()
    if switch.observer is not None:
        switch.flush()
        switch.observer(launch, cpu_s)
    passage: Passage | None = None
    if launch.facts.fault is None:
        try:
            lane = run.lane_for(launch, scope.goal or run.settings.goal)
            if _may_repeat(run, launch, lane, scope):
                passage = _Repeat(run, launch, lane)
            else:
                passage = _begin(run, launch, lane, scope, enqueue, cpu_s)
                if passage is None:
                    return launch.event, None
        except DataLost:
            raise
        except Exception as error:
            pass_on_interruption(error)
            passage = None
            _give_up(run, launch, error)
    event = launch.event
    if event is None:
        switch.flush()
        for root, writes in launch.roots.items():
            root.access_at_home(writes)
        event = passage.at_home(enqueue, wait_for) if passage else enqueue(wait_for)
    try:
        if passage is not None:
            passage.end()
            launch.binding.move = passage.move  # type: ignore[assignment]
            return event, passage.lane
    except Exception as error:
        pass_on_interruption(error)
        _give_up(run, launch, error)
    finally:
        if not isinstance(passage, _Repeat):
            tally.mark_host(run.repeats())
    return event, _faulty_lane(run, launch, scope)


def _may_repeat(run: Run, launch: Launch, lane: Lane, scope: switch.Scope) -> bool:
    return (
        lane.left > 0
        and (lane.thread == scope.thread or run.simulated or len(run.platform.topology.clusters) == 1)
        and not scope.batching
        and switch.before_next is None
        and all(root.is_ready(lane.place, writes) for root, writes in launch.roots.items())
    )


class _Repeat(Passage):
    """A launch that its lane's last decision covers."""

    def end(self) -> None:
        self.lane.left -= 1
        self.run.journal.record(self.lane.entry, self.started_s)


def _begin(
    run: Run, launch: Launch, lane: Lane, scope: switch.Scope, enqueue: Enqueue, cpu_s: float
) -> Passage | None:
    """None if a batch has taken the launch."""
    route = lane.route
    lane.settle()
    route.items = launch.items
    if not run.simulated and (host_s := tally.host_per_launch_s(cpu_s, run.repeats())) is not None:
        switcher = run.mapper.switcher
        route.note_host(host_s / switcher.slowness(switcher.kept(route.home)))
    passage = (SimulatedPassage if run.simulated else RealPassage)(run, launch, lane)
    if scope.batching:
        from clmap.intercept import batch

        if batch.hold(passage):
            return None
    switch.flush()
    if launch.facts.problem or run.settings.policy != "auto" or not run.mapper.is_free(route):
        passage.watch(False)  # Nothing else would, and a watched buffer keeps launches off the fast path.
    passage.begin(enqueue)
    route.launches += 1
    return passage


def _give_up(run: Run, launch: Launch, error: Exception) -> None:
    name = launch.facts.name
    launch.facts.fault = f"mapping is off for this kernel, after an internal error ({described(error)})"
    warn_once(f"{name}: {launch.facts.fault}.")
    run.journal.note(f"{name}: {launch.facts.fault}")


def _faulty_lane(run: Run, launch: Launch, scope: switch.Scope) -> Lane:
    """Logs the launch of a kernel that is no longer mapped, through as little of clmap as can be."""
    lane = unmapped_lane()
    lane.remember, lane.log = journal.recent.append, run.journal.append
    device = run.device_id(launch.queue.device)
    fields = {
        "kernel": launch.facts.name,
        "goal": (scope.goal or run.settings.goal).value,
        "policy": run.settings.policy,
    }
    where = {"config": f"any:{device}", "device": device, "home_device": device}
    lane.entry = Entry({**journal.BLANK, **fields, **where, "reason": launch.facts.fault})
    run.journal.record(lane.entry, time.perf_counter())
    return lane


def _arm(binding: Binding, lane: Lane, queue: Any, request: Request) -> None:
    """Let the hook repeat this launch while nothing changes."""
    if not all(type(sizes) in (tuple, list) or sizes is None for sizes in request[:2]):
        return
    # Copies, since the program may change a list in place.
    whole, local = (sizes[:] if sizes else sizes for sizes in request[:2])
    seen = switch.stamp, queue._clmap, switch.scope.get(), whole, local, request[3]
    binding.lane = lane
    regions = [(index, value) for index, value in enumerate(binding.values) if type(value) is Region]
    if lane.left_away:
        if binding.move is not None and not any(region.root.watched for _, region in regions):
            binding.seen_away = seen
    elif all(region.root.is_ready(lane.place, index not in binding.read_only) for index, region in regions):
        binding.seen = seen


def _move_again(queue: Any, binding: Binding, wait_for: Any, seen: Any) -> Any:
    """Repeat a move whose buffers are all still in place. None if it takes more than that."""
    lane, move = binding.lane, binding.move
    try:
        if not (binding.seen_away == seen and seen[0] == switch.stamp and lane.left_away):
            return None
        if move.kernel.bound is not move.token or move.target.id != lane.config.device:
            return None
        for waited in wait_for or ():
            raw.Event.wait(waited)
        native.finish(queue)
        event = events.new_event(queue)
        move.bind_scalars(binding.values)
        start_s = time.perf_counter()
        ran = native.enqueue_kernel(move.queue, move.kernel.kernel, *move.sizes)
    except (cl.Error, TypeError, ValueError):
        return None
    lane.left_away -= 1
    binding.held = {}
    ran.wait()
    end_s = time.perf_counter()
    event.end(ran, int(end_s * 1e9))
    entry = Entry(lane.entry.fields, figures.spanned(lane.platform, lane.config, start_s, end_s, 0))
    lane.remember(entry)
    if lane.log is not None:
        lane.log((entry, start_s))
    return event
