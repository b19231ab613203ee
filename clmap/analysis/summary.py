"""What the analysis knows about a program, as plain values that need neither clang nor llvmlite."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from clmap.core.errors import InputError


class AnalysisError(InputError):
    """The source could not be analysed. Its kernels still run, at home."""


class Freedom(IntEnum):
    """Why OpenCL lets two devices differ on a value."""

    DENORMALS = 1
    """One may flush them to zero."""
    FUSING = 2
    """One may round a product before it adds to it, and the other not."""
    ACCURACY = 3
    """Each has its own answer, as for a library function. Equal answers so far say nothing of the next."""


@dataclass(frozen=True, slots=True)
class Inexact:
    """An operation that devices may differ on."""

    freedom: Freedom
    operation: str
    """Such as `exp` or `a division`."""
    discontinuity: str = ""
    """What it can reach that turns a small difference into a large one, such as `a comparison`."""


@dataclass(frozen=True, slots=True)
class InexactFlow:
    """How inexact floats come into a kernel through a buffer or an image, and how they go out."""

    floats: str = ""
    """What the kernel takes it to hold: the letter of one type of float, or the layout of a struct that has
    other fields too. Empty if it has no floats. Kernels that disagree on this cast its bits."""
    inexact: tuple[Inexact, ...] = ()
    """The kernel's own operations that can reach what it stores here: one for each freedom."""
    sources: tuple[int, ...] = ()
    """The arguments whose floats can reach what it stores here."""
    discontinuity: str = ""
    """One that the floats which it reads here can reach."""
    is_read: bool = False

    @property
    def matters(self) -> bool:
        return bool(self.is_read or self.inexact or self.sources)


@dataclass(frozen=True, slots=True)
class Argument:
    name: str
    kind: str
    """`global`, `constant` or `local` for pointers; `value`; `image`, `sampler` or `other`."""
    scalar_format: str | None
    """The `struct` letter of a scalar passed by value; None for vectors, structs and the other kinds."""
    element: str
    """The OpenCL C name of the scalar type that is passed or pointed to; empty if there is no single one."""
    read_only: bool
    """True for a `read_only` image, and where the IR proves that nothing is written through this pointer."""
    overwritten_bytes_per_item: int = 0
    """`n`, if work-item `i` always writes exactly bytes `i * n` up to `(i + 1) * n`, and none reads here.

    It holds for a 1-D launch with no offset that writes under 2 GiB.
    """
    must_cover_launch: bool = False
    """An image that is accessed at each work-item's id, unchecked, so a larger launch is undefined."""
    must_be_plain: bool = False
    """A sampler whose reads are defined only if it is nearest, is not normalised and does not repeat."""
    layout: str = "B"
    """One element of a buffer, in `struct`'s letters: `e`, `f` or `d` for a float, `x` for a byte of padding,
    and `B` for any other byte."""
    flow: InexactFlow = InexactFlow()
    only_becomes_float: bool = False
    """An integer that is used for nothing else."""
    reach: str = ""
    """An image's pixels that are accessed unchecked, at places that follow from the ids; see reach.py."""
    is_divisor: bool = False
    """An integer that others are divided by. If it is 0, each driver has its own answer."""


class TieKind(StrEnum):
    ADDRESS = "address"
    """It may store a buffer's address, or follow a stored one, so its buffers must never move again."""
    WAITS = "waits"
    """It may spin until another work-item or the host acts."""
    LAYOUT = "layout"
    """Its results may depend on where its buffers lie, though it keeps no address."""
    PRINTF = "printf"
    STATE = "state"
    """It uses what lives outside its arguments' memory: program-scope variables, pipes, queues."""
    DEVICE_CODE = "device-code"
    """Assembly, sub-groups, or functions that are not standard."""
    IMAGE = "image"
    LOCKSTEP = "lockstep"
    BARRIER = "barrier"
    PRIVATE_MEMORY = "private-memory"
    ALIGNMENT = "alignment"
    BUILD = "build"
    """A driver may compile other code than was analysed, so nothing else in the summary is proved."""


@dataclass(frozen=True, slots=True)
class Tie:
    """One reason why no other device can stand in for the home one."""

    kind: TieKind
    reason: str
    """Completes "the kernel ..."."""
    advice: str
    """One sentence on what to change so that the kernel can move."""


@dataclass(frozen=True, slots=True)
class KernelSummary:
    name: str
    key: str
    """A digest of the kernel's code that is the same in every run."""
    arguments: tuple[Argument, ...]
    counts: Mapping[str, float]
    """The 20 raw features that do not depend on the launch."""
    steering: tuple[int, ...]
    """Positions of the scalar arguments that steer loops or guards."""
    uses_floats: bool
    extensions: frozenset[str]
    """What a device must offer to run it, such as `cl_khr_fp64`."""
    depends_on_groups: bool
    """Whether results can depend on the local size: group ids or sizes, local memory, barriers."""
    ties: tuple[Tie, ...]
    """Every reason to stay home. A kernel with none may move."""
    work_plan: Any = None
    """JSON data from which `estimate_work` evaluates a launch."""
    required_local_size: tuple[int, ...] | None = None
    """From the `reqd_work_group_size` attribute."""
    reads_grid: bool = True
    """Whether it can tell how large the launch is, through `get_global_size` or `get_num_groups`."""
    discontinuities: tuple[Inexact, ...] = ()
    """Its own inexact operations that can reach a discontinuity in it: one for each freedom."""

    @property
    def immovable(self) -> str | None:
        """The first reason to stay home."""
        return self.ties[0].reason if self.ties else None


@dataclass(frozen=True, slots=True)
class ProgramSummary:
    kernels: Mapping[str, KernelSummary]
    frontend: str
    """The clang that made the IR, such as `clang 18.1.6`."""
    device_macros: frozenset[str]
    """Macros that the code tests or uses and that drivers define differently, such as `cl_khr_fp64`.

    The summary holds for a driver only if it defines each of them as `assumed_macros` says.
    """
    assumed_macros: Mapping[str, str]
    """What the front end defined each of `device_macros` as; those that it left undefined are absent."""
    headers: Mapping[str, str]
    """The SHA-256 of each file that the source included, by absolute path."""


@dataclass(frozen=True, slots=True)
class ImageShape:
    width: int
    height: int = 1
    depth: int = 1
    pixel_bytes: int = 4

    @property
    def size_bytes(self) -> int:
        return self.width * self.height * self.depth * self.pixel_bytes


@dataclass(frozen=True, slots=True)
class LaunchShape:
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    scalars: Mapping[int, float] = field(default_factory=dict)
    """Values of scalar arguments by position; any may be missing."""
    buffer_bytes: Mapping[int, int] = field(default_factory=dict)
    """Sizes of buffer and image arguments by position; any may be missing."""
    transfer_bytes: int = 0
    """Bytes of the distinct buffers and images passed."""
    images: Mapping[int, ImageShape] = field(default_factory=dict)
    """Image arguments by position. One that is missing has a 4-byte pixel for each work-item."""
