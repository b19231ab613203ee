"""The page's charts, as inline SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from markupsafe import Markup

from clmap.report import units
from clmap.report.markup import element
from clmap.report.summary import KernelRow
from clmap.report.tally import Change
from clmap.report.timeline import Span, Track
from clmap.report.whole_run import Series

COLOURS = 8
OTHER_COLOUR = "c-other"
_WIDTH, _LEFT, _RIGHT, _AXIS_HEIGHT = 1040, 96, 28, 26
_LANE_HEIGHT, _BAR_HEIGHT, _THINNEST = 36, 26, 1.5
_PLOT_HEIGHT, _PLOT_TOP = 150, 12
_MAX_TOOLTIPS = 3000


@dataclass(frozen=True, slots=True)
class Axis:
    start_s: float
    end_s: float

    def x(self, time_s: float) -> float:
        return _LEFT + (time_s - self.start_s) / (self.end_s - self.start_s) * (_WIDTH - _LEFT - _RIGHT)

    def marks(self, height: float) -> Iterator[Markup]:
        for time_s in _ticks(self.start_s, self.end_s, 8):
            x = self.x(time_s)
            label = "-" * (time_s < 0) + units.quantity(abs(time_s), "s")
            yield element("line", x1=x, x2=x, y1=0, y2=height, class_="grid")
            yield element("text", label, x=x, y=height + 17, text_anchor="middle")


def device_chart(track: Track, axis: Axis, colours: Mapping[str, str]) -> Markup:
    """A lane for each device. Kernels that share a slot of time are stacked, by their share of it."""
    slots: defaultdict[tuple[str, int], dict[str, Span]] = defaultdict(dict)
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
    shown = name if len(name) <= 13 else name[:12] + "\u2026"
    y = top + (_LANE_HEIGHT - _BAR_HEIGHT) / 2
    return element(
        "g",
        element("title", name),
        element("rect", x=_LEFT, y=y, width=_WIDTH - _LEFT - _RIGHT, height=_BAR_HEIGHT, class_="lane"),
        element("text", shown, x=_LEFT - 10, y=top + _LANE_HEIGHT / 2 + 4, text_anchor="end", class_="name"),
    )


def _stack(
    spans: Mapping[str, Span], top: float, axis: Axis, colours: Mapping[str, str], tooltips: bool
) -> Iterator[Markup]:
    left = axis.x(min(span.start_s for span in spans.values()))
    width = max(axis.x(max(span.end_s for span in spans.values())) - left, _THINNEST)
    all_timed = all(span.busy_s for span in spans.values())
    weights = {name: span.busy_s if all_timed else span.launches for name, span in sorted(spans.items())}
    y = top + (_LANE_HEIGHT - _BAR_HEIGHT) / 2
    for name, weight in weights.items():
        height = _BAR_HEIGHT * weight / sum(weights.values())
        span = spans[name]
        tip = f"{name or 'other kernels'}: {units.launches(span.launches)}"
        tip += f", {units.quantity(span.busy_s, 's')} logged" if span.busy_s else ""
        box = {"x": left, "y": y, "width": width, "height": height}
        colour = colours.get(name, OTHER_COLOUR)
        yield element("rect", [element("title", tip)] * tooltips, class_=f"bar {colour}", **box)
        y += height


def clock_chart(title: str, track: Track, axis: Axis, colours: Mapping[str, str]) -> Markup | None:
    """A clock at each launch, held until the next. None if no launch had a controlled clock."""
    steps = sorted({int(mhz) for _, _, mhz in track.spans if mhz.isdigit()})
    if not steps:
        return None
    parts, y = _scale(500 * math.ceil(steps[-1] / 500), "MHz", axis)
    for (cluster, mhz), periods in _periods(track).items():
        boxes = [
            (axis.x(start_s), max(axis.x(end_s) - axis.x(start_s), _THINNEST)) for start_s, end_s in periods
        ]
        area = "".join(
            f"M{x:.1f} {y(mhz):.1f}h{width:.1f}V{_PLOT_HEIGHT}h-{width:.1f}z" for x, width in boxes
        )
        line = "".join(f"M{x:.1f} {y(mhz) - 1.5:.1f}h{width:.1f}v3h-{width:.1f}z" for x, width in boxes)
        shapes = element("path", d=area, class_="wash"), element("path", d=line)
        parts.append(
            element("g", element("title", f"{cluster} at {mhz} MHz"), shapes, class_=colours[cluster])
        )
    return _svg(title, _PLOT_HEIGHT, *parts)


def latency_chart(latencies_s: Series, deadline_s: float | None, axis: Axis) -> Markup:
    """A dot for each frame, or the slowest of those in a slot. One far too late sits at the top."""
    slots = latencies_s.slots.values()
    most_s = max(slot.most for slot in slots)
    top_s = max(min(most_s, 3 * deadline_s), deadline_s) if deadline_s else most_s
    parts, y = _scale(1.1 * top_s or 1.0, "s", axis)
    if deadline_s:
        parts.append(
            element(
                "line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(deadline_s), y2=y(deadline_s), class_="deadline"
            )
        )
        parts.append(element("text", "deadline", x=_WIDTH - _RIGHT, y=y(deadline_s) - 5, text_anchor="end"))
    for slot in slots:
        tip, tone = (
            element("title", units.quantity(slot.most, "s")),
            "bad" if slot.most > (deadline_s or math.inf) else "c0",
        )
        parts.append(
            element(
                "circle", tip, cx=axis.x(slot.start_s), cy=y(min(slot.most, 1.1 * top_s)), r=2.2, class_=tone
            )
        )
    return _svg("Frame latency over time", _PLOT_HEIGHT, *parts)


def power_chart(watts: Series, axis: Axis) -> Markup:
    slots = sorted(watts.slots.values(), key=lambda slot: slot.start_s)
    parts, y = _scale(1.1 * max(slot.mean for slot in slots) or 1.0, "W", axis)
    boxes = [(axis.x(slot.start_s), axis.x(slot.end_s), y(slot.mean)) for slot in slots]
    area = "".join(
        f"M{left:.1f} {top:.1f}H{right:.1f}V{_PLOT_HEIGHT}H{left:.1f}z" for left, right, top in boxes
    )
    line = "".join(
        f"M{left:.1f} {top - 1:.1f}H{max(right, left + 1):.1f}v2H{left:.1f}z" for left, right, top in boxes
    )
    parts.append(element("g", element("path", d=area, class_="wash"), element("path", d=line), class_="c1"))
    return _svg("Power over time", _PLOT_HEIGHT, *parts)


def _scale(top: float, unit: str, axis: Axis) -> tuple[list[Markup], Callable[[float], float]]:
    """The grid of a chart from 0 to `top`, and where a value lies in it."""

    def y(value: float) -> float:
        return _PLOT_HEIGHT - (_PLOT_HEIGHT - _PLOT_TOP) * value / top

    parts = list(axis.marks(_PLOT_HEIGHT))
    for tick in _ticks(0, top, 5):
        label = f"{tick:.0f} MHz" if unit == "MHz" else units.quantity(tick, unit)
        parts.append(element("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        parts.append(element("text", label, x=_LEFT - 10, y=y(tick) + 4, text_anchor="end"))
    return parts, y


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


def savings_chart(rows: Sequence[KernelRow]) -> Markup:
    """For time and for energy, a bar for each kernel's change: left of the line for a saving."""
    row_height, top, name_width = 26, 28, 190
    panel_width = (_WIDTH - name_width) / 2
    parts = []
    for index, row in enumerate(rows):
        shown = row.kernel if len(row.kernel) <= 25 else row.kernel[:24] + "\u2026"
        where = {"x": name_width - 10, "y": top + index * row_height + 16}
        parts.append(
            element("text", element("title", row.kernel), shown, **where, text_anchor="end", class_="name")
        )
    height = top + len(rows) * row_height
    panels = {"Time": [row.time_change for row in rows], "Energy": [row.energy_change for row in rows]}
    for index, (title, changes) in enumerate(panels.items()):
        centre = name_width + (index + 0.5) * panel_width
        parts.append(element("text", title, x=centre, y=14, text_anchor="middle", class_="name"))
        parts.append(element("text", "\u2190 saved", x=centre - 40, y=14, text_anchor="end"))
        parts.append(element("text", "cost more \u2192", x=centre + 40, y=14))
        for position, change in enumerate(changes):
            parts += _change_bar(change, centre, top + position * row_height, panel_width / 2 - 62)
        parts.append(element("line", x1=centre, x2=centre, y1=top - 4, y2=height, class_="zero"))
    return _svg("Each kernel's change against the baseline", height - _AXIS_HEIGHT + 4, *parts)


def _change_bar(change: Change | None, centre: float, top: float, full_width: float) -> list[Markup]:
    ratio = 1.0 if change is None or change.ratio is None else change.ratio
    width = min(abs(ratio - 1), 1) * full_width
    left, colour = (centre - width, "good") if ratio < 1 else (centre, "bad")
    # A change of more than +100% is drawn as a full bar with a pointed end.
    point = "l7 8l-7 8" if ratio > 2 else "v16"
    bar = element("path", d=f"M{left:.1f} {top + 4}h{width:.1f}{point}h-{width:.1f}z", class_=colour)
    x, anchor = (left - 6, "end") if ratio < 1 else (left + width + (12 if ratio > 2 else 6), "start")
    return [bar, element("text", units.change(change), x=x, y=top + 16, text_anchor=anchor)]


def _ticks(low: float, high: float, most: int) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= most)
    return [step * index for index in range(math.ceil(low / step), math.floor(high / step * 1.000001) + 1)]


def _svg(label: str, height: float, *parts: Markup) -> Markup:
    view = f"0 0 {_WIDTH} {height + _AXIS_HEIGHT}"
    return element("svg", parts, viewBox=view, role="img", aria_label=label)
