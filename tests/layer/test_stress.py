"""Eight threads on shared objects, under the sanitizers. stress.c checks the results itself."""

import pytest

from tests.layer.rig import HOMES, INTEL, LONG, POCL, finish, other

THREADS, TURNS = 8, 1000 if LONG else 150
FLAGS = {
    "rotate": lambda home: ["--policy", "rotate"],
    "fixed": lambda home: ["--policy", f"fixed:all:{other(home).device}"],
    "verify": lambda home: ["--policy", "rotate", "--verify"],
    "auto": lambda home: [],
    "batches": lambda home: [],
    "simulated": lambda home: ["--platform", "odroid-xu3"],
}
COPY, LEND = 0, 1024
# The long run has every combination.
CASES = [
    ("address", "rotate", POCL, COPY),
    ("address", "fixed", INTEL, LEND),
    ("address", "verify", POCL, LEND),
    ("address", "auto", INTEL, COPY),
    ("address", "simulated", POCL, COPY),
    ("thread", "rotate", INTEL, LEND),
    ("thread", "fixed", POCL, COPY),
    ("thread", "verify", INTEL, COPY),
    ("thread", "auto", POCL, LEND),
    ("address", "batches", INTEL, COPY),
    ("thread", "batches", POCL, COPY),
]
if LONG:
    CASES = [
        (sanitizer, policy, home, lend_bytes)
        for sanitizer in ("address", "thread")
        for policy in FLAGS
        for home in (POCL, INTEL)
        for lend_bytes in (COPY, LEND)
    ]


@pytest.mark.parametrize(
    ("sanitizer", "policy", "home", "lend_bytes"), CASES, ids=lambda value: getattr(value, "device", None)
)
def test_threads_on_shared_objects_get_right_results(workshop, sanitizer, policy, home, lend_bytes):
    seed = CASES.index((sanitizer, policy, home, lend_bytes))
    wanted, placed = {"auto": 0, "simulated": 0, "batches": 5}.get(policy, 10), 0
    # How many launches are placed depends on how the threads meet: a user event that one has not set yet
    # keeps all at home. Every run must be right, and there are more runs until enough have been placed.
    for _ in range(5):
        ran = workshop.run(
            "stress",
            *(home.name, seed, THREADS, TURNS),
            flags=FLAGS[policy](home),
            sanitizer=sanitizer,
            _CLMAP_LEND_BYTES=lend_bytes,
            **({"STRESS_BATCHES": 1} if policy == "batches" else {}),
        )
        # With Debian's clang, the shipped model warns that it was trained with another.
        assert [line for line in ran.errors.splitlines() if "trained on features from" not in line] == []
        assert len(ran.launches) == int(ran.output)
        placed += sum("scheduler" in launch for launch in ran.launches) if policy == "batches" else ran.moved
        if placed >= wanted:
            break
    assert placed >= wanted


@HOMES
def test_the_stress_passes_without_clmap(workshop, home):
    """So that a failure above is clmap's, and not the driver's or the model's."""
    done = finish([workshop.program("stress", "none"), home.name, 0, THREADS, TURNS], workshop.environment())
    assert int(done.stdout) > THREADS * TURNS / 2
