"""`clmap service`."""

import os
from typing import Any

import click

from clmap.core.errors import ClmapError, InputError, warn_once
from clmap.core.settings import Settings, flag, machine_caps


@click.command()
@click.option("--unit", is_flag=True, help="Print a systemd unit that runs this command, and exit.")
@click.option(
    "--max-temp", metavar="CELSIUS", help="A cap on the chip's temperature that binds every program."
)
@click.option("--max-power", metavar="WATTS", help="A cap on the board's watts that binds every program.")
def command(unit: bool, **flags: Any) -> None:
    """Run the keeper for all members of the clmap group, as root and in the foreground.

    Their programs then set clocks with no rights of their own. Of a cap given here and one at the top of
    /etc/clmap.toml, the tighter holds.

    \b
    Example:
      clmap service --unit | sudo tee /etc/systemd/system/clmap.service
    """
    from clmap.hardware.linux.holds import check_caps
    from clmap.hardware.linux.leasing.lease import Lease
    from clmap.hardware.linux.machine import find_machine
    from clmap.hardware.linux.metering import ActiveMeters
    from clmap.hardware.protocol import Caps
    from clmap.keeper import service

    given = {name: value for name, value in flags.items() if value is not None}
    settings = Settings().updated(given)
    if unit:
        click.echo(service.unit([f"{flag(name)}={text}" for name, text in settings.texts(given).items()]))
        return
    if os.geteuid() != 0:
        raise InputError(
            "the service must run as root. Without it, each user's runs start a keeper of their own."
        )
    caps = Caps(settings.max_temp, settings.max_power).tightest(Caps(*machine_caps()))
    machine = find_machine(devices={})
    check_caps(caps, machine, ActiveMeters(Lease(machine.root), dry_run=False))
    if (group := service.find_group()) is None:
        warn_once(
            f"there is no {service.GROUP} group, so only root is served. Run `groupadd {service.GROUP}`."
        )
    try:
        service.become(machine.root, caps, group or 0)
    except FileExistsError:
        raise ClmapError("the service is running already.") from None
