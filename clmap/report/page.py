"""The report as one HTML page that needs no script and no other file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from markupsafe import Markup

from clmap.report import captions, charts, units
from clmap.report.markup import element, joined
from clmap.report.style import STYLE
from clmap.report.summary import OTHER_KERNELS, KernelRow, Report, Section
from clmap.report.tally import OTHERS, Change, Figure
from clmap.report.timeline import Timeline, Timelines, Track
from clmap.report.whole_run import WholeRun

MAX_ROWS = 200
_MAX_SAVINGS_ROWS = 30
_MAX_DETAILS = 4
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def report_page(report: Report, timelines: Timelines) -> str:
    logs = ", ".join(path.name for path in report.paths)
    head = element("head", _HEAD, element("title", f"clmap report: {logs}"), element("style", Markup(STYLE)))
    sections = [_section(report, part, timelines.by_simulated[part.simulated]) for part in report.sections]
    warnings = captions.warnings(report)
    commands = [f"Command: {command}" for command in report.facts.commands.ranked()]
    main = element(
        "main",
        element("h1", "clmap report", element("span", logs)),
        sections or element("h2", captions.NO_LAUNCHES),
        [_card("Notes", [], _list(warnings), class_="card warning")] * bool(warnings),
        _card("The run", [], _list(commands + captions.about_run(report))),
    )
    return f"<!DOCTYPE html>\n{element('html', head, element('body', main), lang='en')}\n"


def _section(report: Report, section: Section, timeline: Timeline) -> Markup:
    rows = section.top(MAX_ROWS)
    named = [row.kernel for row in rows if row.kernel != OTHER_KERNELS][: charts.COLOURS]
    colours = {kernel: f"c{index}" for index, kernel in enumerate(named)}
    total = section.total
    sources = [_tag(total.time_s, "time "), _tag(total.energy_j, "energy ")]
    return element(
        "section",
        element("h2", captions.heading(section)),
        element("p", captions.settings(section), class_="lead"),
        element("div", _tiles(report, section), class_="tiles"),
        _card("Kernels", sources, _kernel_table(section, rows, colours), _list(captions.footnotes(section))),
        _time_cards(section, timeline, report.facts.whole_runs[section.simulated], colours),
        _savings_card(section),
        _details(captions.reasons_title(section), "Reason", [(row.kernel, row.stayed_home) for row in rows]),
        _details(captions.WANTED_TITLE, "Configuration", [(row.kernel, row.wanted) for row in rows]),
    )


def _tiles(report: Report, section: Section) -> Iterator[Markup]:
    total, facts = section.total, report.facts
    whole = facts.whole_runs[section.simulated]
    if whole.energy_j is not None:
        sources, span = (
            [_label(" and ".join(sorted(whole.energy_sources)))],
            units.quantity(whole.time_s, "s"),
        )
        yield _tile("Whole run", sources, units.quantity(whole.energy_j, "J"), f"in {span}, idle included")
    if whole.frames:
        yield _tile("Frames", [], f"{whole.frames:,}", captions.frames_detail(whole))
    for title, figure, change, unit in (
        ("Time", total.time_s, total.time_change, "s"),
        ("Energy", total.energy_j, total.energy_change, "J"),
    ):
        detail = joined("summed over the launches" if figure.value is not None else "no launch has a figure")
        if change and change.launches == total.launches:
            baseline = "~" * change.extrapolated + units.quantity(change.baseline, unit)
            detail = joined(_change(change), f" from the baseline's {baseline}")
        elif change:
            detail = joined(_change(change), f" against the baseline, for {units.launches(change.launches)}")
        yield _tile(title, [_tag(figure)], units.total(figure, unit), detail)
    if section.simulated:
        config, launches = next(iter(total.configs.items()))
        detail = joined(f"{config} for {units.share(launches, total.launches)} of launches")
        yield _tile(
            "Configurations used", [], f"{len(total.configs):,}" + "+" * (OTHERS in total.configs), detail
        )
    else:
        detail = joined(f"of {total.launches:,}, with {units.quantity(total.bytes_moved, 'B')} copied")
        yield _tile("Launches moved", [], f"{total.moved:,}", detail)
    if facts.overhead_s is None:
        yield _tile("Overhead", [], units.UNKNOWN, "it is logged when the program exits")
    else:
        wall = f"clmap's own, in {units.quantity(facts.wall_s, 's')} of real time"
        yield _tile("Overhead", [_label("measured")], units.quantity(facts.overhead_s, "s"), wall)


def _tile(title: str, tags: Sequence[Markup], value: str, detail: str) -> Markup:
    return _card(title, tags, element("p", value, class_="big"), element("p", detail, class_="small"))


def _kernel_table(section: Section, rows: Sequence[KernelRow], colours: Mapping[str, str]) -> Markup:
    compared = section.baseline is not None
    numbers = ["Launches", "Time", "Energy", "Bytes moved"] + ["Time vs base", "Energy vs base"] * compared

    def cells(row: KernelRow, name: str, configs: Iterable[Markup]) -> Markup:
        figures = [
            f"{row.launches:,}",
            units.total(row.time_s, "s"),
            units.total(row.energy_j, "J"),
            units.quantity(row.bytes_moved, "B"),
            *[_change(row.time_change), _change(row.energy_change)] * compared,
        ]
        return element("tr", element("td", name), element("td", configs), _numbers("td", figures))

    head = element("tr", element("th", "Kernel"), element("th", "Configuration"), _numbers("th", numbers))
    body = (cells(row, _swatch(row.kernel, colours), _configs(row)) for row in rows)
    foot = [element("tfoot", cells(section.total, "Total", []))] * (len(rows) > 1)
    return _scrolling(element("table", element("thead", head), element("tbody", body), foot))


def _configs(row: KernelRow) -> Iterator[Markup]:
    for config, launches in units.leading(row.configs, _MAX_DETAILS):
        share = element("span", f" {units.share(launches, row.launches)}", class_="small")
        yield element("div", element("code", config), [share] * (len(row.configs) > 1))


def _time_cards(
    section: Section, timeline: Timeline, whole: WholeRun, colours: Mapping[str, str]
) -> Iterator[Markup]:
    start_s, end_s = timeline.extent_s
    ends_s = (slot.end_s for series in (whole.latencies_s, whole.watts) for slot in series.slots.values())
    axis, times = charts.Axis(start_s, max([end_s, *ends_s])), section.total.time_s
    if axis.end_s - axis.start_s < 1e-12:
        yield _card("Timeline by device", [], _remark("The log has no times to draw."))
        return
    tags = [_label("simulated" if section.simulated else " and ".join(times.sources) or "measured")]
    remarks = [
        "The log has no start times, so launches are laid end to end." * (not timeline.starts_are_logged),
        "A launch's time includes its copies and the host's work before it." * section.simulated,
        "A launch that was not timed is a thin mark at its start."
        * bool(times.extrapolated or times.missing),
    ]
    legend = _legend([*colours, *[OTHER_KERNELS] * (len(section.kernels) > len(colours))], colours)
    chart = _scrolling(charts.device_chart(timeline.devices, axis, colours))
    if whole.latencies_s.slots:
        tag, dots = (
            _label("simulated" if section.simulated else "measured"),
            charts.latency_chart(whole.latencies_s, whole.deadline_s, axis),
        )
        shared = "Where frames are too many to draw, a dot is the slowest of its neighbours."
        yield _card(
            "Frame latency",
            [tag],
            _scrolling(dots),
            _remark(shared * (whole.frames > len(whole.latencies_s.slots))),
        )
    if whole.watts.slots:
        tag = _label(" and ".join(sorted(whole.power_sources)))
        yield _card("Power over time", [tag], _scrolling(charts.power_chart(whole.watts, axis)))
    yield _card("Timeline by device", [*tags, legend], chart, _remark(" ".join(filter(None, remarks))))
    tag = _label("simulated" if section.simulated else "as set by clmap")
    yield _clock_card("Host clock over time", timeline.clocks, axis, tag)
    for device, track in sorted(timeline.device_clocks.items()):
        yield _clock_card(f"Clock of {device} over time", track, axis, tag)


def _clock_card(title: str, track: Track, axis: charts.Axis, tag: Markup) -> Markup:
    lanes = sorted({lane for _, lane, mhz in track.spans if mhz.isdigit()})
    colours = {name: f"cluster{index % 4}" for index, name in enumerate(lanes)}
    if chart := charts.clock_chart(title, track, axis, colours):
        return _card(title, [tag, _legend(lanes, colours)], _scrolling(chart))
    return _card(title, [], _remark("clmap did not control the clock in this run."))


def _savings_card(section: Section) -> Markup:
    total = section.total
    if not (total.time_change or total.energy_change):
        advice = "Run the program again with --policy home, and give that log as --baseline."
        cause = (
            "No kernel has figures in both runs." if section.baseline else f"There is no baseline. {advice}"
        )
        return _card("Savings by kernel", [], _remark(cause))
    tags = [_tag(total.time_change, "time "), _tag(total.energy_change, "energy ")]
    chart = _scrolling(charts.savings_chart(section.top(_MAX_SAVINGS_ROWS)))
    return _card("Savings by kernel", tags, chart, _remark(f"Against {section.baseline}."))


def _details(title: str, heading: str, by_kernel: Sequence[tuple[str, dict[str, int]]]) -> list[Markup]:
    body = [
        element(
            "tr", element("td", "" if index else kernel), element("td", name), _numbers("td", [f"{count:,}"])
        )
        for kernel, counts in by_kernel
        for index, (name, count) in enumerate(units.leading(counts, _MAX_DETAILS))
    ]
    head = element("tr", element("th", "Kernel"), element("th", heading), _numbers("th", ["Launches"]))
    table = element("table", element("thead", head), element("tbody", body))
    return [_card(title, [], _scrolling(table))] if body else []


def _card(title: str, beside_title: Sequence[Markup], *content: Markup, class_: str = "card") -> Markup:
    return element("div", element("header", element("h3", title), beside_title), content, class_=class_)


def _tag(figure: Figure | Change | None, prefix: str = "") -> Markup:
    return _label(prefix + captions.source(figure))


def _label(text: str) -> Markup:
    return element("span", text, class_="tag simulated" if "simulated" in text else "tag")


def _change(change: Change | None) -> Markup:
    text = units.change(change)
    tone = "good" if "-" in text else "bad" if "+" in text else "unknown"
    return element("b", text, units.coverage(change), class_=tone)


def _legend(names: Iterable[str], colours: Mapping[str, str]) -> Markup:
    return element("div", (element("span", _swatch(name, colours)) for name in names), class_="legend")


def _swatch(name: str, colours: Mapping[str, str]) -> Markup:
    return joined(element("i", class_=colours.get(name, charts.OTHER_COLOUR)), name)


def _numbers(cell: str, texts: Iterable[str]) -> Iterator[Markup]:
    return (element(cell, text, class_="number") for text in texts)


def _list(sentences: Iterable[str]) -> Markup:
    return element("ul", (element("li", sentence) for sentence in sentences))


def _remark(text: str) -> Markup:
    return element("p", text, class_="small")


def _scrolling(content: Markup) -> Markup:
    return element("div", content, class_="scroll")
