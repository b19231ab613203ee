"""When a loop of 30 ms frames, one every 100 ms, is taken to rest."""

import pytest

from clmap.mapper.frames.rests import Rests


@pytest.fixture
def rests():
    rests = Rests()
    for start_s in (1.0, 1.1, 1.21):
        rests.note_frame(start_s, start_s + 0.03)
    return rests


def test_a_rest_lasts_until_the_shortest_period_is_over(rests):
    assert rests.is_resting(1.309) and not rests.is_resting(1.311)
    assert rests.has_room and 1.3 < rests.plan_at_s < 1.31


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_launch_spoils_its_rest_and_the_next_and_one_unseen_spoils_all(rests, is_seen):
    rests.note_launch(is_seen=is_seen)
    assert not rests.is_resting(1.25)
    rests.note_frame(1.31, 1.34)
    assert not rests.is_resting(1.35)
    rests.note_frame(1.41, 1.44)
    assert rests.is_resting(1.45) == is_seen


def test_a_frame_that_fills_its_period_leaves_no_room(rests):
    rests.note_frame(1.31, 1.409)
    assert not rests.has_room
