import itertools
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shaketable.analysis import intervals, paired


@given(st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_agrees_with_scipy(counts):
    ours, theirs = intervals.pass_rate(*counts), stats.binomtest(*counts).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx((theirs.low, theirs.high), abs=1e-12)
    assert 0 <= ours.low <= ours.value <= ours.high <= 1


def test_no_data_gives_no_estimate():
    assert intervals.pass_rate(0, 0) is intervals.mean_score([]) is None
    assert intervals.pass_hat_k([(0, 0)]) == {}
    assert paired.pass_rate_difference([]) == paired.mean_score_difference([]) == (None, None)


def test_pass_hat_k_is_the_share_of_subsets_that_all_pass():
    tasks = [[1, 1, 1, 0, 0], [1, 1, 1, 0]]
    by_counting = {
        k: statistics.mean(statistics.mean(map(all, itertools.combinations(task, k))) for task in tasks)
        for k in (1, 2, 3, 4)
    }
    assert intervals.pass_hat_k([(3, 5), (3, 4), (0, 0)]) == pytest.approx(by_counting)


def test_a_mean_has_students_interval_unless_the_scores_are_equal():
    scores = [0.2, 0.9, 0.4, 0.75]
    ours = intervals.mean_score(scores)
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    assert intervals.mean_score([0.5, 0.5]).low is None
    assert intervals.mean_score([1, 1]) == intervals.pass_rate(2, 2)


def test_repeats_cannot_narrow_the_estimate_for_other_tasks():
    few, many = (intervals.pass_rate_across_tasks([(n, n), (0, n), (n, n), (0, n)]) for n in (5, 500))
    assert few == many
    assert few.low < intervals.pass_rate(2, 4).low
    assert intervals.pass_rate_across_tasks([(3, 5), (0, 0)]) is None


def pairs(both, gained, lost, neither):
    return (
        [(True, True)] * both + [(False, True)] * gained + [(True, False)] * lost + [(False, False)] * neither
    )


@pytest.mark.parametrize(
    ("cells", "low", "high"), [((36, 12, 2, 0), 0.0569, 0.3404), ((20, 12, 2, 16), 0.0562, 0.3292)]
)
def test_the_paired_interval_matches_newcombes_examples(cells, low, high):
    difference, p_value = paired.pass_rate_difference(pairs(*cells))
    assert (difference.value, difference.low, difference.high) == pytest.approx((0.2, low, high), abs=1e-4)
    assert p_value == pytest.approx(stats.binomtest(2, 14).pvalue)


@given(st.tuples(*[st.integers(0, 15)] * 4).filter(any))
def test_swapping_the_conditions_mirrors_the_difference(cells):
    forward, p = paired.pass_rate_difference(pairs(*cells))
    backward, q = paired.pass_rate_difference([pair[::-1] for pair in pairs(*cells)])
    assert (forward.low, forward.high, p) == pytest.approx((-backward.high, -backward.low, q))
    assert -1 <= forward.low <= forward.value <= forward.high <= 1
    assert forward.low < forward.high


def test_paired_scores_agree_with_scipy():
    before, after = [0.1, 0.5, 0.4, 0.9], [0.3, 0.6, 0.35, 1.0]
    difference, p_value = paired.mean_score_difference(list(zip(before, after, strict=True)))
    theirs = stats.ttest_rel(after, before)
    assert (difference.low, difference.high, p_value) == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )


def test_rounding_error_is_not_taken_for_certainty():
    difference, p_value = paired.mean_score_difference([(0.1, 0.2), (0.2, 0.3), (0.7, 0.8)])
    assert (difference.value, difference.low, p_value) == (0.1, None, None)
