"""The page's charts, as inline SVG.

Horizontal positions are percentages, so a chart fits any screen whole while its text keeps its size. The
labels on the left stand outside the SVG's box, in a margin that the style sheet leaves.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from markupsafe import Markup

from clmap.report import units
from clmap.report.markup import element
from clmap.report.tally import Change
from clmap.report.timeline import SlotLaunches, Track
from clmap.report.whole_run import Series

COLOURS = 8
OTHER_COLOUR = "c-other"
_AXIS_HEIGHT, _LANE_HEIGHT, _BAR_HEIGHT = 26, 36, 26
_THINNEST_PERCENT = 0.2
_LINEAR_UP_TO = 4
"""With a frame this many times as long as the deadline, the scale is logarithmic."""
_PLOT_HEIGHT, _PLOT_TOP = 150, 12
_MAX_TOOLTIPS = 3000


@dataclass(frozen=True, slots=True)
class Axis:
    start_s: float
    end_s: float

    def x(self, time_s: float) -> float:
        return 100 * (time_s - self.start_s) / (self.end_s - self.start_s)

    def marks(self, height: float) -> Iterator[Markup]:
        for index, time_s in enumerate(_ticks(self.start_s, self.end_s, 7)):
            x = _percent(self.x(time_s))
            label = "-" * (time_s < 0) + units.quantity(abs(time_s), "s")
            yield element("line", x1=x, x2=x, y1=0, y2=height, class_="grid")
            yield element("text", label, x=x, y=height + 17, class_="tick wide" if index % 2 else "tick")


def device_chart(track: Track, axis: Axis, colours: Mapping[str, str]) -> Markup:
    """A lane for each device. Kernels that share a slot of time are stacked, by their share of it."""
    slots: defaultdict[tuple[str, int], dict[str, SlotLaunches]] = defaultdict(dict)
    for (slot, device, kernel), span in track.spans.items():
        name = kernel if kernel in colours else ""
        if name in slots[device, slot]:
            slots[device, slot][name].absorb(span)
        else:
            slots[device, slot][name] = replace(span)
    tops = {device: i * _LANE_HEIGHT for i, device in enumerate(sorted({device for device, _ in slots}))}
    tooltips = sum(map(len, slots.values())) <= _MAX_TOOLTIPS
    lanes = (_lane(device, top) for device, top in tops.items())
    bars = (
        bar
        for (device, _), spans in sorted(slots.items())
        for bar in _stack(spans, tops[device], axis, colours, tooltips)
    )
    height = len(tops) * _LANE_HEIGHT
    return _svg("Launches on each device over time", height, *lanes, *axis.marks(height), *bars)


def _lane(name: str, top: float) -> Markup:
    shown = name if len(name) <= 11 else name[:10] + "\u2026"
    y = top + (_LANE_HEIGHT - _BAR_HEIGHT) / 2
    return element(
        "g",
        element("title", name),
        element("rect", x="0%", y=y, width="100%", height=_BAR_HEIGHT, class_="lane"),
        _label(shown, top + _LANE_HEIGHT / 2),
    )


def _stack(
    spans: Mapping[str, SlotLaunches], top: float, axis: Axis, colours: Mapping[str, str], tooltips: bool
) -> Iterator[Markup]:
    left = axis.x(min(span.start_s for span in spans.values()))
    width = max(axis.x(max(span.end_s for span in spans.values())) - left, _THINNEST_PERCENT)
    all_timed = all(span.busy_s for span in spans.values())
    weights = {name: span.busy_s if all_timed else span.launches for name, span in sorted(spans.items())}
    y = top + (_LANE_HEIGHT - _BAR_HEIGHT) / 2
    for name, weight in weights.items():
        height = _BAR_HEIGHT * weight / sum(weights.values())
        span = spans[name]
        tip = f"{name or 'other kernels'}: {units.launches(span.launches)}"
        tip += f", {units.quantity(span.busy_s, 's')} logged" if span.busy_s else ""
        box = {"x": _percent(left), "y": f"{y:.1f}", "width": _percent(width), "height": f"{height:.1f}"}
        colour = colours.get(name, OTHER_COLOUR)
        yield element("rect", [element("title", tip)] * tooltips, class_=f"bar {colour}", **box)
        y += height


def clock_chart(title: str, track: Track, axis: Axis, colours: Mapping[str, str]) -> Markup | None:
    """A clock at each launch, held until the next. None if no launch had a controlled clock."""
    steps = sorted({int(mhz) for _, _, mhz in track.spans if mhz.isdigit()})
    if not steps:
        return None
    parts, y = _scale(500 * max(math.ceil(steps[-1] / 500), 1), "MHz", axis)
    shapes = []
    for (cluster, mhz), periods in _periods(track).items():
        levels = [(start_s, end_s, y(mhz)) for start_s, end_s in periods]
        shapes.append(_levels(levels, axis, colours[cluster], element("title", f"{cluster} at {mhz} MHz")))
    return _svg(title, _PLOT_HEIGHT, *parts, _stretched(shapes))


def is_logarithmic(latencies_s: Series, deadline_s: float | None) -> bool:
    """So that a few very late frames neither leave the chart nor flatten the rest."""
    return (latencies_s.most or 0.0) > _LINEAR_UP_TO * (deadline_s or math.inf)


def latency_chart(latencies_s: Series, deadline_s: float | None, axis: Axis) -> Markup:
    """A dot for each frame, or the slowest of those in a slot."""
    slots = latencies_s.slots.values()
    top_s = 1.1 * max(latencies_s.most or 0.0, deadline_s or 0.0, 1e-9)
    if deadline_s and is_logarithmic(latencies_s, deadline_s):
        parts, y = _log_scale(min(deadline_s / 2, *(slot.most for slot in slots)), top_s, axis)
    else:
        parts, y = _scale(top_s, "s", axis)
    for slot in slots:
        tone = "bad" if slot.most > (deadline_s or math.inf) else "c0"
        tip, x = element("title", units.quantity(slot.most, "s")), _percent(axis.x(slot.start_s))
        parts.append(element("circle", tip, cx=x, cy=y(slot.most), r=2.2, class_=tone))
    return _svg("Frame latency over time", _PLOT_HEIGHT, *parts, *_limit("deadline", deadline_s, y))


def power_chart(watts: Series, max_power: float | None, axis: Axis) -> Markup:
    slots = sorted(watts.slots.values(), key=lambda slot: slot.start_s)
    parts, y = _scale(1.1 * max(max_power or 1e-9, *(slot.mean for slot in slots)), "W", axis)
    levels = _stretched([_levels([(slot.start_s, slot.end_s, y(slot.mean)) for slot in slots], axis, "c1")])
    return _svg("Power over time", _PLOT_HEIGHT, *parts, levels, *_limit("max_power", max_power, y))


def temperature_chart(celsius: Series, max_temp: float | None, axis: Axis) -> Markup:
    """The hottest reading of each slot."""
    slots = sorted(celsius.slots.values(), key=lambda slot: slot.start_s)
    values = [slot.most for slot in slots] + ([max_temp] if max_temp else [])
    margin = 3 + max(map(abs, values)) / 50
    parts, y = _scale(max(values) + margin, "C", axis, bottom=min(values) - margin)
    points = "L".join(f"{axis.x(slot.start_s):.2f} {y(slot.most):.1f}" for slot in slots)
    curve = _stretched([element("path", d=f"M{points}h0", class_="curve c3")])
    return _svg("Temperature over time", _PLOT_HEIGHT, *parts, curve, *_limit("max_temp", max_temp, y))


def _levels(levels: Sequence[tuple[float, float, float]], axis: Axis, colour: str, *tip: Markup) -> Markup:
    """Each is a start, an end and the height held between them."""
    boxes = [
        (axis.x(start_s), max(axis.x(end_s) - axis.x(start_s), _THINNEST_PERCENT), y)
        for start_s, end_s, y in levels
    ]
    area = "".join(f"M{x:.2f} {y:.1f}h{width:.2f}V{_PLOT_HEIGHT}h-{width:.2f}z" for x, width, y in boxes)
    line = "".join(f"M{x:.2f} {y - 1:.1f}h{width:.2f}v2h-{width:.2f}z" for x, width, y in boxes)
    return element("g", *tip, element("path", d=area, class_="wash"), element("path", d=line), class_=colour)


def _stretched(shapes: Sequence[Markup]) -> Markup:
    """A path takes no percentages, so it is drawn 100 wide and stretched."""
    view = f"0 0 100 {_PLOT_HEIGHT}"
    return element("svg", shapes, viewBox=view, preserveAspectRatio="none", height=_PLOT_HEIGHT)


def _limit(name: str, value: float | None, y: Callable[[float], float]) -> Iterator[Markup]:
    if value:
        yield element("line", x1=0, x2="100%", y1=y(value), y2=y(value), class_="limit")
        yield element("text", f"- - {name}", x="100%", y=_PLOT_TOP - 6, text_anchor="end")


def _scale(
    top: float, unit: str, axis: Axis, bottom: float = 0.0
) -> tuple[list[Markup], Callable[[float], float]]:
    """The grid of a chart, and where a value lies in it."""

    def y(value: float) -> float:
        return _PLOT_HEIGHT - (_PLOT_HEIGHT - _PLOT_TOP) * (value - bottom) / (top - bottom)

    return _grid(_ticks(bottom, top, 5), unit, y, axis), y


def _log_scale(least_s: float, top_s: float, axis: Axis) -> tuple[list[Markup], Callable[[float], float]]:
    low, high = math.floor(math.log10(max(least_s, 1e-9))), math.log10(top_s) + 1e-3

    def y(value: float) -> float:
        return _PLOT_HEIGHT - (_PLOT_HEIGHT - _PLOT_TOP) * (math.log10(max(value, 1e-9)) - low) / (high - low)

    powers = range(low, math.floor(high) + 1, math.ceil((high - low) / 6))
    return _grid([10.0**power for power in powers], "s", y, axis), y


def _grid(ticks: Sequence[float], unit: str, y: Callable[[float], float], axis: Axis) -> list[Markup]:
    parts = list(axis.marks(_PLOT_HEIGHT))
    for tick in ticks:
        parts.append(element("line", x1=0, x2="100%", y1=y(tick), y2=y(tick), class_="grid"))
        parts.append(
            _label(f"{tick:g} {unit}" if unit in ("MHz", "C") else units.quantity(tick, unit), y(tick))
        )
    return parts


def _label(text: str, y: float) -> Markup:
    return element("text", text, x=-8, y=y + 4, text_anchor="end")


def _periods(track: Track) -> dict[tuple[str, int], list[tuple[float, float]]]:
    """When each cluster and clock was in force."""
    starts: dict[int, float] = {}
    for (slot, _, _), span in track.spans.items():
        starts[slot] = min(span.start_s, starts.get(slot, math.inf))
    next_start_s = {slot: starts[later] for slot, later in pairwise(sorted(starts))}
    last_to_start = {key[0]: key for key, _ in sorted(track.spans.items(), key=lambda item: item[1].end_s)}
    periods: defaultdict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    for key, span in sorted(track.spans.items()):
        slot, cluster, mhz = key
        if not mhz.isdigit():
            continue
        start_s = span.start_s
        end_s = max(span.end_s, next_start_s.get(slot, 0.0)) if last_to_start[slot] == key else span.end_s
        known = periods[cluster, int(mhz)]
        if known and known[-1][1] >= start_s - track.slot_s:
            start_s, end_s = known[-1][0], max(end_s, known.pop()[1])
        known.append((start_s, end_s))
    return periods


def change_bar(change: Change | None, widest: float) -> Markup:
    """Left of the line for a saving. `widest` is the change, as a fraction, that reaches the edge."""
    ratio = 1.0 if change is None or change.ratio is None else change.ratio
    width = 50 * abs(ratio - 1) / widest
    left, tone = (50 - width, "good") if ratio < 1 else (50, "bad")
    bar = element("rect", x=_percent(left), y=2, width=_percent(width), height=12, class_=f"bar {tone}")
    return element("svg", bar, element("line", x1="50%", x2="50%", y1=0, y2=16, class_="zero"), height=16)


def _percent(value: float) -> str:
    return f"{value:.2f}%"


def _ticks(low: float, high: float, most: int) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= most)
    return [step * index for index in range(math.ceil(low / step), math.floor(high / step * 1.000001) + 1)]


def _svg(label: str, height: float, *parts: Markup) -> Markup:
    return element("svg", parts, height=height + _AXIS_HEIGHT, role="img", aria_label=label, class_="chart")
