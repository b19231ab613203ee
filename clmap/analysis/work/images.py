"""Images as memory: an image's size as variables of the launch, and the address of a pixel."""

from clmap.analysis.ir.module import Function, Instruction, Value
from clmap.analysis.work.expressions import ZERO, Expressions
from clmap.analysis.work.vectors import lanes_of

_SIDES = ("image_width", "image_height", "image_depth")
_NORMALISED = 1
"""The bit of a sampler that says that its coordinates run from 0 to 1."""


class Images:
    def __init__(self, table: Expressions, kernel: Function) -> None:
        self._table, self._kernel = table, kernel
        self._positions = {parameter.text: position for position, parameter in enumerate(kernel.parameters)}

    def query(self, step: Instruction) -> int | None:
        """The value of `get_image_width` and its like; None for any other instruction."""
        kind, name = step.builtin
        if (
            kind != "image"
            or not step.operands
            or (position := self._positions.get(step.operands[0].text)) is None
        ):
            return None
        if name == "get_image_dim":
            sides = [self._table.variable(side, position) for side in _SIDES]
            return self._table.node("vector", *[*sides, ZERO][: step.type.lanes])
        side = name.removeprefix("get_")
        return self._table.variable(side, position) if side in _SIDES else None

    def locate(self, step: Instruction, coordinates: Value, value: int) -> tuple[int, int]:
        """A pixel's address and size in bytes. The image's rows are taken to lie one after another."""
        table, position = self._table, self._positions.get(step.operands[0].text)
        if position is None:
            return table.unknown(value), table.unknown()
        address = ZERO
        stride = pixel_bytes = table.variable("pixel_bytes", position)
        for name, at in zip(
            _SIDES, lanes_of(table, value, coordinates.type, coordinates.type.lanes), strict=False
        ):
            side = table.variable(name, position)
            if coordinates.type.kind == "float":
                at = table.node("truncate", table.multiply(at, side) if self._is_normalised(step) else at)
            address, stride = table.add(address, table.multiply(at, stride)), table.multiply(stride, side)
        return address, pixel_bytes

    def _is_normalised(self, step: Instruction) -> bool:
        """A sampler that is passed as an argument counts as not normalised."""
        made = self._kernel.definitions.get(step.operands[1].text)
        if made is None or made.builtin[1] != "__translate_sampler_initializer":
            return False
        return made.operands[0].text.isdigit() and bool(int(made.operands[0].text) & _NORMALISED)
