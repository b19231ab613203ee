"""How a kernel's price follows the clock, where no table says."""

from clmap.core.config import Configuration
from clmap.testbed.boards import BedBoard
from clmap.testbed.traces import Price


def at_clock(board: BedBoard, config: Configuration, top_s: float, stalled: float, power: float) -> Price:
    """At the top clock it takes `top_s`, of which no clock shortens the share `stalled`.

    It draws about `power` times what an average kernel does, and less the more it is stalled.
    """
    part, mhz = board.part_of(config)
    busy_w = board.parts[part].busy_w
    working = (1 - stalled) * (max(filter(None, busy_w)) / mhz if mhz else 1.0)
    watts = power * busy_w[mhz] * (0.55 + 0.6 * working / (stalled + working))
    return Price(float(top_s * (stalled + working)), float(watts))
