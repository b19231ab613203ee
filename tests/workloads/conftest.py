import pyopencl as cl
import pytest

from clmap import paused
from tests import drivers


@pytest.fixture(autouse=True)
def _unmapped():
    """These tests are about what each driver itself computes."""
    with paused():
        yield


def _queue_on(device):
    with paused():
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
    yield queue


@pytest.fixture(scope="module")
def pocl():
    yield from _queue_on(drivers.pocl())


@pytest.fixture(scope="module")
def intel():
    yield from _queue_on(drivers.intel())


@pytest.fixture(scope="module")
def oclgrind():
    """Reports races and accesses out of bounds on stderr."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCLGRIND_DATA_RACES", "1")
        # By default it falls silent for the rest of the process after 1,000 reports.
        patch.setenv("OCLGRIND_MAX_ERRORS", "1000000")
        yield from _queue_on(drivers.oclgrind())
