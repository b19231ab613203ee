"""The script that the mapper and its workers start as: `python -I -S start.py ROLE ARGUMENT FOLDERS`."""

import gc
import json
import os
import sys
import types
from contextlib import suppress


def main(role: str, argument: str, folders: str) -> None:
    sys.path += [folder for folder in json.loads(folders) if folder not in sys.path]
    # This very clmap, without its `__init__`, which would map this process too.
    package = sys.modules["clmap"] = types.ModuleType("clmap")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    os.environ.pop("_CLMAP_MAPPER", None)
    # The layer would only stand aside here, and one that was built with a sanitizer cannot even load.
    layers = os.environ.pop("OPENCL_LAYERS", "").split(":")
    if others := [path for path in layers if os.path.basename(path) not in ("", "libclmap_layer.so")]:
        os.environ["OPENCL_LAYERS"] = ":".join(others)
    # Its threads would spin on cores that the program needs.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if argument == "idle":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    if role == "mapper":
        # The program's first launch waits for these imports, which make no garbage.
        gc.disable()
        from clmap.mapper.server.starting import begin

        modules = begin()
        from clmap.mapper.server.loop import serve

        gc.freeze()
        gc.enable()
        serve(int(argument), modules)
    else:
        from clmap.mapper.program.working import work

        work(is_nice=argument == "nice")


if __name__ == "__main__":
    main(*sys.argv[1:])
