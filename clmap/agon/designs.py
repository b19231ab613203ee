"""The ways to put a denoiser and a classifier together."""

from dataclasses import dataclass

from clmap.agon.network import CLASSIFIERS, DENOISERS

TRAININGS = ("linked", "apart", "tuned")
"""`tuned` is not in the paper: a denoiser trained apart, and then for the schedules made from its output."""


@dataclass(frozen=True, slots=True)
class Design:
    denoiser: str
    classifier: str
    training: str = "linked"

    @property
    def front(self) -> str:
        """What the scheduler's input passes through: `none`, `simple`, `simple tuned` and so on."""
        if self.training == "linked" or self.denoiser == "none":
            return "none"
        return self.denoiser if self.training == "apart" else f"{self.denoiser} tuned"

    def __str__(self) -> str:
        return f"{self.denoiser}_{self.classifier}" + ("" if self.denoiser == "none" else f" {self.training}")


LINKED = tuple(Design(front, back) for front in DENOISERS for back in CLASSIFIERS)
APART = tuple(Design(front, back, "apart") for front in DENOISERS[1:] for back in CLASSIFIERS)
DESIGNS = (*LINKED, *APART, Design("simple", "deep", "tuned"))
"""Those that the evaluation compares."""

FRONTS = tuple(dict.fromkeys(design.front for design in DESIGNS))
