import time

from clmap.mapper.rehearsal.replaying import _warm_times


class SlowToLoad:
    """Its launch takes a millisecond, once the buffers have been loaded again."""

    passes = 0

    def time(self, steps):
        self.passes += 1
        time.sleep(0.04)
        return [0.001], 0.001


def test_the_time_for_warming_up_includes_loading_the_buffers():
    assert _warm_times(replica := SlowToLoad(), [None]) == [0.001] and replica.passes <= 2
