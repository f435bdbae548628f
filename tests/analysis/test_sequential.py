"""The statistics of automatic rounds, and a small run of the benchmark's simulation."""

import runpy
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from crossprof.analysis import sequential, verdicts
from crossprof.analysis.pairs import Pair
from crossprof.analysis.samples import Sample
from crossprof.model.config import Compare
from crossprof.model.table import GPU_BUSY, run_table
from support.data import ROOT
from support.experiments import manifest, profiled, row


@pytest.fixture(scope="module")
def bench():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "bench_verdicts.py")))


@pytest.mark.parametrize("max_rounds", [2, 4, 5, 30, 1000])
def test_the_looks_share_the_whole_error_and_no_more(max_rounds):
    looks = range(min(sequential.FIRST_LOOK, max_rounds), max_rounds + 1)
    assert sum(sequential.share(rounds, max_rounds) for rounds in looks) == pytest.approx(1)


def test_the_simulation_reaches_its_aims(bench):
    assert bench.measure(bench.Case(0.03, spikes=True), 1000)[0] <= 0.05
    assert bench.measure(bench.Case(0.03, spikes=True, auto=True), 100)[0] <= 0.05
    assert bench.measure(bench.Case(0.01, 0.05, spikes=True), 100)[0] >= 0.95
    assert bench.measure(bench.Case(0.03, 0.05, auto=True), 100)[0] >= 0.9
    assert bench.measure(bench.Case(0.005, auto=True), 100)[2] <= 6


def test_rows_that_are_too_noisy_do_not_keep_the_run_going(bench):
    assert bench.measure(bench.Case(0.2, auto=True, tiny=47), 100)[2] < 10


@pytest.mark.parametrize("auto", [False, True])
def test_the_simulation_gets_the_verdicts_of_a_report(bench, store, auto):
    case = bench.Case(0.015, 0.05, spikes=True, auto=auto, tiny=5)
    times = bench.simulate(case, 6)
    names = [*map(str, range(bench.KERNELS)), GPU_BUSY]
    planned = manifest(store, planned_rounds=times.shape[-1], auto_rounds=auto)

    def sample(runs):
        rounds = runs.shape[-1]
        rows = [{"kind": "total" if name == GPU_BUSY else "kernel", "name": name} for name in names]
        table = run_table(rows * rounds).with_columns(
            total_ns=pl.Series(runs.T.ravel()), round=np.arange(rounds).repeat(len(names))
        )
        return Sample("build", table, manifest=planned)

    for trial, (rounds, simulated) in enumerate(zip(*bench.judge(case, times), strict=True)):
        (comparison,) = verdicts.compare([Pair(*map(sample, times[:, trial, :, :rounds]))], Compare())
        signs = {each.key[1]: each.worsened - each.improved for each in comparison.changes}
        assert [signs[name] for name in names] == simulated.tolist()
        gated = [each for each in comparison.changes if each.gated]
        look = verdicts.look(gated, rounds, planned.planned_rounds, boards=1)
        assert rounds == planned.planned_rounds or not look.open.any()


def test_a_fixed_number_that_is_too_small_says_how_many_would_do(store):
    builds = {"a": [row("blur", 10)], "b": [row("blur", 10.5)]}
    message = profiled(store, builds, rounds=3, noise=0.03).message("too-few-rounds")
    assert message.startswith("3 rounds were too few for ")
    assert int(message.split("about ")[1].split()[0]) > 3
    assert "too-few-rounds" not in profiled(store, builds).codes
