"""A paced loop of one kernel under the learner, with made-up costs and no mapper."""

from clmap.analysis.summary import LaunchShape
from clmap.core.config import HOME
from clmap.core.cost import Goal
from clmap.policy import events
from clmap.policy.aims import Aims
from clmap.policy.answers import Choice, ReadMeter
from clmap.policy.learner import Learner
from clmap.policy.memory import Remembered
from clmap.policy.questions import Readiness, Route, Situation, Standing


class PacedLoop:
    """`cost` gives a frame's seconds and its watts above idle, in a configuration. It may be replaced."""

    def __init__(self, machine, home, deadline_s, cost, idle_w, memory=None):
        self.learner = Learner(machine, Aims(Goal.ENERGY, deadline_s=deadline_s), memory or Remembered())
        self.cost, self.idle_w, self.deadline_s = cost, idle_w, deadline_s
        self.reached = lambda config: config
        """What a configuration becomes under a cap."""
        self.switch_s = lambda config: 0.0
        self.misread = lambda watts: watts
        places = {device.id: HOME if device.id == home else device.id for device in machine.topology.devices}
        self.route = Route("k", "k", Goal.ENERGY, home, places, LaunchShape((1,)))
        self.others = {
            device: Standing(Readiness.READY, is_proven=False) for device in places if device != home
        }
        self.at_s, self._frames, self._busy, self._capped = 0.0, 0, [], {}

    def frame(self):
        """Its configuration, whether it was late, and its joules above idle."""
        learner, start_s, waited_s = self.learner, self.at_s, 0.0
        # As on a real machine, a cap shows when a clock is read back, and the choice is then made again.
        for clock in [clock for clock, asked in self._capped.items() if self.reached(asked) == asked]:
            del self._capped[clock]
            learner.observe(events.Capped(clock, None))
        for _ in range(3):
            learner.pace(start_s, is_resting=False)
            choice = learner.choose(self.route, Situation(start_s, dict(self.others)))
            assert isinstance(choice, Choice)
            asked, config = choice.config, self.reached(choice.config)
            waited_s += self.switch_s(config)
            for clock, part in ((asked.cluster, "mhz"), (asked.device, "device_mhz")):
                if getattr(config, part) != getattr(asked, part):
                    self._capped[clock] = asked
                    learner.observe(events.Capped(clock, getattr(config, part)))
            if config == asked or choice.rehearsal:
                break
        time_s, above_w = self.cost(config)
        self._frames += 1
        learner.observe(events.Launched(self.route, config, 1, self._frames, 1))
        learner.observe(events.Used(self.route, []))
        learner.observe(events.Timed(self._frames, start_s + waited_s + time_s, time_s))
        if choice.rehearsal:
            waited_s += self._rehearse(choice.rehearsal, config)
        end_s = start_s + waited_s + time_s
        self._busy = [*self._busy[-50:], (start_s, end_s, self.misread(above_w + self.idle_w) - self.idle_w)]
        for reply in learner.observe(events.FrameEnded(start_s, end_s, waited_s)):
            if isinstance(reply, ReadMeter):
                first_s, last_s = reply
                joules = sum(w * max(min(b, last_s) - max(a, first_s), 0) for a, b, w in self._busy)
                learner.observe(events.Metered(*reply, self.idle_w + joules / (last_s - first_s)))
        self.at_s = max(end_s, start_s + self.deadline_s)
        return config, end_s - start_s > self.deadline_s, above_w * (end_s - start_s)

    def _rehearse(self, rehearsal, config):
        """The frame waits for all of it."""
        device = self.learner.evidence.estimates.space.devices.index(rehearsal.device)
        space = self.learner.evidence.estimates.space
        there = self.reached(space.configs[space.beside[device, space.index(config)]])
        times_s = [self.cost(there)[0] for _ in range(rehearsal.launches)]
        self.others[rehearsal.device] = Standing(Readiness.READY)
        self.learner.observe(events.Rehearsed(rehearsal.device, {self.route: times_s}))
        self.learner.observe(events.Delayed(sum(times_s)))
        return sum(times_s)
