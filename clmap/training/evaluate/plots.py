"""The paper's figures, for any table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.stats import entropy

from clmap.core.cost import Goal
from clmap.core.files import atomic_write, refuse_overwrite
from clmap.training.dataset import Dataset
from clmap.training.evaluate.folds import TITLES
from clmap.training.fit.selection import (
    FeatureOptions,
    candidates,
    correlations,
    feature_values,
    fit_scaling,
    transformed,
)
from clmap.training.fit.svm import merged_labels

_STYLE: Any = {
    "font.size": 8,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
_COLOURS = {"oracle": "#333333", "pkm": "#e69f00", "svm": "#0072b2", "cost": "#009e73"}
_BINS = 4


def draw_all(
    folder: Path,
    data: Dataset,
    options: FeatureOptions,
    goals: Mapping[str, Any],
    label: str,
    keep: Sequence[Path] = (),
) -> None:
    """`goals` is what `evaluate` returned, and `label` says where the costs and choices came from."""
    with rc_context(_STYLE):
        figures = {
            "methods": _methods(goals),
            "gains": _gains(goals),
            "best-configurations": _best_configurations(data),
            "correlations": _correlations(data, options),
            "importance": _hinton(data, options),
        }
        for name, figure in figures.items():
            figure.supxlabel(f"{data.topology.name}; {label}", fontsize=7, color="#555555")
            path = folder / f"{name}.png"
            refuse_overwrite(path, keep)
            with atomic_write(path) as stream:
                figure.savefig(stream, format="png", dpi=100)


def _methods(goals: Mapping[str, Any]) -> Figure:
    figure = Figure((1.5 + 2.6 * len(goals), 3))
    panels = figure.subplots(1, len(goals), sharey=True, squeeze=False)[0]
    for axes, (goal, found) in zip(panels, goals.items(), strict=True):
        scores = found["per_kernel"]
        bars = axes.barh(
            [TITLES[method] for method in scores],
            [score["share_of_oracle"] for score in scores.values()],
            color=[_COLOURS.get(method, "#aaaaaa") for method in scores],
        )
        axes.bar_label(bars, fmt="%.3f", padding=2)
        axes.set(title=goal, xlabel="share of oracle", xlim=(0, 1.19))
    return figure


def _gains(goals: Mapping[str, Any]) -> Figure:
    widest = max(len(found["programs"]) for found in goals.values())
    figure = Figure((min(max(6, 1.5 + 0.21 * widest), 40), 1.2 + 2 * len(goals)))
    panels = figure.subplots(len(goals), 1, squeeze=False)[:, 0]
    for axes, (goal, found) in zip(panels, goals.items(), strict=True):
        shares = [program["share_of_oracle"] for program in found["programs"].values()]
        scored = {method: colour for method, colour in _COLOURS.items() if method in found["per_kernel"]}
        for offset, (method, colour) in enumerate(scored.items()):
            gains = [100 * (1 - share["default"] / share[method]) for share in shares]
            axes.bar(
                np.arange(len(gains)) + 0.2 * offset - 0.3, gains, 0.2, color=colour, label=TITLES[method]
            )
        axes.set_xticks(range(len(shares)), [name[:24] for name in found["programs"]], rotation=90)
        axes.set_ylim(max(axes.get_ylim()[0], -50), min(axes.get_ylim()[1], 100))
        axes.set(ylabel=f"{goal} saved, %", xlim=(-0.7, len(shares) - 0.3))
        axes.axhline(0, color="black", linewidth=0.5)
    panels[0].legend(ncols=4, frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    panels[0].set_title("Gain over the default (cut at -50%)", loc="left")
    return figure


def _best_configurations(data: Dataset) -> Figure:
    counts = {
        goal: np.bincount(
            data.regret(goal)[data.comparable(goal)].argmin(axis=1), minlength=len(data.configs)
        )
        for goal in data.goals
    }
    useful = sorted(
        np.flatnonzero(np.sum(list(counts.values()), axis=0)), key=lambda i: data.configs[i].device
    )
    figure = Figure((min(max(5, 1 + 0.2 * len(useful)), 40), 1.6 + 1.1 * len(counts)))
    panels = figure.subplots(len(counts), 1, sharex=True, squeeze=False)[:, 0]
    for axes, (goal, count) in zip(panels, counts.items(), strict=True):
        axes.bar(range(len(useful)), count[useful], color=_COLOURS["svm"])
        axes.set_ylabel(goal)
    panels[0].set_title("Rows for which each configuration is the best")
    panels[-1].set_xticks(
        range(len(useful)), [str(data.configs[index])[:32] for index in useful], rotation=90
    )
    return figure


def _correlations(data: Dataset, options: FeatureOptions) -> Figure:
    names, kept = candidates(data, options), fit_scaling(data, options).features
    figure = Figure((7, 6.3))
    axes = figure.subplots()
    matrix = correlations(transformed(feature_values(data, names), options.logarithms))
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1), shrink=0.7)
    labels = [f"{name[:36]} *" if name in kept else name[:36] for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=90)
    axes.set_yticks(range(len(names)), labels)
    axes.set_title("Pearson correlation of the features (* kept)")
    return figure


def _hinton(data: Dataset, options: FeatureOptions) -> Figure:
    names = fit_scaling(data, options).features
    ratios = np.array([_gain_ratios(data, goal, names) for goal in data.goals])
    figure = Figure((max(5, 1.2 + 0.5 * len(names)), 2.2 + 0.5 * len(data.goals)))
    axes = figure.subplots()
    for (y, x), ratio in np.ndenumerate(ratios):
        side = 0.9 * np.sqrt(max(ratio, 0) / max(ratios.max(), 1e-12))
        axes.add_patch(Rectangle((x - side / 2, y - side / 2), side, side, color=_COLOURS["svm"]))
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(data.goals) - 0.5, -0.5), aspect="equal")
    axes.set_xticks(range(len(names)), [name[:36] for name in names], rotation=90)
    axes.set_yticks(range(len(data.goals)), list(data.goals))
    axes.set_title(f"Information gain ratio, as area (largest {ratios.max():.2f})")
    return figure


def _gain_ratios(data: Dataset, goal: Goal, names: Sequence[str]) -> list[float]:
    labels = merged_labels(data.regret(goal))
    return [gain_ratio(values, labels) for values in feature_values(data, names).T]


def gain_ratio(values: np.ndarray, labels: np.ndarray) -> float:
    """What a feature's quartile tells about the label, over the entropy of the quartile itself."""
    bins = np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)
    split = _entropy(bins)
    return (_entropy(labels) + split - _entropy(labels * _BINS + bins)) / split if split > 0 else 0.0


def _entropy(values: np.ndarray) -> float:
    return float(entropy(np.unique(values, return_counts=True)[1]))
