"""Trains the networks with JAX: Adam, and early stopping on validation data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from clmap.agon.matching import Matrix, total
from clmap.agon.network import (
    LARGEST_CORRECTION,
    Network,
    as_image,
    as_vector,
    denoise,
    encode,
    forward,
    reorder,
    softmax,
)
from clmap.agon.schedulers import NAMES, greedy
from clmap.core.errors import InputError
from clmap.training.agon.designs import with_bias
from clmap.training.agon.problems import Indices, upsample

try:
    import jax
    import jax.numpy as jnp
    import optax
except ImportError as error:
    raise InputError(f"training needs {error.name}. Install it with: pip install 'clmap[agon]'") from None

BATCH = 64
_STEPS_PER_CALL = 25
_PATIENCE = 5
_REGRET_WEIGHT = 50
_ERROR_WEIGHT = 0.02
_SHARPNESS = 10
_SINKHORN_STEPS = 8
_ADAM = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.scale_by_adam())

Pair = tuple[Network, Network]
"""A denoiser and a classifier. Either may be empty."""
Parts = tuple[Indices, Indices]
"""The rows to train on, and those to validate on."""


@dataclass(frozen=True, slots=True)
class Regimen:
    """Validation follows every `steps` batches, at most `checks` times."""

    steps: int
    checks: int
    rate: float = 2e-3


@dataclass(frozen=True, slots=True)
class DenoiserAim:
    """What a denoiser minimises: in a form that JAX can differentiate, and as validation judges it."""

    smooth: Callable[[Any, Any], Any]
    exact: Callable[[Matrix, Matrix], float]
    """Of a stack of denoised matrices and the true ones."""


def train_denoiser(
    denoiser: Network,
    aim: DenoiserAim,
    seen: Matrix,
    truth: Matrix,
    parts: Parts,
    regimen: Regimen,
    rng: Generator,
) -> Network:
    """`aim` is `LEAST_ERROR` or `BEST_FOR_GREEDY`."""
    train, validation = parts
    inputs, order = encode(seen)
    targets = reorder(truth, order).astype(np.float32)

    def loss(pair: Pair) -> float:
        cleaned = np.exp(denoise(pair[0], inputs[validation]))
        return aim.exact(cleaned.reshape(-1, *truth.shape[1:]), targets[validation])

    return _fit((denoiser, ()), aim.smooth, (inputs, targets), train, loss, regimen, rng)[0]


def learn_labels(
    pair: Pair, inputs: Matrix, scores: Matrix, parts: Parts, regimen: Regimen, rng: Generator
) -> Pair:
    """Minimise cross-entropy with the best of `scores`, upsampled. A denoiser is trained linked.

    Upsampling teaches that all labels are equally common, so the result has their true shares put back.
    """
    train, validation = parts
    labels = scores.argmax(axis=1)
    prior = np.log((np.bincount(labels[train], minlength=len(NAMES)) + 0.5) / len(train))
    data = (inputs, labels.astype(np.int32), np.zeros(scores.shape, np.float32))

    def loss(pair: Pair) -> float:
        return _validation_loss((pair[0], with_bias(pair[1], prior)), data, validation)

    denoiser, classifier = _fit(pair, _label_loss, data, upsample(train, labels, rng), loss, regimen, rng)
    return denoiser, with_bias(classifier, prior)


def learn_stakes(
    pair: Pair, inputs: Matrix, scores: Matrix, parts: Parts, regimen: Regimen, rng: Generator
) -> Pair:
    """Minimise cross-entropy plus the expected loss of score: some wrong picks cost far more than others."""
    train, validation = parts
    regret = 1 - scores / scores.max(axis=1, keepdims=True)
    data = (inputs, scores.argmax(axis=1).astype(np.int32), (_REGRET_WEIGHT * regret).astype(np.float32))
    return _fit(
        pair, _label_loss, data, train, partial(_validation_loss, data=data, rows=validation), regimen, rng
    )


def _validation_loss(pair: Pair, data: tuple[Any, ...], rows: Indices) -> float:
    inputs, labels, penalties = (part[rows] for part in data)
    chances = softmax(forward(pair[1], denoise(pair[0], inputs)))
    surprise = -np.log(chances[np.arange(len(rows)), labels] + 1e-12)
    return float(np.mean(surprise + (chances * penalties).sum(axis=1)))


def _fit(
    pair: Pair,
    objective: Callable[..., Any],
    data: tuple[Any, ...],
    train: Indices,
    validate: Callable[[Pair], float],
    regimen: Regimen,
    rng: Generator,
) -> Pair:
    """The networks with the lowest validation loss. Weights that are not finite are never kept."""
    best, lowest, waited, rate = pair, validate(pair), 0, regimen.rate
    shapes, weights = _shapes(pair), _weights(pair)
    state = _start(weights)
    steps = _single_steps if any(layer.kind == "conv" for layer in pair[0] + pair[1]) else _looped_steps
    for _ in range(regimen.checks):
        for done in range(0, regimen.steps, _STEPS_PER_CALL):
            rows = rng.choice(train, (_STEPS_PER_CALL, BATCH))
            count, batches = min(regimen.steps - done, _STEPS_PER_CALL), [part[rows] for part in data]
            weights, state = steps(shapes, objective, weights, state, rate, count, batches)
        candidate = _with_weights(pair, weights)
        with np.errstate(all="ignore"):
            loss = validate(candidate) if _finite(weights) else np.nan
        if loss < lowest:
            best, lowest, waited = candidate, loss, 0
            continue
        waited, rate = waited + 1, rate * 0.7
        if waited == _PATIENCE:
            break
        if not np.isfinite(loss):
            weights, rate = _weights(best), rate / 10
            state = _start(weights)
    return best


_start = jax.jit(_ADAM.init)


@partial(jax.jit, static_argnums=(0, 1))
def _looped_steps(
    shapes: Any, objective: Any, weights: Any, state: Any, rate: float, count: int, batches: Any
) -> Any:
    """One call from Python costs more than a small network's step. A varying `count` needs no new compile."""

    def step(index: Any, carried: Any) -> Any:
        return _step(shapes, objective, carried[0], carried[1], rate, [part[index] for part in batches])

    return jax.lax.fori_loop(0, count, step, (weights, state))


def _single_steps(
    shapes: Any, objective: Any, weights: Any, state: Any, rate: float, count: int, batches: Any
) -> Any:
    """On a CPU, XLA's convolutions run seven times slower inside a loop."""
    for index in range(count):
        weights, state = _step(shapes, objective, weights, state, rate, [part[index] for part in batches])
    return weights, state


@partial(jax.jit, static_argnums=(0, 1))
def _step(shapes: Any, objective: Any, weights: Any, state: Any, rate: float, batch: Any) -> tuple[Any, Any]:
    inputs, *targets = batch
    slopes = jax.grad(lambda weights: objective(_outputs(shapes, weights, inputs), *targets))(weights)
    directions, state = _ADAM.update(slopes, state)
    return jax.tree.map(lambda weight, direction: weight - rate * direction, weights, directions), state


def _error_loss(outputs: Any, truth: Any) -> Any:
    return jnp.abs(jnp.exp(outputs).reshape(truth.shape) - truth).mean()


def _label_loss(logits: Any, labels: Any, penalties: Any) -> Any:
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (surprise + (jax.nn.softmax(logits) * penalties).sum(axis=1)).mean()


def _schedule_loss(outputs: Any, truth: Any) -> Any:
    """Minus the total of greedy's schedule, made smooth so that it has a gradient.

    Greedy's pairing is the best assignment for the outer product of the rows' and columns' means.
    Sinkhorn's method shares the cores out by that product, in fractions.
    """
    cleaned = jnp.exp(outputs).reshape(truth.shape)
    rows, columns = (jnp.log(cleaned.sum(axis, keepdims=True)) for axis in (2, 1))
    affinity = _SHARPNESS * (rows - rows.mean(1, keepdims=True)) * (columns - columns.mean(2, keepdims=True))
    shares = jax.nn.softmax(affinity, axis=2) + 1e-6
    for _ in range(_SINKHORN_STEPS):
        shares /= shares.sum(1, keepdims=True)
        shares /= shares.sum(2, keepdims=True)
    gain = ((shares * truth).sum((1, 2)) / truth.mean(2).sum(1)).mean()
    return _ERROR_WEIGHT * jnp.abs(cleaned - truth).mean() - gain


LEAST_ERROR = DenoiserAim(_error_loss, lambda cleaned, truth: float(np.abs(cleaned - truth).mean()))
BEST_FOR_GREEDY = DenoiserAim(
    _schedule_loss, lambda cleaned, truth: -sum(map(total, truth, map(greedy, cleaned)))
)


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
