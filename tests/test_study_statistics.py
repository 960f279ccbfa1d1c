"""The study's statistics against scipy, scikit-learn and the supplement. All answers here are simulated."""

from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.metrics import mutual_info_score, normalized_mutual_info_score

from concept_xai.metrics.association import (
    chi_square_test,
    cramers_v,
    format_p,
    log10_tail,
    mutual_information,
    pairwise_information,
)

CODES = arrays(np.int64, st.tuples(st.integers(1, 12), st.integers(2, 5)), elements=st.integers(-1, 4))


@pytest.mark.parametrize(
    ("chi_square", "terms", "answers", "p", "log10_p", "v"),
    [
        (4171.64, 11, 620, "1.4e-740", -739.86, 0.82),
        (1308.05, 12, 700, "2.8e-158", np.log10(2.789e-158), 0.41),
        (777.16, 5, 660, "9.1e-117", np.log10(9.062e-117), 0.54),
    ],
)
def test_the_supplements_table_follows_from_its_chi_squares(chi_square, terms, answers, p, log10_p, v):
    """The supplement gives no counts of answers; these are the ones that fit its V."""
    found = log10_tail(chi_square, 19 * (terms - 1))
    assert format_p(found) == p and found == pytest.approx(log10_p, abs=0.005)
    assert round(cramers_v(chi_square, answers, 20, terms), 2) == v


@given(st.floats(0, 1200), st.integers(1, 600))
def test_the_tail_is_scipys(statistic, freedom):
    assert log10_tail(statistic, freedom) == pytest.approx(stats.chi2.logsf(statistic, freedom) / np.log(10), abs=1e-8)


def test_a_p_value_rounds_into_the_next_power():
    assert [format_p(np.log10(p)) for p in (1, 0.0512, 9.99e-5, 1e-4)] == ["1", "0.051", "1.0e-4", "1.0e-4"]


@given(CODES)
def test_association_is_scipys(codes):
    found = chi_square_test(codes, 6, permutations=1)
    assert found.counts.tolist() == [[(column == term).sum() for term in range(6)] for column in codes.T]
    used = np.ix_(found.counts.any(axis=1), found.counts.any(axis=0))
    if min((table := found.counts[used]).shape) < 2:
        assert found.df == 0 and np.isnan([found.chi_square, found.permutation_p, found.cramers_v]).all()
        return
    statistic, p, freedom, expected = stats.chi2_contingency(table, correction=False)
    v = stats.contingency.association(table, method="cramer")
    assert [found.chi_square, 10**found.log10_p, found.df, found.cramers_v] == pytest.approx([statistic, p, freedom, v])
    np.testing.assert_allclose(found.residuals[used], (table - expected) / np.sqrt(expected), atol=1e-9)
    assert found.too_small == ((expected < 5).mean() > 0.2 or expected.min() < 1)


@given(CODES)
def test_information_is_scikit_learns(codes):
    found = pairwise_information(codes, permutations=3)
    for i, j in product(range(codes.shape[1]), repeat=2):
        first, second = codes[(codes[:, [i, j]] >= 0).all(axis=1)].T[[i, j]]
        if not len(first):
            assert np.isnan(found.bits[i, j])
            continue
        unanimous = len(set(first)) == len(set(second)) == 1  # scikit-learn calls this 1
        expected = mutual_info_score(first, second) / np.log(2), normalized_mutual_info_score(first, second)
        assert (found.bits[i, j], found.normalised[i, j]) == pytest.approx((0, 0) if unanimous else expected, abs=1e-9)


def test_the_permutation_tests_agree_with_trying_every_order():
    first, second = np.array([[0, 0, 0, 0, 1, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1, 1, 1, 0]])
    places = [np.isin(np.arange(9), chosen) for chosen in map(list, {frozenset(p) for p in permutations(range(9), 4)})]
    exact = np.mean([mutual_info_score(first, each) >= mutual_info_score(first, second) - 1e-9 for each in places])
    assert mutual_information(first, second, 10_000, np.random.default_rng(0))[2] == pytest.approx(exact, abs=0.015)

    codes = np.array([[0, 1, 2], [0, 1, 1], [0, -1, 2], [1, 1, 2]])
    orders = ([order for order in permutations(row) if (np.less(order, 0) == (row < 0)).all()] for row in codes)
    tables = ([np.bincount(c[c >= 0], minlength=3) for c in np.transpose(rows)] for rows in product(*orders))
    found = chi_square_test(codes, 3)
    exact = np.mean([stats.chi2_contingency(table).statistic >= found.chi_square - 1e-9 for table in tables])
    assert found.permutation_p == pytest.approx(exact, abs=0.01)


def assert_uniform(values):
    for level in (0.01, 0.05, 0.2, 0.5):
        low, high = stats.binom.interval(0.999, len(values), level)
        assert 0.85 * low <= (np.array(values) <= level).sum() <= high  # ties make it a little cautious


def test_both_permutation_tests_are_calibrated_under_the_null():
    rng, shares = np.random.default_rng(1), [0.4, 0.25, 0.15, 0.1, 0.1]
    assert_uniform([mutual_information(*rng.choice(5, (2, 33), p=shares), 199, rng)[2] for _ in range(1000)])

    def habits():  # each participant has favourite terms, whatever the concept, and skips some questions
        codes = np.array([rng.choice(6, 10, p=rng.dirichlet([0.5] * 6)) for _ in range(15)])
        return np.where(rng.random(codes.shape) < 0.1, -1, codes)

    assert_uniform([chi_square_test(habits(), 6, 199, seed).permutation_p for seed in range(600)])
