import pytest

from clmap.core.timekeeper import LaunchTimes, Timekeeper


def checked(keeper, *pairs, kernel="k"):
    return [keeper.checked_s(profiled_s, host_s, "gpu", kernel) for profiled_s, host_s in pairs]


def test_a_driver_that_agrees_is_believed_through_later_delays():
    pairs = [(2e-5, 3e-4), *[(2e-5, 0.05)] * 10]
    assert checked(Timekeeper(pytest.fail), *pairs) == [2e-5] * 11


def test_a_long_launch_vouches_for_the_drivers_other_kernels():
    keeper = Timekeeper(pytest.fail)
    checked(keeper, (0.049, 0.05))
    assert checked(keeper, *[(1e-4, 0.02)] * 10, kernel="other") == [1e-4] * 10


@pytest.mark.parametrize("factor", [0.024, 0.5, 2, 1000])
def test_wrong_units_are_given_up_for_short_kernels_too(factor):
    notes = []
    keeper = Timekeeper(notes.append)
    # A busy machine could explain a small factor, a few times.
    first = 0.05 * factor if factor in (0.5, 2) else 0.05
    assert checked(keeper, *[(0.05 * factor, 0.05)] * 6) == [first] * 3 + [0.05] * 3
    assert checked(keeper, (1e-4 * factor, 1e-4), kernel="short") == [1e-4]
    assert len(notes) == 1
    assert keeper.checked_s(1e-4, 2e-4, "cpu", "short") == 1e-4


def test_a_driver_that_was_only_delayed_is_believed_again():
    assert checked(Timekeeper(), *[(0.05, 0.2)] * 5, (0.05, 0.051), (0.05, 0.2))[-3:] == [0.2, 0.05, 0.05]


def test_a_marker_that_ends_with_its_kernel_is_no_start():
    keeper, spans = Timekeeper(), [LaunchTimes() for _ in range(4)]
    for span, enqueued_s in [(spans[0], 10), (spans[1], 10), (spans[2], 20), (None, 0), (spans[3], 20)]:
        keeper.enqueued(span, enqueued_s)
    for span, end_s in zip(spans, (12, 15, 21, 30), strict=True):
        span.end(end_s, profiled_s=-1, host_s=4e-6, follows_marker=True)
    # The last follows a launch that was not timed, so nothing tells when it started.
    assert [keeper.time_s(span, "gpu", "k") for span in spans] == [2, 3, 1, None]


def without_starts(keeper, share, batch):
    """Forty launches of 50 ms, enqueued at once. The driver reports `batch` of their ends together."""
    spans = [LaunchTimes() for _ in range(40)]
    for number, span in enumerate(spans):
        keeper.enqueued(span, 10)
        span.end(10 + 0.05 * batch * (number // batch + 1), 0.05 * share, host_s=4e-6, follows_marker=True)
    return [keeper.time_s(span, "gpu", "k") for span in spans]


@pytest.mark.parametrize("batch", [1, 8])
def test_a_right_driver_is_believed_though_no_start_is_seen(batch):
    times_s = without_starts(Timekeeper(pytest.fail), 1, batch)
    assert (set(times_s) - {None}, times_s[batch:]) == ({0.05}, [0.05] * (40 - batch))


@pytest.mark.parametrize("share", [0.024, 40])
def test_a_wrong_driver_is_found_out_though_no_start_is_seen(share):
    notes = []
    times_s = without_starts(Timekeeper(notes.append), share, 1)
    assert (times_s, len(notes)) == ([None] * 5 + [pytest.approx(0.05)] * 35, 1)


def test_a_time_that_nothing_has_checked_is_not_taken():
    keeper, span = Timekeeper(), LaunchTimes()
    keeper.enqueued(None)
    keeper.enqueued(span, 10)
    span.end(12, profiled_s=0.048, host_s=-1, follows_marker=True)
    assert keeper.time_s(span, "gpu", "k") is None
