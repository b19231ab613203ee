"""`clmap learn`: a model of this machine, within a budget of time."""

import json
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import click

from clmap.cli import measuring_flags
from clmap.cli.outputs import check_output
from clmap.cli.progress import progress
from clmap.cli.train import print_shares
from clmap.core.errors import InputError
from clmap.core.setting_values import budget_s
from clmap.core.settings import Settings

_LEAST_BUDGET_S = 10


@click.command()
@click.option("--budget", default="10m", show_default=True, metavar="TIME", help="Such as 90s, 10m or 1h.")
@measuring_flags.PLATFORM
@measuring_flags.METER
@measuring_flags.BASE_W
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(budget: str, as_json: bool, **flags: str | None) -> None:
    """Measure this machine, train its model and install it.

    The model is then checked on workloads that it has not seen. Leave the machine idle meanwhile. After an
    interruption, the same command goes on where it stopped.

    \b
    Example:
      clmap learn --budget 10m
    """
    started_s = time.monotonic()
    if (seconds := budget_s(budget)) < _LEAST_BUDGET_S:
        raise InputError(
            f"the budget is {budget!r}; learning needs {_LEAST_BUDGET_S}s or more, and 10m is usual."
        )
    settings = Settings.load({name: value for name, value in flags.items() if value})

    from clmap.hardware.platforms import open_platform
    from clmap.policy.models.model import installed_model_path
    from clmap.training.learn.install import learn_and_install

    with closing(open_platform(settings.platform, meter=settings.meter, base_w=settings.base_w)) as platform:
        path = installed_model_path(platform.topology, simulated=platform.simulated)
        check_output(path, [])
        with progress("Learning", 1.0) as advance:
            result = learn_and_install(platform, settings, path, seconds, started_s, advance, _say)
    if as_json:
        click.echo(json.dumps(result))
    else:
        _print(result)


def _print(result: Mapping[str, Any]) -> None:
    click.echo(
        f"Fitted {result['platform_file']} to {result['launches_measured']} launches, "
        f"and trained on {result['kernels']:,} generated kernels."
    )
    if result["shares"]:
        click.echo(
            f"Share of oracle on {result['launches_scored']} launches of {result['workloads_scored']} "
            f"workloads that it left out ({result['source']} costs):"
        )
        print_shares({goal: {**own, "fixed": own["best_fixed"]} for goal, own in result["shares"].items()})
    if result["convergence"]:
        click.echo(result["convergence"])
    click.echo(f"Installed {result['model']}")


def _say(message: str) -> None:
    click.echo(message, err=True)
