"""An ensemble of regression trees in flat arrays, walked for all trees at once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Forest:
    """Nodes of all trees, end to end. A node's children are neighbours, and a leaf is its own child."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    """A point goes to `left + 1` where its feature is above this. Infinite at a leaf."""
    left: np.ndarray
    values: np.ndarray
    """Nodes x outputs."""
    depth: int

    def leaves(self, point: np.ndarray) -> np.ndarray:
        """Each tree's answer: trees x outputs."""
        node = self.roots
        for _ in range(self.depth):
            node = self.left.take(node) + (point.take(self.feature.take(node)) > self.threshold.take(node))
        return self.values.take(node, axis=0).astype(np.float64)
