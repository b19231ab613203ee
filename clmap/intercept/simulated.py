"""A launch on a simulated platform: it runs at home, and the chosen configuration is only priced."""

from clmap.core.config import HOME
from clmap.core.log import Entry
from clmap.intercept import figures, switch, tally, watching
from clmap.intercept.passage import Enqueue, Passage
from clmap.intercept.safety import EXACT
from clmap.policy.route import Obstacle


class SimulatedPassage(Passage):
    def begin(self, enqueue: Enqueue) -> None:
        with tally.own_work():
            self.choice = self.run.mapper.decide(self.route, self)

    def end(self) -> None:
        run, config = self.run, self.choice.config
        switch_s, copy_bytes = self.take_effect()
        shared = self.entry(config, False, figures.simulated(run.platform, self.route, config))
        once = switch_s or copy_bytes
        priced = figures.simulated(run.platform, self.route, config, copy_bytes, switch_s) if once else None
        run.journal.record(Entry(shared.fields, priced) if priced else shared, self.started_s)
        self.lane.entry = shared
        run.grant(self.lane, self.choice.holds, away=False, place=self.route.places[config.device])

    def take_effect(self) -> tuple[float, int]:
        """Change the simulated board. Returns the seconds of the switch, and the bytes copied."""
        config, switcher = self.choice.config, self.run.mapper.switcher
        switch_s = switcher.cost_s(config)
        switcher.apply(config)
        if switch_s:
            self.run.recall()
        copy_bytes, watching.simulated_bytes = watching.simulated_bytes, 0
        place = self.route.places[config.device]
        for root, writes in self.launch.roots.items():
            before = root.simulated or frozenset([HOME])
            copy_bytes += 0 if place in before else root.size
            root.simulated = frozenset([place]) if writes else before | {place}
            if root.simulated != before:
                switch.unsettle()
        return switch_s, copy_bytes

    def obstacle(self, device: str) -> Obstacle | None:
        summary = self.route.summary
        if self.run.settings.exact and summary is not None and summary.uses_floats:
            return Obstacle(EXACT, lasting=True)
        return None
