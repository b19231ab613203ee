"""What a run's policies are told before it: the machine, the model and the history."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from clmap.core.errors import warn_once
from clmap.core.topology import Topology
from clmap.layer.loading import TUNING
from clmap.layer.start_record import needs_mapper
from clmap.mapper.execution.setup import Setup
from clmap.mapper.program.program import Program
from clmap.mapper.rehearsal.proofs import Proofs
from clmap.policy.history import History
from clmap.policy.machine import Machine
from clmap.policy.memory import Remembered
from clmap.policy.policies import Briefing
from clmap.policy.prediction import Prediction
from clmap.policy.questions import Route


def brief(program: Program, setup: Setup) -> Briefing:
    settings, platform = setup.settings, setup.platform
    memory = Remembered()
    if not platform.simulated and not settings.dry_run:
        memory = History(setup.history_path(), lambda verified: Proofs().inherit(verified))
    predictor = cache(lambda: _predictor(setup))

    def predict_later(route: Route, devices: frozenset[str], host_s: float) -> Prediction | None:
        """A run that follows a plan loads the model only if its learner comes to ask."""
        return ask(route, devices, host_s) if (ask := predictor()) else None

    return Briefing(
        settings,
        _machine(setup),
        predict_later if setup.plan else predictor(),
        memory,
        program.process.argv,
        program.next_start.slept_runs,
        is_tuning=TUNING in program.environment,
        has_mapper_anyway=needs_mapper(settings),
        meter_s=lambda: 0.0 if platform.simulated else platform.shortest_measurable_s,
    )


def _predictor(setup: Setup) -> Callable[[Route, frozenset[str], float], Prediction | None] | None:
    settings, platform = setup.settings, setup.platform
    if setup.model is None:
        if settings.policy in ("svm", "cost"):
            from clmap.policy.models.model import no_model_message

            warn_once(f"{no_model_message(settings.platform).rstrip('.')}. Launches stay home.")
        return None
    from clmap.policy.predictor import Predictor

    host_s = platform.launch_host_s if platform.simulated else None
    chooser = settings.policy if setup.chooses else "auto"
    ask = Predictor(setup.model, chooser, settings.max_slowdown, host_s).predict
    return setup.simulated_caps.foreseeing(ask) if setup.simulated_caps else ask


def _machine(setup: Setup) -> Machine:
    platform, topology = setup.platform, setup.shared.topology
    slowest = topology.clusters[0]
    switch_s = platform.switch_s(slowest.name, min(slowest.mhz, default=None))
    if platform.simulated:
        return Machine(topology, switch_s, 0.0, platform.modelled_watts, True, platform.copy_s_per_byte)
    if setup.settings.policy == "auto" and not setup.settings.dry_run:
        topology = _settable(setup)
    return Machine(topology, switch_s or Machine(topology).switch_s, 0.0, platform.modelled_watts)


def _settable(setup: Setup) -> Topology:
    """Without the steps of clocks that this process may not set, or is to hold."""
    platform, topology, settings = setup.platform, setup.shared.topology, setup.settings
    assert not platform.simulated
    is_barred = any(
        cluster.mhz and not platform.controls_clock(cluster.name) for cluster in topology.clusters
    )
    if is_barred and not setup.plan and (setup.model or (settings.deadline and settings.goal.needs_energy)):
        warn_once(
            "this process may not set clocks, so it chooses only clusters and devices. See `clmap doctor`."
        )
    clusters = (
        c if platform.controls_clock(c.name) and not platform.is_held(c.name) else replace(c, mhz=())
        for c in topology.clusters
    )
    devices = (
        d if platform.controls_device_clock(d.id) and not platform.is_held(d.id) else replace(d, mhz=())
        for d in topology.devices
    )
    return replace(topology, clusters=tuple(clusters), devices=tuple(devices))
