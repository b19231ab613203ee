"""Writes a description as a platform file, one constant a line with its origin."""

from collections.abc import Iterator, Mapping, Sequence

from clmap.hardware.constants import Constant, Need, Spec
from clmap.hardware.description.board import FORMAT, VERSION, Description

_PREAMBLE = """\
# A clmap platform file. Clusters are listed slowest first. docs/simulator.md explains each key.
# A constant is `fitted` to measurements (starting from `prior`), taken from a `source`, or `assumed`."""

_POWER_HINTS = {
    "idle_w": "watts when idle, at the top clock",
    "core_w": "watts that one fully busy core adds, at the top clock",
    "cores": "how many cores it has",
}


def format_description(description: Description) -> str:
    lines = [_PREAMBLE, "", f'format = "{FORMAT}"', f"version = {VERSION}"]
    lines.append(f"name = {_quoted(description.topology.name)}")
    if description.title:
        lines.append(f"title = {_quoted(description.title)}")
    if description.sources:
        lines += ["", "[sources]", *(f"{_key(k)} = {_quoted(v)}" for k, v in description.sources.items())]
    for section, specs in description.sections():
        if body := [*_identity(description, section), *_constants(description, section, specs)]:
            lines += ["", f"[{'.'.join(map(_key, section.split('.', 1)))}]", *body]
    return "\n".join(lines) + "\n"


def _identity(description: Description, section: str) -> Iterator[str]:
    kind, _, name = section.partition(".")
    if kind == "clusters":
        cluster = description.topology.cluster(name)
        yield from _list(description, section, "cpus", cluster.cpus)
        yield from _steps(description, section, cluster.mhz, description.volts.get(name, ()))
    elif kind == "devices":
        device = description.topology.device(name)
        yield f"kind = {_quoted(device.kind)}"
        yield f"name = {_quoted(device.name)}"
        if section in description.like:
            yield f"like = {_quoted(description.like[section].partition('.')[2])}"
        if name in description.devfreq:
            yield f"devfreq = {_quoted(description.devfreq[name])}"
        yield from _steps(description, section, device.mhz, description.device_volts.get(name, ()))


def _steps(
    description: Description, section: str, mhz: Sequence[int], volts: Sequence[float]
) -> Iterator[str]:
    yield from _list(description, section, "mhz", mhz)
    yield from _list(description, section, "volts", volts)
    if len(mhz) > 1 and not volts:
        yield "# volts = [...]  # optional: the voltage at each step of mhz"


def _list(description: Description, section: str, key: str, items: Sequence[float]) -> Iterator[str]:
    origin, note = description.step_notes.get(section, {}).get(key, (None, ""))
    if items:
        yield _entry(key, f"[{', '.join(map(_number, items))}]", origin, note)


def _constants(description: Description, section: str, specs: Mapping[str, Spec]) -> Iterator[str]:
    own = description.constants.get(section, {})
    for key, spec in specs.items():
        if key in own:
            yield _constant(key, own[key])
        elif spec.need is Need.POWER and key not in description.stated(section):
            yield f"# {key} = {_number(spec.typical)}  # for a power model: {_POWER_HINTS[key]}"


def _constant(key: str, constant: Constant) -> str:
    prior = "" if constant.prior is None else f", prior = {_number(constant.prior)}"
    return _entry(key, _number(constant.value), constant.origin, constant.note, prior)


def _entry(key: str, value: str, origin: str | None, note: str, prior: str = "") -> str:
    marks = ("" if origin is None else f", {origin} = {_quoted(note)}") + prior
    return f"{key} = {{ value = {value}{marks} }}" if marks else f"{key} = {value}"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _key(text: str) -> str:
    import tomlkit  # Here, since every run reads platform files and few write one.

    return tomlkit.key(text).as_string()


def _quoted(text: str) -> str:
    import tomlkit

    # A driver's name for its device may hold bytes that are not UTF-8.
    return tomlkit.string(text.encode(errors="replace").decode()).as_string()
