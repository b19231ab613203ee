import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

from clmap.agon.matching import total
from clmap.agon.schedulers import FIXED_PODS, SCHEDULERS, greedy, hungarian, local, random, smart_random

EVERY = SCHEDULERS | FIXED_PODS
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)


def matrices(max_side):
    cells = st.one_of(st.just(-np.inf), st.integers(-3, 9).map(float), st.floats(-1e6, 1e6))
    shapes = array_shapes(min_dims=2, max_dims=2, max_side=max_side)
    return arrays(float, shapes, elements=cells)


def assert_valid(matrix, assignment):
    pairs = [(row, column) for row, column in enumerate(assignment.tolist()) if column != -1]
    assert len(assignment) == len(matrix)
    assert len({column for _, column in pairs}) == len(pairs)
    assert all(column >= 0 and matrix[row, column] > -np.inf for row, column in pairs)
    assert len(pairs) == np.count_nonzero(maximum_bipartite_matching(csr_matrix(matrix > -np.inf)) >= 0)


@cache
def permutations(size):
    return np.array(list(itertools.permutations(range(size))))


@pytest.mark.parametrize("name", EVERY)
@seeded
@given(matrix=matrices(11), seed=st.integers(0, 99))
def test_every_scheduler_places_as_many_workloads_as_can_be_placed(name, matrix, seed):
    before = matrix.copy()
    assert_valid(matrix, EVERY[name](matrix, np.random.default_rng(seed)))
    assert np.array_equal(matrix, before)


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("shape", [(70, 70), (45, 100), (100, 45)])
@pytest.mark.parametrize("forbidden", [0, 0.5, 0.97])
def test_large_and_sparse_matrices(name, shape, forbidden):
    rng = np.random.default_rng(0)
    matrix = np.where(rng.random(shape) < forbidden, -np.inf, rng.random(shape))
    assert_valid(matrix, EVERY[name](matrix, rng))


@pytest.mark.parametrize("size", range(1, 9))
def test_hungarian_equals_brute_force(size):
    for matrix in np.random.default_rng(size).normal(size=(10, size, size)):
        best = matrix[np.arange(size), permutations(size)].sum(axis=1).max()
        assert total(matrix, hungarian(matrix)) == pytest.approx(best)


@seeded
@given(matrices(6))
def test_hungarian_equals_brute_force_with_forbidden_pairs_and_any_shape(matrix):
    size = max(matrix.shape)
    square = np.full((size, size), -np.inf)
    square[: matrix.shape[0], : matrix.shape[1]] = matrix
    picked = square[np.arange(size), permutations(size)]
    placed = np.isfinite(picked).sum(axis=1)
    best = np.where(np.isfinite(picked), picked, 0).sum(axis=1)[placed == placed.max()].max()
    assert total(matrix, hungarian(matrix)) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "size", "pod"),
    [
        ("serial-hungarian", 8, 4),
        ("serial-hungarian", 64, 32),
        ("serial-hungarian-4", 64, 4),
        ("serial-hungarian-32", 32, 32),
    ],
)
def test_serial_hungarian_is_optimal_within_pods_and_never_leaves_them(name, size, pod):
    # Distance pays, so each pod is best reversed.
    rows = np.arange(size)
    assignment = EVERY[name]((rows[:, None] - rows) ** 2.0, None)
    assert assignment.tolist() == rows.reshape(-1, pod)[:, ::-1].ravel().tolist()


def test_greedy_pairs_by_row_and_column_means():
    assert greedy(np.outer([2.0, 3, 1], [10, 30, 20])).tolist() == [2, 1, 0]
    assert greedy(np.outer([2.0, 3], [10, 30, 20])).tolist() == [2, 1]
    assert greedy(np.outer([2.0, 1, 3], [30, 20])).tolist() == [1, -1, 0]


def test_a_forbidden_pair_does_not_lower_a_greedy_mean():
    matrix = np.outer([1.0, 2, 9], [1, 2, 3])
    matrix[2, 0] = -np.inf
    assert greedy(matrix).tolist() == [0, 1, 2]


def test_local_search_closes_most_of_the_gap_between_random_and_best():
    rng = np.random.default_rng(0)
    matrix = rng.random((32, 32))
    found = np.mean([total(matrix, local(matrix, rng)) for _ in range(20)])
    assert found > (32 * matrix.mean() + total(matrix, hungarian(matrix))) / 2


def test_random_draws_every_assignment():
    rng = np.random.default_rng(0)
    assert len({tuple(random(np.ones((3, 3)), rng)) for _ in range(100)}) == 6


def test_smart_random_avoids_each_workloads_worst_quarter():
    rng = np.random.default_rng(0)
    ranks = np.array([np.roll(np.arange(8.0), shift) for shift in range(8)])
    picked = np.array([ranks[np.arange(8), smart_random(ranks, rng)] for _ in range(50)])
    assert set(picked.ravel()) == {2, 3, 4, 5, 6, 7}


def test_smart_random_takes_a_mask_and_breaks_it_only_when_it_must():
    rng = np.random.default_rng(0)
    no_fpu = np.outer([True, True, True, False], [True, True, False, False])
    for _ in range(20):
        assert no_fpu[np.arange(4), smart_random(np.ones((4, 4)), rng, no_fpu)].sum() == 1
