"""`clmap doctor`."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from clmap.core.errors import InputError
from clmap.core.files import write_text
from clmap.core.settings import SETTINGS, Settings

if TYPE_CHECKING:
    from clmap.hardware.linux.machine import Inventory

_CONTROL = {
    "userspace": "set by the userspace governor",
    "limits": "set by its limits",
    "service": "set by the clmap service",
    None: "no permission",
}
_WAYS = {"layer": "as a layer of the loader", "stand-in": "as a stand-in for libOpenCL", None: "none"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
@click.option(
    "--write-platform",
    metavar="[FILE]",
    is_flag=False,
    flag_value="",
    help="Write a starting platform file, for a power model. With no FILE, the one that `host` loads.",
)
@click.option("--platform", metavar="PLATFORM", help="host (default), or host:FILE.toml to check that file.")
@click.option("--meter", metavar="METER", help="Try this sensor, or cmd:COMMAND, as the meter.")
def command(as_json: bool, write_platform: str | None, **flags: str | None) -> None:
    """Show what clmap finds on this machine, and how to fix each gap.

    Changes no setting, and exits 0 even with gaps.

    \b
    Examples:
      clmap doctor
      clmap doctor --meter 'cmd:./plug.py 192.0.2.7'
      clmap doctor --write-platform
    """
    from clmap.cli.checkup import check_up
    from clmap.hardware.linux.machine import find_machine
    from clmap.hardware.linux.power_model import installed_platform_path

    settings = _settings(flags)
    if write_platform is not None:
        path = Path(os.path.expanduser(write_platform)) if write_platform else installed_platform_path()
        _write_platform(find_machine(), path)
        click.echo(f"Wrote {path}. Fill in, or correct, its watts.", err=True)
    found = check_up(settings).to_json()
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


def _settings(flags: dict[str, str | None]) -> Settings:
    """Only those that bear on the machine, so that a mistake in another variable does not stop a check-up."""
    others = dict.fromkeys(SETTINGS.keys() - {"platform", "meter", "base_w"})
    return Settings.load({name: value for name, value in flags.items() if value} | others)


def _write_platform(machine: "Inventory", path: Path) -> None:
    from clmap.hardware.description import format_description, starting_file
    from clmap.hardware.linux.device_tree import describe_from_tree

    if os.path.lexists(path):
        raise InputError(f"{path}: this file exists, and may hold your figures. Delete it, or name another.")
    if not machine.topology.devices:
        raise InputError(
            "a platform file lists devices, and no OpenCL driver offers one. See `clmap doctor`."
        )
    clusters = tuple(found.cluster for found in machine.clusters)
    topology, tree = replace(machine.topology, clusters=clusters), describe_from_tree(machine)
    write_text(
        path, format_description(replace(tree, topology=topology)) if tree else starting_file(topology)
    )


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield from _section("Clusters", [_cluster_row(cluster) for cluster in found["clusters"]])
    yield from _section("Devices", [_device_row(device) for device in found["devices"]])
    yield from _section("Ways in", [_way_row(attempt) for attempt in found["ways_in"]])
    if others := [node for node in found["devfreq"] if not node["devices"]]:
        yield from _section(
            "Other clocks", [(x["name"], x["role"], _steps(x["mhz"]), "left alone") for x in others]
        )
    yield from _section("Meters", [_meter_row(meter) for meter in found["meters"]])
    base = f" (with {found['base_w']:g} W for the rest of the board: base_w)" if found["base_w"] else ""
    model = found["model"]
    yield from _section(
        "Software",
        [
            ("clang", found["clang"] or "none"),
            ("model", f"{model['path']} (trained on {model['source']} costs)" if model else "none"),
            ("power model", (found["power_model"] or "none") + base),
        ],
    )
    yield click.style("Gaps" if found["gaps"] else "No gaps.", bold=True)
    for gap in found["gaps"]:
        yield f"  {click.style(gap['topic'], fg='yellow')}: {gap['problem']}"
        yield f"    {gap['fix']}"
        yield from (f"      {line}" for line in gap["commands"].splitlines())


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    from clmap.report.terminal import columns

    yield click.style(title, bold=True)
    if rows:
        yield from columns(rows, "<" * len(rows[0]), "  ")
    yield "" if rows else "  none\n"


def _cluster_row(cluster: dict[str, Any]) -> tuple[str, ...]:
    mhz = cluster["mhz"]
    if not cluster["usable"]:
        state = "outside this process's cpuset" if cluster["online"] else "offline"
    else:
        state = _CONTROL[cluster["clock_control"]] if mhz else ""
    return cluster["name"], f"CPUs {_ranges(cluster['cpus'])}", _steps(mhz), state


def _device_row(device: dict[str, Any]) -> tuple[str, ...]:
    note = "" if device["target"] or device["fault"] else "an emulator: used only when asked for"
    if "devfreq" in device:
        note = f"{_steps(device['mhz'])}, {device['devfreq']}, {_CONTROL[device['clock_control']]}"
    driver = f"{device['driver']} {device['driver_version']}"
    return device["id"], device["name"], f"{device['compute_units']} CU", driver, note


def _way_row(attempt: dict[str, Any]) -> tuple[str, ...]:
    programs = "other programs" if attempt["library"] == "system" else attempt["library"]
    return programs, _WAYS[attempt["way"]], ", ".join(attempt["drivers"]) or "no driver"


def _meter_row(meter: dict[str, Any]) -> tuple[str, ...]:
    now = "" if meter["watts"] is None else f"{meter['watts']:.3g} W now"
    return meter["name"], meter["kind"], f"every {1000 * meter['period_s']:.4g} ms", now


def _steps(mhz: Sequence[int]) -> str:
    return f"{mhz[0]}-{mhz[-1]} MHz in {len(mhz)} steps" if mhz else "no clock steps"


def _ranges(cpus: Sequence[int]) -> str:
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
