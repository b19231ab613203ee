"""The two kinds of arbiter. Each picks a scheduler, and skips its network where that cannot pay its way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from clmap.agon.matching import Matrix
from clmap.agon.network import Network, decode, denoise, encode, forward
from clmap.agon.summary import size_of, summarise
from clmap.core.errors import InputError

NETWORK = "network"
"""In place of a scheduler's name: ask the network."""


@dataclass(frozen=True, slots=True)
class AnySizeArbiter:
    """For each goal, a classifier of a matrix's summary, and what to do at each size."""

    trained_on: str
    classifiers: Mapping[str, Network]
    by_size: Mapping[str, Mapping[int, str]]
    _by_shape: dict[tuple[str, tuple[int, ...]], str] = field(default_factory=dict, compare=False, repr=False)

    def shortcut(self, goal: str, matrix: Matrix) -> str:
        """The scheduler to run without asking the network, or `NETWORK`."""
        try:
            return self._by_shape[goal, matrix.shape]
        except KeyError:
            size = size_of(matrix.shape)
            nearest = min(self.by_size[goal], key=lambda known: abs(math.log(known / size)))
            return self._by_shape.setdefault((goal, matrix.shape), self.by_size[goal][nearest])

    def consult(self, goal: str, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """A logit for each scheduler, and the matrix to give to the winner."""
        return forward(self.classifiers[goal], summarise(matrix)), matrix


@dataclass(frozen=True, slots=True)
class SystemArbiter:
    """The paper's arbiter, which reads the whole matrix of one system, for one goal."""

    trained_on: str
    goal: str
    cores: tuple[str, ...]
    typical: float
    """The performance, in the matrix's own unit, that stands for one instruction per cycle."""
    denoiser: Network
    classifier: Network
    linked: bool
    """Whether the denoiser's output goes to the classifier alone. If not, the scheduler gets it too."""
    default: str = NETWORK
    """What `auto` runs: the network, or the fixed scheduler that it failed to beat."""

    def check(self, goal: str, matrix: Matrix) -> None:
        size = len(self.cores)
        if goal != self.goal:
            raise InputError(f"this arbiter was trained for {self.goal}, not for {goal}.")
        if matrix.shape != (size, size):
            raise InputError(
                f"this arbiter needs {size} workloads by {size} cores ({', '.join(self.cores)}), "
                f"and the matrix is {matrix.shape[0]} by {matrix.shape[1]}."
            )
        if not ((matrix > 1e-9 * self.typical) & (matrix < 1e9 * self.typical)).all():
            raise InputError(
                f"this arbiter needs positive entries in the unit of its training, around {self.typical:g}."
            )

    def shortcut(self, goal: str, matrix: Matrix) -> str:
        return self.default

    def consult(self, goal: str, matrix: Matrix) -> tuple[Matrix, Matrix]:
        """As `AnySizeArbiter.consult`, and for a stack of matrices too."""
        inputs, order = encode(matrix / self.typical)
        cleaned = denoise(self.denoiser, inputs)
        logits = forward(self.classifier, cleaned)
        return logits, matrix if self.linked or not self.denoiser else decode(cleaned, order)


Arbiter = AnySizeArbiter | SystemArbiter
