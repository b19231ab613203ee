"""Which launches one rehearsal stands for."""

from types import SimpleNamespace

import pytest

from clmap.mapper.program.launches import bucket
from clmap.mapper.rehearsal.verdicts import _size_class


@pytest.mark.parametrize(("kind", "classes"), [("cpu", 1), ("gpu", 2)])
def test_a_gpu_is_tried_again_before_it_runs_a_far_longer_loop(kind, classes):
    def launch(turns):
        return SimpleNamespace(
            global_size=(64,), local_size=None, memories={}, sizes=lambda exact: (bucket(turns),)
        )

    device = SimpleNamespace(found=SimpleNamespace(kind=kind))
    assert len({_size_class(launch(turns), device) for turns in (100, 101, 100_000)}) == classes
