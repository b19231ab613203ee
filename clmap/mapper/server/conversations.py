"""Takes in what a process says, and passes its questions on to its run."""

import json
import os
from pathlib import Path
from typing import Any

from clmap.core.errors import warn_once
from clmap.hardware.linux import threads
from clmap.layer import messages
from clmap.layer.loading import ADDRESS
from clmap.mapper.channel.talk import Resumable, Talk
from clmap.mapper.channel.wire import ProtocolError
from clmap.mapper.program.launches import Launch
from clmap.mapper.server.requests import answer_request
from clmap.mapper.server.session import Session, Surroundings
from clmap.policy.answers import LONG


def answer(session: Session, talk: Talk, records: list[Any]) -> Resumable[None]:
    """Takes in a conversation's first packet."""
    surroundings, headers = Surroundings({}, Path("/"), {}), []
    for at, record in enumerate(records):
        match record:
            case messages.Environment():
                pairs = (os.fsdecode(entry).partition("=") for entry in record.environment.split(b"\0"))
                environment = {name: value for name, _, value in pairs if name}
                environment.pop(ADDRESS, None)
                folder = Path(os.fsdecode(record.folder) or "/")
                surroundings = Surroundings(environment, folder, _json_object(record.overrides or b"{}"))
                session.speaks_python = bool(record.overrides)
            case messages.DeviceFact():
                session.devices.note(*record)
            case messages.Hello():
                for descriptor in talk.descriptors[1:]:
                    session.process.memory = threads.keep_memory(session.process.pid, descriptor)
                session.greet(talk, record, surroundings)
            case messages.Binary():
                session.builds.note_binary(record)
            case messages.EmbeddedHeader():
                headers.append(record)
            case messages.Building():
                session.devices.name_new()
                session.builds.note_build(record, headers, surroundings.environment, surroundings.folder)
                session.services.next_start.note_build(record.digest)
            case messages.Unseen() if session.program is not None:
                unseen = session.program.unanalysed.setdefault(session.builds[record.build], set())
                unseen.add(os.fsdecode(record.name))
                session.program.chains.note_unseen(os.fsdecode(record.name))
            case messages.Released():
                session.builds.note_release(record.program)
            case messages.Request():
                yield from answer_request(session, talk, _json_object(record.text), surroundings)
            case messages.Caller():
                yield from _question(session, talk, record, records[at + 1 :])
                break
            case messages.Turn():
                yield from _turn(session, talk, record)
            case messages.Look():
                session.tick()
                return
            case messages.Bye():
                yield from session.await_timings()
                yield from session.program.chains.await_analyses() if session.program else ()
                session.end(record)
                if session.process.pid == session.services.root_pid:
                    session.services.conclude()
                return
            case _:
                raise ProtocolError(f"{type(record).__name__} out of place")
    # Only these wait for an answer.
    if any(isinstance(record, messages.Caller | messages.Turn | messages.Request) for record in records):
        talk.orders += session.take_notices()


def _question(session: Session, talk: Talk, caller: messages.Caller, records: list[Any]) -> Resumable[None]:
    if session.program is None:
        raise ProtocolError("a question before the greeting")
    session.devices.name_new()
    launches = _launches(session, records)
    session.services.has_launch = True
    session.hear(talk, caller.thread)
    if (run := session.run) is not None:
        yield from run.answer(talk, caller, launches)
        run.program.chains.note_grants(launches, talk.orders, session.devices)
        if run.is_over:
            # What was decided under the old settings covers this launch alone.
            talk.orders = [o._replace(launches=0) if type(o) is messages.Grant else o for o in talk.orders]
        return
    if session.refusal is not None and session.speaks_python:
        session.notices.append({"error": session.refusal})
    elif session.refusal is not None:
        warn_once(f"{session.refusal} The program runs unmapped.")
    session.refusal = None
    talk.orders += [
        session.program.grant(launch, 0, launches=0 if caller.is_batch else LONG) for launch in launches
    ]


def _turn(session: Session, talk: Talk, turn: messages.Turn) -> Resumable[None]:
    session.hear(talk, turn.thread)
    if (run := session.run) is not None:
        yield from run.framing.take_turn(talk, None)


def _launches(session: Session, records: list[Any]) -> list[Launch]:
    starts = [at for at, record in enumerate(records) if type(record) is not messages.Binding]
    if not starts or starts[0] or any(type(records[at]) is not messages.Enqueue for at in starts):
        raise ProtocolError("a question without launches")
    launches: list[Launch] = []
    for start, end in zip(starts, [*starts[1:], len(records)], strict=True):
        head = records[start]
        if head.device not in session.devices.by_number:
            raise ProtocolError("a launch on an unknown device")
        home = session.devices.by_number[head.device]
        launches.append(
            Launch(len(launches), head, records[start + 1 : end], session.builds[head.build], home)
        )
    return launches


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise ProtocolError("text that is no JSON object") from None
