"""Hooks on building programs, and on loading drivers."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from clmap.intercept import contexts, programs, signals, switch, tally
from clmap.intercept.native import cl, raw
from clmap.intercept.patching import Patch, same_face
from clmap.intercept.switch import lock
from clmap.intercept.wrappers import binding_of


class _Text(str):
    """A kernel keeps its program's source object, and through it our record of the program."""

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class _Bytes(bytes):
    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


def _building(original: Callable[..., Any]) -> Callable[..., Any]:
    def build(self: Any, options: Any = None, *arguments: Any, **more: Any) -> Any:
        if isinstance(options, Iterator):
            options = list(options)
        # Through `vars`, because any attribute that a Program lacks is looked up as a kernel.
        context, source = vars(self).get("_context"), vars(self).get("_source")
        recipe = _recipe(self, context, source, options)
        # pyopencl 2022 has another default than None.
        given = () if options is None and not arguments else (options,)
        with recipe.analysed_meanwhile() if recipe else nullcontext():
            result = original(self, *given, *arguments, **more)
        if recipe is not None:
            _record(self, context, source, recipe)
        # A build is no sign of what the host does between launches.
        tally.mark_host()
        return result

    return same_face(build, original)


def _recipe(wrapper: Any, context: Any, source: Any, options: Any) -> programs.Recipe | None:
    """None for a program with no source, and for what the build itself is about to refuse."""
    if context is None or not isinstance(source, str | bytes):
        return None
    try:
        text = source.encode() if isinstance(source, str) else bytes(source)
        return programs.Recipe(text, wrapper._process_build_options(context, options)[0], Path.cwd())
    except (AttributeError, FileNotFoundError, TypeError, ValueError):
        return None


def _record(wrapper: Any, context: Any, source: Any, recipe: programs.Recipe) -> None:
    kept: Any = _Text(source) if isinstance(source, str) else _Bytes(source)
    with lock:
        home = contexts.home_of(context)
    kept.program = programs.Program(home, raw._Program.from_int_ptr(wrapper.int_ptr), recipe)
    wrapper._source = kept


def _forgetting(original: Callable[..., Any]) -> Callable[..., Any]:
    """Any other build of a program outdates what we recorded."""

    def hook(self: Any, *arguments: Any, **options: Any) -> Any:
        programs.forget(self.int_ptr)
        return original(self, *arguments, **options)

    return hook


def _loading(original: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*arguments: Any, **options: Any) -> Any:
        from clmap.hardware.linux.threads import watching_driver_threads

        switch.drivers_loaded = True
        with watching_driver_threads(), signals.noting_division():
            return original(*arguments, **options)

    return same_face(hook, original)


def patches() -> Iterator[Patch]:
    list_kernels = cl.Program.all_kernels

    def all_kernels(self: Any) -> Any:
        kernels = list_kernels(self)
        for kernel in kernels:
            binding_of(kernel)
        return kernels

    yield cl.Program, "build", _building(cl.Program.build)
    yield cl.Program, "all_kernels", all_kernels
    yield raw._Program, "_build", _forgetting(raw._Program._build)
    if hasattr(raw._Program, "compile"):
        yield raw._Program, "compile", _forgetting(raw._Program.compile)
    if set_up := getattr(raw.Kernel, "_setup", None):
        # In pyopencl 2022, a kernel made by `Kernel(program, name)` does not keep the source.
        def setup(self: Any, program: Any) -> Any:
            binding_of(self)
            return set_up(self, program)

        yield raw.Kernel, "_setup", setup
    yield raw, "get_platforms", _loading(raw.get_platforms)
    yield raw.Platform, "get_devices", _loading(raw.Platform.get_devices)
