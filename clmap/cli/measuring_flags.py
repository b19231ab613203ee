"""The flags that say what `collect` and `learn` measure on, and with."""

import click

PLATFORM = click.option(
    "--platform", metavar="PLATFORM", help="host (default), host:FILE.toml, or a board to simulate."
)
METER = click.option(
    "--meter", metavar="METER", help="A sensor's folder or file, or cmd:COMMAND, which prints watts."
)
BASE_W = click.option(
    "--base-w", metavar="WATTS", help="What the rest of the board draws, for a power model."
)
