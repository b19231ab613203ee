import numpy as np
import pytest


@pytest.fixture(scope="session")
def matrix():
    """20 workloads by 12 cores of two kinds, each of which suits half of the workloads."""
    rng = np.random.default_rng(0)
    suits = np.add.outer(np.arange(20), np.arange(12)) % 2
    return np.outer(rng.lognormal(0, 0.5, 20), rng.lognormal(0, 0.3, 12)) * (1 + suits)
