"""`clmap simulate`: a built-in workload's cost in every configuration of a simulated board."""

import json
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from clmap.core.config import Configuration
    from clmap.hardware.simulator.board import SimulatedCost


@click.command("simulate")
@click.argument("workload")
@click.option(
    "--size", default="medium", show_default=True, help="tiny, small, medium, large, huge or study."
)
@click.option("--platform", default="odroid-xu3", show_default=True, help="A shipped board, or a .toml file.")
@click.option("--noise", type=float, default=0.0, help="Vary each launch's time by about this share.")
@click.option("--seed", type=int, default=0, help="Seeds the noise.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, one row per configuration.")
def command(workload: str, size: str, platform: str, noise: float, seed: int, as_json: bool) -> None:
    """Simulate a workload in every configuration.

    Time and energy include the host's work. Nothing is run, so no driver is needed.

    \b
    Example:
      clmap simulate gemm --size study --platform odroid-xu3
    """
    from clmap.core.errors import InputError
    from clmap.hardware.description import load_description
    from clmap.hardware.simulator.platform import SimulatedPlatform
    from clmap.workloads import registry
    from clmap.workloads.simulation import simulate_workload

    if platform.strip().lower().partition(":")[0] == "host":
        raise InputError(
            f"--platform {platform}: this machine is measured (`clmap collect`), not simulated. "
            "Name a shipped board, such as odroid-xu3, or a platform file."
        )
    chosen = registry.get(workload)
    size = chosen.size_named(size)
    board = SimulatedPlatform(load_description(platform), noise, seed)
    costs = simulate_workload(chosen.name, size, board)
    if as_json:
        click.echo(json.dumps([_row(config, cost) for config, cost in costs.items()], indent=1))
    else:
        click.echo(f"{chosen.name} at size {size} on {board.topology.name}. Every figure is simulated.\n")
        _print_table(costs, board.topology.default())


def _row(config: "Configuration", cost: "SimulatedCost") -> dict[str, object]:
    return {
        "config": str(config),
        "kernel_time_s": cost.kernel_time_s,
        "time_s": cost.time_s,
        "energy_j": cost.energy_j,
        "rails_j": dict(cost.rails_j),
        "source": "simulated",
    }


def _print_table(costs: "dict[Configuration, SimulatedCost]", default: "Configuration") -> None:
    from clmap.core.cost import Goal

    marks = {config: ["default"] if config == default else [] for config in costs}
    for goal in Goal:
        scores = {config: goal.score(cost.time_s, cost.energy_j) for config, cost in costs.items()}
        marks[min(scores, key=scores.__getitem__)].append(f"best {goal}")
    width = max(len("configuration"), *(len(str(config)) for config in costs))
    click.echo(f"{'configuration':<{width}}  {'kernel s':>10}  {'total s':>10}  {'energy J':>10}")
    for config, cost in costs.items():
        figures = "  ".join(f"{figure:>10.4g}" for figure in (cost.kernel_time_s, cost.time_s, cost.energy_j))
        click.echo(f"{config!s:<{width}}  {figures}  {', '.join(marks[config])}".rstrip())
