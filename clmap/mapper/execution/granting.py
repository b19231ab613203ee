"""Turns a choice into the layer's grant, with the launches that are to be timed."""

from clmap.layer import messages
from clmap.layer.messages import Hindrance, Permit
from clmap.mapper.execution.activity import RouteActivity
from clmap.mapper.execution.setup import Setup
from clmap.mapper.program import guards
from clmap.mapper.program.launches import Launch, Range
from clmap.mapper.program.program import Program
from clmap.mapper.program.targets import Target
from clmap.policy.answers import LONG, Choice

_FIRST_SAMPLES = 3
_SAMPLE_EVERY_S = 0.025
"""Of a kernel's own time. Timing a launch costs some 20 us."""
_MOVED_EVERY_S = 2e-4


class Granting:
    def __init__(self, program: Program, setup: Setup, *, is_logged: bool) -> None:
        self._program = program
        self._is_auto = setup.settings.policy == "auto"
        self._samples = is_logged or self._is_auto or setup.model is not None
        self._times_each_move = is_logged or not self._is_auto
        """Every moved launch has its figures, unless that would cost the program what `auto` has gained."""

    def grant(
        self,
        launch: Launch,
        choice: Choice,
        activity: RouteActivity,
        ticket: int,
        ranges: list[Range],
        target: Target | None,
    ) -> messages.Grant:
        """With no target, the launch runs at home."""
        repeats, first, every = self._timing(choice, activity, is_moved=target is not None)
        if launch.head.hindrance == Hindrance.FORKED:
            first = every = 0
        if target is None:
            return self._program.grant(launch, ticket, ranges, repeats)._replace(
                timed_first=first, timed_every=every
            )
        targets, (device, site) = self._program.targets, target
        overwritten, filling = guards.overwritten(launch, site)
        ranges = ranges + guards.move_ranges(launch, device) + filling
        return self._program.grant(launch, ticket, ranges, repeats, Permit.MOVE)._replace(
            device=device.number,
            site=site,
            read_only=launch.kernel.read_only,
            overwritten=overwritten,
            room_bytes=targets.room_bytes(launch, device, sparing=self._is_auto),
            lend_bytes=targets.lend_bytes(launch.home, device),
            timed_first=first,
            timed_every=every,
        )

    def _timing(self, choice: Choice, activity: RouteActivity, *, is_moved: bool) -> tuple[int, int, int]:
        """The grant's `launches`, `timed_first` and `timed_every`."""
        repeats, first, every = min(choice.repeats, LONG), choice.timed_first, choice.timed_every
        if self._samples and not every:
            # The policy has not said. Until the first times are in, it is asked again at growing intervals.
            first, every = (
                max(first, _FIRST_SAMPLES - activity.launches),
                max(1, min(activity.launches_in(_SAMPLE_EVERY_S), LONG)),
            )
            if activity.time_s is None:
                repeats, first, every = (
                    min(repeats, max(_FIRST_SAMPLES, 8 * activity.launches)),
                    max(first, 1),
                    0,
                )
            elif not repeats:
                first = max(first, activity.launches % every == 0)
        if activity.last_s is None and (choice.config.mhz or choice.config.device_mhz):
            # Clocks are given back once nothing is in flight, which takes a time to tell.
            first = max(first, 1)
        if is_moved and self._times_each_move:
            first, every = max(first, 1), max(1, activity.launches_in(_MOVED_EVERY_S))
            if every == 1:
                # They may yet turn out too short for each to be timed, since an early time can be a slow one.
                repeats = min(repeats, 8 * (activity.launches + 1))
        return repeats, first, every
