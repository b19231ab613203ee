"""Answers what clmap's own Python asks: `configure` and its kin in the program, and `clmap run`."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from clmap.core import errors
from clmap.core.cost import Goal
from clmap.core.errors import InputError
from clmap.core.settings import Settings
from clmap.hardware.linux.devices import assign_ids
from clmap.layer import messages
from clmap.mapper.channel.talk import Resumable, Talk, Until
from clmap.mapper.execution.setup import check_files, needs_devices
from clmap.mapper.program import devices
from clmap.mapper.program.workers import Worker, all_done
from clmap.mapper.server.session import Session, Surroundings

_LISTING_PATIENCE_S = 120.0
_JOBS_PATIENCE_S = 30.0


def answer_request(
    session: Session, talk: Talk, question: Mapping[str, Any], surroundings: Surroundings
) -> Resumable[None]:
    """It may ask for `configure`, `check`, `files`, `decisions`, `reset` or `conclude`."""
    answer: dict[str, Any] = {}
    environment = surroundings.environment
    session.services.next_start.note_request(question.get("ask"))
    session.catch_up()
    try:
        if question.get("ask") == "decisions":
            yield from session.await_timings()
            answer = session.log.recent() if session.log else {"records": [], "launches": []}
        elif question.get("ask") == "reset":
            yield from session.await_timings()
            session.stop()
            session.end_early_lease()
            errors.forget_warnings()
        elif question.get("ask") == "conclude":
            # Those that have ended are cleared away at the next tick.
            yield Until(lambda: all(other.process.is_alive() for other in session.others.values()), 60.0)
            session.end_early_lease()
            if question.get("after_jobs"):
                yield Until(all_done, _JOBS_PATIENCE_S)
            session.services.lookout.missed.update(question.get("missed", ()))
            session.services.conclude(quietly=bool(question.get("quietly")))
            session.has_left = bool(question.get("leaves"))
        elif question.get("ask") == "files":
            check_files(session.settings(surroundings))
        elif question.get("ask") == "check" and session.run is not None:
            session.run.setup.check_goal(Goal.parse(question["goal"]))
        else:
            session.adopt_variables(environment)
            settings = session.settings(surroundings).updated(
                {"goal": question["goal"]} if "goal" in question else {}
            )
            if session.program is None:
                yield from _check_apart(session, settings, environment)
            elif question.get("ask") == "configure":
                yield from session.await_timings()
                session.program.environment.clear()
                session.program.environment.update(environment)
                session.start(session.setup(settings, session.devices.found), environment)
                session.end_early_lease()
    except InputError as error:
        answer = {"error": str(error)}
    if question.get("quietly"):
        # `clmap run` is asking. The program's own process will get the same warnings.
        session.notices, session.speaks_python = [], False
        errors.forget_warnings()
    talk.orders.append(messages.Answer(json.dumps(answer, default=str).encode()))


def _check_apart(session: Session, settings: Settings, environment: dict[str, str]) -> Resumable[None]:
    """Before the process has a context. It may yet fork workers or set a driver's variables."""
    take_lease = partial(session.services.platforms.early_leases.take, session.process.pid, settings)
    if not settings.is_real:
        session.setup(settings, {})
    if not settings.is_real or not needs_devices(settings):
        return take_lease({})
    job = session.listing = session.listing or Worker(environment).submit(
        "clmap.mapper.program.driver_jobs:list_devices"
    )
    if not (yield Until(lambda: job.done, _LISTING_PATIENCE_S)) or job.error:
        return take_lease({})
    # Which loader the program will use is not known, so settings that suit either are let through.
    refusals = []
    for listed in job.result:
        try:
            session.setup(settings, found := assign_ids([devices.describe(facts) for facts in listed]))
            return take_lease(found)
        except InputError as error:
            refusals.append(error)
    raise refusals[0]
