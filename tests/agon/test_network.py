import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import correlate2d

from clmap.agon.network import (
    NetworkLayer,
    decode,
    denoise,
    encode,
    forward,
    network_from_json,
    network_to_json,
)
from clmap.training.agon.designs import CLASSIFIERS, DENOISERS, new_classifier, new_denoiser


def scrambled(network, rng):
    """A new network's last layer and biases are zero, which would hide any mistake."""

    def noisy(array):
        return (array + rng.normal(0, 0.05, array.shape)).astype(np.float32)

    return tuple(
        layer
        if layer.weights is None
        else replace(layer, weights=noisy(layer.weights), bias=noisy(layer.bias))
        for layer in network
    )


@pytest.mark.parametrize("window", [3, 4])
def test_a_convolution_is_scipys_correlation(window):
    rng = np.random.default_rng(0)
    image, weights = rng.normal(size=(8, 8, 2)), rng.normal(size=(window, window, 2, 3))
    expected = [
        sum(correlate2d(image[..., c], weights[..., c, f], "same") for c in range(2)) + f for f in range(3)
    ]
    found = forward((NetworkLayer("conv", weights, np.arange(3.0)),), image)
    assert found == pytest.approx(np.stack(expected, axis=-1), abs=1e-4)


def test_pooling_and_upsampling():
    network = (NetworkLayer("image"), NetworkLayer("pool"), NetworkLayer("upsample"), NetworkLayer("flatten"))
    assert forward(network, np.arange(16.0)).tolist() == [5, 5, 7, 7] * 2 + [13, 13, 15, 15] * 2


def test_decoding_undoes_encoding_for_one_matrix_and_for_a_stack():
    stack = np.random.default_rng(0).lognormal(size=(5, 8, 8))
    for matrices in (stack, stack[0]):
        assert decode(*encode(matrices)) == pytest.approx(matrices, rel=1e-5)


@pytest.mark.parametrize("side", [4, 8])
@pytest.mark.parametrize("front", DENOISERS)
@pytest.mark.parametrize("back", CLASSIFIERS)
def test_saved_networks_give_one_matrix_what_they_gave_it_in_a_stack(front, back, side):
    rng = np.random.default_rng(0)
    pair = (
        scrambled(new_denoiser(front, side**2, rng), rng),
        scrambled(new_classifier(back, side**2, rng), rng),
    )
    denoiser, classifier = (
        network_from_json(json.loads(json.dumps(network_to_json(network))), side**2, outputs)
        for network, outputs in zip(pair, (side**2, 6), strict=True)
    )
    stack = rng.lognormal(size=(3, side, side))
    expected = forward(pair[1], denoise(pair[0], encode(stack)[0]))[2]
    assert forward(classifier, denoise(denoiser, encode(stack[2])[0])) == pytest.approx(expected, abs=1e-3)
