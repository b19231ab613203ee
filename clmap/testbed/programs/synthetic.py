"""Made-up programs, each with something that misleads a learner. They run on any board."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from clmap.testbed.boards import BedBoard
from clmap.testbed.noise import generator
from clmap.testbed.programs.pricing import at_clock
from clmap.testbed.traces import (
    Action,
    Host,
    Mobility,
    Phase,
    TraceKernel,
    TraceLaunch,
    TraceMark,
    TraceProgram,
    Transfer,
    reads,
    writes,
)

MS, KB, MB = 1e-3, 1 << 10, 1 << 20


@dataclass(frozen=True)
class Sketcher:
    """Makes up the kernels of one program."""

    program: str
    board: BedBoard
    home: str

    def kernel(
        self,
        name: str,
        time_s: float,
        elsewhere: float,
        mobility: Mobility = Mobility.FREE,
        stalled: float | None = None,
    ) -> TraceKernel:
        """It takes `time_s` at home at the top clocks, and `elsewhere` times that on the best other device.

        `stalled` is the share of that time which no clock shortens. The rest of its character is drawn.
        """
        board, random = self.board, generator("kernel", self.program, self.board.name, name)
        stalled = random.uniform(0.05, 0.6) if stalled is None else stalled
        power, odd = random.lognormal(0, 0.15, 2)
        tops_s = {}
        for config in board.topology.configurations():
            speed = board.parts[board.part_of(config)[0]].speed
            tops_s[config] = 1 / speed ** (odd if speed < 1 else 1)
        # Two GPUs of one board are of one make, and differ only in their size.
        makes = {x.id: x.id if x.kind == "cpu" else x.kind for x in board.topology.devices}
        prices = {}
        for config, top_s in tops_s.items():
            make = makes[config.device]
            least_s = min(other_s for other, other_s in tops_s.items() if makes[other.device] == make)
            scale = time_s * (1 if make == makes[self.home] else elsewhere) / least_s
            prices[config] = at_clock(board, config, top_s * scale, stalled, power)
        return TraceKernel(name, prices, mobility)


Sketch = Callable[[Sketcher], Sequence[Phase]]
SKETCHES: dict[str, Sketch] = {}
PACED: set[str] = set()


def sketch(function: Sketch) -> Sketch:
    SKETCHES[function.__name__.replace("_", "-")] = function
    return function


def paced(function: Sketch) -> Sketch:
    PACED.add(function.__name__.replace("_", "-"))
    return sketch(function)


def program(name: str, board: BedBoard, home: str) -> TraceProgram:
    return TraceProgram(name, tuple(SKETCHES[name](Sketcher(name, board, home))))


def _batch(set_up_s: float, size_bytes: int, *loops: Phase) -> list[Phase]:
    """The host sets up and writes buffer 0, and in the end reads buffer 1."""
    return [
        Phase((Host(set_up_s), Transfer(writes(0, size_bytes)))),
        *loops,
        Phase((Transfer(reads(1, size_bytes)),)),
    ]


def _step(
    kernel: TraceKernel, size_bytes: int, host_s: float = 0.0, source: int = 0, target: int = 1
) -> TraceLaunch:
    return TraceLaunch(kernel, (reads(source, size_bytes), writes(target, size_bytes)), host_s)


def _loop(rounds: int, *launches: TraceLaunch) -> Phase:
    return Phase((*launches, TraceMark.WAIT), rounds)


def _frames(rounds: int, size_bytes: int, host_s: float, *launches: TraceLaunch) -> Phase:
    steps: tuple[Action, ...] = (
        Host(host_s),
        Transfer(writes(0, size_bytes)),
        *launches,
        Transfer(reads(1, size_bytes)),
        TraceMark.FRAME,
    )
    return Phase(steps, rounds)


@sketch
def queued_ahead(make: Sketcher) -> list[Phase]:
    """Enqueues everything at once. Another device is twenty times as fast."""
    tone = make.kernel("tone", 90 * MS, 0.05, Mobility.INEXACT)
    return _batch(0.15, 4 * MB, Phase((_step(tone, 4 * MB, 2e-5),), 30))


@sketch
def queued_chain(make: Sketcher) -> list[Phase]:
    """Enqueues everything at once, and only one of its two kernels gains."""
    first, second = make.kernel("spread", 8 * MS, 0.4), make.kernel("gather", 3 * MS, 1.6)
    return _batch(0.1, MB, Phase((_step(first, MB, 0, 0, 2), _step(second, MB, 0, 2, 1)), 250))


@sketch
def lone_launch(make: Sketcher) -> list[Phase]:
    """Its one launch takes a second, and half that elsewhere."""
    return _batch(0.15, 8 * MB, _loop(1, _step(make.kernel("solve", 1.0, 0.5, Mobility.INEXACT), 8 * MB)))


@sketch
def lone_trap(make: Sketcher) -> list[Phase]:
    """Its one long launch would take twelve times as long elsewhere."""
    return _batch(0.1, 8 * MB, _loop(1, _step(make.kernel("search", 1.5, 12), 8 * MB)))


@sketch
def peak(make: Sketcher) -> list[Phase]:
    """A benchmark that runs five kernels in turn, of which the first is by far the heaviest."""
    figures = ((120, 0.15), (30, 0.5), (14, 0.9), (8, 1.3), (6, 2.0))
    kernels = [make.kernel(f"width{1 << i}", ms * MS, x, stalled=0.02) for i, (ms, x) in enumerate(figures)]
    return _batch(
        0.2, 2 * MB, *(Phase((_step(x, 2 * MB)._replace(times=11), TraceMark.WAIT), 2) for x in kernels)
    )


@sketch
def host_bound(make: Sketcher) -> list[Phase]:
    """Tiny launches with much of the host's work between them."""
    return _batch(0.1, 16 * KB, _loop(900, _step(make.kernel("nudge", 0.03 * MS, 1.2), 16 * KB, 3 * MS)))


@sketch
def host_overlaps(make: Sketcher) -> list[Phase]:
    """The host works for longer than the kernel runs beside it, so a faster kernel gains little."""
    return _batch(
        0.1, MB, Phase((_step(make.kernel("filter", 6 * MS, 0.5), MB), Host(9 * MS), TraceMark.WAIT), 300)
    )


@sketch
def tiny_launches(make: Sketcher) -> list[Phase]:
    """Nothing but launches, each of which takes less than timing it would."""
    launch = _step(make.kernel("tick", 0.01 * MS, 0.9), 4 * KB, 4e-6)._replace(times=500)
    return _batch(0.1, 4 * KB, _loop(30, launch))


@sketch
def round_trips(make: Sketcher) -> list[Phase]:
    """Waits for each of many short launches, so the driver's latency counts for more than the kernel."""
    launch = _step(make.kernel("poll", 0.03 * MS, 1.1), 4 * KB, 2e-5)._replace(times=200, waits=True)
    return _batch(0.1, 4 * KB, Phase((launch,), 25))


@sketch
def brief(make: Sketcher) -> list[Phase]:
    """Under half a second, with nothing to gain on another device."""
    return _batch(0.2, MB, _loop(40, _step(make.kernel("scale", 5.5 * MS, 1.4), MB, 0.2 * MS)))


@sketch
def brief_gain(make: Sketcher) -> list[Phase]:
    """Under a second, with a gain that hardly repays clmap's start."""
    return _batch(0.15, MB, _loop(60, _step(make.kernel("blend", 10 * MS, 0.5), MB, 0.2 * MS)))


@sketch
def mixed(make: Sketcher) -> list[Phase]:
    """Each device is faster at one of its two kernels, which share no buffer."""
    first, second = make.kernel("maths", 30 * MS, 0.12, Mobility.INEXACT), make.kernel("walk", 6 * MS, 5)
    return _batch(0.15, 2 * MB, _loop(100, _step(first, 2 * MB), _step(second, 2 * MB, 0, 2, 3)))


@sketch
def ping_pong(make: Sketcher) -> list[Phase]:
    """One kernel is faster elsewhere, but shares large buffers with one that cannot move."""
    first, second = make.kernel("flux", 10 * MS, 0.6), make.kernel("clip", 5 * MS, 0.5, Mobility.BARRED)
    return _batch(0.2, 16 * MB, _loop(200, _step(first, 16 * MB), _step(second, 16 * MB, 0, 1, 0)))


@sketch
def whole_chain(make: Sketcher) -> list[Phase]:
    """Four short kernels that gain only if they all move, since each handover costs more than one saves."""
    kernels = [make.kernel(f"stage{i}", 1.2 * MS, x) for i, x in enumerate((0.5, 0.6, 1.1, 0.45))]
    launches = (_step(x, 200 * KB, 2e-5, i, (i + 1) % 4) for i, x in enumerate(kernels))
    return _batch(0.1, 200 * KB, Phase((*launches,), 500))


@sketch
def read_back(make: Sketcher) -> list[Phase]:
    """The host reads and rewrites a large buffer around each launch, which eats the kernel's gain."""
    steps = (
        Transfer(writes(0, 6 * MB)),
        _step(make.kernel("tone", 9 * MS, 0.6), 6 * MB),
        Transfer(reads(1, 6 * MB)),
    )
    return _batch(0.1, 6 * MB, Phase(steps, 150))


@sketch
def near_tie(make: Sketcher) -> list[Phase]:
    """Another device is 4% slower."""
    return _batch(0.1, MB, _loop(400, _step(make.kernel("sum", 8 * MS, 1.04), MB, 0.1 * MS)))


@sketch
def slim_gain(make: Sketcher) -> list[Phase]:
    """A long program, for which another device is 12% faster."""
    return _batch(0.3, 2 * MB, _loop(600, _step(make.kernel("relax", 35 * MS, 0.88), 2 * MB, 0.3 * MS)))


@sketch
def two_phases(make: Sketcher) -> list[Phase]:
    """One kernel that suits home, and then one that does not."""
    first, second = (
        make.kernel("assemble", 12 * MS, 2.5, stalled=0.7),
        make.kernel("iterate", 20 * MS, 0.3, stalled=0.05),
    )
    return _batch(
        0.2, 4 * MB, _loop(200, _step(first, 4 * MB, MS)), _loop(200, _step(second, 4 * MB, 0, 1, 0))
    )


@sketch
def growing(make: Sketcher) -> list[Phase]:
    """A kernel whose data make it slower and faster in turn, just as a trial might."""
    launch = _step(make.kernel("trace", 10 * MS, 0.75), MB, 0.2 * MS)
    return _batch(
        0.1, MB, *(_loop(50, launch._replace(effort=x)) for x in (1, 0.5, 1.6, 0.7, 2.4, 1.2, 0.4, 1))
    )


@sketch
def shrinking(make: Sketcher) -> list[Phase]:
    """A factorisation, whose launches get smaller."""
    launch = _step(make.kernel("eliminate", 9 * MS, 0.55), 8 * MB, 0.1 * MS, 1, 1)._replace(
        touches=(writes(1, 8 * MB),)
    )
    return _batch(0.2, 8 * MB, *(_loop(40, launch._replace(size=1.4 - 0.1 * i)) for i in range(9)))


@sketch
def memory_bound(make: Sketcher) -> list[Phase]:
    """Its kernel hardly feels the clock, and cannot move."""
    kernel = make.kernel("stream", 15 * MS, 0.5, Mobility.BARRED, stalled=0.85)
    return _batch(0.2, 32 * MB, _loop(500, _step(kernel, 32 * MB, 0.1 * MS)))


@sketch
def unequal(make: Sketcher) -> list[Phase]:
    """The kernel with most to gain gives other results elsewhere, which only a rehearsal shows."""
    first, second = make.kernel("hash", 14 * MS, 0.3, Mobility.DIFFERS), make.kernel("mix", 8 * MS, 0.5)
    return _batch(0.1, MB, _loop(200, _step(first, MB), _step(second, MB, 0, 2, 3)))


@sketch
def many_kernels(make: Sketcher) -> list[Phase]:
    """Sixteen kernels in a chain, of which two take most of the time."""
    random = generator("many kernels")
    kernels = [
        make.kernel(f"op{i}", 25 * MS / (1 + 5 * i % 16) ** 1.5, random.lognormal(-0.2, 0.7))
        for i in range(16)
    ]
    return _batch(
        0.3, 512 * KB, _loop(100, *(_step(x, 512 * KB, 5e-5, i, i + 1) for i, x in enumerate(kernels)))
    )


@sketch
def long_haul(make: Sketcher) -> list[Phase]:
    """Half a minute of arithmetic, which heats a board."""
    first, second = (
        make.kernel("force", 80 * MS, 0.8, stalled=0.03),
        make.kernel("advance", 6 * MS, 1.5, stalled=0.7),
    )
    return _batch(0.3, 2 * MB, _loop(350, _step(first, 2 * MB), _step(second, 2 * MB, 0, 1, 0)))


@paced
def camera(make: Sketcher) -> list[Phase]:
    """Two filters on each frame."""
    first, second = make.kernel("denoise", 12 * MS, 0.7), make.kernel("sharpen", 4 * MS, 0.9)
    launches = _step(first, 300 * KB, 0, 0, 2), _step(second, 300 * KB, 0, 2, 1)
    return [Phase((Host(0.2),)), _frames(400, 300 * KB, 2 * MS, *launches)]


@paced
def scenes(make: Sketcher) -> list[Phase]:
    """Its frames get a quarter heavier, and later lighter."""
    launch = _step(make.kernel("track", 20 * MS, 1.3), 200 * KB)
    return [
        Phase((Host(0.2),)),
        *(_frames(150, 200 * KB, MS, launch._replace(effort=x)) for x in (1, 1.25, 0.75)),
    ]


@paced
def decoder(make: Sketcher) -> list[Phase]:
    """Most of a frame is the host's work, and its kernel cannot move."""
    launch = _step(make.kernel("convert", 3 * MS, 0.5, Mobility.BARRED), 500 * KB)
    return [Phase((Host(0.2),)), _frames(400, 500 * KB, 12 * MS, launch)]


@paced
def detector(make: Sketcher) -> list[Phase]:
    """Slow frames, which another device does in under half the time."""
    kernels = [make.kernel(f"layer{i}", ms * MS, 0.4, Mobility.INEXACT) for i, ms in enumerate((30, 25, 10))]
    launches = (
        _step(x, 400 * KB, 0, *pair) for x, pair in zip(kernels, ((0, 2), (2, 3), (3, 1)), strict=True)
    )
    return [Phase((Host(0.3),)), _frames(250, 400 * KB, 3 * MS, *launches)]
