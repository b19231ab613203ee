"""What two devices may still do differently with a kernel, once their facts and the evidence are in."""

import os
from dataclasses import replace
from typing import NamedTuple

from clmap.analysis.inexact.launch import DENORMAL, left_free
from clmap.analysis.summary import Freedom, Inexact
from clmap.mapper.program.builds import driver_options
from clmap.mapper.program.devices import VisibleDevice
from clmap.mapper.program.launches import Launch

_DOUBLE_CONSTANT = Inexact(Freedom.ACCURACY, "a constant with no f suffix")


class Pair(NamedTuple):
    """One kernel, as it is built at home and on another device."""

    options: str
    keeps_denormals: bool
    """Whether both devices say so. Real inputs seldom hold any, so a comparison could not tell."""
    has_same_bits: bool | None = None
    """True once the two builds have agreed on inputs that show how they fuse; False if they have differed."""
    widens_constants: bool = False
    """Whether home has no doubles, as a Mali has none, and so computes `x * 0.1` in floats."""

    def left_free(self, inexact: Inexact) -> Inexact | None:
        """None if the operation counts as exact."""
        if self.widens_constants and inexact.freedom != Freedom.ACCURACY:
            return replace(_DOUBLE_CONSTANT, discontinuity=inexact.discontinuity)
        found = left_free(inexact, self.options, keeps_denormals=self.keeps_denormals)
        if found is not None and found.freedom == Freedom.FUSING and self.has_same_bits:
            return self.left_free(replace(DENORMAL, discontinuity=found.discontinuity))
        return found


def pair_of(launch: Launch, device: VisibleDevice | None, environment: dict[str, str]) -> Pair:
    """With no device, it is a simulated one."""
    options = launch.build.recipe.options if launch.build.recipe else b""
    if device is None:
        return Pair(os.fsdecode(options), keeps_denormals=True)
    options += driver_options(device.found.driver, environment)
    needed = launch.kernel.summary.extensions if launch.kernel.summary else frozenset()
    return Pair(
        os.fsdecode(options),
        launch.home.keeps_denormals and device.keeps_denormals,
        widens_constants="cl_khr_fp64" in needed - launch.home.extensions,
    )
