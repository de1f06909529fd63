"""The comparison of methods by their ranks, against SciPy, against theory and on pure noise."""

import numpy as np
import pytest
from scipy.stats import friedmanchisquare

from fastbag.evaluation import ranks


def test_ranks_share_ties_and_put_nan_last():
    errors = np.array([[0.3, 0.1 + 0.2, np.nan, 0.0], [1e-300, 2e-300, 1e300, np.inf]])
    assert ranks.rank_errors(errors).tolist() == [[2.5, 2.5, 4, 1], [1, 2, 3, 4]]


def test_a_large_table_with_ties_gives_scipys_test():
    errors = np.random.default_rng(0).integers(0, 4, (40, 6)) + np.arange(6) // 5
    test, expected = ranks.friedman_test(ranks.rank_errors(errors)), friedmanchisquare(*errors.T)
    assert (test.statistic, test.p_value) == pytest.approx((expected.statistic, expected.pvalue))


@pytest.mark.parametrize(
    ("n_datasets", "n_methods", "exact"), [(2, 3, 1 / 6), (4, 2, 1 / 8), (6, 2, 1 / 32)]
)
def test_few_datasets_that_agree_have_their_exact_p_value(n_datasets, n_methods, exact):
    test = ranks.friedman_test(np.tile(np.arange(1.0, n_methods + 1), (n_datasets, 1)))
    assert test.p_value == pytest.approx(exact, rel=0.12)


def test_the_critical_difference_of_two_methods_is_that_of_the_normal_sign_test():
    test = ranks.friedman_test(np.tile([1.0, 2.0], (25, 1)))
    assert test.critical_difference == pytest.approx(1.96 / 5, rel=1e-3)


@pytest.mark.parametrize("shape", [(4, 3), (30, 8)])
def test_on_pure_noise_at_most_one_comparison_in_twenty_finds_a_difference(shape):
    tables = [ranks.rank_errors(e) for e in np.random.default_rng(0).random((300, *shape))]
    tests = [ranks.friedman_test(table) for table in tables]
    assert 0.01 < np.mean([test.p_value <= 0.05 for test in tests]) < 0.075
    spreads = [np.ptp(table.mean(axis=0)) for table in tables]
    assert np.mean(np.array(spreads) > tests[0].critical_difference) < 0.075


def test_the_ratio_of_the_chosen_method_holds_on_new_datasets():
    random, claimed, optimistic, fresh = np.random.default_rng(0), [], [], []
    for _ in range(150):
        errors = np.exp(random.normal(np.linspace(0, 0.1, 20), 0.3, (206, 20)))
        ratios = ranks.relative_errors(errors, errors.min(axis=1))
        seen = ranks.rank_errors(errors[:6]), ratios[:6]
        chosen = ranks.best_first(*seen)[0]
        claimed.append(ranks.leave_one_out_ratio(*seen))
        optimistic.append(ranks.geometric_mean(ratios[:6, chosen]))
        fresh.append(ranks.geometric_mean(ratios[6:, chosen]))
    assert np.mean(claimed) == pytest.approx(np.mean(fresh), rel=0.05)
    assert np.mean(optimistic) < 0.9 * np.mean(fresh)
