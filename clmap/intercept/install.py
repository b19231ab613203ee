"""Patches pyopencl, all or nothing, and looks after the end of the process and its forks."""

import atexit
import os
import sys

from clmap.core.errors import warn_once
from clmap.intercept import switch

installed = False


def install() -> None:
    global installed
    if installed:
        return
    try:
        from clmap.intercept import (
            hook_arguments,
            hook_events,
            hook_launch,
            hook_memory,
            hook_programs,
            patching,
        )

        _check_private_parts()
        patches = [
            patch
            for hooks in (hook_arguments, hook_events, hook_launch, hook_memory, hook_programs)
            for patch in hooks.patches()
        ]
    except (AttributeError, TypeError) as error:
        warn_once(f"this pyopencl is not one that clmap knows ({error}), so no launch will be mapped.")
        return
    patching.apply(patches)
    installed = True
    atexit.register(_at_exit)
    os.register_at_fork(before=_before_fork, after_in_parent=switch.lock.release, after_in_child=_in_child)


def _check_private_parts() -> None:
    from clmap.intercept.native import cl, raw

    for owner, name in [(raw.Kernel, "_set_arg_null"), (cl.Program, "_process_build_options")]:
        getattr(owner, name)
    # A setter that we don't know could put a stale buffer on a kernel unseen.
    known = {"_null", "_buf", "_svm", "_multi", "_buf_multi", "_buf_pack_multi"}
    for name in vars(raw.Kernel):
        if name.startswith("_set_arg_") and name.removeprefix("_set_arg") not in known:
            raise TypeError(f"Kernel.{name} is new")


def _at_exit() -> None:
    switch.flush()
    if session := sys.modules.get("clmap.intercept.session"):
        session.close()


def _before_fork() -> None:
    """A child can use a driver without threads, so it must find the data at home."""
    from clmap.intercept import buffers

    switch.lock.acquire()
    switch.flush()
    for root in list(buffers.shadowed):
        root.access_at_home(writes=False)


def _in_child() -> None:
    from clmap.intercept import buffers, contexts

    switch.forked = switch.forked or contexts.any_used()
    buffers.abandon_shadows()
    if session := sys.modules.get("clmap.intercept.session"):
        session.abandon()
    switch.unsettle()
    switch.lock.release()
