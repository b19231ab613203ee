"""`clmap evaluate`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from clmap.cli.train import feature_flags


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
@click.option(
    "--plots",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Draw the paper's figures here.",
)
@feature_flags
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every program and kernel.")
def command(files: tuple[Path, ...], plots: Path | None, features: str, scaling: str, as_json: bool) -> None:
    """Score every method on programs that it was not trained on.

    Takes tables from `clmap collect`, or any CSV files of features and of costs by device.

    \b
    Example:
      clmap evaluate board.csv --plots figures
    """
    from clmap.cli.progress import progress
    from clmap.core.errors import InputError
    from clmap.training.evaluate.foreign import read_any

    data, source = read_any(files)
    if plots:
        plots.mkdir(parents=True, exist_ok=True)

    from clmap.training.evaluate.evaluation import evaluate, fold_count
    from clmap.training.fit.selection import FeatureOptions, fit_scaling

    options = FeatureOptions(features, scaling == "log")
    try:
        with progress("Folds", fold_count(data)) as advance:
            goals = evaluate(data, options, advance)
    except InputError as error:
        raise InputError(f"{' and '.join(map(str, files))}: {error}") from None
    result = {
        "platform": data.topology.name,
        "source": source,
        "rows": len(data),
        "programs": len(set(data.program)),
        "families": len(set(data.family)),
        "configurations": len(data.configs),
        "features": fit_scaling(data, options).features,
        "goals": goals,
    }
    label = f"{source} costs" if source else "costs as the table gives them"
    click.echo(json.dumps(result) if as_json else _text(result, label))
    if plots:
        from clmap.training.evaluate.plots import draw_all

        draw_all(plots, data, options, goals, label, keep=files)


def _text(result: Mapping[str, Any], label: str) -> str:
    from clmap.training.evaluate.folds import TITLES

    lines = [
        f"{result['platform']}: {result['rows']} rows of {result['programs']} programs in "
        f"{result['configurations']} configurations; {label}.",
        f"Each of {result['families']} families was left out in turn.",
        "share: best cost / chosen cost. of gain: share of the oracle's gain over the default.",
        "worst: the largest cost over the default's.",
    ]
    for goal, found in result["goals"].items():
        lines += [
            "",
            f"{goal:<24}{'per kernel':^24}{'per program':^24}unseen sizes",
            f"{'':<24}{'share of gain   worst':>24}{'share of gain   worst':>24}{'share':>8}",
        ]
        for method in found["per_kernel"]:
            figures = "".join(_figures(found[view][method]) for view in ("per_kernel", "per_program"))
            unseen = found["unseen_sizes"] and found["unseen_sizes"][method]["share_of_oracle"]
            lines.append(f"  {TITLES[method]:<22}{figures}{_share(unseen)}")
        lines += [
            f"  {name} SVM: {node['accuracy']:.0%} right, {node['within_2_percent']:.0%} within 2%, "
            f"of {node['rows']} rows"
            for name, node in found["svm_accuracy"].items()
        ]
    return "\n".join(lines)


def _figures(score: Mapping[str, Any]) -> str:
    return (
        f"{_share(score['share_of_oracle'])}{_share(score['share_of_gain'])}{score['worst_slowdown']:7.1f}x"
    )


def _share(value: float | None) -> str:
    return f"{'-':>8}" if value is None else f"{value:8.3f}"
