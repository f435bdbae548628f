import runpy
from math import log

import numpy as np
import pytest
from scipy import stats

from crossprof.analysis.significance import Estimate, holm, outliers, paired, welch
from support.data import ROOT

RNG = np.random.default_rng(1)
SERIES = [RNG.lognormal([[10], [10.02]], [[0.01], [0.04]], (2, runs)) for runs in (2, 3, 10, 40)]


def assert_agrees(estimate, reference):
    assert estimate.p == pytest.approx(reference.pvalue)
    assert estimate.interval == pytest.approx(np.exp(reference.confidence_interval()))


@pytest.mark.parametrize(("before", "after"), SERIES)
def test_the_tests_are_scipys_on_logarithms(before, after):
    assert_agrees(paired(before, after, 1e-9), stats.ttest_rel(np.log(after), np.log(before)))
    longer = [*after, after[0] * 1.01]
    assert_agrees(
        welch(before, longer, 1e-9), stats.ttest_ind(np.log(longer), np.log(before), equal_var=False)
    )


def test_holm_steps_down_and_never_reverses_the_order():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.7]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.7])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.mark.parametrize(
    ("ratio", "error", "p_adjusted", "verdict"),
    [
        (1.05, 0.002, 0.01, "slower"),
        (0.95, 0.002, 0.01, "faster"),
        (1.05, 0.002, 0.06, "inconclusive"),
        (1.02, 0.001, 0.001, "same"),
        (1.029, 0.002, 0.001, "inconclusive"),
        (1.0, 0.02, 1, "inconclusive"),
    ],
)
def test_a_verdict_needs_size_and_significance(ratio, error, p_adjusted, verdict):
    assert Estimate(log(ratio), error, 9).verdict(p_adjusted, 0.03) == verdict


def test_the_smallest_visible_change_is_the_one_that_just_earns_a_verdict():
    smallest = log(1 + Estimate(0, 0.02, 9).detectable(50, 0.03))
    assert Estimate(smallest, 0.02, 9).p * 50 == pytest.approx(0.05)


def test_equal_values_are_not_certainty():
    assert paired([32, 32], [64, 64], resolution=1).p > 0.05


def test_only_a_far_run_is_an_outlier():
    values = dict(enumerate([100, 101, 99, 100.5, 104, 150]))
    assert list(outliers(values)) == [5]


def test_the_benchmarks_simulation_finds_a_lone_slowdown_despite_drift():
    rates = runpy.run_path(str(ROOT / "benchmarks" / "bench_verdicts.py"))["rates"]
    assert rates(0.01, 0.05, trials=20)[0] >= 0.9
