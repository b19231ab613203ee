"""The denoisers and classifiers as plain data, and their inference in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from clmap.agon.matching import Matrix

LARGEST_CORRECTION = 5.0
"""A denoiser changes an entry by a factor of at most e to this power, so its output is always finite."""

# As arrays, these spare every call a conversion that costs as much as the arithmetic.
_ZERO, _FLOOR, _CEILING = (np.array(x, np.float32) for x in (0, -LARGEST_CORRECTION, LARGEST_CORRECTION))


@dataclass(frozen=True, slots=True)
class NetworkLayer:
    """`dense` and `conv` have weights. `pool` and `upsample` are 2x2. `flatten` and `image` only reshape."""

    kind: str
    weights: Any = None
    """Inputs by outputs; for `conv`, with the window's height and width in front."""
    bias: Any = None
    relu: bool = False


Network = tuple[NetworkLayer, ...]


def encode(matrices: Matrix) -> tuple[Matrix, Any]:
    """One square matrix of positive entries, or a stack of them, as an input; and the order of its rows.

    Sorting the rows spares the networks from learning everything once for each order of the workloads.
    """
    order = np.add.reduce(matrices, -1).argsort(kind="stable")
    return np.log(reorder(matrices, order), dtype=np.float32).reshape(*matrices.shape[:-2], -1), order


def decode(outputs: Matrix, order: Any) -> Matrix:
    return reorder(np.exp(outputs).reshape(*order.shape, -1), order.argsort())


def reorder(matrices: Matrix, order: Any) -> Matrix:
    return matrices.take(order, 0) if order.ndim == 1 else np.take_along_axis(matrices, order[..., None], 1)


def denoise(denoiser: Network, inputs: Matrix) -> Matrix:
    if not denoiser:
        return inputs
    correction = forward(denoiser, inputs)
    return inputs + np.minimum(np.maximum(correction, _FLOOR), _CEILING)


def forward(network: Network, values: Matrix) -> Matrix:
    """For one input vector, or a stack of them."""
    for layer in network:
        if layer.weights is None:
            values = _RESHAPES[layer.kind](values)
            continue
        values = values.dot(layer.weights) if layer.kind == "dense" else _convolve(values, layer.weights)
        values += layer.bias
        if layer.relu:
            np.maximum(values, _ZERO, out=values)
    return values


def softmax(logits: Matrix) -> Matrix:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=float)
    return weights / weights.sum(axis=-1, keepdims=True)


def _convolve(images: Matrix, weights: Matrix) -> Matrix:
    *stack, side, _, channels = images.shape
    pixels = np.zeros((*stack, side * side + 1, channels), np.float32)
    pixels[..., :-1, :] = images.reshape(*stack, -1, channels)
    filters = weights.reshape(-1, weights.shape[-1])
    windows = pixels.take(_windows(side, len(weights)), axis=-2).reshape(-1, len(filters))
    return windows.dot(filters).reshape(*stack, side, side, -1)


@cache
def _windows(side: int, window: int) -> Any:
    """The pixels under each position of the window, with "same" padding. The one past the last is zero."""
    margins = ((window - 1) // 2, window // 2)
    padded = np.pad(np.arange(side * side).reshape(side, side), margins, constant_values=side * side)
    return np.lib.stride_tricks.sliding_window_view(padded, (window, window)).flatten()


def _pool(images: Matrix) -> Matrix:
    rows = np.maximum(images[..., ::2, :, :], images[..., 1::2, :, :])
    return np.maximum(rows[..., ::2, :], rows[..., 1::2, :])


def as_image(values: Any) -> Any:
    side = math.isqrt(values.shape[-1])
    return values.reshape(*values.shape[:-1], side, side, 1)


def as_vector(images: Any) -> Any:
    return images.reshape(*images.shape[:-3], -1)


_RESHAPES = {
    "pool": _pool,
    "upsample": lambda images: images.repeat(2, axis=-3).repeat(2, axis=-2),
    "image": as_image,
    "flatten": as_vector,
}


def network_to_json(network: Network) -> list[dict[str, Any]]:
    return [_layer_to_json(layer) for layer in network]


def _layer_to_json(layer: NetworkLayer) -> dict[str, Any]:
    if layer.weights is None:
        return {"kind": layer.kind}
    # The shortest decimals that read back as the same 32-bit numbers.
    weights, bias = (array.astype(str).astype(float).tolist() for array in (layer.weights, layer.bias))
    return {"kind": layer.kind, "relu": layer.relu, "bias": bias, "weights": weights}


def network_from_json(layers: Sequence[Any], inputs: int, outputs: int) -> Network:
    """Raises ValueError, TypeError, LookupError or ArithmeticError unless the layers fit together."""
    if len(layers) > 32 or sum(layer["kind"] == "upsample" for layer in layers) > 4:
        raise ValueError("it has too many layers")
    with np.errstate(over="raise", invalid="raise"):
        network = tuple(map(_layer_from_json, layers))
        if forward(network, np.ones(inputs, np.float32)).shape != (outputs,):
            raise ValueError(f"its layers do not turn {inputs} inputs into {outputs} outputs")
    return network


def _layer_from_json(data: Any) -> NetworkLayer:
    kind = data["kind"]
    if kind in _RESHAPES:
        return NetworkLayer(kind)
    weights, bias = np.array(data["weights"], np.float32), np.array(data["bias"], np.float32)
    if weights.ndim != {"dense": 2, "conv": 4}.get(kind) or bias.shape != weights.shape[-1:]:
        raise ValueError(f"a layer of kind {kind!r} has weights {weights.shape} and bias {bias.shape}")
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise ValueError("its weights are not all finite")
    return NetworkLayer(kind, weights, bias, bool(data["relu"]))
