"""Trains the networks with JAX: Adam, and early stopping on validation data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from clmap.agon.matching import Matrix
from clmap.agon.network import (
    LARGEST_CORRECTION,
    Network,
    as_image,
    as_vector,
    denoise,
    forward,
    softmax,
    with_bias,
)
from clmap.agon.problems import Indices, upsample
from clmap.agon.schedulers import NAMES
from clmap.core.errors import InputError

try:
    import jax
    import jax.numpy as jnp
    import optax
except ImportError as error:
    raise InputError(f"training needs {error.name}. Install it with: pip install 'clmap[agon]'") from None

BATCH = 64
_PATIENCE = 5
_REGRET_WEIGHT = 50
_ADAM = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.scale_by_adam())

Pair = tuple[Network, Network]
"""A denoiser and a classifier. Either may be empty."""


@dataclass(frozen=True, slots=True)
class Effort:
    """Validation follows every `steps` batches, at most `checks` times."""

    steps: int
    checks: int
    rate: float = 3e-3


def train_denoiser(
    denoiser: Network,
    inputs: Matrix,
    truth: Matrix,
    parts: tuple[Indices, Indices],
    effort: Effort,
    rng: Generator,
) -> Network:
    """Minimise the mean absolute error in IPC. `parts` are the rows to train and to validate on."""
    train, validation = parts
    targets = truth.reshape(len(truth), -1).astype(np.float32)

    def error(pair: Pair) -> float:
        return float(np.abs(np.exp(denoise(pair[0], inputs[validation])) - targets[validation]).mean())

    return _fit((denoiser, ()), (inputs, targets), train, error, effort, rng)[0]


def train_classifier(
    pair: Pair,
    inputs: Matrix,
    labels: Indices,
    parts: tuple[Indices, Indices],
    effort: Effort,
    rng: Generator,
) -> Pair:
    """Minimise cross-entropy on upsampled labels, together with the denoiser if there is one.

    Upsampling teaches that all labels are equally common, so the result has their true shares put back.
    """
    train, validation = parts
    prior = log_prior(labels[train])
    data = (inputs, labels.astype(np.int32), np.zeros((len(labels), len(NAMES)), np.float32))

    def loss(pair: Pair) -> float:
        return _validation_loss((pair[0], with_bias(pair[1], prior)), data, validation)

    denoiser, classifier = _fit(pair, data, upsample(train, labels, rng), loss, effort, rng)
    return denoiser, with_bias(classifier, prior)


def train_chooser(
    classifier: Network,
    inputs: Matrix,
    scores: Matrix,
    parts: tuple[Indices, Indices],
    effort: Effort,
    rng: Generator,
) -> Network:
    """Minimise cross-entropy plus the expected loss of score, for when some mistakes cost far more."""
    train, validation = parts
    regret = 1 - scores / scores.max(axis=1, keepdims=True)
    data = (inputs, scores.argmax(axis=1).astype(np.int32), (_REGRET_WEIGHT * regret).astype(np.float32))
    loss = partial(_validation_loss, data=data, rows=validation)
    return _fit(((), classifier), data, train, loss, effort, rng)[1]


def log_prior(labels: Indices) -> Matrix:
    return np.log((np.bincount(labels, minlength=len(NAMES)) + 0.5) / len(labels))


def _validation_loss(pair: Pair, data: tuple[Any, ...], rows: Indices) -> float:
    inputs, labels, penalties = (part[rows] for part in data)
    chances = softmax(forward(pair[1], denoise(pair[0], inputs)))
    surprise = -np.log(chances[np.arange(len(rows)), labels] + 1e-12)
    return float(np.mean(surprise + (chances * penalties).sum(axis=1)))


def _fit(
    pair: Pair,
    data: tuple[Any, ...],
    train: Indices,
    validate: Callable[[Pair], float],
    effort: Effort,
    rng: Generator,
) -> Pair:
    """The networks with the lowest validation loss. Weights that are not finite are never kept."""
    best, lowest, waited, rate = pair, validate(pair), 0, effort.rate
    shapes, weights = _shapes(pair), _weights(pair)
    state = _start(weights)
    for _ in range(effort.checks):
        for rows in rng.choice(train, (effort.steps, BATCH)):
            weights, state = _step(shapes, weights, state, rate, [part[rows] for part in data])
        trial = _with_weights(pair, weights)
        with np.errstate(all="ignore"):
            loss = validate(trial) if _finite(weights) else np.nan
        if loss < lowest:
            best, lowest, waited = trial, loss, 0
            continue
        waited, rate = waited + 1, rate * 0.7
        if waited == _PATIENCE:
            break
        if not np.isfinite(loss):
            weights, rate = _weights(best), rate / 10
            state = _start(weights)
    return best


_start = jax.jit(_ADAM.init)


@partial(jax.jit, static_argnums=0)
def _step(shapes: Any, weights: Any, state: Any, rate: float, batch: Any) -> tuple[Any, Any]:
    directions, state = _ADAM.update(jax.grad(_loss, argnums=1)(shapes, weights, *batch), state)
    return jax.tree.map(lambda weight, direction: weight - rate * direction, weights, directions), state


def _loss(shapes: Any, weights: Any, inputs: Any, targets: Any, penalties: Any = None) -> Any:
    outputs = _outputs(shapes, weights, inputs)
    if penalties is None:
        return jnp.abs(jnp.exp(outputs) - targets).mean()
    surprise = optax.softmax_cross_entropy_with_integer_labels(outputs, targets)
    return (surprise + (jax.nn.softmax(outputs) * penalties).sum(axis=1)).mean()


def trained_outputs(pair: Pair, inputs: Matrix) -> Matrix:
    """What JAX computes from these weights, for comparison with the NumPy inference."""
    return np.asarray(jax.jit(_outputs, static_argnums=0)(_shapes(pair), _weights(pair), inputs))


def _outputs(shapes: Any, weights: Any, values: Any) -> Any:
    if shapes[0]:
        values += jnp.clip(_forward(shapes[0], weights[0], values), -LARGEST_CORRECTION, LARGEST_CORRECTION)
    return _forward(shapes[1], weights[1], values)


def _forward(shapes: Any, weights: Any, values: Any) -> Any:
    for (kind, relu), (kernel, bias) in zip(shapes, weights, strict=True):
        if kind == "dense":
            values = values @ kernel + bias
        elif kind == "conv":
            layout = ("NHWC", "HWIO", "NHWC")
            values = jax.lax.conv_general_dilated(values, kernel, (1, 1), "SAME", None, None, layout) + bias
        else:
            values = _RESHAPES[kind](values)
        values = jax.nn.relu(values) if relu else values
    return values


def _pool(images: Any) -> Any:
    count, side, _, channels = images.shape
    return images.reshape(count, side // 2, 2, side // 2, 2, channels).max(axis=(2, 4))


def _upsample(images: Any) -> Any:
    count, side, _, channels = images.shape
    spread = jnp.broadcast_to(images[:, :, None, :, None], (count, side, 2, side, 2, channels))
    return spread.reshape(count, 2 * side, 2 * side, channels)


_RESHAPES = {"pool": _pool, "upsample": _upsample, "image": as_image, "flatten": as_vector}


def _shapes(pair: Pair) -> Any:
    return tuple(tuple((layer.kind, layer.relu) for layer in network) for network in pair)


def _weights(pair: Pair) -> Any:
    return jax.device_put([[(layer.weights, layer.bias) for layer in network] for network in pair])


def _with_weights(pair: Pair, weights: Any) -> Pair:
    denoiser, classifier = (
        tuple(replace(layer, weights=kernel, bias=bias) for layer, (kernel, bias) in zip(*both, strict=True))
        for both in zip(pair, jax.tree.map(np.array, weights), strict=True)
    )
    return denoiser, classifier


def _finite(weights: Any) -> bool:
    return all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(weights))
