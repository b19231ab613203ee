"""`clmap predict`."""

import json
from pathlib import Path

import click


@click.command()
@click.argument("workload")
@click.option("--size", help="One of the workload's sizes.  [default: study if it has one, else large]")
@click.option("--platform", default="odroid-xu3", show_default=True, help="A board's name or file, or host.")
@click.option("--goal", default="runtime", show_default=True, help="runtime, energy or edp.")
@click.option("--policy", default="auto", show_default=True, help="auto, svm or cost.")
@click.option("--devices", metavar="A,B", help="Choose only among these devices.")
@click.option("--max-slowdown", metavar="FACTOR", help="Stay within this factor of the fastest choice.")
@click.option("--model", type=click.Path(path_type=Path), help="Use this model, not the platform's own.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    workload: str,
    size: str | None,
    platform: str,
    goal: str,
    policy: str,
    devices: str | None,
    max_slowdown: str | None,
    model: Path | None,
    as_json: bool,
) -> None:
    """Show the model's one choice for a built-in workload.

    It covers every launch, and the host's work. Nothing is run or simulated.

    \b
    Example:
      clmap predict gemm --size study --platform odroid-xu3 --goal energy
    """
    from clmap.core.errors import InputError, unknown
    from clmap.core.settings import Settings
    from clmap.hardware.description import load_description
    from clmap.hardware.platforms import open_platform
    from clmap.policy.models.model import find_model, no_model_message
    from clmap.training.predict import choose_for_workload
    from clmap.workloads import registry

    if (policy := policy.strip().lower()) not in ("auto", "svm", "cost"):
        raise unknown("policy", policy, ("auto", "svm", "cost"))
    if policy == "svm" and max_slowdown is not None:
        raise InputError("the SVMs predict no times, so a limit on slowdown needs the policy cost or auto.")
    settings = Settings().updated(
        {"goal": goal, "platform": platform, "max_slowdown": max_slowdown, "model": model}
    )
    program = registry.get(workload)
    size = program.size_named(size or ("study" if "study" in program.sizes else "large"))
    real = settings.platform.partition(":")[0] == "host"
    topology = (
        open_platform(settings.platform, dry_run=True) if real else load_description(settings.platform)
    ).topology
    allowed = None
    if devices is not None:
        allowed = [topology.device(name.strip().lower()).id for name in devices.strip(", ").split(",")]
    found = find_model(topology, simulated=not real, path=settings.model)
    if found is None:
        raise InputError(no_model_message(settings.platform))

    choice = choose_for_workload(
        found, program.name, size, settings.goal, policy, allowed, settings.max_slowdown
    )
    if as_json:
        result = {
            "config": str(choice.config),
            "workload": program.name,
            "size": size,
            "goal": settings.goal,
            "policy": choice.policy,
            "runners_up": [str(config) for config in choice.runners_up],
            "model": {"path": str(found.path), "source": found.source},
        }
        click.echo(json.dumps(result))
        return
    click.echo(choice.config)
    chooser = "four SVMs" if choice.policy == "svm" else "cost model"
    click.echo(f"  for {program.name} at size {size}, goal {settings.goal}")
    click.echo(f"  by the {chooser} of {found.path}, trained on {found.source} costs")
    if choice.runners_up:
        click.echo(f"  runners-up: {', '.join(map(str, choice.runners_up))}")
